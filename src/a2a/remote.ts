import { z } from "zod";
import { whenAborted } from "../net/abort.ts";
import { withPlainNumbers } from "../net/json.ts";
import { type Binding, type CallOptions, forSideCall } from "./bindings/call-options.ts";
import type { Dialect } from "./bindings/dialect.ts";
import { callHttp, streamHttp } from "./bindings/http-client.ts";
import { jsonRpcDialect } from "./bindings/jsonrpc.ts";
import { legacyJsonRpcDialect } from "./bindings/legacy-jsonrpc.ts";
import { overLegacyRest } from "./bindings/legacy-rest-client.ts";
import { restDialect } from "./bindings/rest.ts";
import type { AgentInterface } from "./card/model.ts";
import { A2AError } from "./errors.ts";
import type { Message } from "./model.ts";
import {
  type Numbered,
  type Operation,
  only,
  type RequestOf,
  type ResultOf,
  type StreamingOperation,
} from "./operations.ts";
import { atItsReplica, streamAtItsReplica } from "./replicas.ts";
import { protoObject, pushConfig, readResponse, streamEvent, task } from "./schemas.ts";
import { QuestionLast, readTurn, type TurnEvent } from "./turn.ts";

/** Calling an agent. Errors are `A2AError` for what the agent said, and `NetworkError` when it said nothing. */

export { type CallOptions, MAX_ANSWER_BYTES } from "./bindings/call-options.ts";

const nextPageToken = z.string().default("");
const count = z.int().default(0);
const anyObject = z.looseObject({});

const RESULTS: Partial<Record<Operation, z.ZodType>> = {
  SendMessage: streamEvent.refine((result) => result.task ?? result.message, "must be a task or a message"),
  GetTask: task,
  CancelTask: task,
  ListTasks: protoObject({ tasks: z.array(task).default([]), nextPageToken, pageSize: count, totalSize: count }),
  CreateTaskPushNotificationConfig: pushConfig,
  GetTaskPushNotificationConfig: pushConfig,
  ListTaskPushNotificationConfigs: protoObject({ configs: z.array(pushConfig).default([]), nextPageToken }),
};

/** Loaded on first use, since most programs never need it. */
const grpc = () => import("./bindings/grpc-client.ts");

const overGrpc: Binding = {
  call: async (...call) => (await grpc()).callGrpc(...call),
  async *stream(...call) {
    for await (const { event } of (await grpc()).streamGrpc(...call)) yield { event: readResponse(streamEvent, event) };
  },
};

const overHttp = (dialect: Dialect): Binding => ({
  call: (endpoint, ...call) => callHttp(endpoint, dialect, ...call),
  stream: (endpoint, ...call) => streamHttp(endpoint, dialect, ...call),
});

const BINDINGS: Record<string, Binding> = {
  "JSONRPC 1.0": overHttp(jsonRpcDialect),
  "JSONRPC 0.3": overHttp(legacyJsonRpcDialect),
  "JSONRPC 0.2": overHttp(legacyJsonRpcDialect),
  "HTTP+JSON 1.0": overHttp(restDialect),
  "HTTP+JSON 0.3": overLegacyRest,
  "GRPC 1.0": overGrpc,
};

const nameOf = ({ protocolBinding, protocolVersion }: AgentInterface): string =>
  `${protocolBinding} ${protocolVersion}`;

export function canCall(endpoint: AgentInterface): boolean {
  return nameOf(endpoint) in BINDINGS;
}

function bindingOf(endpoint: AgentInterface): Binding {
  const binding = BINDINGS[nameOf(endpoint)];
  if (!binding) throw new A2AError("VERSION_NOT_SUPPORTED", `${nameOf(endpoint).slice(0, 80)} cannot be called`);
  return binding;
}

const TURN_OVER = new Error("the turn is over");

/**
 * The request to send, as often as needed, if it names a task that only one replica may have. A message is copied, since
 * its sender may empty it once it has gone. The hub itself picks the replica of an agent that is connected to it.
 */
function aboutTask({ connected }: AgentInterface, params: object): object | undefined {
  const { id, taskId, message } = params as { id?: string; taskId?: string; message?: Message };
  if (connected || !(id ?? taskId ?? message?.taskId ?? message?.referenceTaskIds?.length)) return undefined;
  return message ? { ...params, message: { ...message } } : params;
}

export async function callAgent<Name extends Exclude<Operation, StreamingOperation>>(
  endpoint: AgentInterface,
  operation: Name,
  params: RequestOf<Name>,
  options: CallOptions = {},
): Promise<ResultOf<Name>> {
  const binding = bindingOf(endpoint);
  const call = (request: object, own: CallOptions): Promise<unknown> => binding.call(endpoint, operation, request, own);
  const repeatable = aboutTask(endpoint, params);
  const answer = await (repeatable ? atItsReplica(options, (own) => call(repeatable, own)) : call(params, options));
  return readResponse(
    RESULTS[operation] ?? anyObject,
    options.plainNumbers ? withPlainNumbers(answer) : answer,
  ) as ResultOf<Name>;
}

function turnIn(
  events: AsyncIterator<Numbered>,
  endpoint: AgentInterface,
  taskId: string | undefined,
  options: CallOptions,
): AsyncGenerator<TurnEvent> {
  const getTask = async (id: string) => callAgent(endpoint, "GetTask", { id }, await forSideCall(options));
  return readTurn(events, taskId, getTask, options);
}

/** An agent's turn in a stream, which must be closed. It takes no heed of `options.signal`: `hangUp` ends it. */
export class StreamedTurn {
  /** As `readTurn` gives them. The message is sent when the first is asked for. */
  readonly events: AsyncGenerator<TurnEvent>;
  readonly #stream: AsyncGenerator<Numbered>;
  readonly #line = new AbortController();

  constructor(endpoint: AgentInterface, request: RequestOf<"SendMessage">, options: CallOptions) {
    const own = Object.assign({}, options, { signal: this.#line.signal });
    this.#stream = streamAgent(endpoint, "SendStreamingMessage", request, own);
    this.events = turnIn(new QuestionLast(this.#stream), endpoint, request.message.taskId, own);
  }

  hangUp(reason: unknown): void {
    this.#line.abort(reason);
  }

  async close(): Promise<void> {
    // A stream that is held open has a read under way, which only the signal ends.
    this.hangUp(TURN_OVER);
    await this.#stream.return(undefined);
  }
}

/** Sends a message, and gives the agent's turn as `readTurn` does. Without `streams` the turn is one answer. */
export async function* sendToAgent(
  endpoint: AgentInterface,
  request: RequestOf<"SendMessage">,
  streams: boolean,
  options: CallOptions,
): AsyncGenerator<TurnEvent> {
  const { signal } = options;
  signal?.throwIfAborted();
  if (!streams) {
    const answer = await callAgent(endpoint, "SendMessage", request, options);
    return yield* turnIn(only(answer), endpoint, request.message.taskId, options);
  }
  const turn = new StreamedTurn(endpoint, request, options);
  const forget = signal && whenAborted(signal, () => turn.hangUp(signal.reason));
  try {
    yield* turn.events;
  } finally {
    forget?.();
    await turn.close();
  }
}

export function streamAgent<Name extends StreamingOperation>(
  endpoint: AgentInterface,
  operation: Name,
  params: RequestOf<Name>,
  options: CallOptions = {},
): AsyncGenerator<Numbered> {
  const binding = bindingOf(endpoint);
  const open = (request: object, own: CallOptions): AsyncGenerator<Numbered> =>
    binding.stream(endpoint, operation, request, own);
  const repeatable = aboutTask(endpoint, params);
  return repeatable ? streamAtItsReplica(options, (own) => open(repeatable, own)) : open(params, options);
}
