import { CommanderError } from "commander";
import { adviceFor } from "../authority/refusal-rules.ts";
import { note } from "./output.ts";

/** The command was called wrongly, so nothing was tried. */
export class UsageError extends Error {
  override name = "UsageError";
}

export function complain(message: string): void {
  note(`legate: ${message}`);
}

/** Says what went wrong, and gives the exit code: 2 for wrong usage, 1 for any other failure. */
export function reportFailure(error: unknown): number {
  // Commander has printed its message, or the help.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  const { name, message, code = "" }: NodeJS.ErrnoException = error instanceof Error ? error : new Error(String(error));
  const advice = error instanceof Error && "advised" in error ? undefined : adviceFor(code);
  if (advice) complain(`${message.replace(/\.$/, "")}. ${advice}`);
  else for (const fault of name === "ConfigError" ? message.split("\n") : [message || name]) complain(fault);
  return error instanceof UsageError ? 2 : 1;
}
