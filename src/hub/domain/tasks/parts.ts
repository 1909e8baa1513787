import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { type Part, partsOf, type StreamEvent } from "../../../a2a/model.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";
import { beforeBriefStep, SLOW_BYTES } from "../../../net/pacing.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { type Batch, prepared, query, type Sql, type Store, StoreError, table } from "../../platform/store/index.ts";

/**
 * A large part's content is stored once for its task, as JSON text in pieces, and events hold a stub in its place. The
 * pieces are written first, each in a write of its own. They are loose until the write of their event claims them.
 */

/** @limit Gateway: A part of more than {LARGE_PART} characters is stored apart from its task's events. */
const LARGE_PART = 64 * 1024;
const PIECE_LENGTH = 256 * 1024;
/** @limit Gateway: A large part whose message was never stored is deleted after {LOOSE_MS}. */
const LOOSE_MS = 600_000;

/** Where a part's content has gone. No part from outside has one, since reading a part drops unknown fields. */
export interface Stub {
  field: "raw" | "text" | "data";
  digest: string;
  /** Of the JSON text, in UTF-8. */
  bytes: number;
  isObject?: true;
}

export type StoredPart = Part & { stub?: Stub };

/** The JSON text of large parts that has yet to be stored, by digest. */
export type Contents = Map<string, string>;

/** `partsOf`, for an event whose parts may have stubs. */
export const partsIn: (event: StreamEvent) => StoredPart[] = partsOf;

/** How many bytes the stubs among these parts stand for. */
export const bytesApart = (parts: StoredPart[]): number => parts.reduce((sum, { stub }) => sum + (stub?.bytes ?? 0), 0);

export const isSlow = (parts: Part[]): boolean =>
  parts.some(({ raw, text }) => (raw ?? text ?? "").length > SLOW_BYTES);

/** Puts a stub in place of each large part's content. It changes the parts, so that nothing else keeps that in memory. */
export function detach(parts: StoredPart[], contents: Contents = new Map()): Contents {
  for (const part of parts) {
    const field = part.raw !== undefined ? "raw" : part.text !== undefined ? "text" : "data";
    const content = part[field];
    if (content === undefined || (typeof content === "string" && content.length <= LARGE_PART)) continue;
    // Base64 needs no escaping.
    const json = field === "raw" ? `"${content}"` : writeExact(content);
    if (json.length <= LARGE_PART) continue;
    part.stub = { field, digest: hash("sha256", json, "base64url"), bytes: Buffer.byteLength(json) };
    if (isObject(content)) part.stub.isObject = true;
    delete part[field];
    contents.set(part.stub.digest, json);
  }
  return contents;
}

/** As `detach`, but it leaves the given parts as they are. */
export function stubsFor(parts: Part[], contents?: Contents): StoredPart[] {
  const copies = parts.map((part) => ({ ...part }));
  detach(copies, contents);
  return copies;
}

/** Counts an empty value as none, since some ProtoJSON writers print those. */
export function isSameField(a: unknown, b: unknown): boolean {
  const isEmpty = (value: unknown): boolean =>
    value === undefined || value === "" || (typeof value === "object" && Object.keys(value ?? {}).length === 0);
  return (isEmpty(a) && isEmpty(b)) || isDeepStrictEqual(a, b);
}

/** Whether parts hold the same, whichever version or SDK wrote them, and whether or not they have been stored. */
export function areSameParts(these: StoredPart[], those: StoredPart[]): boolean {
  const isSame = (a: StoredPart, b: StoredPart): boolean =>
    a.text === b.text &&
    a.raw === b.raw &&
    a.url === b.url &&
    a.stub?.digest === b.stub?.digest &&
    isDeepStrictEqual(a.data, b.data) &&
    (["filename", "mediaType", "metadata"] as const).every((field) => isSameField(a[field], b[field]));
  return these.length === those.length && these.every((part, at) => isSame(part, those[at] as StoredPart));
}

const heads = table("task_parts", { key: ["task_id", "digest"], mutable: ["pieces", "loose_since"] });
const headOf = heads.by(["task_id", "digest"]);
const pieces = table("task_pieces", { key: ["task_id", "digest", "piece"] });
const pieceAt = prepared(($: { task: string; digest: string; piece: number }) =>
  query
    .selectFrom("task_pieces")
    .select("json")
    .where("task_id", "=", $.task)
    .where("digest", "=", $.digest)
    .where("piece", "=", $.piece),
);

const countOf = (json: string): number => Math.ceil(json.length / PIECE_LENGTH);

/** No piece begins with the second half of a surrogate pair, which UTF-8 could not hold. */
function startOf(json: string, piece: number): number {
  const at = piece * PIECE_LENGTH;
  return (json.charCodeAt(at) & 0xfc00) === 0xdc00 ? at + 1 : at;
}

/** Stores what the task does not have yet. Two writers of one part share the work, since each takes the next piece. */
export async function storeParts(store: Pick<Store, "write">, task_id: string, contents: Contents): Promise<void> {
  for (const [digest, json] of contents) {
    async function storeNext(batch: Batch): Promise<number> {
      const [head] = await headOf(batch, task_id, digest);
      const piece = head?.pieces ?? 0;
      if (piece === countOf(json)) return piece;
      pieces.insert(batch, {
        task_id,
        digest,
        piece,
        json: json.slice(startOf(json, piece), startOf(json, piece + 1)),
      });
      (head ? heads.update : heads.insert)(batch, { task_id, digest, pieces: piece + 1, loose_since: batch.now });
      return piece + 1;
    }
    for (let stored = 0; stored < countOf(json); )
      stored = await store.write(storeNext, (rows) => headOf(rows, task_id, digest));
  }
}

/** Keeps stored parts for as long as their task, in the write that refers to them. */
export async function claimParts(batch: Batch, task: string, contents: Contents): Promise<void> {
  for (const [digest, json] of contents) {
    const [head] = await headOf(batch, task, digest);
    if (head?.pieces !== countOf(json)) throw new StoreError("a large part was removed before its message was stored");
    if (head.loose_since !== null) heads.update(batch, { ...head, loose_since: null });
  }
}

/** Deletes a part, unless it has been claimed, or written to after `before`. */
export function dropLoose(store: Store, task: string, digest: string, before: number = Infinity): Promise<void> {
  return store.write(async (batch) => {
    const [head] = await headOf(batch, task, digest);
    if (!head || head.loose_since === null || head.loose_since > before) return;
    heads.delete(batch, head);
    await batch.all(query.deleteFrom("task_pieces").where("task_id", "=", task).where("digest", "=", digest));
  });
}

/** Deletes the parts that a node left loose when it stopped. */
export function loosePartsJob(store: Store): Job {
  async function run(): Promise<void> {
    const before = Date.now() - LOOSE_MS;
    const loose = query.selectFrom("task_parts").select(["task_id", "digest"]).where("loose_since", "<=", before);
    for (const { task_id, digest } of await store.all(loose.limit(100)))
      await dropLoose(store, task_id, digest, before);
  }
  return { topic: "loose parts", everyMs: 60_000, run };
}

/** A part's JSON text, a piece at a time. */
export async function* piecesOf(
  sql: Sql,
  task: string,
  { digest, bytes }: Pick<Stub, "digest" | "bytes">,
): AsyncGenerator<string> {
  for (let [piece, read] = [0, 0]; read < bytes; piece++) {
    // SQLite answers at once, so fast readers would otherwise have the event loop to themselves.
    await beforeBriefStep();
    const row = await sql.one(pieceAt({ task, digest, piece }));
    if (!row) throw new Error("a part of the task was erased while it was being read");
    read += Buffer.byteLength(row.json);
    yield row.json;
  }
}
