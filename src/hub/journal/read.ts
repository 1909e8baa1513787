import { query, type Sql } from "../store/index.ts";
import { type Entry, entryFrom } from "./entry.ts";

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
