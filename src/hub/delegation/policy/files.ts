import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { readTextFile } from "../../../net/text-file.ts";
import { compile, type PolicyFile, type PolicySet } from "./compile.ts";

const MAX_FILE_BYTES = 256 * 1024;

const isHidden = (path: string): boolean => /(^|[\\/])\./.test(path);

type Loaded = { files: PolicyFile[]; set: PolicySet } | { faults: string[] };

/** Reads and validates the .cedar files in a folder and below it, or one file. */
export async function loadPolicies(path: string | undefined): Promise<Loaded> {
  let files: PolicyFile[] = [];
  let strays: string[] = [];
  try {
    if (path !== undefined) {
      const stats = statSync(path, { throwIfNoEntry: false });
      if (!stats) return { faults: [`${path}: there is no such folder`] };
      const names = stats.isDirectory()
        ? readdirSync(path, { recursive: true, encoding: "utf8" })
            .filter((name) => !isHidden(name))
            .sort()
        : [""];
      // An editor may add its own ending, and the rules in that file would then be missed in silence.
      strays = names.filter((name) => /\.cedar\.(txt|rtf)$/i.test(name));
      files = names
        .filter((name) => name === "" || /\.cedar$/i.test(name))
        .map((name) => ({
          name: name || path,
          text: readTextFile(join(path, name), MAX_FILE_BYTES).replace(/\r\n?/g, "\n"),
        }));
    }
  } catch (error) {
    return { faults: [(error as Error).message] };
  }
  if (strays.length > 0) return { faults: strays.map((name) => `${name}: a policy file's name must end in .cedar`) };
  const set = await compile(files);
  return "faults" in set ? set : { files, set };
}
