import { A2AError, STALLED, taskNotFound } from "../../../a2a/errors.ts";
import { stateOf, type TaskState } from "../../../a2a/model.ts";
import type { Numbered } from "../../../a2a/operations.ts";
import type { Claims } from "../../../authority/claims.ts";
import { prepared, query } from "../../platform/store/index.ts";
import { whyCutOff, whyLoginCutOff } from "../credentials/token-status.ts";
import type { Uses } from "../services.ts";
import { asksForCredentials } from "./approval-view.ts";
import { asSent, eventsOf, foldOf } from "./events.ts";
import { bytesApart, partsIn } from "./parts.ts";
import { type Answer, answerOf, readTask, type TaskRow, taskTopic } from "./tasks.ts";

/** Callers follow a task through the store, never through its relay: they see only what is on disk, at their own pace. */

/** A notice wakes a follower at once. This is for one that was lost. */
const LOOK_AGAIN_MS = 5_000;
export const RECHECK_MS = 1_000;

/** A turn now and after each change of the task, until the caller leaves or `withinMs` has passed. */
function changesOf(
  { store, closing }: Uses<"store" | "closing">,
  id: string,
  signal: AbortSignal,
  withinMs?: number,
): AsyncIterable<void> {
  return store.watch(taskTopic(id), LOOK_AGAIN_MS, [signal, closing], withinMs);
}

function refuseIfClosing({ closing }: Uses<"closing">, id: string): void {
  if (closing.aborted)
    throw new A2AError("UNAVAILABLE", `the hub is shutting down; the task ${id} goes on, so ask again`, {
      rule: "shutting_down",
    });
}

/**
 * Refuses one who has waited for a task, and whose token has been revoked meanwhile. An agent whose own delegation has ended
 * may still read the task, so it learns how that ended.
 */
export async function refuseIfCutOff(
  context: Uses<"store" | "keys">,
  claims: Claims,
  { relay }: Pick<TaskRow, "relay">,
): Promise<void> {
  const why = await (relay === "done" ? whyLoginCutOff : whyCutOff)(context, claims);
  if (why !== undefined) throw new A2AError("UNAUTHENTICATED", why);
}

/** Retention may remove a task that has ended while somebody still follows it. */
function found<Row>(row: Row | undefined): Row {
  if (!row) throw taskNotFound();
  return row;
}

/** The task's row once it passes `test`, or as it stands when the wait is over. */
export async function waitFor(
  context: Uses<"store" | "closing">,
  id: string,
  signal: AbortSignal,
  test: (row: TaskRow) => boolean,
  withinMs?: number,
): Promise<TaskRow> {
  for await (const _ of changesOf(context, id, signal, withinMs)) {
    const row = found(await readTask(context.store, id));
    if (test(row)) return row;
  }
  refuseIfClosing(context, id);
  return found(await readTask(context.store, id));
}

const progressOf = prepared(($: { id: string }) =>
  query.selectFrom("tasks").select(["state", "relay", "last_event", "answer"]).where("id", "=", $.id),
);

interface Following {
  id: string;
  /** The last event that is not to be sent. */
  after: number;
  /** Begin with the task as it stood then. */
  snapshot?: { historyLength?: number };
  isLast(state: TaskState): boolean;
  /** A send's stream ends where the agent has ended its own. */
  isSend?: boolean;
  /** The follower speaks 0.3, in which an update says whether it is the last. */
  isLegacy?: boolean;
  /** Of the follower's token. A stream may outlast its token, as a task does, but not a revocation. */
  claims: Claims;
  signal: AbortSignal;
  /** Gives an event that may have large parts as it is to be sent, and resumes once it has been. */
  large(numbered: Numbered): AsyncIterable<Numbered>;
}

export async function* follow(
  context: Uses<"store" | "keys" | "closing">,
  { id, after, snapshot, isLast, isSend, isLegacy, claims, signal, large }: Following,
): AsyncGenerator<Numbered> {
  const { store } = context;
  let seen = after;
  let checkedAt = Date.now();
  if (snapshot) yield* large({ id: seen, event: { task: (await foldOf(store, id, seen)).view(snapshot) } });
  for await (const _ of changesOf(context, id, signal)) {
    const row = found(await store.one(progressOf({ id })));
    if (Date.now() - checkedAt >= RECHECK_MS) {
      checkedAt = Date.now();
      await refuseIfCutOff(context, claims, row);
    }
    for await (const stored of eventsOf(store, id, seen, row.last_event)) {
      seen = stored.id;
      let event = asSent(stored.event);
      if (!event) continue;
      const { statusUpdate } = event;
      if (isLegacy && statusUpdate && asksForCredentials(statusUpdate.status) && answerOf(row).goesOn)
        event = { statusUpdate: { ...statusUpdate, final: false } };
      if (bytesApart(partsIn(event)) > 0) yield* large({ id: seen, event });
      else yield { id: seen, event };
      if (isLast(stateOf(event) ?? "TASK_STATE_WORKING")) return;
    }
    if (row.relay === "done" || (isLast(row.state) && seen >= row.last_event)) return;
    const { leftOpen, error } = isSend ? answerOf(row) : ({} as Answer);
    if (error?.rule === STALLED) throw new A2AError(error.reason, error.message, { rule: STALLED, task: id });
    if (leftOpen) return;
  }
  refuseIfClosing(context, id);
}
