import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { AgentInterface } from "../../a2a/card/model.ts";
import { A2AError, errorFrom, STALLED } from "../../a2a/errors.ts";
import { ANSWERS_KEY, APPROVAL_HEADER, BUDGET_KEY, DELEGATION_KEY, ROOM_KEY, SCOPE_KEY } from "../../a2a/extension.ts";
import { Fold } from "../../a2a/fold.ts";
import {
  isSettled,
  isTerminal,
  type Message,
  type SendResult,
  type StreamEvent,
  type Task,
  textOf,
} from "../../a2a/model.ts";
import type { Numbered } from "../../a2a/operations.ts";
import { type CallOptions, callAgent, MAX_ANSWER_BYTES, sendToAgent, streamAgent } from "../../a2a/remote.ts";
import { endsSendStream, hasBudget, MISPLACED_BUDGET } from "../../a2a/task-rules.ts";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import { send } from "../../net/http.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { NetworkError } from "../../net/network-error.ts";
import { KEEP_ALIVE_MS } from "../../net/sse.ts";
import { isTransient, LegateError, rethrow } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { limitWaiter, withinLimits } from "../retry-after.ts";
import { traceHeaders } from "../trace.ts";
import type { Discovered } from "./discover.ts";
import type { DelegationInfo, Route } from "./route.ts";
import { messageFor, type Work } from "./work.ts";

/**
 * A task gathers many messages and artifacts, each of which may be at the limit.
 * @limit Requests: The library's client reads a task of up to {MAX_TASK_VALUES} JSON values.
 */
const MAX_TASK_VALUES = 10_000_000;

/**
 * About a minute in all, so that a hub may restart.
 * @limit Library and CLI: A client tries {MAX_RESUMES} times in a row to resume a broken stream.
 */
const MAX_RESUMES = 32;
const RESUME_BACKOFF: Backoff = { firstMs: 100, maxMs: 3_000 };
const POLL_MS = 500;
/** @limit Library and CLI: When the hub says that a task has stalled, a client waits {STALL_MS} more for a change before it fails. */
const STALL_MS = 60_000;
/** For a get or a cancel. An agent must not keep its authority by leaving a cancel unanswered. */
const CALL_TIMEOUT_MS = 5_000;

interface Watching {
  signal?: AbortSignal;
  onEvent?(event: StreamEvent): void;
}

function delegationOf({ metadata = {} }: Task): DelegationInfo {
  return { id: metadata[DELEGATION_KEY], room: metadata[ROOM_KEY], scope: metadata[SCOPE_KEY] } as DelegationInfo;
}

/** One delegation to one agent, which opens one task. */
export class Handoff {
  readonly #link: HubLink;
  readonly #agent: Discovered;
  readonly #route: Route;
  readonly #endpoint: AgentInterface;
  #delegation: DelegationInfo | undefined;
  #fold: Fold | undefined;
  #taskId: string | undefined;

  /** @internal */
  constructor(link: HubLink, agent: Discovered, route: Route) {
    this.#link = link;
    this.#agent = agent;
    this.#route = route;
    this.#endpoint = route.endpoint;
    this.#delegation = route.delegation;
  }

  /** The delegation's id. Through the gateway it is known once the task has opened, as are `room` and `scope`. */
  get id(): string | undefined {
    return this.#delegation?.id;
  }

  /**
   * Who hands the work over.
   * @internal
   */
  get from(): string {
    return this.#link.id;
  }

  get room(): string | undefined {
    return this.#delegation?.room;
  }

  get scope(): string[] | undefined {
    return this.#delegation?.scope;
  }

  /** A direct call's handoff token, renewed when it is about to expire. */
  async token(): Promise<string> {
    if (this.#route.via === "gateway")
      throw new LegateError(
        "unsupported_operation",
        "only a direct handoff has a token of its own; pass via: 'direct'",
      );
    return this.#route.token();
  }

  /** Opens the task, or continues it, and yields its events until it ends or asks for input. A broken stream is resumed. */
  stream(work: Work, { signal }: { signal?: AbortSignal } = {}): AsyncGenerator<StreamEvent> {
    const given = messageFor(work);
    const added = this.#taskId === undefined ? this.#route.metadata : undefined;
    // An agent that is not on the library would ignore it.
    if (this.#route.via === "direct" && hasBudget(given.metadata))
      throw new LegateError("invalid_request", `${BUDGET_KEY} ${MISPLACED_BUDGET.direct}`);
    if (hasBudget(added) && hasBudget(given.metadata))
      throw new LegateError("invalid_request", `give the budget option or ${BUDGET_KEY}, not both`);
    const message = {
      ...given,
      taskId: this.#taskId,
      metadata: added
        ? { ...added, ...given.metadata, ...(hasBudget(added) && { [BUDGET_KEY]: added[BUDGET_KEY] }) }
        : given.metadata,
    };
    return this.#events(message, signal);
  }

  async *#events(message: Message | undefined, signal?: AbortSignal): AsyncGenerator<StreamEvent> {
    let endWait: (() => void) | undefined;
    // Through the gateway, hanging up before the task is named would leave it running with no way to cancel it.
    const stop = new AbortController();
    const stopIfAsked = (): void => {
      if (signal?.aborted && this.#delegation) stop.abort(signal.reason);
    };
    signal?.throwIfAborted();
    signal?.addEventListener("abort", stopIfAsked);
    try {
      for await (const event of this.#follow(message, stop.signal)) {
        if (event.task) {
          this.#taskId = event.task.id;
          this.#fold = new Fold(event.task);
          this.#delegation ??= delegationOf(event.task);
        } else this.#fold?.apply(event);
        if (this.#fold?.status.state === "TASK_STATE_AUTH_REQUIRED")
          endWait ??= this.#route.onWaiting?.(textOf(this.#fold.status.message));
        else endWait = void endWait?.();
        const done = this.#fold ? isTerminal(this.#fold.status.state) : event.message !== undefined;
        if (done && this.#route.via === "direct") await this.#closeQuietly();
        yield event;
        if (done) return;
        stopIfAsked();
      }
    } catch (error) {
      rethrow(error);
    } finally {
      endWait?.();
      signal?.removeEventListener("abort", stopIfAsked);
    }
  }

  /** Like `stream`, but gives only the outcome: the task, or the agent's direct reply. */
  async send(work: Work, options: Watching = {}): Promise<SendResult> {
    return this.#outcome(this.stream(work, options), options);
  }

  /**
   * Takes up a gateway task that an earlier process opened.
   * @internal
   */
  join(task: string): void {
    this.#taskId = task;
  }

  /** Sends nothing, and follows the task until it ends or asks a new question: for when someone else is to answer. */
  wait(options: Watching = {}): Promise<SendResult> {
    return this.#outcome(this.#events(undefined, options.signal), options);
  }

  async #outcome(events: AsyncIterable<StreamEvent>, { onEvent }: Watching): Promise<SendResult> {
    let message: Message | undefined;
    for await (const event of events) {
      onEvent?.(event);
      message = event.message;
    }
    return this.#fold ? { task: this.#fold.view() } : { message };
  }

  /** Runs a skill of a library agent through `POST /invoke`, and gives its data. */
  async invoke<Output = unknown>(skill: string, input: object = {}): Promise<Output> {
    const { via, native, endpoint } = this.#route;
    if (via !== "direct" || !native)
      throw new LegateError("unsupported_operation", "/invoke is for direct calls to a library agent");
    const { headers, query, dpop, dispatcher } = await this.#options();
    const url = `${endpoint.url.replace(/\/$/, "")}/invoke?${new URLSearchParams(query)}`.replace(/\?$/, "");
    const reply = await send({
      url,
      method: "POST",
      headers: { ...headers, "content-type": "application/json" },
      dpop,
      dispatcher,
      body: JSON.stringify({ ...input, task: skill }),
      timeoutMs: 0,
    }).catch(rethrow);
    const parsed = parseJson((await reply.bytes(MAX_ANSWER_BYTES).catch(rethrow)).toString());
    if ("fault" in parsed)
      throw new LegateError("invalid_agent_response", `the answer of ${this.#agent.id} ${parsed.fault}`);
    if (reply.statusCode === 200) return parsed.value as Output;
    const error = isObject(parsed.value) && isObject(parsed.value.error) ? parsed.value.error : {};
    return rethrow(errorFrom({ ...error, status: reply.statusCode }));
  }

  async get(): Promise<Task> {
    // A terminal task never changes, and by then the delegation's token cannot be renewed.
    if (this.#fold && isTerminal(this.#fold.status.state)) return this.#fold.view();
    const id = this.#opened();
    return withinLimits(async () =>
      callAgent(this.#endpoint, "GetTask", { id }, await this.#withTimeout()).catch(rethrow),
    );
  }

  async cancel(): Promise<Task> {
    const id = this.#opened();
    try {
      // The signal also bounds an answer that trickles.
      const options = { ...(await this.#withTimeout()), signal: AbortSignal.timeout(2 * CALL_TIMEOUT_MS) };
      return await callAgent(this.#endpoint, "CancelTask", { id }, options).catch(rethrow);
    } finally {
      // Whatever the agent says, its authority ends.
      await this.close();
    }
  }

  /** Ends the delegation and all below it. That happens by itself when the task ends. */
  async close(): Promise<void> {
    if (this.id) await this.#link.api("POST", `delegations/${this.id}/close`);
  }

  /** The outcome is in hand, and the delegation expires by itself if the hub cannot be told. */
  #closeQuietly(): Promise<void> {
    return this.close().catch(() => {});
  }

  #opened(): string {
    if (this.#taskId === undefined)
      throw new LegateError("task_not_found", "this handoff has not opened a task yet; send a message first");
    return this.#taskId;
  }

  async #withTimeout(): Promise<CallOptions> {
    return { ...(await this.#options()), timeoutMs: CALL_TIMEOUT_MS };
  }

  async #options(signal?: AbortSignal, after?: number): Promise<CallOptions> {
    const resume = after === undefined ? undefined : { "last-event-id": String(after) };
    const [own, token] = [await this.#route.own?.().catch(rethrow), await this.#route.token()];
    const waits = this.#route.via === "gateway" ? { [APPROVAL_HEADER]: "auth-required" } : undefined;
    const presented = this.#link.identity.present(token);
    const headers = own ? { ...own.headers, "legate-token": token } : presented.headers;
    return {
      ...presented,
      headers: { ...headers, ...resume, ...waits, ...traceHeaders() },
      query: own?.query,
      renew: () => this.#options(),
      extensions: this.#route.extensions,
      maxValues: MAX_TASK_VALUES,
      plainNumbers: !this.#link.exactNumbers,
      signal,
      timeoutMs: 0,
    };
  }

  async *#attempt(
    message: Message | undefined,
    after: number | undefined,
    signal?: AbortSignal,
  ): AsyncGenerator<Numbered> {
    const options = await this.#options(signal, after);
    const { streams, native } = this.#route;
    // With keep-alives, a long silence is a dead connection.
    if (native) options.timeoutMs = 3 * KEEP_ALIVE_MS;
    if (message) return yield* sendToAgent(this.#endpoint, { message }, streams, options);
    const id = this.#opened();
    try {
      if (streams) return yield* streamAgent(this.#endpoint, "SubscribeToTask", { id }, options);
    } catch (error) {
      // A task that has ended cannot be subscribed to.
      if ((error as A2AError).reason !== "UNSUPPORTED_OPERATION") throw error;
    }
    yield { event: { task: await callAgent(this.#endpoint, "GetTask", { id }, options) } };
  }

  /** Whether a task that the hub calls stalled changes after all. To give up on it is to cancel it, so it is given time. */
  async #resumes(signal?: AbortSignal): Promise<boolean> {
    const look = async (): Promise<Task> =>
      callAgent(this.#endpoint, "GetTask", { id: this.#opened(), historyLength: 0 }, await this.#options(signal));
    const [stalled, until] = [await look(), performance.now() + STALL_MS];
    if (isSettled(stalled.status.state)) return true;
    while (performance.now() < until) {
      await sleep(4 * POLL_MS, undefined, { signal });
      if (!isDeepStrictEqual(await look(), stalled)) return true;
    }
    return false;
  }

  async *#follow(message: Message | undefined, signal?: AbortSignal): AsyncGenerator<StreamEvent> {
    // The question that is being answered, or waited on, is no reason to stop.
    let known = this.#fold?.status.state === "TASK_STATE_INPUT_REQUIRED" ? this.#fold.status : undefined;
    const isOver = ({ state, message: said }: Task["status"]): boolean => {
      if (state !== known?.state || said?.messageId !== known.message?.messageId) known = undefined;
      return !known && endsSendStream(state);
    };
    let unsent = message;
    let after: number | undefined;
    let waitOut: ReturnType<typeof limitWaiter> | undefined;
    // A hub that has said that it drains will be away for a moment next.
    let restarting = false;
    for (let failures = 0; ; ) {
      try {
        for await (const { event, id } of this.#attempt(unsent, after, signal)) {
          [unsent, after, failures, waitOut] = [undefined, id, 0, undefined];
          yield event;
          const status = (event.statusUpdate ?? event.task)?.status;
          if (status && isOver(status)) return;
        }
        if (unsent || !this.#fold)
          throw new A2AError("INVALID_AGENT_RESPONSE", "the agent's stream ended without a task");
        if (this.#fold.status.state === "TASK_STATE_UNSPECIFIED") return;
        await sleep(POLL_MS, undefined, { signal });
      } catch (error) {
        if (error instanceof A2AError && this.#route.via === "gateway") {
          if (error.particulars.rule === STALLED && !unsent && (await this.#resumes(signal))) continue;
          waitOut ??= limitWaiter(signal);
          restarting ||= error.particulars.rule === "draining";
          if (await waitOut(error.particulars.rule, error.particulars.retryAfter)) continue;
        }
        // A hub that is restarting says so. Sending again is safe only where a retry gets the same task.
        const repeatable = !unsent || (unsent.metadata?.[ANSWERS_KEY] !== undefined && this.#route.native);
        const away = isTransient(error) || (error as A2AError).reason === "UNAVAILABLE";
        const resumable =
          error instanceof NetworkError
            ? repeatable || (error.maybeSent && this.#route.native) || failures > 0 || restarting
            : (repeatable && away) || (error as A2AError).particulars?.rule === "shutting_down";
        if (!resumable || failures === MAX_RESUMES) throw error;
        await sleep(backoffMs(RESUME_BACKOFF, failures++), undefined, { signal });
      }
    }
  }
}
