import { mkdirSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempFolder } from "../../../../tests/support/databases.ts";
import { folderOf } from "./folder.ts";

const top = realpathSync(tempFolder());
const root = join(top, "root");
for (const folder of ["root/..a b", "root-two"]) mkdirSync(join(top, folder), { recursive: true });
symlinkSync(top, join(root, "out"));
writeFileSync(join(root, "file"), "");

test("a message may choose a folder below the root, and the rest of it is the prompt", async () => {
  const other = { data: { cwd: "/", more: 1 } };
  expect(await folderOf(root, [other])).toEqual({ cwd: root, parts: [other] });
  for (const cwd of ["..a b", join(root, "..a b")])
    expect(await folderOf(root, [{ data: { cwd, text: "Go" } }, other])).toEqual({
      cwd: join(root, "..a b"),
      parts: [{ text: "Go" }, other],
    });
});

test.each(["..", "../root-two", top, "out", "file", "missing", "a\0", 7])("the cwd %j is refused", async (cwd) => {
  expect(await folderOf(root, [{ data: { cwd } }])).toEqual({ refused: expect.stringMatching("cwd") });
});
