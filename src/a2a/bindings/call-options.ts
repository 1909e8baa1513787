import type { Dispatcher } from "undici";
import type { Expand, Transfer } from "../../net/body.ts";
import type { OutboundRequest } from "../../net/http.ts";
import { MAX_JSON_DEPTH } from "../../net/json.ts";
import type { AgentInterface } from "../card/model.ts";
import type { Quirks } from "../card/quirks.ts";
import type { ClientForm } from "../legacy/shape.ts";
import type { Numbered, Operation } from "../operations.ts";

export const DEFAULT_SILENCE_MS = 30_000;
/**
 * A task may repeat the largest request in its history, beside a result as large.
 * @limit Gateway: An agent's answer or event is by default at most {MAX_ANSWER_BYTES}.
 */
export const MAX_ANSWER_BYTES = 72 * 1024 * 1024;
/** An answer wraps what the caller sent in a few more levels. */
export const ANSWER_DEPTH = MAX_JSON_DEPTH + 8;

export interface CallOptions {
  headers?: Record<string, string>;
  /** Gives new credentials, for a further call that is needed once these may have expired. */
  renew?(): Promise<Pick<CallOptions, "headers" | "query" | "dpop">>;
  /** Added to the URL. gRPC has none, and sends these as metadata. */
  query?: Record<string, string>;
  /** In PEM. Over HTTP, a `dispatcher` that is given must hold these itself. */
  tls?: { cert?: string; key?: string; ca?: string };
  extensions?: string[];
  /** Told which extensions the agent applied. */
  onActivated?(extensions: string[]): void;
  /** Answers hold doubles, as from `JSON.parse`. By default a number that a double would change is a `Numeral`. */
  plainNumbers?: boolean;
  /** The most JSON values in an answer or an event. The default is `MAX_ANSWER_VALUES`. */
  maxValues?: number;
  signal?: AbortSignal;
  /** The longest silence. 0 waits for ever. */
  timeoutMs?: number;
  /** Default: `MAX_ANSWER_BYTES`. */
  maxAnswerBytes?: number;
  /** Resolves when a large answer or event of up to this size may be read. */
  admit?(bytes: number, transfer?: Transfer): Promise<void>;
  /** Told that an answer which was admitted will not be given. */
  release?(): void;
  /** Told of a message that begins to go out over gRPC. What it returns is called once the message has gone, or failed. */
  onSending?(transfer: Transfer): () => void;
  /** For the request's body, over HTTP only. */
  expand?: Expand;
  /** The ids of the artifacts that a follow-up's task had before, so that one with no id is told from them. */
  earlierArtifacts?(): Promise<string[]>;
  /** Asked before a message goes that has had to wait for another call. */
  whyNotSend?(): Promise<string | undefined>;
  quirks?: Quirks;
  /** Of the client for whom the answer is, if that speaks REST in 0.3. */
  readerForm?: ClientForm;
  /** The same of the message's client, which need not be the one that opened the task. */
  writerForm?: ClientForm;
  dispatcher?: Dispatcher;
  /** In place of `dispatcher`, for each request that carries a message. */
  sendDispatcher?: Dispatcher;
  /** The call gets a connection of its own, which a load balancer may lead to another replica. */
  newConnection?: boolean;
  /** Over HTTP only. */
  dpop?: OutboundRequest["dpop"];
}

/** The options of a short call that is made in the course of another. */
export async function forSideCall(options: CallOptions): Promise<CallOptions> {
  const { headers, query, dpop } = (await options.renew?.()) ?? options;
  return { ...options, headers: { ...options.headers, ...headers }, query, dpop, timeoutMs: DEFAULT_SILENCE_MS };
}

type Request = [endpoint: AgentInterface, operation: Operation, params: object, options: CallOptions];

/** How an agent is called in one binding and version. Answers are in 1.0 form, and only a stream's events are validated. */
export interface Binding {
  call(...request: Request): Promise<unknown>;
  stream(...request: Request): AsyncGenerator<Numbered>;
}
