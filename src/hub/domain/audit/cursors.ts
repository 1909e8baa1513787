import { liveNodes, living } from "../../platform/cluster/lease.ts";
import type { Sink } from "../../platform/config/audit.ts";
import { entryHeads, journalHead } from "../../platform/journal/read.ts";
import { query, type Sql, type Store, type Tables } from "../../platform/store/index.ts";

/** How far each sink has got, and which node sends to it. */

export type Cursor = Tables["audit_sinks"];

/** Gives each new sink its cursor. One that has a cursor keeps it, whatever its `start` now says. */
export async function addCursors(store: Store, sinks: Sink[]): Promise<void> {
  const head = await journalHead(store);
  const rows = sinks.map(({ id, start }) => ({
    id,
    seq: start === "beginning" ? 0 : start === "now" ? head : Math.min(start - 1, head),
    failing: 0 as const,
    rejected: 0,
    shortened: 0,
  }));
  const insert = query.insertInto("audit_sinks").values(rows);
  await store.write((batch) => batch.all(insert.onConflict((conflict) => conflict.column("id").doNothing())));
}

export async function cursorOf(sql: Sql, id: string): Promise<Cursor> {
  const cursor = await sql.one(query.selectFrom("audit_sinks").selectAll().where("id", "=", id));
  if (!cursor) throw new Error(`the sink ${id} has lost its cursor; restart the hub`);
  return cursor;
}

/** Takes a sink that no live node sends to, and gives its cursor as it then is. */
export async function claim(store: Store, { id, node: holder }: Cursor, node: string): Promise<Cursor | undefined> {
  if (holder !== null && (await liveNodes(store)).includes(holder)) return undefined;
  const take = query
    .updateTable("audit_sinks")
    .set({ node })
    .where("id", "=", id)
    .where((eb) => eb.or([eb("node", "is", null), eb("node", "not in", living().select("id"))]));
  return store.write((batch) => batch.one(take.returningAll()));
}

/** Changes nothing if the sink has been taken over, or has moved on, since the cursor was read. */
export async function moveCursor(store: Store, { id, node, seq }: Cursor, changes: Partial<Cursor>): Promise<void> {
  const unchanged = query
    .updateTable("audit_sinks")
    .where("id", "=", id)
    .where("node", "=", node)
    .where("seq", "=", seq);
  await store.write((batch) => batch.all(unchanged.set(changes)));
}

export interface Lag {
  entries: number;
  /** The age of the oldest entry that waits. */
  seconds: number;
}

export async function lagOf(sql: Sql, { seq }: Cursor): Promise<Lag> {
  const entries = Math.max(0, (await journalHead(sql)) - seq);
  if (entries === 0) return { entries, seconds: 0 };
  const oldest = await sql.one(
    query
      .selectFrom(entryHeads)
      .select("at")
      .where("seq", "=", seq + 1),
  );
  return { entries, seconds: oldest ? Math.max(0, Date.now() - oldest.at) / 1000 : 0 };
}
