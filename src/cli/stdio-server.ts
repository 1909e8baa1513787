import type { Command } from "commander";
import { UsageError } from "./failure.ts";
import { notEmpty } from "./input.ts";

/** A stdio MCP server as it is named on a command line. */

/** Only what follows "--" is run, so that a mistyped argument is never taken for a command. */
export const followDashes = (words: string[]): boolean => process.argv.at(-words.length - 1) === "--";

export const withServerEnvironment = (command: Command): Command =>
  command.option(
    "--env <name[=value]>",
    "give the server this variable; without a value it is taken from yours, as a secret (repeatable)",
    (value: string, earlier: string[] = []) => [...earlier, notEmpty(value)],
  );

/** What any process needs, and what `--env` names. `secrets` are the values that were not written on the command line. */
export async function serverEnvironment(
  named: string[] = [],
  ownSecret: string | undefined = process.env.LEGATE_SECRET,
): Promise<{ env: Record<string, string>; secrets: string[] }> {
  const { getDefaultEnvironment } = await import("@modelcontextprotocol/client/stdio");
  const env = getDefaultEnvironment();
  for (const name of ["LANG", "LC_ALL", "TZ", "TMPDIR"]) if (process.env[name]) env[name] = process.env[name];
  const secrets: string[] = [];
  for (const entry of named) {
    const [, name, given] = /^([A-Za-z_]\w*)(?:=(.*))?$/s.exec(entry) ?? [];
    if (name === undefined) throw new UsageError("--env takes NAME or NAME=VALUE");
    const value = given ?? process.env[name];
    if (value === undefined)
      throw new UsageError(`--env ${name}: that variable is not set; export it, or pass --env ${name}=VALUE`);
    if (/^LEGATE_(SECRET|SECRET_FILE|TOKEN_FILE)$/.test(name) || (ownSecret && value.includes(ownSecret)))
      throw new UsageError(`--env ${name}: the secret for the hub is never given to the server`);
    env[name] = value;
    if (given === undefined) secrets.push(value);
  }
  return { env, secrets };
}
