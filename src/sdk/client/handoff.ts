import { setTimeout as sleep } from "node:timers/promises";
import type { AgentCard, AgentInterface } from "../../a2a/card/model.ts";
import { A2AError, errorFrom } from "../../a2a/errors.ts";
import { extensionOf } from "../../a2a/extension.ts";
import { Fold } from "../../a2a/fold.ts";
import { isTerminal, type Message, type SendResult, type StreamEvent, type Task } from "../../a2a/model.ts";
import type { Numbered } from "../../a2a/operations.ts";
import { type CallOptions, callAgent, canCall, MAX_ANSWER_BYTES, streamAgent } from "../../a2a/remote.ts";
import { endsSendStream } from "../../a2a/task-rules.ts";
import { NetworkError, readReply, send } from "../../net/http.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { KEEP_ALIVE_MS } from "../../net/sse.ts";
import { LegateError, rethrow } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import type { RenewingToken, TokenReply } from "../renewing-token.ts";
import { messageFor, type Work } from "./work.ts";

/** A registered agent, with the card that it serves. */
export interface Discovered {
  id: string;
  card: AgentCard;
  cardUrl: string;
}

/** One delegation to one agent, which opens one task. */
export interface Handoff {
  /** The delegation's id. */
  readonly id: string;
  readonly room: string;
  readonly scope: string[];
  /** The current handoff token, renewed when it is about to expire. */
  token(): Promise<string>;
  /** Opens the task, or continues it, and yields its events until it ends or asks for input. A broken stream is resumed. */
  stream(work: Work, options?: { signal?: AbortSignal }): AsyncGenerator<StreamEvent>;
  /** Like `stream`, but gives only the outcome: the task, or the agent's direct reply. */
  send(work: Work, options?: { signal?: AbortSignal; onEvent?(event: StreamEvent): void }): Promise<SendResult>;
  /** Runs a skill of a library agent through `POST /invoke`, and gives its data. */
  invoke<Output = unknown>(skill: string, input?: object): Promise<Output>;
  get(): Promise<Task>;
  cancel(): Promise<Task>;
  /** Ends the delegation and all below it. That happens by itself when the task ends. */
  close(): Promise<void>;
}

const MAX_RESUMES = 8;
const POLL_MS = 500;
/** For a get or a cancel. An agent must not keep its authority by leaving a cancel unanswered. */
const PROMPT_MS = 5_000;

export class DirectHandoff implements Handoff {
  readonly id: string;
  readonly room: string;
  readonly scope: string[];
  readonly #link: HubLink;
  readonly #agent: Discovered;
  readonly #endpoint: AgentInterface;
  readonly #token: RenewingToken;
  #fold: Fold | undefined;
  #taskId: string | undefined;

  constructor(link: HubLink, agent: Discovered, token: RenewingToken, granted: TokenReply) {
    this.id = granted.delegation_id as string;
    this.room = granted.room as string;
    this.scope = granted.scope.split(" ");
    this.#link = link;
    this.#agent = agent;
    this.#endpoint = agent.card.supportedInterfaces.find(canCall) as AgentInterface;
    this.#token = token;
  }

  token(): Promise<string> {
    return this.#token.get();
  }

  async *stream(work: Work, { signal }: { signal?: AbortSignal } = {}): AsyncGenerator<StreamEvent> {
    const message = { ...messageFor(work), taskId: this.#taskId };
    try {
      for await (const event of this.#follow(message, signal)) {
        if (event.task) {
          this.#taskId = event.task.id;
          this.#fold = new Fold(event.task);
        } else this.#fold?.apply(event);
        const done = this.#fold ? isTerminal(this.#fold.status.state) : event.message !== undefined;
        if (done) await this.#closeQuietly();
        yield event;
        if (done) return;
      }
    } catch (error) {
      rethrow(error);
    }
  }

  async send(
    work: Work,
    { signal, onEvent }: { signal?: AbortSignal; onEvent?(event: StreamEvent): void } = {},
  ): Promise<SendResult> {
    let message: Message | undefined;
    for await (const event of this.stream(work, { signal })) {
      onEvent?.(event);
      message = event.message;
    }
    return this.#fold ? { task: this.#fold.view() } : { message };
  }

  async invoke<Output>(skill: string, input: object = {}): Promise<Output> {
    const url = extensionOf(this.#agent.card)?.invoke;
    if (typeof url !== "string")
      throw new LegateError("unsupported_operation", `the card of ${this.#agent.id} declares no /invoke`);
    const headers = { ...(await this.#options()).headers, "content-type": "application/json" };
    const reply = await send({
      url,
      method: "POST",
      headers,
      body: JSON.stringify({ ...input, task: skill }),
      timeoutMs: 0,
    }).catch(rethrow);
    const parsed = parseJson((await readReply(url, reply, MAX_ANSWER_BYTES).catch(rethrow)).toString());
    if ("fault" in parsed)
      throw new LegateError("invalid_agent_response", `the answer of ${this.#agent.id} ${parsed.fault}`);
    if (reply.statusCode === 200) return parsed.value as Output;
    const error = isObject(parsed.value) && isObject(parsed.value.error) ? parsed.value.error : {};
    return rethrow(errorFrom({ ...error, status: reply.statusCode }));
  }

  async get(): Promise<Task> {
    // A terminal task never changes, and by then the delegation's token cannot be renewed.
    if (this.#fold && isTerminal(this.#fold.status.state)) return this.#fold.view();
    return callAgent(this.#endpoint, "GetTask", { id: this.#opened() }, await this.#promptly()).catch(rethrow);
  }

  async cancel(): Promise<Task> {
    const id = this.#opened();
    try {
      // The signal also bounds an answer that trickles.
      const options = { ...(await this.#promptly()), signal: AbortSignal.timeout(2 * PROMPT_MS) };
      return await callAgent(this.#endpoint, "CancelTask", { id }, options).catch(rethrow);
    } finally {
      // Whatever the agent says, its authority ends.
      await this.close();
    }
  }

  async close(): Promise<void> {
    await this.#link.api("POST", `delegations/${this.id}/close`);
  }

  /** The outcome is in hand, and the delegation expires by itself if the hub cannot be told. */
  #closeQuietly(): Promise<void> {
    return this.close().catch(() => {});
  }

  #opened(): string {
    if (this.#taskId === undefined) throw new LegateError("task_not_found", "this handoff has not opened a task yet");
    return this.#taskId;
  }

  async #promptly(): Promise<CallOptions> {
    return { ...(await this.#options()), timeoutMs: PROMPT_MS };
  }

  async #options(signal?: AbortSignal, after?: number): Promise<CallOptions> {
    const resume = after === undefined ? undefined : { "last-event-id": String(after) };
    return { headers: { authorization: `Bearer ${await this.token()}`, ...resume }, signal, timeoutMs: 0 };
  }

  async *#attempt(
    message: Message | undefined,
    after: number | undefined,
    signal?: AbortSignal,
  ): AsyncGenerator<Numbered> {
    const options = await this.#options(signal, after);
    const streams = this.#agent.card.capabilities.streaming;
    // A library agent sends keep-alives, so a long silence is a dead connection.
    if (streams && extensionOf(this.#agent.card)) options.timeoutMs = 3 * KEEP_ALIVE_MS;
    if (message) {
      if (streams) yield* streamAgent(this.#endpoint, "SendStreamingMessage", { message }, options);
      else yield { event: await callAgent(this.#endpoint, "SendMessage", { message }, options) };
      return;
    }
    const id = this.#opened();
    try {
      if (streams) return yield* streamAgent(this.#endpoint, "SubscribeToTask", { id }, options);
    } catch (error) {
      // A task that has ended cannot be subscribed to.
      if ((error as A2AError).reason !== "UNSUPPORTED_OPERATION") throw error;
    }
    yield { event: { task: await callAgent(this.#endpoint, "GetTask", { id }, options) } };
  }

  async *#follow(message: Message, signal?: AbortSignal): AsyncGenerator<StreamEvent> {
    let unsent: Message | undefined = message;
    let after: number | undefined;
    for (let failures = 0; ; ) {
      try {
        for await (const { event, id } of this.#attempt(unsent, after, signal)) {
          [unsent, after, failures] = [undefined, id, 0];
          yield event;
          if (event.statusUpdate && endsSendStream(event.statusUpdate.status.state)) return;
        }
        if (unsent || !this.#fold)
          throw new A2AError("INVALID_AGENT_RESPONSE", "the agent's stream ended without a task");
        if (endsSendStream(this.#fold.status.state)) return;
        await sleep(POLL_MS, undefined, { signal });
      } catch (error) {
        // Sending again is safe only to a library agent, which answers a retry with the same task.
        const resumable =
          error instanceof NetworkError && (!unsent || (error.maybeSent && extensionOf(this.#agent.card)));
        if (!resumable || ++failures > MAX_RESUMES) throw error;
        await sleep(Math.min(50 * 2 ** failures, 2_000), undefined, { signal });
      }
    }
  }
}
