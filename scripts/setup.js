// Installs and builds, so that `npm start`, `npm test` and `npm run bench` work on a fresh clone.
// Everything goes to standard error: the command that follows owns standard output.
import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const installed = changedAt("node_modules/.package-lock.json") >= changedAt("package-lock.json");

if (!installed)
  console.error("Installing and building. Where SQLite's addon has to be compiled, that takes some minutes.");

// `npm ci` builds too, through the `prepare` script.
const { status } = spawnSync(installed ? "node scripts/build.js" : "npm ci --include=dev", {
  shell: true,
  stdio: ["ignore", 2, 2],
  env: { JOBS: "max", ...process.env },
});
process.exit(status ?? 1);
