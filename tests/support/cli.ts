import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { tempFolder } from "./databases.ts";
import { closeAfter } from "./hub.ts";

const MAIN = fileURLToPath(new URL("../../dist/src/cli/main.js", import.meta.url));
const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("LEGATE_")));

/** For a poll that waits for a command to start, which takes long on a busy machine. */
export const STARTING = { timeout: 60_000 };

/** The variables by which the command signs in, from `hub.as(id)`. */
export const signedIn = ({ hub, id, secret }) => ({ LEGATE_HUB: hub, LEGATE_ID: id, LEGATE_SECRET: secret });

/** Starts the built `legate`, by default in an empty folder. `output` grows as it runs. */
export function startLegate(args, { cwd = tempFolder(), env = {}, input = "" } = {}) {
  const child = spawn(process.execPath, [MAIN, ...args], { cwd, env: { ...inherited, LEGATE_HOME: cwd, ...env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  child.stdin.on("error", () => {}).end(input);
  const done = once(child, "close").then(([code]) => ({ code, ...output }));
  return closeAfter({ child, output, done, close: () => child.kill("SIGKILL") && done });
}

/** Runs the built `legate` to its end, and gives `{ code, stdout, stderr }`. */
export const legate = (args, options?) => startLegate(args, options).done;
