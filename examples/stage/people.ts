import { createInterface } from "node:readline";
import type { Terminal } from "./terminal.ts";

interface Prompter {
  prompt(text: string, byScript: string): Promise<string>;
  /** The script always does. */
  agrees(question: string): Promise<boolean>;
  /** Words that follow an answer, if the script gave it. */
  how: string;
}

/** Whether the script answers for a scenario's people. Otherwise whoever is at the terminal does. */
export function isScripted({ json, once }: { json?: boolean; once?: boolean }): boolean {
  return Boolean(json || once || !process.stdin.isTTY || !process.stdout.isTTY);
}

/** Takes answers until `signal` aborts. */
export function prompter(terminal: Terminal, scripted: boolean, signal: AbortSignal): Prompter {
  // The terminal keeps its own line editing, so Ctrl-C stays a signal.
  const keyboard = scripted ? undefined : createInterface({ input: process.stdin, terminal: false, signal });
  const lines = keyboard?.[Symbol.asyncIterator]();

  async function prompt(text: string, byScript: string): Promise<string> {
    if (!lines) return byScript;
    terminal.prompt(text);
    const { done, value } = await lines.next();
    if (done) throw new Error("the input ended before there was an answer");
    return value.trim();
  }

  return {
    prompt,
    agrees: async (question) => /^y(es)?$/i.test(await prompt(`${question} [y/N]`, "yes")),
    how: scripted ? " (the script, through the API)" : "",
  };
}
