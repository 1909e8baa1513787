import { createInterface } from "node:readline";
import { writeExact } from "../authority/exact-json.ts";
import { parseExactJson } from "../net/json.ts";
import type { Question } from "../sdk/client/index.ts";
import { note } from "./output.ts";

/** Getting the answers to agents' questions from the person at the terminal. */

type Schema = Question["schema"] | null;

const isStructured = (schema: Schema): boolean => !!schema && schema.type !== "string";

export const answerCommand = (id: string, schema: Schema): string =>
  `legate questions answer ${id} ${isStructured(schema) ? "--data JSON" : "TEXT"}`;

export function noteSchema(schema: Schema): void {
  if (isStructured(schema)) note(`The answer is JSON that fits ${writeExact({ ...schema, $schema: undefined })}`);
}

export const canPrompt = (): boolean => process.stdin.isTTY && process.stderr.isTTY && !process.stdin.readableEnded;

/** A line that is not blank; undefined at the end of input, or once the question is over. */
async function readLine(signal: AbortSignal): Promise<string | undefined> {
  // The terminal edits the line itself, so Ctrl-C stays a signal.
  const lines = createInterface({ input: process.stdin, terminal: false, signal });
  process.stderr.write("> ");
  try {
    for await (const line of lines) if (line.trim() !== "") return line;
  } finally {
    lines.close();
  }
  process.stderr.write("\n");
  return undefined;
}

/** Several agents may ask at once, and there is one terminal. So the prompts take turns. */
export class Prompts {
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;
  #current: string | undefined;

  /** Undefined if there is no terminal, its input has ended, or the question is over. */
  ask(asker: string, { text, schema, signal }: Question): Promise<unknown> {
    const queued = this.#waiting++ > 0;
    const turn = this.#last.then(async () => {
      if (signal.aborted || !canPrompt()) return undefined;
      this.#current = `Your answer to ${asker}: ${text}`;
      if (queued) note(this.#current);
      const line = await readLine(signal);
      const parsed = isStructured(schema) && line !== undefined ? parseExactJson(line) : undefined;
      return parsed && "value" in parsed ? (parsed.value ?? line) : line;
    });
    this.#last = turn
      .catch(() => {})
      .then(() => {
        this.#current = undefined;
        this.#waiting--;
      });
    return turn;
  }

  /** Prints lines without leaving in doubt which question an open prompt is for. */
  interject(...lines: string[]): void {
    if (this.#current) process.stderr.write("\n");
    for (const line of lines) note(line);
    if (!this.#current) return;
    note(this.#current);
    process.stderr.write("> ");
  }
}
