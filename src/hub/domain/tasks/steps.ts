import type { Message } from "../../../a2a/model.ts";
import { STEP_LIMITS, type Step } from "../../../authority/steps.ts";
import { append } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, query, type Sql, type Store, table } from "../../platform/store/index.ts";
import { authorize, enforce } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { type Delegation, findDelegation, under, visibleDelegation } from "../delegation/delegations.ts";
import { type Attempt, attemptAt, attempts, markResumable } from "./attempts.ts";
import { filledWithin } from "./contents.ts";
import { foldOf } from "./events.ts";
import { asDelegate, recordStep, reportedBy } from "./lifecycle.ts";
import { requestFor } from "./messages.ts";
import { readTask } from "./tasks.ts";

/** The progress of a resumable skill. One replica at a time holds the task, under a lease and a fencing number. */

const steps = table("task_steps", { key: ["task_id", "step_key"], mutable: ["seq", "outcome"] });
const byKey = steps.by(["task_id", "step_key"]);

/** What the first attempt made of the task's message. */
export interface Opening {
  skill: string;
  contextId: string;
  extensions: string[];
}

interface Claim {
  /** The process that claims. It may claim again, if the answer was lost. */
  holder: string;
  lease: number;
  opening?: Opening;
}

async function asRunner<T>(
  store: Store,
  caller: Caller,
  id: string,
  change: (batch: Batch, delegation: Delegation, task: string) => Promise<T | Problem>,
): Promise<T> {
  enforce(caller, "delegation.resume", await visibleDelegation(store, caller, id));
  return asDelegate<T>(store, caller, id, async (batch, delegation) =>
    delegation.endpoint === "gateway"
      ? change(batch, delegation, delegation.task as string)
      : new Problem("conflict", "not_resumable", "only a task that came through the gateway can be resumed"),
  );
}

/** The task's first message, as its agent got it. Later ones may be unapproved, so only the relay delivers those. */
async function firstMessage(sql: Sql, delegation: Delegation, { contextId }: Opening): Promise<Message> {
  const task = delegation.task as string;
  const stored = (await foldOf(sql, task, 1)).view().history as Message[];
  const [message] = (await filledWithin(sql, task, stored, Infinity)) as [Message];
  const referred =
    message.referenceTaskIds && (await Promise.all(message.referenceTaskIds.map((id) => readTask(sql, id))));
  const referenceTaskIds = referred?.flatMap((row) => row?.remote_id ?? []);
  return (await requestFor(sql, delegation, { message }, { contextId, referenceTaskIds })).message;
}

/**
 * Begins the next attempt, and gives it all that the earlier ones recorded, in the order in which that happened. No
 * lease could be renewed before `reachableSince`, so none counts as run out until a whole term after that.
 */
export async function claimTask(
  store: Store,
  caller: Caller,
  id: string,
  { holder, lease, opening: given }: Claim,
  reachableSince: number,
): Promise<Opening & { attempt: number; steps: Step[]; message?: Message }> {
  const { delegation, row } = await asRunner(store, caller, id, async (batch, delegation, task) => {
    const known = await attemptAt(batch, task);
    const opening = known?.opening ?? (given && JSON.stringify(given));
    if (!opening) return new Problem("conflict", "not_resumable", "no resumable skill has begun this task");
    const isAnothers = known && known.holder !== null && known.holder !== holder;
    if (isAnothers && batch.now < Math.max(known.lease_until, reachableSince + known.lease_ms))
      return new Problem("conflict", "task_held", "another replica holds the task, and its lease has not run out");
    const before = known ?? markResumable(batch, task);
    const [attempt, lease_ms] = [before.attempt + 1, lease * 1000];
    const row = { ...before, attempt, holder, opening, lease_ms, lease_until: batch.now + lease_ms };
    attempts.update(batch, row);
    if (attempt > 1)
      await recordStep(batch, delegation, "resumed", { ...reportedBy(delegation), data: { task, attempt } });
    return { delegation, row };
  });
  const opening: Opening = JSON.parse(row.opening);
  const ofTask = query.selectFrom("task_steps").selectAll().where("task_id", "=", row.task_id);
  const recorded = row.steps === 0 ? [] : await store.all(ofTask.orderBy("seq"));
  return {
    ...opening,
    attempt: row.attempt,
    message: given ? undefined : await firstMessage(store, delegation, opening),
    steps: recorded.map(({ step_key, kind, name, repeatable, outcome }) => ({
      key: step_key,
      kind: kind as Step["kind"],
      name,
      repeatable: repeatable === 1,
      outcome: outcome ?? undefined,
    })),
  };
}

async function heldBy(batch: Batch, task: string, attempt: number): Promise<Attempt | undefined> {
  const row = await attemptAt(batch, task);
  return row?.attempt === attempt && row.holder !== null ? row : undefined;
}

/** Extends the leases of those of these attempts that still hold their tasks, and gives their delegations. */
export function renewAttempts(
  store: Store,
  caller: Caller,
  held: { delegation: string; attempt: number }[],
): Promise<string[]> {
  return store.write(async (batch) => {
    const found = await Promise.all(
      held.map(async ({ delegation: id, attempt }) => {
        const delegation = await findDelegation(batch, id);
        // A direct task has whatever id its agent reported, which could be that of someone else's.
        if (delegation?.endpoint !== "gateway" || authorize(caller, "delegation.resume", delegation)) return [];
        const row = await heldBy(batch, delegation.task as string, attempt);
        return row ? [{ id, row }] : [];
      }),
    );
    return found.flat().map(({ id, row }) => {
      attempts.update(batch, { ...row, lease_until: batch.now + row.lease_ms });
      return id;
    });
  });
}

/** Lets another replica claim the task at once. */
export function releaseTask(store: Store, caller: Caller, id: string, attempt: number): Promise<void> {
  return asRunner<void>(store, caller, id, async (batch, _, task) => {
    const row = await heldBy(batch, task, attempt);
    if (row) attempts.update(batch, { ...row, holder: null });
  });
}

interface Note {
  kind: string;
  text: string;
  data?: unknown;
}

/** Records that a step has started or, with an outcome, finished. A repeat changes nothing, so its note is posted once. */
export function saveStep(
  store: Store,
  caller: Caller,
  id: string,
  { attempt, note, key, kind, name, repeatable, outcome }: Step & { attempt: number; note?: Note },
): Promise<void> {
  return asRunner<void>(store, caller, id, async (batch, delegation, task) => {
    const row = await heldBy(batch, task, attempt);
    if (!row) return new Problem("conflict", "attempt_superseded", `attempt ${attempt} no longer holds the task`);
    const [known] = await byKey(batch, task, key);
    if (known && (known.outcome !== null || outcome === undefined)) return undefined;
    const size = Buffer.byteLength(outcome ?? "");
    const after = { ...row, steps: row.steps + (known ? 0 : 1), bytes: row.bytes + size };
    if (after.steps > STEP_LIMITS.steps)
      return new Problem("too_large", "steps_too_large", `a task records at most ${STEP_LIMITS.steps} steps`);
    if (size > STEP_LIMITS.resultBytes || after.bytes > STEP_LIMITS.totalBytes) {
      const reason = `a step's result is at most ${STEP_LIMITS.resultBytes} bytes, and a task's are ${STEP_LIMITS.totalBytes} in all`;
      return new Problem("too_large", "steps_too_large", reason);
    }
    attempts.update(batch, after);
    const by = { ...reportedBy(delegation), ...under(delegation) };
    const data = { task, attempt, kind, status: outcome === undefined ? "started" : "finished" };
    const seq = await (note
      ? append(batch, {
          type: "note.posted",
          ...by,
          data: { kind: note.kind },
          content: { text: note.text, data: note.data },
        })
      : append(batch, { type: "task.step", ...by, data, content: { name } }));
    const changed = { seq, outcome: outcome ?? null };
    if (known) steps.update(batch, { ...known, ...changed });
    else steps.insert(batch, { task_id: task, step_key: key, kind, name, repeatable: repeatable ? 1 : 0, ...changed });
    return undefined;
  });
}
