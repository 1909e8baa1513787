import { createInterface } from "node:readline";
import { parseJson } from "../net/json.ts";
import type { Handoff, Question } from "../sdk/client/index.ts";
import type { HubLink, Page } from "../sdk/hub-link.ts";
import { note } from "./output.ts";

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

/** Prompts in a terminal. Elsewhere it says how to answer, and leaves the question to the room. */
export async function answerOrExplain(link: HubLink, handoff: Handoff, { schema, signal }: Question): Promise<unknown> {
  const structured = schema !== undefined && schema.type !== "string";
  if (structured) note(`The answer is JSON that fits ${JSON.stringify({ ...schema, $schema: undefined })}`);
  if (process.stdin.isTTY && process.stderr.isTTY && !process.stdin.readableEnded) {
    const line = await readLine(signal);
    const parsed = structured && line !== undefined ? parseJson(line) : undefined;
    if (line !== undefined || signal.aborted) return parsed && "value" in parsed ? (parsed.value ?? line) : line;
  }
  const open = await link
    .api<Page<{ id: string; delegation: string }>>("GET", `questions?status=open&room=${handoff.room}`)
    .catch(() => undefined);
  const id = open?.items.find(({ delegation }) => delegation === handoff.id)?.id ?? "ID";
  if (!signal.aborted) note(`Waiting for: legate questions answer ${id} ${structured ? "--data JSON" : "TEXT"}`);
  return undefined;
}
