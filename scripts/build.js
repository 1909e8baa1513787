import { spawnSync } from "node:child_process";
import { chmodSync, readFileSync } from "node:fs";

const { status } = spawnSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });
if (status !== 0) process.exit(status ?? 1);
chmodSync(JSON.parse(readFileSync("package.json", "utf8")).bin.legate, 0o755);
