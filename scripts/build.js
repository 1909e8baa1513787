import { spawnSync } from "node:child_process";
import { chmodSync, readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";

/** Tells `setup.js` when the last whole build began. */
const STAMP = "dist/.built";
const began = new Date();
rmSync(STAMP, { force: true });

for (const step of [["node_modules/typescript/bin/tsc"], ["node_modules/vite/bin/vite.js", "build", "console"]]) {
  const { status } = spawnSync(process.execPath, step, { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
chmodSync(JSON.parse(readFileSync("package.json", "utf8")).bin.legate, 0o755);
writeFileSync(STAMP, "");
utimesSync(STAMP, began, began);
