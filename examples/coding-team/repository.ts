import { execFile } from "node:child_process";
import { mkdir, writeFile } from "node:fs/promises";
import { devNull } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

/** Two of the three functions have a bug. */
const FILES = {
  "stats.mjs": `export const sum = (values) => values.reduce((a, b) => a + b);
export const median = (values) => [...values].sort()[Math.floor(values.length / 2)];
export const range = (values) => Math.max(...values) - Math.min(...values);
`,
  "stats.test.mjs": `import assert from "node:assert/strict";
import test from "node:test";
import { median, range, sum } from "./stats.mjs";

test("sum adds", () => assert.equal(sum([1, 2, 3]), 6));
test("sum of nothing is 0", () => assert.equal(sum([]), 0));
test("median orders by value", () => assert.equal(median([100, 9, 10]), 10));
test("range spans the values", () => assert.equal(range([4, 1, 9]), 8));
`,
};

/** Runs git there, apart from the user's settings and hooks, and from any repository that the environment names. */
export async function git(repository: string, ...args: string[]): Promise<string> {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("GIT_"));
  const env = { ...Object.fromEntries(inherited), GIT_CONFIG_GLOBAL: devNull, GIT_CONFIG_NOSYSTEM: "1" };
  try {
    return (await promisify(execFile)("git", args, { cwd: repository, env })).stdout.trimEnd();
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code === "ENOENT"
      ? new Error("git is not installed, or not on PATH")
      : error;
  }
}

export async function commit(repository: string, author: string, message: string): Promise<string> {
  await git(repository, "add", "--all");
  await git(repository, "-c", `user.name=${author}`, "-c", "user.email=", "commit", `--message=${message}`);
  return git(repository, "rev-parse", "--short", "HEAD");
}

export async function createRepository(repository: string): Promise<void> {
  await mkdir(repository);
  for (const [name, text] of Object.entries(FILES)) await writeFile(join(repository, name), text);
  await git(repository, "init", "--template=");
  await commit(repository, "user", "Add statistics");
}
