import { execFile } from "node:child_process";
import { ChangeError } from "./change.ts";

export type GitResult =
  { outcome: "ok"; stdout: Buffer } | { outcome: "too-large" } | { outcome: "failed"; cause: string };

/** These would point git at another repository, as they do inside a hook, or reshape its diffs. */
const OVERRIDES = /^GIT_(DIR|WORK_TREE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|DIFF_OPTS|EXTERNAL_DIFF|ATTR_SOURCE)$/;

export function runGit(args: string[], maxBuffer = 64 * 1024): Promise<GitResult> {
  const inherited = Object.entries(process.env).filter(([name]) => !OVERRIDES.test(name));
  // An index that does not exist reads as empty, so a staged `.gitattributes` cannot mark code as binary.
  const env = { ...Object.fromEntries(inherited), LC_ALL: "C", GIT_ATTR_NOSYSTEM: "1", GIT_INDEX_FILE: "no-index" };
  return new Promise((resolve, reject) => {
    execFile("git", args, { env, maxBuffer, encoding: "buffer" }, (error, stdout, stderr) => {
      if (!error) resolve({ outcome: "ok", stdout });
      else if (error.code === "ENOENT") reject(new ChangeError("git is not installed, or not on PATH"));
      else if (error.code === "ERR_CHILD_PROCESS_STDIO_MAXBUFFER") resolve({ outcome: "too-large" });
      else
        resolve({
          outcome: "failed",
          cause: stderr
            .toString()
            .trim()
            .replace(/^fatal: /, ""),
        });
    });
  });
}
