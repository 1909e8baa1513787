import { spawnSync } from "node:child_process";
import { chmodSync, readFileSync } from "node:fs";

for (const step of [["node_modules/typescript/bin/tsc"], ["node_modules/vite/bin/vite.js", "build", "console"]]) {
  const { status } = spawnSync(process.execPath, step, { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
chmodSync(JSON.parse(readFileSync("package.json", "utf8")).bin.legate, 0o755);
