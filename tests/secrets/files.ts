import { mkdirSync, mkdtempSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { tempFolder } from "../support/databases.ts";

/** A folder that changes as a Kubernetes volume does: each name is a link through `..data`, which is swapped. */
export function volume(first) {
  const folder = join(tempFolder(), "volume");
  mkdirSync(folder);
  let contents = {};
  function swap(changes) {
    contents = { ...contents, ...changes };
    const version = mkdtempSync(join(folder, "..version"));
    for (const [name, text] of Object.entries(contents)) writeFileSync(join(version, name), text);
    symlinkSync(basename(version), join(folder, "..next"));
    renameSync(join(folder, "..next"), join(folder, "..data"));
  }
  swap(first);
  const paths = Object.fromEntries(Object.keys(first).map((name) => [name, join(folder, name)]));
  for (const [name, path] of Object.entries(paths)) symlinkSync(join("..data", name), path);
  return { swap, paths, files: Object.fromEntries(Object.entries(paths).map(([name, file]) => [name, { file }])) };
}
