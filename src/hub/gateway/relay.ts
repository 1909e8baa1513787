import { setTimeout as sleep } from "node:timers/promises";
import { A2AError } from "../../a2a/errors.ts";
import type { Fold } from "../../a2a/fold.ts";
import { isSettled, isTerminal, type StreamEvent } from "../../a2a/model.ts";
import { type CallOptions, callAgent, streamAgent } from "../../a2a/remote.ts";
import { endsSendStream } from "../../a2a/task-rules.ts";
import type { Context } from "../context.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { mintRelayed } from "../delegation/mint.ts";
import { reportProblem } from "../directory/cards.ts";
import { findEvenIfRemoved } from "../directory/principals.ts";
import { append, type NewEntry } from "../journal/append.ts";
import { type Failure, failureOf, withoutCredentials } from "./failure.ts";
import { Intake } from "./intake.ts";
import { Fenced, Recorder } from "./recorder.ts";
import { forgetRequest } from "./retries.ts";
import { type Answer, isUndelivered, type Outgoing, type TaskRow } from "./tasks.ts";
import { type Upstream, upstreamOf } from "./upstream.ts";

const MAX_PAUSE_MS = 2_000;
/** How long a message that is on its way may take to be answered, once the relay is told to cancel or to stop. */
const LAST_ANSWER_MS = 4_000;
/** How long an agent is followed after its delegation has ended. */
const FOLLOW_AFTER_END_MS = 600_000;

/** What the broker has at hand when it starts a relay for a message that it has just stored as `sending`. */
export interface Fresh {
  upstream: Upstream;
  fold?: Fold;
}

/** Carries one turn of a task to its agent, and the agent's events back, under a fenced lease. */
export class Relay {
  readonly #context: Context;
  readonly #delegation: Delegation;
  readonly #recorder: Recorder;
  readonly #intake: Intake;
  readonly #fresh: boolean;
  #upstream: Upstream | undefined;
  #token: string | undefined;
  /** Ends whatever the relay is waiting for. */
  #wait = new AbortController();
  #awaitingFirstAnswer = false;
  #endedAt: number | undefined;
  #stopped = false;

  constructor(context: Context, delegation: Delegation, row: TaskRow, fresh?: Fresh) {
    this.#context = context;
    this.#delegation = delegation;
    this.#recorder = new Recorder(context, delegation, row);
    this.#intake = new Intake(context.store, this.#recorder, fresh?.fold);
    this.#fresh = fresh !== undefined;
    this.#upstream = fresh?.upstream;
    if (delegation.status !== "active") this.#endedAt = Date.now();
  }

  /** The task's delegation has ended, so the agent is to be told to cancel. */
  cancel(): void {
    if (this.#endedAt !== undefined) return;
    this.#endedAt = Date.now();
    this.#interrupt();
  }

  /** Leaves the task as it is, for another relay. */
  stop(): void {
    this.#stopped = true;
    this.#interrupt();
  }

  async run(): Promise<void> {
    const { row } = this.#recorder;
    // A message that was on its way at a crash may have arrived, and a payment must not run twice.
    const inDoubt = row.relay === "sending" && !this.#fresh && !(await this.#agent()).idempotent;
    let broke: string | undefined;
    if (inDoubt)
      broke = this.#fail({
        outcome: "unknown",
        reason: "INTERNAL",
        message: "the hub stopped while it was sending the message",
      });
    else if (isUndelivered(row)) broke = await this.#deliver(JSON.parse(row.outgoing as string));
    else if (row.state !== "TASK_STATE_INPUT_REQUIRED") broke = "the hub that was following the task stopped";
    if (!this.#stopped && !isTerminal(this.#intake.state)) await this.#follow(broke);
    await this.#recorder.flush();
  }

  #interrupt(): void {
    const wait = this.#wait;
    // Until the agent has named its task, hanging up would leave nothing to cancel or to follow.
    if (this.#awaitingFirstAnswer)
      setTimeout(() => wait.abort(new Error("no answer came before the task was stopped")), LAST_ANSWER_MS).unref();
    else wait.abort(new Error("the task was stopped"));
  }

  async #agent(): Promise<Upstream["agent"]> {
    const agent =
      this.#upstream?.agent ?? (await findEvenIfRemoved(this.#context.store, this.#delegation.to));
    return agent as Upstream["agent"];
  }

  async #options(): Promise<CallOptions> {
    this.#upstream ??= await upstreamOf(this.#context, await this.#agent());
    this.#token ??= mintRelayed(this.#context, this.#delegation);
    if (this.#wait.signal.aborted && !this.#stopped) this.#wait = new AbortController();
    return { ...(await this.#upstream.options(this.#token)), signal: this.#wait.signal };
  }

  async #pause(failures: number): Promise<void> {
    await sleep(Math.min(20 * 1.6 ** failures, MAX_PAUSE_MS), undefined, { signal: this.#wait.signal }).catch(() => {});
  }

  #journal(type: NewEntry["type"], data: Record<string, unknown>, content?: NewEntry["content"]): void {
    const entry = {
      type,
      target: this.#delegation.to,
      ...under(this.#delegation),
      data: { task: this.#intake.ids.taskId, ...data },
      content,
    };
    this.#recorder.add([], {}, (batch) => append(batch, entry));
  }

  /** Sends the turn's message, at most once unless it surely did not arrive. Returns why its stream broke, if it did. */
  async #deliver(outgoing: Outgoing): Promise<string | undefined> {
    const deadline = Date.now() + this.#context.config.gateway.patience;
    for (let failures = 0; !this.#stopped; failures++) {
      if ((failures > 0 || !this.#fresh) && !(await this.#beginSending())) return undefined;
      const result = await this.#send(outgoing);
      if (typeof result !== "object") return result;
      const again =
        result.outcome === "not sent" ||
        (result.outcome === "unknown" && result.reason !== "INTERNAL" && this.#upstream?.agent.idempotent);
      if (!again || Date.now() >= deadline) return this.#fail(result);
      if (result.outcome === "not sent") this.#recorder.add([], { relay: "queued" });
      // The card may have changed.
      this.#upstream = undefined;
      await this.#pause(failures + 3);
    }
    return undefined;
  }

  /** Stores `sending`, unless the delegation has ended: then the message is never sent. */
  async #beginSending(): Promise<boolean> {
    const maybeSent = (await this.#recorder.flush()).relay === "sending";
    if ((await findDelegation(this.#context.store, this.#delegation.id))?.status === "active") {
      this.#recorder.add([], { relay: "sending" });
      await this.#recorder.flush();
      return true;
    }
    this.#endedAt ??= Date.now();
    if (maybeSent)
      this.#fail({ outcome: "unknown", reason: "INTERNAL", message: "the delegation ended before the agent answered" });
    else if (this.#intake.remoteId === null)
      this.#intake.say("TASK_STATE_CANCELED", "the delegation ended before the message was sent");
    else this.#recorder.add([], { relay: "sent", outgoing: null });
    return false;
  }

  async *#answers({ request, extensions }: Outgoing, options: CallOptions): AsyncGenerator<StreamEvent> {
    const { endpoint, card } = this.#upstream as Upstream;
    const call = { ...options, extensions };
    let answered = false;
    try {
      if (card.capabilities.streaming) {
        for await (const { event } of streamAgent(endpoint, "SendStreamingMessage", request, call)) {
          answered = true;
          yield event;
        }
        if (!answered) throw new A2AError("INVALID_AGENT_RESPONSE", "the agent's stream ended without an event");
        return;
      }
    } catch (error) {
      // Some cards promise streaming that is not there. The message was refused, so it may be sent the other way.
      if (answered || !["UNSUPPORTED_OPERATION", "METHOD_NOT_FOUND"].includes((error as A2AError).reason)) throw error;
    }
    // A new task's id is wanted at once. A follow-up waits, since the task as it stands would still show the question.
    const configuration = { ...request.configuration, returnImmediately: this.#intake.remoteId === null };
    yield await callAgent(endpoint, "SendMessage", { ...request, configuration }, call);
  }

  /** One attempt. Returns a failure if the agent gave no first answer; after one, why the stream broke, if it did. */
  async #send(outgoing: Outgoing): Promise<Failure | string | undefined> {
    const followUp = this.#intake.remoteId !== null;
    const answer: Answer = {};
    let options: CallOptions | undefined;
    let first = true;
    try {
      this.#awaitingFirstAnswer = true;
      options = { ...(await this.#options()), onActivated: (activated) => Object.assign(answer, { activated }) };
      for await (const event of this.#answers(outgoing, options)) {
        // A follow-up's stream may open with the task as it was before the message.
        const stale =
          first &&
          followUp &&
          event.task !== undefined &&
          isSettled(event.task.status.state) &&
          !isTerminal(event.task.status.state);
        if (first) this.#intake.delivered(event, answer);
        first = this.#awaitingFirstAnswer = false;
        await this.#intake.take(event, stale);
        if (endsSendStream(this.#intake.state) || this.#endedAt !== undefined || this.#stopped) break;
      }
      return undefined;
    } catch (error) {
      if (error instanceof Fenced) throw error;
      if (first) return failureOf(error, this.#upstream, options);
      return options?.signal?.aborted ? undefined : withoutCredentials((error as Error).message, options);
    } finally {
      this.#awaitingFirstAnswer = false;
    }
  }

  /** A first message's failure ends the task. After a follow-up's, the agent's task is still there to be asked about. */
  #fail({ outcome, ...error }: Failure): string | undefined {
    const message =
      outcome === "unknown"
        ? `outcome unknown: ${error.message}`
        : outcome === "not sent"
          ? `the message was not delivered: ${error.message}`
          : error.message;
    const { id, turn } = this.#recorder.row;
    const changes = {
      relay: "sent",
      outgoing: null,
      answer: JSON.stringify({ error: { ...error, message } } satisfies Answer),
    } as const;
    // What did not run may be tried again under the same message id.
    this.#recorder.add([], changes, outcome === "unknown" ? undefined : (batch) => forgetRequest(batch, id, turn));
    if (error.rule === "agent_credentials") this.#upstream?.forget();
    if (error.rule === "version_mismatch")
      void reportProblem(this.#context, this.#delegation.to, error.message).catch(() => {});
    if (this.#intake.remoteId !== null) return outcome === "unknown" ? message : undefined;
    this.#intake.say(outcome === "refused" ? "TASK_STATE_REJECTED" : "TASK_STATE_FAILED", message);
    return undefined;
  }

  /** Follows the agent's task by subscription or by polling, until it ends or asks for input. */
  async #follow(broke: string | undefined): Promise<void> {
    const intake = this.#intake;
    if (broke) this.#journal("task.gap", {}, { cause: broke });
    let heardAt = Date.now();
    for (let quiet = 0; !this.#stopped && !isTerminal(intake.state); quiet++) {
      const toCancel = this.#endedAt !== undefined && (await this.#recorder.flush()).cancel === null;
      if (intake.state === "TASK_STATE_INPUT_REQUIRED" && !toCancel) {
        if (this.#endedAt !== undefined) return this.#giveUp("the agent waits for input that can no longer be given");
        return this.#recorder.add([], { relay: "idle", node: null });
      }
      let options: CallOptions | undefined;
      try {
        options = await this.#options();
        if (await (toCancel ? this.#tellToCancel(options) : this.#look(options))) quiet = 0;
        heardAt = Date.now();
      } catch (error) {
        if (error instanceof Fenced) throw error;
        if (options?.signal?.aborted) continue;
        const { reason } = error as A2AError;
        const cause = withoutCredentials((error as Error).message, options);
        if (reason === "TASK_NOT_FOUND") return this.#giveUp("the agent no longer knows the task");
        if (reason === "UNAUTHENTICATED") this.#upstream?.forget();
        this.#upstream = undefined;
        const lost = Date.now() - heardAt >= this.#context.config.gateway.patience;
        if (lost && intake.state !== "TASK_STATE_UNSPECIFIED")
          intake.say("TASK_STATE_UNSPECIFIED", `the task's state cannot be learned: ${cause}`);
      }
      if (Date.now() - (this.#endedAt ?? Infinity) > FOLLOW_AFTER_END_MS)
        return this.#giveUp("the agent did not end the task after its delegation ended");
      if (!endsSendStream(intake.state)) await this.#pause(quiet);
    }
  }

  #giveUp(why: string): void {
    this.#intake.say("TASK_STATE_UNSPECIFIED", `the task's outcome is unknown: ${why}`);
    this.#recorder.add([], { relay: "done" });
  }

  /** Learns how the task stands, and stays subscribed if it can. Returns whether anything was new. */
  async #look(options: CallOptions): Promise<boolean> {
    const { endpoint, card } = this.#upstream as Upstream;
    const intake = this.#intake;
    const id = intake.remoteId as string;
    let news = false;
    if (card.capabilities.streaming && this.#endedAt === undefined) {
      try {
        let first = true;
        for await (const { event } of streamAgent(endpoint, "SubscribeToTask", { id }, options)) {
          // Without the task as it stands first, chunks that were missed could not be told from those that follow.
          if (first && !event.task) break;
          first = false;
          news = (await intake.take(event)) || news;
          if (endsSendStream(intake.state)) return true;
        }
      } catch (error) {
        if (error instanceof Fenced || options.signal?.aborted) throw error;
      }
    }
    const task = await callAgent(
      endpoint,
      "GetTask",
      { id },
      { ...options, timeoutMs: this.#context.config.gateway.patience },
    );
    return (await intake.take({ task })) || news;
  }

  async #tellToCancel(options: CallOptions): Promise<boolean> {
    const { endpoint } = this.#upstream as Upstream;
    const id = this.#intake.remoteId as string;
    try {
      const task = await callAgent(
        endpoint,
        "CancelTask",
        { id },
        { ...options, timeoutMs: this.#context.config.gateway.patience },
      );
      this.#recorder.add([], { cancel: "accepted" });
      await this.#intake.take({ task });
    } catch (error) {
      // An agent that could not be reached has not refused, and is told again.
      if (!(error instanceof A2AError) || ["UNAVAILABLE", "RATE_LIMITED"].includes(error.reason)) throw error;
      // The usual reason is that the task has just ended by itself.
      const task = await callAgent(endpoint, "GetTask", { id }, options).catch(() => undefined);
      if (task?.status.state !== "TASK_STATE_CANCELED") {
        this.#journal(
          "task.cancel_refused",
          { error: error.reason },
          { text: withoutCredentials(error.message, options) },
        );
      }
      this.#recorder.add([], { cancel: "refused" });
      if (task) await this.#intake.take({ task });
    }
    return true;
  }
}
