import { printable } from "../../../authority/audit/format.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import type { TreeHead } from "../../../authority/merkle.ts";
import { leafHash } from "../../../authority/merkle-sha256.ts";
import type { Sink } from "../../platform/config/audit.ts";
import { type Entry, entryFrom } from "../../platform/journal/entry.ts";
import type { Tables } from "../../platform/store/index.ts";
import { withoutQuotes } from "./quotes.ts";

/** An entry as a sink gets it, and what a format is given to encode. */

/** How much of an entry is sent: all of it, all but what people and agents wrote, or neither that nor its `data`. */
export type Detail = "content" | "data" | "head";

export interface SinkRecord {
  entry: Entry;
  /** Its leaf in the journal's tree. A restore uses ids again, but never a hash. */
  hash: string;
  json: string;
}

export interface Payload {
  records: SinkRecord[];
  checkpoint?: TreeHead & { checkpoint: string };
}

export interface Format {
  request(sink: Sink, hub: string, payload: Payload): { url: string; headers: Record<string, string>; body: Buffer };
  /** How many records a successful answer rejects. It throws if the answer is not of this format. */
  rejected?(contentType: string, body: Buffer): number;
}

/** `shortened` says that the sink asked for more, and then refused it. */
export function recordOf(row: Tables["entries"], leaf: string, detail: Detail, shortened: boolean): SinkRecord {
  const entry = entryFrom(detail === "content" ? row : { ...row, content: null });
  const { data, content, ...head } = entry;
  const hash = leafHash(leaf);
  const whole = detail === "content" && !entry.erased;
  const json = writeExact({
    ...head,
    hash,
    ...(detail !== "head" && { data: whole ? data : withoutQuotes(entry.type, data) }),
    ...(whole && { content }),
    ...(shortened && { shortened }),
  });
  return { entry, hash, json: printable(json) };
}
