import { A2AError } from "../../a2a/errors.ts";
import { stateOf, type TaskState } from "../../a2a/model.ts";
import type { Numbered } from "../../a2a/operations.ts";
import type { Context } from "../context.ts";
import { eventsOf, foldOf } from "./events.ts";
import { readTask, type TaskRow, taskTopic } from "./tasks.ts";

/** Callers follow a task through the store, never through its relay: they see only what is on disk, at their own pace. */

/** A notice wakes a follower at once. This is for one that was lost. */
const LOOK_AGAIN_MS = 5_000;

/** The task's row now and after each change, until the caller leaves or `withinMs` has passed. */
async function* versions(
  { store, closing }: Context,
  id: string,
  signal: AbortSignal,
  withinMs?: number,
): AsyncGenerator<TaskRow> {
  for await (const _ of store.watch(taskTopic(id), LOOK_AGAIN_MS, [signal, closing], withinMs))
    yield (await readTask(store, id)) as TaskRow;
  if (closing.aborted)
    throw new A2AError("UNAVAILABLE", `the hub is shutting down; the task ${id} goes on, so ask again`, {
      rule: "shutting_down",
    });
}

/** The task's row once it passes `test`, or as it stands when the wait is over. */
export async function waitFor(
  context: Context,
  id: string,
  signal: AbortSignal,
  test: (row: TaskRow) => boolean,
  withinMs?: number,
): Promise<TaskRow> {
  for await (const row of versions(context, id, signal, withinMs)) if (test(row)) return row;
  return (await readTask(context.store, id)) as TaskRow;
}

export interface Following {
  id: string;
  /** The last event that is not to be sent. */
  after: number;
  /** Begin with the task as it stood then. */
  snapshot?: { historyLength?: number };
  isLast(state: TaskState): boolean;
  /** Why the follower may no longer listen, if it may not. */
  cutOff(): Promise<A2AError | undefined>;
  signal: AbortSignal;
}

export async function* follow(
  context: Context,
  { id, after, snapshot, isLast, cutOff, signal }: Following,
): AsyncGenerator<Numbered> {
  const { store } = context;
  let seen = after;
  if (snapshot) yield { id: seen, event: { task: (await foldOf(store, id, seen)).view(snapshot) } };
  for await (const row of versions(context, id, signal)) {
    // A follower that has lost its standing still learns how the task ended.
    const refusal = row.relay === "done" ? undefined : await cutOff();
    if (refusal) throw refusal;
    for await (const numbered of eventsOf(store, id, seen, row.last_event)) {
      seen = numbered.id;
      if (numbered.event.message) continue;
      yield numbered;
      if (isLast(stateOf(numbered.event) ?? "TASK_STATE_WORKING")) return;
    }
    if (row.relay === "done" || (isLast(row.state) && seen >= row.last_event)) return;
  }
}
