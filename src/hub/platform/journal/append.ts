import { randomUUID } from "node:crypto";
import { ERASURE } from "../../../authority/audit/format.ts";
import { digest } from "../../../authority/claims.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { currentSpan } from "../monitoring/span.ts";
import { type Batch, query, table } from "../store/index.ts";
import type { Entry } from "./entry.ts";
import { redactIssued, redactJson } from "./redact.ts";

export type NewEntry = Pick<Entry, "type"> & Partial<Omit<Entry, "id" | "at" | "type" | "erased">>;

const entries = table("entries", { key: ["seq"] });

/**
 * @limit Rooms and the journal: An entry holds a message, or a task's artifacts, whole up to {MAX_EXCERPT} characters.
 */
export const MAX_EXCERPT = 512 * 1024;

/** The value, unless it is too large for an entry. */
export function excerpt<T>(value: T): T | undefined {
  return writeExact(value).length <= MAX_EXCERPT ? value : undefined;
}

export const roomTopic = (room: string): string => `room:${room}`;

/** A refusal names what was asked for, which may be a key in the wrong field. A receipt is kept as it was signed. */
function dataText({ type, data = {} }: NewEntry): string {
  const json = writeExact(data);
  const masked = type.startsWith("receipt.") ? json : redactJson(json, redactIssued);
  // Masking may leave a duplicate key, which a leaf cannot have.
  return masked === json ? json : writeExact(parseExact(masked));
}

/** Adds an entry in the transaction of the change that it records, and returns its position. */
export async function append(batch: Batch, entry: NewEntry): Promise<number> {
  const seq = batch.nextSeq();
  const content = entry.content ? redactJson(writeExact(entry.content)) : null;
  // The salt goes when the content is erased, so that the digest cannot be used to confirm a guess.
  const salt = content === null ? null : randomUUID();
  entries.insert(batch, {
    seq,
    at: batch.now,
    type: entry.type,
    source: entry.source ?? "hub",
    actor: entry.actor ?? null,
    target: entry.target ? redactIssued(entry.target) : null,
    room_id: entry.room ?? null,
    delegation_id: entry.delegation ?? null,
    chain: entry.chain ? JSON.stringify(entry.chain) : null,
    data: dataText(entry),
    content,
    salt,
    content_digest: content === null ? null : digest(`${salt}${content}`),
  });
  const { type, actor, target, room, delegation, data } = entry;
  batch.note({ type, seq, actor, target, room, delegation, data, span: currentSpan() });
  if (entry.room) batch.notify(roomTopic(entry.room));
  return seq;
}

/** Removes the content of those of these entries that have some, and records that. */
export async function eraseContent(
  batch: Batch,
  positions: number[],
  { room, by, reason }: { room: string | null; by?: string; reason?: string },
): Promise<{ erased: number; records: number[] }> {
  const written = query.selectFrom("entries").select("seq").where("seq", "in", positions).where("salt", "is not", null);
  const ids = (await batch.all(written.orderBy("seq"))).map(({ seq }) => seq);
  if (ids.length === 0) return { erased: 0, records: [] };
  const content = reason === undefined ? null : { reason };
  const record = await append(batch, { type: ERASURE, actor: by, room, data: { entries: ids }, content });
  await batch.all(
    query.updateTable("entries").set({ content: null, salt: null, erased_seq: record }).where("seq", "in", ids),
  );
  return { erased: ids.length, records: [record] };
}
