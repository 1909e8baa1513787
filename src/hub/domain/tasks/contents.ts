import { randomUUID } from "node:crypto";
import type { Part, StreamEvent } from "../../../a2a/model.ts";
import { canonicalText, contentDigest, digest as digestOf, digestOfPieces } from "../../../authority/claims.ts";
import { parseExact } from "../../../authority/exact-json.ts";
import { ENCODE_AGAIN, type Expand, encodedAgain } from "../../../net/body.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";
import { bytesApart, partsIn, piecesOf, type StoredPart, type Stub } from "./parts.ts";

/** The two ways from a stub back to its content: into memory, or through a placeholder straight into a JSON body. */

/** The most bytes of large parts in one digest, notification or download. */
export const MAX_FILLED_BYTES = 72 * 1024 * 1024;

/** A copy of an event, with something else in place of each stub. */
export function replaceStubs(event: StreamEvent, replace: (part: Part, stub: Stub) => Part): StreamEvent {
  if (!partsIn(event).some(({ stub }) => stub)) return event;
  const one = <T extends { parts: StoredPart[] } | undefined>(holder: T): T =>
    holder && { ...holder, parts: holder.parts.map(({ stub, ...part }) => (stub ? replace(part, stub) : part)) };
  const { task, message, statusUpdate, artifactUpdate } = event;
  if (artifactUpdate) return { artifactUpdate: { ...artifactUpdate, artifact: one(artifactUpdate.artifact) } };
  const updated = task ?? statusUpdate;
  if (!updated) return { message: one(message) };
  const status = { ...updated.status, message: one(updated.status.message) };
  if (!task) return { statusUpdate: statusUpdate && { ...statusUpdate, status } };
  return { task: { ...task, status, history: task.history?.map(one), artifacts: task.artifacts?.map(one) } };
}

async function contentsOf(sql: Sql, task: string, parts: StoredPart[]): Promise<(part: Part, stub: Stub) => Part> {
  const contents = new Map<string, unknown>();
  for (const { stub } of parts) {
    if (!stub || contents.has(stub.digest)) continue;
    let json = "";
    for await (const piece of piecesOf(sql, task, stub)) json += piece;
    contents.set(stub.digest, parseExact(json));
  }
  return (part, { field, digest }) => ({ [field]: contents.get(digest), ...part });
}

/** The event with the content of its large parts. */
export async function filled(sql: Sql, task: string, event: StreamEvent): Promise<StreamEvent> {
  return replaceStubs(event, await contentsOf(sql, task, partsIn(event)));
}

/** A task with no more history than lets its large parts fit in `maxBytes`, as §3.2.4 allows. The oldest goes first. */
export function trimmed(event: StreamEvent, maxBytes: number): StreamEvent {
  if (!event.task?.history) return event;
  const history = [...event.task.history];
  for (let bytes = bytesApart(partsIn(event)); bytes > maxBytes && history.length > 0; )
    bytes -= bytesApart(history.shift()?.parts ?? []);
  return { task: { ...event.task, history } };
}

/** Messages or artifacts with the content of their large parts, unless that is more than `maxBytes`. */
export async function filledWithin<T extends { parts: StoredPart[] }>(
  sql: Sql,
  task: string,
  holders: T[],
  maxBytes: number,
): Promise<T[] | undefined> {
  const parts = holders.flatMap((holder) => holder.parts);
  if (bytesApart(parts) > maxBytes) return undefined;
  const fill = await contentsOf(sql, task, parts);
  return holders.map((holder) => ({
    ...holder,
    parts: holder.parts.map(({ stub, ...part }) => (stub ? fill(part, stub) : part)),
  }));
}

/** It never leaves the process, so nobody's text can pass for a placeholder. */
const MARK = randomUUID();
const PLACEHOLDER = new RegExp(`(\\{"${MARK} [^"]+":0\\}|"${MARK} [^"]+")`);

/** A placeholder passes through every version's form as its content would: A2A 0.3 wraps data that is no object. */
export const withPlaceholders = (task: string, event: StreamEvent): StreamEvent =>
  replaceStubs(event, (part, stub) => withPlaceholder(task, part, stub));

function withPlaceholder(task: string, part: Part, { field, digest, bytes, isObject }: Stub): Part {
  const placeholder = `${MARK} ${task} ${digest} ${bytes}`;
  return { [field]: isObject ? { [placeholder]: 0 } : placeholder, ...part };
}

const QUOTES = 2;

/** From the pieces of a JSON string of base64 to those of its own base64. */
async function* inBase64(pieces: AsyncIterable<string>): AsyncGenerator<string> {
  let rest = "";
  yield '"';
  for await (const piece of pieces) {
    const text = rest + piece.replaceAll('"', "");
    const whole = text.length - (text.length % 3);
    rest = text.slice(whole);
    yield encodedAgain(text.slice(0, whole));
  }
  yield `${encodedAgain(rest)}"`;
}

/** Puts each placeholder's content in a JSON text as that is written, so a body of any size takes one piece of memory. */
export const expanding =
  (sql: Sql): Expand =>
  (json) => {
    if (!json.includes(MARK)) return undefined;
    const segments = json.split(PLACEHOLDER).map((text, index) => {
      if (index % 2 === 0) return { pieces: () => [text], bytes: Buffer.byteLength(text) };
      const [, task, digest, size] = text.split(" ") as [string, string, string, string];
      const bytes = Number.parseInt(size, 10);
      const stored = () => piecesOf(sql, task, { digest, bytes });
      if (!text.endsWith(`${ENCODE_AGAIN}"`)) return { pieces: stored, bytes };
      return { pieces: () => inBase64(stored()), bytes: Math.ceil((bytes - QUOTES) / 3) * 4 + QUOTES };
    });
    return {
      bytes: segments.reduce((sum, { bytes }) => sum + bytes, 0),
      async *[Symbol.asyncIterator]() {
        for (const { pieces } of segments) for await (const piece of pieces()) yield Buffer.from(piece);
      },
    };
  };

/**
 * The `contentDigest` of what `arrange` makes of these lists of parts. A file's base64 is canonical as it is stored, so
 * it is hashed a piece at a time. Large text and data are read within the budget. Past `MAX_FILLED_BYTES` the digest is
 * of the stubs, which hold the digests of the parts.
 */
export async function digestOfParts(
  { store: sql, limits, closing }: Uses<"store" | "limits" | "closing">,
  task: string,
  lists: StoredPart[][],
  arrange: (lists: Part[][]) => unknown,
): Promise<string> {
  const apart = bytesApart(lists.flat());
  if (apart === 0 || apart > MAX_FILLED_BYTES) return contentDigest(arrange(lists));
  const inMemory = lists.flat().filter(({ stub }) => stub && stub.field !== "raw");
  const free = inMemory.length > 0 ? await limits.bytes.reserve("digests", bytesApart(inMemory), closing) : undefined;
  try {
    const fill = await contentsOf(sql, task, inMemory);
    const whole = ({ stub, ...part }: StoredPart): Part =>
      !stub ? part : stub.field === "raw" ? withPlaceholder(task, part, stub) : fill(part, stub);
    const text = canonicalText(arrange(lists.map((parts) => parts.map(whole))));
    const pieces = expanding(sql)(text);
    return pieces ? await digestOfPieces(pieces) : digestOf(text);
  } finally {
    free?.();
  }
}
