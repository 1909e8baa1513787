import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { liveNodes, ORPHANS } from "../../platform/cluster/lease.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { journalHead } from "../../platform/journal/read.ts";
import { idsOf } from "../../platform/monitoring/log.ts";
import { spanFor } from "../../platform/monitoring/span.ts";
import { type Batch, query, type Sql } from "../../platform/store/index.ts";
import { APPROVALS, type Approval, approvalsChangedAfter, findApproval } from "../approvals/approvals.ts";
import { approvalStates } from "../approvals/views.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { ENDINGS } from "../delegation/end.ts";
import { delegationStates } from "../delegation/views.ts";
import type { Services } from "../services.ts";
import { settleKeptReplies } from "./kept-replies.ts";
import { advance, Fenced, type SettledTask } from "./record.ts";
import { runRelay } from "./relay.ts";
import { type Fresh, RelaySession } from "./relay-session.ts";
import { isAwaitingApproval, transition } from "./relay-state.ts";
import { type Answer, OUTCOME_UNKNOWN, readTask, saveTask, type TaskRow, taskIds } from "./tasks.ts";
import { hubStatus, statusEvent } from "./translate.ts";

/** Every task ends a delegation, so a busy hub looks at many endings at a time. */
const GATHER_MS = 20;
const SLICE = 50;

/** The relays that this node runs. */
export class Relays {
  readonly #context: Services;
  readonly #running = new Map<string, RelaySession>();
  /** Counting those that have been replaced, and are letting go. */
  #unfinished = 0;
  #onAllFinished: (() => void) | undefined;
  #endingsSeen: number | undefined;
  /** The tasks that were still open when their delegations had ended. */
  readonly #ending = new Set<string>();
  /** The pending approvals at or below each delegation, by id, oldest first. */
  readonly #gates = new Map<string, Map<string, Approval>>();
  #approvalsSeen: number | undefined;
  #closed = false;

  constructor(context: Services) {
    this.#context = context;
    // At once, so that no message leaves between the end of the drain and `close`.
    context.closing.addEventListener("abort", () => this.#stopAll());
  }

  get jobs(): Job[] {
    return [
      { topic: ORPHANS, everyMs: 1_000, run: () => this.#adopt() },
      { topic: ENDINGS, everyMs: 1_000, run: () => this.#cancelEnded() },
      // For a task that went idle, or changed hands, just as its delegation ended.
      { topic: "open tasks", everyMs: 2_000, run: () => this.#cancelStillOpen() },
      { topic: APPROVALS, everyMs: 1_000, run: () => this.#followApprovals() },
      { topic: "kept replies", everyMs: 500, run: () => this.#claimForKeptReplies() },
    ];
  }

  get count(): number {
    return this.#running.size;
  }

  /** How many messages are on their way to an agent, or are being answered in a stream. To stop now could lose their answers. */
  get unanswered(): number {
    return [...this.#running.values()].filter(({ recorder, inStream }) => inStream || recorder.row.relay === "sending")
      .length;
  }

  /** Runs a message that was just stored. Gives its task once that is at rest, or nothing if the relay stops before. */
  start(delegation: Delegation, row: TaskRow, fresh: Fresh): Promise<SettledTask | undefined> {
    const relay = new RelaySession(this.#context, delegation, row, fresh);
    void this.#run(relay);
    return relay.recorder.rest;
  }

  /** Runs a task whose row names this node. */
  async #run(relay: RelaySession): Promise<void> {
    const { limits, tracer, log } = this.#context;
    const { id, agent_id, owner } = relay.recorder.row;
    this.#running.get(id)?.stop();
    this.#running.set(id, relay);
    if (this.#closed) relay.stop();
    const freeSlot = limits.holdTask(agent_id, owner);
    this.#unfinished++;
    try {
      await spanFor(
        tracer,
        "relay",
        relay.delegation,
        () => runRelay(relay),
        () => relay.intake.state === "TASK_STATE_FAILED",
      );
    } catch (error) {
      if (!(error instanceof Fenced)) log.error({ err: error, ...idsOf(relay.delegation) }, "a relay failed");
    }
    freeSlot();
    relay.allowance.free();
    relay.recorder.finish();
    if (this.#running.get(id) === relay) this.#running.delete(id);
    if (--this.#unfinished === 0) this.#onAllFinished?.();
  }

  #stop(task: string): void {
    this.#running.get(task)?.stop();
  }

  /** Moves on each task whose approval is settled, and shows each that is pending on the tasks above it. */
  async #followApprovals(): Promise<void> {
    const { store, node } = this.#context;
    const [seen, head] = [this.#approvalsSeen, await journalHead(store)];
    const changed = await approvalsChangedAfter(store, seen);
    await inSlices(changed, (approval) => this.#noteGate(approval));
    for (const relay of this.#running.values())
      if (!relay.stopped) relay.intake.showGate([...(this.#gates.get(relay.delegation.id)?.values() ?? [])].at(-1));
    if (seen === undefined || changed.some(({ status }) => status !== "pending"))
      await inSlices(await tasksToResume(store, seen), (id) =>
        this.#take(id, (batch, delegation, row) => isAwaitingApproval(row) && resume(batch, delegation, row, node)),
      );
    this.#approvalsSeen = head;
  }

  async #noteGate(approval: Approval): Promise<void> {
    const { id, ancestors } = (await findDelegation(this.#context.store, approval.delegation_id)) as Delegation;
    for (const waiting of [id, ...ancestors]) {
      const gates = this.#gates.get(waiting) ?? new Map<string, Approval>();
      if (approval.status === "pending") this.#gates.set(waiting, gates.set(approval.id, approval));
      else if (gates.delete(approval.id) && gates.size === 0) this.#gates.delete(waiting);
    }
  }

  /** Takes over the tasks of nodes that are gone, and any of its own that has no relay. Lets go of those that it has lost. */
  async #adopt(): Promise<void> {
    const { store, node, lease } = this.#context;
    const tasks = await store.all(
      query.selectFrom("tasks").select(["id", "node", "epoch"]).where("node", "is not", null),
    );
    if (tasks.length === 0) return;
    const epochHere = (id: string): number => this.#running.get(id)?.recorder.row.epoch ?? 0;
    for (const { id, epoch } of tasks) if (epochHere(id) < epoch) this.#stop(id);
    const isOrphan = (task: Pick<TaskRow, "id" | "node" | "epoch">, live: string[]): boolean =>
      task.node === node
        ? epochHere(task.id) < task.epoch
        : lease.mayTakeOver && live.includes(node) && task.node !== null && !live.includes(task.node);
    const live = await liveNodes(store);
    // Judged again under the lock: by then a task that was just stored has its relay, and a slow node may have renewed.
    const claims = tasks
      .filter((task) => isOrphan(task, live))
      .map(({ id, epoch }) =>
        this.#claim(
          id,
          async (row, batch) =>
            row.epoch === epoch && isOrphan(row, await batch.shared("nodes", "live", () => liveNodes(batch))),
        ),
      );
    await Promise.all(claims);
  }

  /** Takes over each task whose reply is with a connector that is leaving this node. */
  async #claimForKeptReplies(): Promise<void> {
    const tasks = await settleKeptReplies(this.#context);
    await Promise.all(
      tasks.map(({ id, epoch }) => this.#claim(id, (row) => row.relay === "sending" && row.epoch === epoch)),
    );
  }

  /** Sees to it that each open task whose delegation has ended is cancelled at its agent. */
  async #cancelEnded(): Promise<void> {
    const { store } = this.#context;
    const head = await journalHead(store);
    const tasks = await tasksOfEnded(store, this.#endingsSeen);
    for (const { id } of tasks) this.#ending.add(id);
    await inSlices(tasks, (task) => this.#cancel(task));
    this.#endingsSeen = head;
    await sleep(GATHER_MS);
  }

  #cancelStillOpen(): Promise<void> {
    return inSlices([...this.#ending], async (id) => {
      const task = await readTask(this.#context.store, id);
      if (task && task.open !== null) await this.#cancel(task);
      else this.#ending.delete(id);
    });
  }

  async #cancel({ id, node }: Pick<TaskRow, "id" | "node">): Promise<void> {
    await (node === null ? this.#claim(id, (row) => row.relay === "idle") : this.#running.get(id)?.cancel());
  }

  /** Lets go of every task, once messages that are on their way have been answered. */
  async close(): Promise<void> {
    this.#stopAll();
    while (this.#unfinished > 0)
      await new Promise<void>((resolve) => {
        this.#onAllFinished = resolve;
      });
  }

  #stopAll(): void {
    this.#closed = true;
    for (const relay of this.#running.values()) relay.stop();
  }

  /** A new epoch fences off whoever had the task before. */
  #claim(id: string, stillFree: (row: TaskRow, batch: Batch) => boolean | Promise<boolean>): Promise<void> {
    const { node } = this.#context;
    return this.#take(
      id,
      async (batch, _, row) =>
        (await stillFree(row, batch)) && saveTask(batch, transition(row, { type: "adopted", node })),
    );
  }

  /** Changes a task, and runs it if that leaves it with this node. */
  async #take(
    id: string,
    change: (batch: Batch, delegation: Delegation, row: TaskRow) => Promise<TaskRow | false> | false,
  ): Promise<void> {
    const { store, node } = this.#context;
    const { delegation, row } = await store.write(async (batch) => {
      const stored = (await readTask(batch, id)) as TaskRow;
      const found = (await findDelegation(batch, stored.delegation_id)) as Delegation;
      return { delegation: found, row: await change(batch, found, stored) };
    });
    if (row && row.node === node) void this.#run(new RelaySession(this.#context, delegation, row));
  }
}

/** Thousands of writes at once would put every caller behind them. */
async function inSlices<T>(items: T[], work: (item: T) => Promise<void>): Promise<void> {
  for (let from = 0; from < items.length; from += SLICE) {
    if (from > 0) await setImmediate();
    await Promise.all(items.slice(from, from + SLICE).map(work));
  }
}

/** The open tasks whose delegations ended after a journal entry, or else at any time. */
function tasksOfEnded(sql: Sql, after: number | undefined): Promise<Pick<TaskRow, "id" | "node">[]> {
  const tasks = query
    .selectFrom("tasks")
    .innerJoin(delegationStates, (join) =>
      join.onRef("delegations.id", "=", "tasks.delegation_id").onRef("tasks.id", "=", "delegations.task_id"),
    )
    .select(["tasks.id", "tasks.node"]);
  return sql.all(
    after === undefined
      ? tasks.where("tasks.open", "is not", null).where("ended_at", "is not", null)
      : // Asked in this way, the database cannot start from the index of all open tasks.
        tasks.where("ended_seq", ">", after).where("tasks.relay", "!=", "done"),
  );
}

/** The tasks that wait for an approval that was settled after a journal entry, or else at any time. */
async function tasksToResume(sql: Sql, after: number | undefined): Promise<string[]> {
  const settled = query.selectFrom(approvalStates).select("approvals.id").where("settled_at", "is not", null);
  const waiting = query.selectFrom("tasks").select("tasks.id").where("approval_id", "is not", null);
  const found = await sql.all(
    after === undefined
      ? waiting.innerJoin(approvalStates, "approvals.id", "tasks.approval_id").where("settled_at", "is not", null)
      : waiting.where("approval_id", "in", settled.where("changed_seq", ">", after)),
  );
  return found.map(({ id }) => id);
}

/** Acts on a task's settled approval. Gives the row, which names `node` if there is now something to relay. */
async function resume(batch: Batch, delegation: Delegation, row: TaskRow, node: string): Promise<TaskRow> {
  const { status, reason } = (await findApproval(batch, row.approval_id as string)) as Approval;
  if (status === "approved") {
    const events = [statusEvent(taskIds(row), { state: "TASK_STATE_SUBMITTED" })];
    return advance(batch, delegation, row, { relayEvents: [{ type: "approved", node }], events });
  }
  const ending = status === "withdrawn" ? "TASK_STATE_CANCELED" : "TASK_STATE_REJECTED";
  // After a follow-up that was not approved, the agent's task is still there to be followed.
  const state = row.remote_id === null ? ending : "TASK_STATE_WORKING";
  const events = [hubStatus(taskIds(row), state, `the message was not sent: ${reason}`)];
  return advance(batch, delegation, row, { relayEvents: [{ type: "not_approved", node }], events });
}

/** No node has this id, so the first to start adopts the task. */
const NO_NODE = "restored";

/**
 * Gives up a message that a restored backup shows as unsent. A first message's task fails. After a follow-up, the
 * agent's task is there to be asked about, and cancelled.
 */
export async function giveUpRestored(batch: Batch, id: string, why: string): Promise<void> {
  // The record must not say that a requested message was never sent.
  const row = { ...((await readTask(batch, id)) as TaskRow), request_seq: null };
  const message = OUTCOME_UNKNOWN + why;
  await advance(batch, (await findDelegation(batch, row.delegation_id)) as Delegation, row, {
    relayEvents: [{ type: "restored", node: NO_NODE }],
    events: row.remote_id === null ? [hubStatus(taskIds(row), "TASK_STATE_FAILED", message)] : [],
    learned: { answer: JSON.stringify({ error: { reason: "INTERNAL", message } } satisfies Answer) },
  });
}
