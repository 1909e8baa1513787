import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { quoted } from "../stage/perform.ts";
import { git, UNCONFIGURED } from "./git.ts";

/** The job when the user gives none. */
export const SAMPLE = {
  request: "Make the failing tests pass",
  test: `${quoted(process.execPath)} --test`,
  agent: [process.execPath, fileURLToPath(new URL("scripted-agent.js", import.meta.url))].map(quoted).join(" "),
};

const FILES = {
  "src/stats.mjs": `export const sum = (values) => values.reduce((a, b) => a + b);
export const median = (values) => [...values].sort()[Math.floor(values.length / 2)];
export const range = (values) => Math.max(...values) - Math.min(...values);
`,
  "test/stats.test.mjs": `import assert from "node:assert/strict";
import test from "node:test";
import { median, range, sum } from "../src/stats.mjs";

test("sum adds", () => assert.equal(sum([1, 2, 3]), 6));
test("sum of nothing is 0", () => assert.equal(sum([]), 0));
test("median orders by value", () => assert.equal(median([100, 9, 10]), 10));
test("range spans the values", () => assert.equal(range([4, 1, 9]), 8));
`,
};

export async function createSample(folder: string): Promise<string> {
  for (const [name, text] of Object.entries(FILES)) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), text);
  }
  const commit = ["-c", "user.name=user", "-c", "user.email=", "commit", "--message=Add statistics"];
  for (const args of [["init", "--template=", "--initial-branch=main"], ["add", "--all"], commit])
    await git(folder, args, { env: UNCONFIGURED });
  return folder;
}
