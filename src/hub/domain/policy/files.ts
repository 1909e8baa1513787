import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { readTextFile } from "../../../net/text-file.ts";
import type { Names } from "../../platform/config/names.ts";
import type { Operation } from "../calls/operations.ts";
import { compile, type PolicyFile, type PolicySet } from "./compile.ts";
import { review } from "./review.ts";

/** @limit Delegations and policies: A policy file is at most {MAX_FILE_BYTES}. */
const MAX_FILE_BYTES = 256 * 1024;

const isHidden = (path: string): boolean => /(^|[\\/])\./.test(path);

/** @throws Error with a line for each fault. */
export function readPolicyFiles(path: string | undefined): PolicyFile[] {
  if (path === undefined) return [];
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) throw new Error(`${path}: there is no such folder`);
  const found = stats.isDirectory()
    ? readdirSync(path, { recursive: true, encoding: "utf8" })
        .filter((name) => !isHidden(name))
        .sort()
    : [""];
  // An editor may add its own ending, and the rules in that file would then be missed in silence.
  const strays = found.filter((name) => /\.cedar\.(txt|rtf)$/i.test(name));
  if (strays.length > 0)
    throw new Error(strays.map((name) => `${name}: a policy file's name must end in .cedar`).join("\n"));
  return found
    .filter((name) => name === "" || /\.cedar$/i.test(name))
    .map((name) => ({
      name: name || path,
      text: readTextFile(join(path, name), MAX_FILE_BYTES).replace(/\r\n?/g, "\n"),
    }));
}

type Loaded = { files: PolicyFile[]; set: PolicySet; warnings: string[] } | { faults: string[] };

/**
 * Reads, validates and reviews the .cedar files in a folder and below it, or one file. Without `names`, a name is
 * checked only for its form. A typo in a policy that is already `inForce` is a warning, since refusing it stops nothing.
 */
export function loadPolicies(
  path: string | undefined,
  names?: Names,
  inForce?: PolicySet,
  operations?: Operation[],
): Loaded {
  let files: PolicyFile[];
  let set: ReturnType<typeof compile>;
  try {
    files = readPolicyFiles(path);
    set = compile(files);
  } catch (error) {
    return { faults: (error as Error).message.split("\n") };
  }
  if ("faults" in set) return set;
  const { faults, warnings } = review(set, names, inForce, operations);
  return faults.length > 0 ? { faults } : { files, set, warnings };
}
