import { setTimeout as sleep } from "node:timers/promises";
import type { Fold } from "../../../a2a/fold.ts";
import type { CallOptions } from "../../../a2a/remote.ts";
import type { Backoff } from "../../../net/backoff.ts";
import type { Transfer } from "../../../net/body.ts";
import { ORPHANS } from "../../platform/cluster/lease.ts";
import { Allowance } from "../../platform/limits/bytes.ts";
import { traceHeaders } from "../../platform/monitoring/span.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { Delegation } from "../delegation/delegations.ts";
import { recordDelivery } from "../directory/card-records.ts";
import { holderElsewhere } from "../directory/presence.ts";
import type { Agent } from "../directory/principal.ts";
import { findEvenIfRemoved } from "../directory/principals.ts";
import { replicasTopic } from "../directory/replicas.ts";
import type { Services, Uses } from "../services.ts";
import { isResumable } from "./attempts.ts";
import { expanding } from "./contents.ts";
import { recordStep } from "./lifecycle.ts";
import { Recorder } from "./record.ts";
import type { RelayEvent } from "./relay-state.ts";
import { type Answer, answerOf, type TaskRow, tasksOf } from "./tasks.ts";
import { Intake } from "./translate.ts";
import { overLegacyRestIfOffered, retryTimeoutFor, type Upstream, upstreamOf } from "./upstream.ts";

/**
 * How long a message that is on its way may take to be answered, once the relay is told to cancel or to stop.
 * @limit Gateway: At a cancel, or once `shutdown.timeout` has passed, a message that is on its way gets {LAST_ANSWER_MS} to be answered.
 */
export const LAST_ANSWER_MS = 4_000;
const DRAIN_POLL_MS = 500;
/** Between attempts at a message, and between looks for what became of one. */
export const RETRIES: Backoff = { firstMs: 100, maxMs: 2_000 };

/** What `accept` has at hand when it starts a relay for a message that it has just stored as `sending`. */
export interface Fresh {
  upstream: Upstream;
  /** The term of the node's lease, from before the message was stored. */
  term: number;
  fold?: Fold;
}

/** What one call to the agent needs. */
export interface Connection {
  upstream: Upstream;
  options: CallOptions;
  /** Of a connected agent. */
  replica?: string;
}

/** One node's hold on a task, under a fenced lease. The steps of relay.ts work through it. */
export class RelaySession {
  readonly context: Services;
  readonly delegation: Delegation;
  readonly recorder: Recorder;
  readonly intake: Intake;
  /** Held from when an answer turns out large until it is stored. */
  readonly allowance: Allowance;
  /** No relay before this one has had the turn's message. */
  readonly fresh: boolean;
  /** A relay before this one had the agent's stream open. */
  lostStream: boolean;
  /** When the relay learned that the task's delegation has ended. */
  endedAt: number | undefined;
  stopped = false;
  awaitingFirstAnswer = false;
  /** Set during a blocking send that has yet to name its task. The end of the delegation calls this. */
  onEndedUnanswered: (() => void) | undefined;
  /** The agent's stream for the turn is open, and may end in a Message or an error that no later call would show. */
  inStream = false;
  /** The turn's answer so far, if the agent has ended its turn with the task still under way. */
  leftOpen: Answer | undefined;
  /** The call has broken off, with an SDK that then leaves a dead task at work: Python's of 0.3 at an exception, or .NET's. */
  mayBeDead = false;
  /** The term of the node's lease in which `sending` was stored. */
  sendingTerm: number;
  #upstream: Upstream | undefined;
  /** The replica that has the task, counting a change that is not yet stored. */
  #replica: string | null;
  /** Ends whatever the relay is waiting for. */
  #wait = new AbortController();

  constructor(context: Services, delegation: Delegation, row: TaskRow, fresh?: Fresh) {
    this.context = context;
    this.delegation = delegation;
    this.recorder = new Recorder(context, delegation, row, fresh?.fold);
    this.allowance = new Allowance(context.limits.bytes, `answers of ${row.agent_id}`);
    this.intake = new Intake(context, this.recorder, this.allowance);
    this.recorder.onFailed = () => this.stop();
    this.fresh = fresh !== undefined;
    const { streamed, leftOpen } = answerOf(row);
    this.lostStream = !this.fresh && !!streamed && !leftOpen;
    this.sendingTerm = fresh?.term ?? 0;
    this.#upstream = fresh?.upstream;
    this.#replica = row.replica;
    if (delegation.status !== "active") this.endedAt = Date.now();
  }

  /** The task's delegation has ended, so the agent is to be told to cancel. */
  cancel(): void {
    // An ending settles the approval too, and the relay that acts on that tells the agent.
    if (this.endedAt !== undefined || this.intake.awaitsApproval) return;
    this.endedAt = Date.now();
    this.#interrupt();
    if (this.awaitingFirstAnswer) this.onEndedUnanswered?.();
  }

  /** From here on a cancel or a stop gives the agent a last moment to answer, also one that has come already. */
  awaitFirstAnswer(): void {
    this.awaitingFirstAnswer = true;
    if (this.isInterrupted) this.#interrupt();
  }

  hangUp(): void {
    this.#wait.abort(new Error("the task was stopped"));
  }

  /** Some of the agent's stream went unheard. Its stored task need not have all that it streamed, and nothing tells if it does. */
  noteStreamCut(): void {
    this.intake.onIncomplete = () =>
      this.journal("gap", "the result may be incomplete: the hub did not hear all of the agent's stream");
  }

  /** Leaves the task as it is, for another relay. */
  stop(): void {
    this.stopped = true;
    this.#interrupt();
  }

  get isInterrupted(): boolean {
    return this.stopped || this.endedAt !== undefined;
  }

  isResumable(): Promise<boolean> {
    return isResumable(this.context.store, this.intake.ids.taskId);
  }

  async agent(): Promise<Agent> {
    return this.#upstream?.agent ?? ((await findEvenIfRemoved(this.context.store, this.delegation.to)) as Agent);
  }

  async connect(): Promise<Connection> {
    // An interruption ends one wait. Only a stop ends them all.
    if (this.#wait.signal.aborted && !this.stopped) this.#wait = new AbortController();
    this.#upstream ??= await upstreamOf(this.context, await this.agent());
    const readerForm = (this.recorder.row.client_form ?? undefined) as CallOptions["readerForm"];
    // The Python SDK and its agent agree on files only over the binding that they would use directly.
    const upstream = readerForm === "renamed" ? overLegacyRestIfOffered(this.#upstream) : this.#upstream;
    const replica = upstream.endpoint.connected && (await replicaFor(this.context, upstream.agent, this.#placed));
    const renew = () => upstream.options(this.delegation, replica, this.recorder.row.remote_context_id);
    const own = await renew();
    const { signal } = this.#wait;
    const options = Object.assign({}, own, {
      renew,
      signal,
      maxAnswerBytes: this.context.config.gateway.maxAnswerBytes,
      admit: (bytes: number, transfer?: Transfer) => this.#admit(bytes, signal, transfer),
      release: () => this.allowance.free(),
      expand: expanding(this.context.store),
      readerForm,
    });
    const trace = traceHeaders();
    if (trace) options.headers = { ...options.headers, ...trace };
    return { upstream, options, replica };
  }

  async #admit(bytes: number, signal: AbortSignal, transfer?: Transfer): Promise<void> {
    await this.allowance.take(bytes, signal);
    if (transfer) this.context.limits.watchAgentsPace(this.allowance.key, transfer);
  }

  /** From here on, the task's calls go to this replica alone; or, with none, to any. */
  pinTo(replica: string | null = null): void {
    if (replica !== this.#replica) this.recorder.learn({ replica });
    this.#replica = replica;
  }

  /** How long the turn's message is tried. Only a caller who has been blocked on it from the start is told soon. */
  deliveryTimeout(agent: Agent): number {
    const { config, drain } = this.context;
    const timeout = retryTimeoutFor(config, agent);
    return this.fresh && drain.isHeld(this.intake.ids.taskId) ? timeout : Math.max(timeout, config.gateway.absence);
  }

  /** A node that drains leaves a chain's first message queued for the next node, unless its caller is blocked here. */
  async whileDraining(): Promise<void> {
    const { drain } = this.context;
    const isNewWork = this.delegation.ancestors.length === 0 && this.intake.remoteId === null;
    while (isNewWork && drain.hasBegun && !drain.isHeld(this.intake.ids.taskId) && !this.isInterrupted)
      await this.pause(DRAIN_POLL_MS);
  }

  /** Waits until a connected agent has a replica for this task at some node, or for `withinMs`. */
  async whileAway(agent: Agent, withinMs: number): Promise<void> {
    if (!agent.connect) return;
    const [{ context }, row] = [this, this.#placed];
    for await (const _ of context.store.watch(
      replicasTopic(agent.id),
      1_000,
      [this.#wait.signal],
      Math.max(0, withinMs),
    )) {
      if (await isReachable(context, agent, await boundTo(context, agent, row))) return;
    }
  }

  /** Gives the task to the node that holds its connected agent's socket, if that is another, and then stops. */
  async handOver(agent: Agent, first?: RelayEvent): Promise<boolean> {
    if (!agent.connect || this.stopped) return false;
    const node = await holderElsewhere(this.context, agent, await boundTo(this.context, agent, this.#placed));
    if (!node) return false;
    this.stop();
    if (first) this.recorder.dispatch(first);
    this.recorder.dispatch({ type: "handed_over", node });
    this.recorder.also(async (batch) => batch.notify(ORPHANS));
    return true;
  }

  get #placed(): TaskRow {
    return { ...this.recorder.row, replica: this.#replica };
  }

  /** After a failure, the agent's card and settings are read again. */
  forgetUpstream(): void {
    this.#upstream = undefined;
  }

  async pause(ms: number): Promise<void> {
    this.allowance.free();
    await sleep(ms, undefined, { signal: this.#wait.signal }).catch(() => {});
  }

  /** Shows in the agent's health, from the write that stores the task's next state. Null says that all is well again. */
  noteHealth(problem: string | null): void {
    this.recorder.also((batch) => recordDelivery(batch, this.delegation.to, problem));
  }

  /** `text` may be the agent's, so it is the entry's content, which can be erased. */
  journal(step: "gap" | "not_sent" | "cancel_refused", text: string, data?: Record<string, unknown>): void {
    const entry = { target: this.delegation.to, data: { task: this.intake.ids.taskId, ...data }, content: { text } };
    this.recorder.also((batch) => recordStep(batch, this.delegation, step, entry));
  }

  #interrupt(): void {
    const wait = this.#wait;
    // Until the agent has named its task, hanging up leaves nothing to cancel or to follow. But nor is there another way to stop it.
    if (this.awaitingFirstAnswer)
      setTimeout(() => wait.abort(new Error("no answer came before the task was stopped")), LAST_ANSWER_MS).unref();
    else this.hangUp();
  }
}

/** Which replica of a connected agent a task's calls go to. */

async function lastInContext(store: Sql, row: TaskRow): Promise<string | undefined> {
  // The agent's name for the context is known from the start only if the caller named one.
  if (row.remote_context_id === null) return undefined;
  const earlier = tasksOf({ agent: row.agent_id, owner: row.owner })
    .select("replica")
    .where("context_id", "=", row.context_id)
    .where("replica", "is not", null);
  return (await store.one(earlier.orderBy("tasks.id", "desc").limit(1)))?.replica ?? undefined;
}

/** The one that must be called, if any: the task's own, unless that is gone and the task can be resumed; else its context's, unless that has stayed away. */
async function boundTo(
  context: Uses<"store" | "config" | "node" | "replicas">,
  agent: Agent,
  row: TaskRow,
): Promise<string | undefined> {
  if (row.replica !== null) {
    const isFree = !(await isReachable(context, agent, row.replica)) && (await isResumable(context.store, row.id));
    return isFree ? undefined : row.replica;
  }
  const id = await lastInContext(context.store, row);
  if (id === undefined || (await isReachable(context, agent, id))) return id;
  const { patience, absence } = context.config.gateway;
  return context.replicas.awayFor(agent.id, id) < Math.min(patience, absence / 2) ? id : undefined;
}

async function replicaFor(
  context: Uses<"store" | "config" | "node" | "replicas">,
  agent: Agent,
  row: TaskRow,
): Promise<string | undefined> {
  const bound = await boundTo(context, agent, row);
  if (bound !== undefined || row.replica === null) return bound ?? context.replicas.leastBusy(agent)?.id;
  // Any of the others may have resumed the task already, and the least busy could be the wrong one every time.
  const usable = context.replicas.usable(agent);
  return usable[Math.floor(Math.random() * usable.length)]?.id;
}

async function isReachable(
  context: Uses<"store" | "node" | "replicas">,
  agent: Agent,
  replica: string | undefined,
): Promise<boolean> {
  return context.replicas.usable(agent, replica).length > 0 || !!(await holderElsewhere(context, agent, replica));
}
