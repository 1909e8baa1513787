import { setImmediate as nextTurn } from "node:timers/promises";
import { type SqlBool, sql } from "kysely";
import { prepared, query, type Sql, type Tables } from "../store/index.ts";
import { type Entry, type EntryType, entryFrom } from "./entry.ts";

export async function journalHead(sql: Sql): Promise<number> {
  return (await sql.one(query.selectFrom("journal_head").select("seq")))?.seq ?? 0;
}

export async function readEntry(sql: Sql, seq: number): Promise<Entry | undefined> {
  const row = await sql.one(query.selectFrom("entries").selectAll().where("seq", "=", seq));
  return row && entryFrom(row);
}

export async function contentOf(sql: Sql, seq: number): Promise<Entry["content"]> {
  return (await readEntry(sql, seq))?.content ?? null;
}

export async function hasEntry(
  sql: Sql,
  { room, delegation, type, after }: { room: string; delegation: string; type: EntryType; after: number },
): Promise<boolean> {
  const later = query.selectFrom("entries").select("seq").where("room_id", "=", room).where("seq", ">", after);
  return (await sql.one(later.where("delegation_id", "=", delegation).where("type", "=", type).limit(1))) !== undefined;
}

export function lastEntry(sql: Sql): Promise<{ seq: number; at: number } | undefined> {
  return sql.one(query.selectFrom("entries").select(["seq", "at"]).orderBy("seq", "desc").limit(1));
}

/** What other folders may read of entries within a query of their own: everything but the content. */
export const entryHeads = query
  .selectFrom("entries")
  .select(["seq", "at", "type", "source", "room_id", "delegation_id", "data", "salt"])
  .as("entries");

/** The same for totals, which need to know whom an entry concerns. */
export const entryFacts = query
  .selectFrom("entries")
  .select(["seq", "at", "type", "target", "room_id", "delegation_id", "chain", "data"])
  .as("entries");

/**
 * @limit Rooms and the journal: A page of entries holds at most {MAX_PAGE_BYTES}, unless its first entry alone is
 * larger.
 */
const MAX_PAGE_BYTES = 2 * 1024 * 1024;
/** Only rooms have an index, which keeps appending cheap. Any other search lets requests in after this many entries. */
const SCAN = 10_000;

export interface EntrySearch {
  after: number;
  through?: number;
  limit: number;
  newestFirst?: boolean;
  room?: string;
  type?: EntryType;
  /** Each of these is the entry's actor or its target, or is in its chain. */
  principals?: string[];
  /** The id of a log-only policy that would have acted on the entry's decision, or `*` for any. */
  logOnly?: string;
  /** Milliseconds since the epoch: at or after `since`, and before `until`. */
  since?: number;
  until?: number;
}

function matching(search: EntrySearch, after: number, through: number) {
  const { room, type, principals = [], logOnly, since, until, newestFirst } = search;
  let select = query
    .selectFrom("entries")
    .where("seq", ">", after)
    .where("seq", "<=", through)
    .orderBy("seq", newestFirst ? "desc" : "asc");
  if (room !== undefined) select = select.where("room_id", "=", room);
  if (type !== undefined) select = select.where("type", "=", type);
  if (since !== undefined) select = select.where("at", ">=", since);
  if (until !== undefined) select = select.where("at", "<", until);
  // Not LIKE, which ignores case in SQLite.
  for (const id of principals)
    select = select.where(
      sql<SqlBool>`(actor = ${id} or target = ${id} or replace(chain, ${JSON.stringify(id)}, '') <> chain)`,
    );
  if (logOnly !== undefined) {
    // Within a JSON string the quotes would be escaped, so nobody's text can pass for this.
    const sought = logOnly === "*" ? '"logOnly":[{' : `{"policy":${JSON.stringify(logOnly)},"would":`;
    select = select.where(sql<SqlBool>`replace(data, ${sought}, '') <> data`);
  }
  return select;
}

/** The parts of the journal that are searched in one step each, in the search's order. */
function* scanRanges(
  { after, room, newestFirst }: EntrySearch,
  head: number,
): Generator<[after: number, through: number]> {
  const step = room === undefined ? SCAN : Number.POSITIVE_INFINITY;
  for (let done = 0; done < head - after; done += step)
    yield newestFirst
      ? [Math.max(after, head - done - step), head - done]
      : [after + done, Math.min(head, after + done + step)];
}

/** A page of rows, bounded in number and in bytes. If there are more, they lie beyond the position `next`. */
export async function searchRows(
  store: Sql,
  search: EntrySearch,
): Promise<{ rows: Tables["entries"][]; next: number | null }> {
  const head = search.through ?? (await journalHead(store));
  const size = sql<number>`octet_length(data) + coalesce(octet_length(content), 0)`.as("bytes");
  const rows: Tables["entries"][] = [];
  let bytes = 0;
  for (const [after, through] of scanRanges(search, head)) {
    const space = search.limit - rows.length;
    const sizes = matching(search, after, through).select(["seq", size]);
    const found = await store.all(sizes.limit(space + 1));
    let taken = 0;
    for (const row of found.slice(0, space)) {
      bytes += row.bytes;
      if (bytes > MAX_PAGE_BYTES && rows.length + taken > 0) break;
      taken++;
    }
    const last = found[taken - 1];
    if (last) {
      const fitting = search.newestFirst ? matching(search, last.seq - 1, through) : matching(search, after, last.seq);
      rows.push(...(await store.all(fitting.selectAll())));
    }
    if (taken < found.length) return { rows, next: last?.seq ?? (search.newestFirst ? through + 1 : after) };
    await nextTurn();
  }
  return { rows, next: null };
}

const ROWS_A_STEP = 128;
const BYTES_A_STEP = 256 * 1024;

const sizesAfter = prepared(($: { room: string; after: number }) =>
  query
    .selectFrom("entries")
    .select(["seq", "type", sql<number>`octet_length(data) + coalesce(octet_length(content), 0)`.as("bytes")])
    .where("room_id", "=", $.room)
    .where("seq", ">", $.after)
    .orderBy("seq")
    .limit(sql.lit(ROWS_A_STEP)),
);

/**
 * One step through a room, which is short however rare the wanted types are. It gives their entries, how many entries it
 * passed in all, and the position to go on from, if the room may have more.
 */
export async function scanRoom(
  store: Sql,
  room: string,
  after: number,
  types: EntryType[],
): Promise<{ entries: Entry[]; passed: number; bytes: number; next: number | null }> {
  const sizes = await store.all(sizesAfter({ room, after }));
  let [through, passed, bytes] = [after, 0, 0];
  for (const row of sizes) {
    if (bytes > BYTES_A_STEP) break;
    if (types.includes(row.type as EntryType)) bytes += row.bytes;
    [through, passed] = [row.seq, passed + 1];
  }
  const wanted = matching({ room, after, limit: passed }, after, through).where("type", "in", types);
  const rows = bytes > 0 ? await store.all(wanted.selectAll()) : [];
  const isLast = passed === sizes.length && passed < ROWS_A_STEP;
  return { entries: rows.map(entryFrom), passed, bytes, next: isLast ? null : through };
}

export interface EntryPage {
  items: Entry[];
  next: string | null;
}

export async function searchEntries(store: Sql, search: EntrySearch): Promise<EntryPage> {
  const { rows, next } = await searchRows(store, search);
  return { items: rows.map(entryFrom), next: next === null ? null : String(next) };
}
