import type { Dispatcher } from "undici";
import { writeExact } from "../../authority/exact-json.ts";
import { LARGE_BODY, readChunks, TooLarge, type Transfer } from "../../net/body.ts";
import { decodedBody, Undecodable } from "../../net/content-encoding.ts";
import { isGatewayFailure } from "../../net/gateway-failure.ts";
import { headerOf, newDispatcher, type OutboundRequest, retryAfterIn, send } from "../../net/http.ts";
import {
  isObject,
  MAX_ANSWER_VALUES,
  type Parsed,
  parseExactJson,
  parseLargeJson,
  withPlainNumbers,
} from "../../net/json.ts";
import { NetworkError } from "../../net/network-error.ts";
import { SLOW_BYTES } from "../../net/pacing.ts";
import { asksToRepeat, withinOrigin } from "../../net/redirect.ts";
import type { Reply } from "../../net/reply.ts";
import { eventParser, type ServerEvent } from "../../net/sse.ts";
import type { AgentInterface } from "../card/model.ts";
import { A2AError, AnswerTooLarge, ERRORS, errorFrom, TRANSPORT_REASONS, UnreadableAnswer } from "../errors.ts";
import type { Numbered, Operation } from "../operations.ts";
import { readResponse, streamEvent } from "../schemas.ts";
import { ANSWER_DEPTH, type CallOptions, MAX_ANSWER_BYTES } from "./call-options.ts";
import type { Dialect } from "./dialect.ts";
import { extensionsIn } from "./parameters.ts";

/** Calling an agent over HTTP. Answers are in 1.0 form. Only a stream's events are validated here. */

const invalid = (fault: string): A2AError => new A2AError("INVALID_AGENT_RESPONSE", fault);

const pools = new WeakMap<object, Dispatcher>();

function poolFor(tls: NonNullable<CallOptions["tls"]>): Dispatcher {
  const pool = pools.get(tls) ?? newDispatcher(tls);
  pools.set(tls, pool);
  return pool;
}

function urlOf(base: string, below: string, query: CallOptions["query"]): string {
  if (!below && !query) return base;
  const [, root = "", own] = /^([^?#]*)(?:\?([^#]*))?/.exec(base) ?? [];
  const [path, asked] = below.split("?");
  const search = [own, asked, query && new URLSearchParams(query).toString()].filter(Boolean).join("&");
  return (path ? root.replace(/\/+$/, "") + path : root) + (search && `?${search}`);
}

/** @limit Gateway: A call to an agent follows {MAX_REDIRECTS} redirects, within the origin of its endpoint. */
const MAX_REDIRECTS = 3;

/** Follows 307 and 308, and never to another origin, since the request holds credentials. */
async function sendFollowing(outbound: OutboundRequest, query: CallOptions["query"]): Promise<Reply> {
  for (let redirects = 0; ; redirects++) {
    const reply = await send(outbound);
    const status = reply.statusCode;
    if (!asksToRepeat(status)) return reply;
    await reply.discard();
    const target = withinOrigin(outbound.url, headerOf(reply.headers, "location"));
    if (!target || redirects === MAX_REDIRECTS) {
      const fault = target ? `more than ${MAX_REDIRECTS} times` : "to a URL that is not within its origin";
      throw new A2AError("INVALID_AGENT_RESPONSE", `the agent redirected the call (HTTP ${status}) ${fault}`, {
        bareStatus: status,
      });
    }
    for (const [name, value] of Object.entries(query ?? {})) target.searchParams.set(name, value);
    outbound = { ...outbound, url: target.href };
  }
}

async function request(
  endpoint: AgentInterface,
  dialect: Dialect,
  operation: Operation,
  params: object,
  accept: string,
  options: CallOptions,
): Promise<Reply> {
  const { method, path, body } = dialect.request(
    operation,
    Object.assign({}, params, { tenant: endpoint.tenant || undefined }),
  );
  const { extensions = [], query, tls, signal, timeoutMs } = options;
  const current = endpoint.protocolVersion === "1.0";
  const headers: Record<string, string> = Object.assign({}, options.headers, {
    accept,
    "a2a-version": current ? "1.0" : "0.3",
  });
  if (body !== undefined) headers["content-type"] = "application/json";
  if (extensions.length > 0) headers[current ? "a2a-extensions" : "x-a2a-extensions"] = extensions.join(",");
  const json = body === undefined ? undefined : writeExact(body);
  const reply = await sendFollowing(
    {
      url: urlOf(endpoint.url, path, query),
      method,
      headers,
      body: json && (options.expand?.(json) ?? json),
      signal,
      timeoutMs,
      dpop: options.dpop,
      newConnection: options.newConnection,
      dispatcher:
        ("message" in params ? options.sendDispatcher : undefined) ?? options.dispatcher ?? (tls && poolFor(tls)),
    },
    query,
  );
  const activated = extensionsIn(reply.headers);
  if (activated.length > 0) options.onActivated?.(activated);
  return reply;
}

/** Whether a body holds an error as some version and binding of A2A writes one, and not as a web server does. */
function holdsA2AError(body: unknown): boolean {
  if (!isObject(body)) return false;
  const { code, details } = isObject(body.error) ? body.error : body;
  return (typeof code === "number" && code < 0) || Array.isArray(details);
}

const transferOf = (reply: Reply): Transfer => ({
  get bytes() {
    return reply.received;
  },
  isOver: false,
  refuse: (cause) => reply.breakOff(cause),
});

function abandon(answer: Transfer, { release }: CallOptions): void {
  answer.isOver = true;
  release?.();
}

async function answerOf(dialect: Dialect, operation: Operation, reply: Reply, options: CallOptions): Promise<unknown> {
  const { maxAnswerBytes = MAX_ANSWER_BYTES, admit } = options;
  const status = reply.statusCode;
  const body = decodedBody(reply);
  let large: Transfer | undefined;
  function onLarge(): Promise<void> | undefined {
    large = transferOf(reply);
    return admit?.((body === reply && Number(reply.headers["content-length"])) || maxAnswerBytes, large);
  }
  const bytes = await readChunks(body, maxAnswerBytes, onLarge).catch((error: Error) => {
    if (large) abandon(large, options);
    if (error instanceof Undecodable) throw new UnreadableAnswer(`cannot be read: ${error.message}`);
    throw error instanceof TooLarge ? new AnswerTooLarge(maxAnswerBytes) : error;
  });
  if (large) large.isOver = true;
  const maxValues = options.maxValues ?? MAX_ANSWER_VALUES;
  const parsed =
    status === 204
      ? { value: {} }
      : bytes.length > SLOW_BYTES
        ? await parseLargeJson(bytes, ANSWER_DEPTH, maxValues)
        : parseExactJson(bytes.toString().replace(/^\uFEFF/, ""), ANSWER_DEPTH, maxValues);
  try {
    if ("value" in parsed) return dialect.result(operation, status, parsed.value);
    const type = headerOf(reply.headers, "content-type")?.split(";")[0]?.slice(0, 60) ?? "no content type";
    throw invalid(
      `the agent answered HTTP ${status} with ${bytes.length === 0 ? "an empty body" : `a body (${type}) that ${parsed.fault}`}`,
    );
  } catch (error) {
    if (large) abandon(large, options);
    const refusedByTransport = status === 405 || TRANSPORT_REASONS.some((reason) => ERRORS[reason][2] === status);
    const timed = (refusal: A2AError): A2AError => {
      refusal.particulars.retryAfter = retryAfterIn(reply.headers);
      if (!("value" in parsed && holdsA2AError(parsed.value))) refusal.particulars.bareStatus = status;
      return refusal;
    };
    if (!(refusedByTransport || isGatewayFailure(status)) || !(error instanceof A2AError)) throw error;
    if (error.reason !== "INVALID_AGENT_RESPONSE" || !refusedByTransport) throw timed(error);
    const why = /error_description="([^"]*)"/.exec(headerOf(reply.headers, "www-authenticate") ?? "")?.[1];
    // A web server's own 404 says nothing of any task.
    throw timed(errorFrom({ status, message: why ?? `the agent answered HTTP ${status}` }, "METHOD_NOT_FOUND"));
  }
}

export async function callHttp(
  endpoint: AgentInterface,
  dialect: Dialect,
  operation: Operation,
  params: object,
  options: CallOptions,
): Promise<unknown> {
  const reply = await request(endpoint, dialect, operation, params, "application/json", options);
  return answerOf(dialect, operation, reply, options);
}

function numbered(given: unknown, { plainNumbers }: CallOptions, id?: string): Numbered {
  const answer = plainNumbers ? withPlainNumbers(given) : given;
  return { event: readResponse(streamEvent, answer), id: id && /^\d{1,9}$/.test(id) ? Number(id) : undefined };
}

const [COLON, NEWLINE] = Buffer.from(":\n");
const CARRIAGE_RETURN = 0x0d;
const KEEP_ALIVE = /^(ping|heartbeat|keep-?alive)$/i;

export async function* streamHttp(
  endpoint: AgentInterface,
  dialect: Dialect,
  operation: Operation,
  params: object,
  options: CallOptions,
): AsyncGenerator<Numbered> {
  const reply = await request(endpoint, dialect, operation, params, "text/event-stream", options);
  if (
    reply.statusCode !== 200 ||
    !headerOf(reply.headers, "content-type")?.toLowerCase().startsWith("text/event-stream")
  ) {
    yield numbered(await answerOf(dialect, operation, reply, options), options);
    return;
  }
  const { maxAnswerBytes = MAX_ANSWER_BYTES, maxValues = MAX_ANSWER_VALUES, admit } = options;
  const eventsIn = eventParser(maxAnswerBytes);
  /** Takes the text out of the event, which a quiet stream would keep until its next. */
  function read(
    given: ServerEvent,
    parsed: Parsed = parseExactJson(given.data, ANSWER_DEPTH, maxValues),
  ): { next: Numbered; isFinal?: boolean } {
    given.data = "";
    if ("fault" in parsed) throw invalid(`an event from the agent ${parsed.fault}`);
    const next = numbered(dialect.result(operation, 200, parsed.value), options, given.id);
    const isFinal = dialect.isFinal?.(parsed.value);
    if (isFinal === false) next.goesOn = true;
    return { next, isFinal };
  }
  const readLarge = async (given: ServerEvent): Promise<ReturnType<typeof read>> =>
    read(given, await parseLargeJson(given.data, ANSWER_DEPTH, maxValues));
  /** Of the event that is being read. */
  let unfinished = 0;
  let hasEvent = false;
  let large: Transfer | undefined;
  try {
    for await (const chunk of decodedBody(reply)) {
      if (unfinished > LARGE_BODY && !large) {
        large = transferOf(reply);
        await admit?.(maxAnswerBytes, large);
      }
      // Keep-alives add up to no event.
      unfinished = chunk[0] === COLON && chunk.at(-1) === NEWLINE ? 0 : unfinished + chunk.length;
      for (const given of eventsIn(chunk)) {
        unfinished = 0;
        if (given.data.trim() === "" || KEEP_ALIVE.test(given.event ?? "")) continue;
        if (given.data === "[DONE]") return;
        if (large) large.isOver = true;
        const { next, isFinal } = given.data.length > SLOW_BYTES ? await readLarge(given) : read(given);
        large = undefined;
        hasEvent = true;
        if (isFinal !== undefined) next.fromPython = chunk.includes(CARRIAGE_RETURN);
        yield next;
        if (isFinal) return;
      }
    }
  } catch (error) {
    options.signal?.throwIfAborted();
    if (error instanceof NetworkError && !hasEvent)
      error.message += "; an exception in the agent can cause this, so see the agent's log";
    if (error instanceof A2AError) error.particulars.mayBeThrown = true;
    if (error instanceof A2AError || error instanceof NetworkError) throw error;
    throw invalid(`the agent's stream cannot be read: ${(error as Error).message}`);
  } finally {
    if (large) abandon(large, options);
  }
}
