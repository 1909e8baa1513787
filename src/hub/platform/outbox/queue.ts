import { type Batch, databaseNow, databaseNowPlus, prepared, query, type Tables } from "../store/index.ts";

/**
 * The outbox has a row for each destination that is owed something. The messages stay in the sender's own tables, and
 * the write that adds one calls `enqueue`, so that neither is stored without the other.
 */

/** Announced when a destination may have become due. */
export const OUTBOX = "outbox";

/** Messages to one destination go in order, one at a time. */
export type Destination = Pick<Tables["outbox"], "sender" | "subject" | "recipient">;

export const updateDestination = ({ sender, subject, recipient }: Destination) =>
  query.updateTable("outbox").where((where) => where.and({ sender, subject, recipient }));

const upsert = prepared(({ sender, subject, recipient, owner }: Destination & { owner: string }) =>
  query
    .insertInto("outbox")
    .values({ sender, subject, recipient, owner, version: 0, due_at: databaseNow, failures: 0 })
    .onConflict((conflict) =>
      conflict.columns(["sender", "subject", "recipient"]).doUpdateSet(({ eb, fn }) => ({
        version: eb("outbox.version", "+", 1),
        due_at: fn.coalesce("outbox.due_at", "excluded.due_at"),
      })),
    ),
);

/**
 * Says that a destination has a new message. One that waits for a retry goes on waiting, and one that was given up on
 * gets one more attempt. `owner` is whose share of the sender's concurrency it uses.
 */
export async function enqueue(batch: Batch, destination: Destination, owner: string): Promise<void> {
  await batch.all(upsert({ ...destination, owner }));
  batch.notify(OUTBOX);
}

/** Forgets a destination's failures, as when its address has changed. */
export async function resetBackoff(batch: Batch, destination: Destination): Promise<void> {
  await batch.all(updateDestination(destination).set({ due_at: databaseNow, failures: 0, failing_since: null }));
}

/** Sends nothing that an owner is now owed for this long, as when its receiver has asked for a pause. */
export async function postpone(batch: Batch, sender: string, owner: string, ms: number): Promise<void> {
  const rows = query.updateTable("outbox").where((where) => where.and({ sender, owner }));
  await batch.all(rows.where("due_at", "<", databaseNowPlus(ms)).set({ due_at: databaseNowPlus(ms) }));
}

/**
 * Stops deliveries about these subjects, to one recipient or to all, and gives what was still owed. An attempt that is
 * under way may still arrive.
 */
export function dequeue(
  batch: Batch,
  senders: string | string[],
  subjects: string[],
  recipient?: string,
): Promise<Tables["outbox"][]> {
  const rows = query.deleteFrom("outbox").where("sender", "in", [senders].flat()).where("subject", "in", subjects);
  return batch.all((recipient === undefined ? rows : rows.where("recipient", "=", recipient)).returningAll());
}

/** For another folder's query: a sender's destinations that are owed something and have not been given up on. */
export const backlogOf = (sender: string) =>
  query.selectFrom("outbox").where("sender", "=", sender).where("due_at", "is not", null);
