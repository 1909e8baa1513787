import { randomUUID } from "node:crypto";
import { query, type Sql, type Store } from "./store/index.ts";

/** Each running hub is a node with a lease. What a node was doing is taken over once its lease has run out. */

export const LEASE_MS = 6_000;

export function renewLease(store: Store, id: string): Promise<unknown> {
  return store.write(async (batch) => {
    const lease = { lease_until: batch.now + LEASE_MS };
    await batch.all(query.deleteFrom("nodes").where("lease_until", "<", batch.now));
    return batch.all(
      query
        .insertInto("nodes")
        .values({ id, ...lease })
        .onConflict((conflict) => conflict.column("id").doUpdateSet(lease)),
    );
  });
}

/** With `alone`, no other node can be running, so no lease is waited for. */
export async function joinNodes(store: Store, alone: boolean): Promise<string> {
  const id = randomUUID();
  if (alone) await store.write((batch) => batch.all(query.deleteFrom("nodes")));
  await renewLease(store, id);
  return id;
}

export function leaveNodes(store: Store, id: string): Promise<unknown> {
  return store.write((batch) => batch.all(query.deleteFrom("nodes").where("id", "=", id)));
}

export async function liveNodes(sql: Sql): Promise<string[]> {
  return (await sql.all(query.selectFrom("nodes").select("id").where("lease_until", ">=", Date.now()))).map(
    ({ id }) => id,
  );
}
