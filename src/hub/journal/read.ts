import { query, type Sql } from "../store/index.ts";
import { type Entry, type EntryType, entryFrom } from "./entry.ts";

export interface EntryFilter {
  after: number;
  limit: number;
  room?: string;
  type?: EntryType;
}

/** Entries in the order in which they happened. */
export async function readEntries(sql: Sql, filter: EntryFilter): Promise<Entry[]> {
  let select = query.selectFrom("entries").selectAll().where("seq", ">", filter.after);
  if (filter.room !== undefined) select = select.where("room_id", "=", filter.room);
  if (filter.type !== undefined) select = select.where("type", "=", filter.type);
  return (await sql.all(select.orderBy("seq").limit(filter.limit))).map(entryFrom);
}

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
