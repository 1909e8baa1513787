import { parseExact, writeExact } from "../../src/authority/exact-json.ts";
import type { Entry } from "../api/client.ts";
import { asList, asRecord } from "../content/shapes.ts";
import type { Filters } from "./filters.tsx";

/** The table and the export are read apart, so each row is compared with the entry that the export has proved. */

type Digest = (text: string) => string;

/** Enough of a proved entry to know its row, and whether a filter would show it. A room can be too large to keep whole. */
export interface Proven {
  id: number;
  at: number;
  type: string;
  principals: unknown[];
  logOnly: unknown[];
  /** Digests of what erasure leaves, and of what it removes. */
  facts: string;
  content: string;
}

function digestsOf(entry: Entry, digest: Digest): Pick<Proven, "facts" | "content"> {
  const { id, at, type, source, actor, target, room, delegation, chain, data, content, erased = false } = entry;
  return {
    facts: digest(writeExact([id, at, type, source, actor, target, room, delegation, chain, data])),
    content: digest(writeExact([content, erased])),
  };
}

/** Of a line that the verifier has passed, unless that is no entry. */
export function provenIn(line: string, digest: Digest): Proven | undefined {
  const fields = line === "" ? {} : parseExact(line);
  if (fields.id === undefined) return undefined;
  // An export quotes content that has a duplicate key.
  const content = typeof fields.content === "string" ? parseExact(fields.content) : fields.content;
  const entry: Entry = { ...fields, content, erased: fields.erasedBy !== null || undefined };
  const { id, at, type, actor, target, chain, data } = entry;
  return {
    id,
    at: Date.parse(at),
    type,
    principals: [actor, target, ...(chain ?? [])],
    logOnly: asList(data.logOnly).map((logged) => asRecord(logged).policy),
    ...digestsOf(entry, digest),
  };
}

function matches(entry: Proven, { user, agent, resource, type, logOnly, since, until }: Filters): boolean {
  return (
    [user, agent, resource].every((id) => id === undefined || entry.principals.includes(id)) &&
    (type === undefined || entry.type === type) &&
    (logOnly === undefined || entry.logOnly.some((policy) => logOnly === "*" || policy === logOnly)) &&
    (since === undefined || entry.at >= Date.parse(since)) &&
    (until === undefined || entry.at < Date.parse(until))
  );
}

/** A row is `unchecked` if it was written, or its content was erased, after the export. */
export type Mark = "verified" | "unchecked" | "altered" | "added" | "misplaced";

export interface Proof {
  proven: Map<number, Proven>;
  /** The last entry that the export's checkpoint covers. */
  size: number;
  /** The rows that the table had before the export was asked for. The export holds all that is true of those. */
  earlier: Map<number, Entry>;
  digest: Digest;
}

export interface Comparison {
  /** One for each row, in the table's order. */
  marks: Mark[];
  /** The entries that belong among the rows and are not there, newest first. */
  missing: number[];
}

function markOf(row: Entry, filters: Filters, { proven, size, earlier, digest }: Proof): Mark {
  const entry = proven.get(row.id);
  if (!entry) return row.id > size && !earlier.has(row.id) ? "unchecked" : "added";
  const { facts, content } = digestsOf(row, digest);
  if (facts !== entry.facts) return "altered";
  if (!matches(entry, filters)) return "misplaced";
  if (content === entry.content) return "verified";
  return row.erased && row.content === null && !earlier.get(row.id)?.erased ? "unchecked" : "altered";
}

/** The rows must have been read after the export. They are newest first, and with `hasMore` older ones are yet to come. */
export function compare(rows: Entry[], hasMore: boolean, filters: Filters, proof: Proof): Comparison {
  const shown = new Set(rows.map(({ id }) => id));
  const oldest = hasMore ? (rows.at(-1)?.id ?? Infinity) : 0;
  const absent = [...proof.proven.values()].filter(({ id }) => id > oldest && !shown.has(id));
  return {
    marks: rows.map((row, place) =>
      row.id < (rows[place - 1]?.id ?? Infinity) ? markOf(row, filters, proof) : "misplaced",
    ),
    missing: absent
      .filter((entry) => matches(entry, filters))
      .map(({ id }) => id)
      .reverse(),
  };
}
