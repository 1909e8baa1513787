import { type Batch, query, type Sql } from "../../platform/store/index.ts";
import type { Credential } from "../access/caller.ts";
import { transition, UNSENT } from "./relay-state.ts";
import { type Outgoing, readTask, saveTask, type TaskRow } from "./tasks.ts";

/** A follow-up that has yet to reach its agent ends with the grant or API key that it was sent with. Its task goes on. */

/** Marks a revoked credential's unsent follow-ups. That a key is gone does not show it, since a rotated key goes too. */
export async function withdrawMessagesSentWith(batch: Batch, credential: Credential["id"]): Promise<void> {
  const marked = await batch.all(
    query
      .updateTable("tasks")
      .set((row) => ({ withdrawn_turn: row.ref("turn") }))
      .where("open", "is not", null)
      .where("relay", "in", UNSENT)
      .where("credential_id", "=", credential)
      .returning("id"),
  );
  for (const { id } of marked) {
    const row = (await readTask(batch, id)) as TaskRow;
    // A relay may be waiting for an agent that is away. Its node replaces it with one that drops the message at once.
    if (row.relay === "queued") saveTask(batch, transition(row, { type: "adopted", node: row.node as string }));
  }
}

/** Why the turn's message may no longer be sent, if that is so. */
export async function whyWithdrawn(sql: Sql, row: TaskRow, { until }: Outgoing): Promise<string | undefined> {
  if (!row.credential_id) return undefined;
  if ((await readTask(sql, row.id))?.withdrawn_turn === row.turn)
    return "the grant or API key that it was sent with was revoked";
  return until !== undefined && until <= Date.now() ? "the grant that it was sent with has expired" : undefined;
}
