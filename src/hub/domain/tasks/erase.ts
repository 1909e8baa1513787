import type { Task } from "../../../a2a/model.ts";
import { type Batch, query } from "../../platform/store/index.ts";
import { taskIdsOf } from "../delegation/views.ts";
import { forgetOpenings } from "../federation/federated.ts";
import { removePushConfigsOf } from "./push-configs.ts";
import { addToCount } from "./tasks.ts";

/** Erasure and retention of gateway tasks. */

/** The digests of messages are not salted, so they go with the words. */
async function deleteWords(batch: Batch, tasks: string[], delegations: string[]): Promise<void> {
  for (const table of [
    "task_requests",
    "task_events",
    "task_parts",
    "task_pieces",
    "task_attempts",
    "task_steps",
  ] as const)
    await batch.all(query.deleteFrom(table).where("task_id", "in", tasks));
  await removePushConfigsOf(batch, tasks);
  await forgetOpenings(batch, delegations);
}

/** A gateway task keeps its id and its state, as its only event. */
export async function eraseTasks(batch: Batch, room: string, delegations: string[]): Promise<void> {
  if (delegations.length === 0) return;
  const tasks = await batch.all(
    query
      .updateTable("tasks")
      .set({
        outgoing: null,
        answer: null,
        turn_digest: null,
        has_push: 0,
        last_event: 1,
        turn: 1,
        bytes: 0,
        part_bytes: 0,
      })
      .where("id", "in", taskIdsOf(delegations))
      // A library agent reports its own task's id, which could be that of someone else's.
      .where("delegation_id", "in", delegations)
      .returning(["id", "context_id", "state", "updated_at"]),
  );
  if (tasks.length === 0) return;
  const ids = tasks.map(({ id }) => id);
  await deleteWords(batch, ids, delegations);
  for (const { id, context_id: contextId, state, updated_at } of tasks) {
    const status = { state, timestamp: new Date(updated_at).toISOString() };
    const task: Task = { id, contextId, status, metadata: { "legate/room": room, "legate/erased": true } };
    await batch.all(
      query.insertInto("task_events").values({ task_id: id, last_event: 1, events: JSON.stringify([{ task }]) }),
    );
  }
}

/**
 * Deletes the finished tasks of these delegations, and gives their ids.
 * A direct task has whatever id its agent reported, which could be that of someone else's.
 */
export async function deleteTasks(batch: Batch, delegations: string[]): Promise<string[]> {
  const rows = await batch.all(
    query
      .deleteFrom("tasks")
      .where("id", "in", taskIdsOf(delegations))
      .where("delegation_id", "in", delegations)
      .where("open", "is", null)
      .returning(["id", "owner", "agent_id"]),
  );
  for (const { owner, agent_id } of rows) await addToCount(batch, { owner, agent_id }, -1);
  const ids = rows.map(({ id }) => id);
  if (ids.length > 0) await deleteWords(batch, ids, delegations);
  return ids;
}
