import type { Dispatcher } from "undici";
import { z } from "zod";
import { headerOf, NetworkError, type Reply, readReply, send, TooLarge } from "../net/http.ts";
import { MAX_JSON_DEPTH, parseJson } from "../net/json.ts";
import { readEvents } from "../net/sse.ts";
import type { Dialect } from "./bindings/dialect.ts";
import { jsonRpcDialect } from "./bindings/jsonrpc.ts";
import { restDialect } from "./bindings/rest.ts";
import type { AgentInterface } from "./card/model.ts";
import { A2AError, ERRORS, errorFrom, TRANSPORT_REASONS } from "./errors.ts";
import type { Numbered, Operation, RequestOf, ResultOf, StreamingOperation } from "./operations.ts";
import { readResponse, streamEvent, task } from "./schemas.ts";

/** Calling an agent. Errors are `A2AError` for what the agent said, and `NetworkError` when it said nothing. */

export const MAX_ANSWER_BYTES = 32 * 1024 * 1024;
/** An answer wraps what the caller sent in a few more levels. */
const ANSWER_DEPTH = MAX_JSON_DEPTH + 8;

export interface CallOptions {
  headers?: Record<string, string>;
  /** Added to the URL. */
  query?: Record<string, string>;
  /** For gRPC, in PEM. Over HTTP the dispatcher holds these. */
  tls?: { cert?: string; key?: string; ca?: string };
  extensions?: string[];
  /** Told which extensions the agent applied. */
  onActivated?(extensions: string[]): void;
  signal?: AbortSignal;
  /** The longest silence. 0 waits for ever. */
  timeoutMs?: number;
  dispatcher?: Dispatcher;
}

const RESULTS: Partial<Record<Operation, z.ZodType>> = {
  SendMessage: streamEvent.refine((result) => result.task ?? result.message, "must be a task or a message"),
  GetTask: task,
  CancelTask: task,
};

function dialectOf({ protocolBinding, protocolVersion }: AgentInterface): Dialect | undefined {
  if (protocolVersion !== "1.0") return undefined;
  return protocolBinding === "JSONRPC" ? jsonRpcDialect : protocolBinding === "HTTP+JSON" ? restDialect : undefined;
}

export function canCall(endpoint: AgentInterface): boolean {
  return dialectOf(endpoint) !== undefined;
}

const invalid = (fault: string): A2AError => new A2AError("INVALID_AGENT_RESPONSE", fault);

function request(
  endpoint: AgentInterface,
  dialect: Dialect,
  operation: Operation,
  params: object,
  accept: string,
  options: CallOptions,
): Promise<Reply> {
  const { method, path, body } = dialect.request(operation, { ...params, tenant: endpoint.tenant || undefined });
  const { extensions = [], onActivated, ...transport } = options;
  const headers: Record<string, string> = { ...options.headers, accept, "a2a-version": endpoint.protocolVersion };
  if (body !== undefined) headers["content-type"] = "application/json";
  if (extensions.length > 0) headers["a2a-extensions"] = extensions.join(",");
  const url = path ? endpoint.url.replace(/\/+$/, "") + path : endpoint.url;
  return send({ ...transport, url, method, headers, body: body === undefined ? undefined : JSON.stringify(body) }).then(
    (reply) => {
      const activated = headerOf(reply.headers, "a2a-extensions");
      if (activated) onActivated?.(activated.split(",").map((uri) => uri.trim()));
      return reply;
    },
  );
}

async function answerOf(
  endpoint: AgentInterface,
  dialect: Dialect,
  operation: Operation,
  reply: Reply,
): Promise<unknown> {
  const status = reply.statusCode;
  const bytes = await readReply(endpoint.url, reply, MAX_ANSWER_BYTES).catch((error: Error) => {
    throw error instanceof TooLarge ? invalid(`the agent's answer is larger than ${MAX_ANSWER_BYTES} bytes`) : error;
  });
  const parsed = status === 204 ? { value: {} } : parseJson(bytes.toString(), ANSWER_DEPTH);
  const refusedAtTheDoor = TRANSPORT_REASONS.some((reason) => ERRORS[reason][2] === status);
  try {
    if ("value" in parsed) return dialect.result(operation, status, parsed.value);
    const type = headerOf(reply.headers, "content-type")?.split(";")[0]?.slice(0, 60) ?? "no content type";
    throw invalid(
      `the agent answered HTTP ${status} with ${bytes.length === 0 ? "an empty body" : `a body (${type}) that ${parsed.fault}`}`,
    );
  } catch (error) {
    if (!refusedAtTheDoor || (error as A2AError).reason !== "INVALID_AGENT_RESPONSE") throw error;
    const why = /error_description="([^"]*)"/.exec(headerOf(reply.headers, "www-authenticate") ?? "")?.[1];
    throw errorFrom({ status, message: why ?? `the agent answered HTTP ${status}` });
  }
}

export async function callAgent<Name extends Exclude<Operation, StreamingOperation>>(
  endpoint: AgentInterface,
  operation: Name,
  params: RequestOf<Name>,
  options: CallOptions = {},
): Promise<ResultOf<Name>> {
  const dialect = dialectOf(endpoint) as Dialect;
  const reply = await request(endpoint, dialect, operation, params, "application/json", options);
  return readResponse(
    RESULTS[operation] ?? z.looseObject({}),
    await answerOf(endpoint, dialect, operation, reply),
  ) as ResultOf<Name>;
}

export async function* streamAgent<Name extends StreamingOperation>(
  endpoint: AgentInterface,
  operation: Name,
  params: RequestOf<Name>,
  options: CallOptions = {},
): AsyncGenerator<Numbered> {
  const dialect = dialectOf(endpoint) as Dialect;
  const reply = await request(endpoint, dialect, operation, params, "text/event-stream", options);
  if (reply.statusCode !== 200 || !headerOf(reply.headers, "content-type")?.startsWith("text/event-stream")) {
    yield { event: readResponse(streamEvent, await answerOf(endpoint, dialect, operation, reply)) };
    return;
  }
  try {
    for await (const { id, data } of readEvents(reply.body, MAX_ANSWER_BYTES)) {
      if (data.trim() === "") continue;
      const parsed = parseJson(data, ANSWER_DEPTH);
      if ("fault" in parsed) throw invalid(`an event from the agent ${parsed.fault}`);
      const event = readResponse(streamEvent, dialect.result(operation, 200, parsed.value));
      yield { event, id: id && /^\d{1,9}$/.test(id) ? Number(id) : undefined };
    }
  } catch (error) {
    options.signal?.throwIfAborted();
    throw error instanceof A2AError ? error : new NetworkError(endpoint.url, error);
  }
}
