import { resolve } from "node:path";
import { git } from "./git.ts";

/** The user's repository. It is only read, until a run's commit and branch are added to it. */
export interface Repository {
  path: string;
  /** The folder that all its worktrees share. */
  gitDir: string;
  objectFormat: string;
  author: { name: string; email: string };
  /** The user's own file of ignore patterns, if the settings name one. */
  excludesFile: string;
}

export async function openRepository(given: string): Promise<Repository> {
  const path = resolve(given);
  const gitDir = await git(path, ["rev-parse", "--path-format=absolute", "--git-common-dir"]).catch((error: Error) => {
    throw new Error(`cannot read ${path} as a git repository (${error.message})`);
  });
  const setting = (...args: string[]): Promise<string> => git(path, ["config", ...args]).catch(() => "");
  return {
    path,
    gitDir,
    objectFormat: await git(path, ["rev-parse", "--show-object-format"]),
    author: {
      name: (await setting("user.name")) || "Legate coding team",
      email: (await setting("user.email")) || "coding-team@legate.invalid",
    },
    excludesFile: await setting("--path", "core.excludesFile"),
  };
}

export function commitAt({ path }: Repository, ref: string): Promise<string> {
  return git(path, ["rev-parse", "--verify", "--end-of-options", `${ref}^{commit}`]).catch(() => {
    throw new Error(
      ref === "HEAD"
        ? `${path} has no commits on its current branch; commit something, or pass --base`
        : `--base ${ref} names no commit in ${path}`,
    );
  });
}

/** Adds the objects in `pack`, and a branch that must not exist yet. */
export async function addBranch({ path }: Repository, branch: string, commit: string, pack: Buffer): Promise<void> {
  await git(path, ["unpack-objects", "-q"], { input: pack });
  await git(path, ["update-ref", "-m", "legate coding team", `refs/heads/${branch}`, commit, ""]);
}
