import { type RawBuilder, sql } from "kysely";

/** A time that one node writes and another judges comes from the database's clock, since the nodes' own may differ. */

const NOW = {
  sqlite: "cast(unixepoch('subsec') * 1000 as integer)",
  // Not `now()`, which is from before the transaction waited for the journal's lock.
  postgres: "(extract(epoch from statement_timestamp()) * 1000)::bigint",
};

/** The database's time, in milliseconds since the epoch. */
export const databaseNow: RawBuilder<number> = sql.raw(NOW.sqlite);

export const databaseNowPlus = (ms: number): RawBuilder<number> => sql`${databaseNow} + ${Math.round(ms)}`;

/** A statement in PostgreSQL's dialect, which differs only in its clock and its numbered parameters. */
export function forPostgres(text: string): string {
  let position = 0;
  return text.replaceAll(NOW.sqlite, NOW.postgres).replaceAll("?", () => `$${++position}`);
}
