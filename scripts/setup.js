// Installs and builds, so that `npm start`, `npm test` and `npm run bench` work on a fresh clone.
// Everything goes to standard error: the command that follows owns standard output.
import { spawnSync } from "node:child_process";
import { readdirSync, statSync } from "node:fs";

const stat = (path) => statSync(path, { throwIfNoEntry: false });
const changedAt = (path) => stat(path)?.mtimeMs ?? 0;
const installed = changedAt("node_modules/.package-lock.json") >= changedAt("package-lock.json");

// By ctime, which no copy or unpacking can set back. A folder's tells of a file that has gone.
const SOURCES = ["src", "console", "examples", "bench", "chaos", "fuzz", "tests/support"];
const inputs = SOURCES.filter(stat)
  .flatMap((folder) => [folder, ...readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`)])
  .concat("package.json", "tsconfig.json", "scripts/build.js", "node_modules/.package-lock.json");
const builtAt = changedAt("dist/.built");
if (installed && inputs.every((path) => stat(path)?.ctimeMs < builtAt)) process.exit(0);

if (!installed)
  console.error("Installing and building. Where SQLite's addon has to be compiled, that takes some minutes.");

// `npm ci` builds too, through the `prepare` script.
const { status } = spawnSync(installed ? "node scripts/build.js" : "npm ci --include=dev", {
  shell: true,
  stdio: ["ignore", 2, 2],
  env: { JOBS: "max", ...process.env },
});
process.exit(status ?? 1);
