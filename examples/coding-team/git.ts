import { execFile } from "node:child_process";
import { devNull } from "node:os";

interface GitOptions {
  input?: string | Buffer;
  env?: Record<string, string>;
}

/** @limit Library and CLI: The coding team's change is at most {MAX_CHANGE_BYTES}. */
const MAX_CHANGE_BYTES = 256 * 1024 * 1024;

/** Leaves out the user's and the system's settings. */
export const UNCONFIGURED = { GIT_CONFIG_GLOBAL: devNull, GIT_CONFIG_NOSYSTEM: "1" };

/** Runs git in `folder`, with no hooks, and apart from any repository that the environment names. */
export function gitBytes(folder: string, args: string[], { input, env }: GitOptions = {}): Promise<Buffer> {
  const inherited = Object.entries(process.env).filter(([name]) => !/^GIT_(?!CONFIG_(GLOBAL|NOSYSTEM)$)/.test(name));
  const settings = [`core.hooksPath=${devNull}`, "core.fsmonitor=false", "core.quotePath=false"];
  return new Promise((resolve, reject) => {
    const child = execFile(
      "git",
      ["-C", folder, ...settings.flatMap((setting) => ["-c", setting]), ...args],
      { env: { ...Object.fromEntries(inherited), ...env }, encoding: "buffer", maxBuffer: MAX_CHANGE_BYTES },
      (error, output, said) => {
        if (!error) resolve(output);
        else if (error.code === "ENOENT") reject(new Error("git is not installed, or not on PATH"));
        else if (error instanceof RangeError) reject(new Error(`the change is over ${MAX_CHANGE_BYTES >> 20} MiB`));
        else reject(new Error(`git ${args[0]}: ${said.toString().trim() || error.message}`));
      },
    );
    child.stdin?.on("error", () => {}).end(input);
  });
}

export async function git(folder: string, args: string[], options?: GitOptions): Promise<string> {
  return (await gitBytes(folder, args, options)).toString().replace(/\n$/, "");
}
