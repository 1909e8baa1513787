import type { IncomingMessage, ServerResponse } from "node:http";
import { writeExact } from "../../authority/exact-json.ts";
import { type Expand, readBody, TooLarge, type Transfer } from "../../net/body.ts";
import { headerOf } from "../../net/http.ts";
import { isObject, parseExactJson, parseLargeJson } from "../../net/json.ts";
import { SLOW_BYTES } from "../../net/pacing.ts";
import { closeSignal, KEEP_ALIVE_MS, sendEvents, writeBody } from "../../net/sse.ts";
import { A2AError } from "../errors.ts";
import { isInDoubt } from "../legacy/shape.ts";
import { isFinalUpdate } from "../legacy/write.ts";
import {
  type Call,
  dropMessage,
  isStreaming,
  type Numbered,
  type Operation,
  perform,
  refusalOf,
  type Service,
} from "../operations.ts";
import { A2A_LIMITS } from "../schemas.ts";
import type { Exchange, HttpRequest } from "./dialect.ts";
import { forJavaClient } from "./java-client.ts";
import { jsonRpcExchange, operationNamed } from "./jsonrpc.ts";
import { legacyJsonRpcExchange } from "./legacy-jsonrpc.ts";
import { legacyRestExchange } from "./legacy-rest.ts";
import { clientFormOf, extensionsIn, isGoClient, isHttpx, isJavaClient, versionNamed } from "./parameters.ts";
import { restExchange } from "./rest.ts";

/** How long the rest of a refused body is discarded before its connection is closed. */
const LINGER_MS = 2_000;
const MAX_PEEK_BYTES = 16 * 1024;

/** Emitted on a response, with the `A2AError` that it carries. */
export const REFUSED: unique symbol = Symbol("refused");

export function sendJson(
  response: ServerResponse,
  status: number,
  body: unknown,
  headers: Record<string, string> = {},
  expand?: Expand,
): void {
  const text = writeExact(body);
  const expanded = expand?.(text);
  // A reply that was kept open has its head already.
  if (response.headersSent && !expanded) return void response.end(text);
  if (expanded) {
    if (!response.headersSent)
      response.writeHead(status, { "content-type": "application/json", ...headers, "content-length": expanded.bytes });
    return void writeBody(response, expanded).then(
      () => response.end(),
      () => response.destroy(),
    );
  }
  const { req: request } = response;
  const unread = !request.complete && !request.readableEnded && request.method === "POST";
  if (unread) headers.connection = "close";
  response.writeHead(status, {
    "content-type": "application/json",
    ...headers,
    "content-length": Buffer.byteLength(text),
  });
  if (!unread) return void response.end(text);
  // Closing on a client that is still sending resets the connection, and it may never see the answer (RFC 9112 §9.6).
  response.write(text);
  const timer = setTimeout(() => response.end(), LINGER_MS);
  response.once("close", () => clearTimeout(timer));
  request
    .removeAllListeners("data")
    .once("end", () => response.end())
    .resume();
}

/** A request's JSON body, or undefined if it has none. */
export async function readJson(
  request: IncomingMessage,
  maxBytes: number = A2A_LIMITS.bodyBytes,
  admit?: (bytes: number, upload: Transfer) => Promise<void> | undefined,
): Promise<unknown> {
  const tooLarge = (): A2AError => new A2AError("TOO_LARGE", `the body is larger than ${maxBytes} bytes`);
  if (Number(request.headers["content-length"]) > maxBytes) throw tooLarge();
  const onLarge = (upload: Transfer) => admit?.(Number(request.headers["content-length"] ?? maxBytes), upload);
  const bytes = await readBody(request, maxBytes, onLarge).catch((error: Error) => {
    if (error instanceof A2AError) throw error;
    throw error instanceof TooLarge ? tooLarge() : new A2AError("INVALID_REQUEST", error.message);
  });
  if (bytes.length === 0) return undefined;
  if (!/^application\/(a2a\+)?json\b/i.test(request.headers["content-type"] ?? "")) {
    throw new A2AError("CONTENT_TYPE_NOT_SUPPORTED", "Content-Type must be application/json or application/a2a+json");
  }
  const parsed =
    bytes.length > SLOW_BYTES ? await parseLargeJson(bytes) : parseExactJson(bytes.toString().replace(/^\uFEFF/, ""));
  if ("fault" in parsed) throw new A2AError("PARSE_ERROR", `the body ${parsed.fault}`);
  return parsed.value;
}

/** A class, since an object literal with a getter is slow to make and several times as large. */
class HttpCall implements Call {
  readonly headers: Call["headers"];
  readonly http: IncomingMessage;
  readonly extensions: string[];
  readonly after: number | undefined;
  version: Call["version"] = "1.0";
  clientForm: Call["clientForm"];
  activated: string[] = [];
  peek: Call["peek"];
  keepOpen: Call["keepOpen"];
  readonly #response: ServerResponse;
  #signal: AbortSignal | undefined;

  constructor(http: IncomingMessage, response: ServerResponse) {
    const lastEvent = headerOf(http.headers, "last-event-id");
    this.headers = http.headers;
    this.http = http;
    this.extensions = extensionsIn(http.headers);
    this.after = lastEvent && /^\d{1,9}$/.test(lastEvent) ? Number(lastEvent) : undefined;
    this.#response = response;
  }

  get signal(): AbortSignal {
    this.#signal ??= closeSignal(this.#response);
    return this.#signal;
  }
}

const isJsonRpc = ({ method, path }: HttpRequest): boolean => method === "POST" && path === "/";

/** A request that names no version is 0.3 (§3.6.2), unless its method or path is one that only 1.0 has. */
function impliedVersion(request: HttpRequest): Call["version"] {
  if (!isJsonRpc(request)) return request.path.startsWith("/v1/") ? "0.3" : "1.0";
  return isObject(request.body) && typeof request.body.method === "string" && operationNamed(request.body.method)
    ? "1.0"
    : "0.3";
}

function exchangeIn(request: HttpRequest, { version, headers, clientForm }: Call): Exchange {
  if (isJsonRpc(request))
    return version === "1.0" ? jsonRpcExchange(request.body) : legacyJsonRpcExchange(request.body, headers);
  if (version === "1.0") return restExchange(request, headers);
  return legacyRestExchange(request, isInDoubt(clientForm) ? "proto" : clientForm);
}

function exchangeFor(request: HttpRequest, call: Call): Exchange {
  const exchange = exchangeIn(request, call);
  return isJavaClient(call.headers) ? forJavaClient(exchange, call.version === "0.3", !isJsonRpc(request)) : exchange;
}

/** In 0.3 this event is marked `final`, so nothing may follow it. */
const isFinal = ({ event }: Numbered): boolean => event.statusUpdate !== undefined && isFinalUpdate(event.statusUpdate);

/** The Go and .NET clients, and those of 0.3, read a JSON body as an empty stream, and would hide the error. */
function wantsErrorAsEvent({ version, headers }: Call, operation: Operation | undefined): boolean {
  // A request that was refused before it was read says only by this header that it was for a stream.
  if (!operation) return headers.accept === "text/event-stream";
  if (!isStreaming(operation)) return false;
  if (version === "0.3") return true;
  if (!headers.accept?.includes("text/event-stream")) return false;
  // The official TCK takes any stream for an accepted subscription, so there JSON stays the rule. .NET names no client.
  return operation !== "SubscribeToTask" || isGoClient(headers) || !headers["user-agent"];
}

/** @limit Gateway: A caller on httpx, such as the Python SDK, gets a keep-alive at least every {HTTPX_KEEP_ALIVE_MS}. */
const HTTPX_KEEP_ALIVE_MS = 2_000;

const keepAliveFor = ({ keepAliveMs = KEEP_ALIVE_MS }: Service, { headers }: Call): number =>
  isHttpx(headers) ? Math.min(keepAliveMs, HTTPX_KEEP_ALIVE_MS) : keepAliveMs;

/** JSON may begin with any amount of white space. The status is then 200, whatever the outcome. */
function sendSpace(response: ServerResponse, { contentType }: Exchange): void {
  if (!response.headersSent) response.writeHead(200, { "content-type": contentType, "x-accel-buffering": "no" });
  if (!response.writableNeedDrain) response.write(" ");
}

/** Apart from `serveHttp`, so that an open stream keeps nothing else of its request. */
function stream(
  service: Service,
  response: ServerResponse,
  call: Call,
  exchange: Exchange,
  operation: Operation,
  events: AsyncIterable<Numbered>,
): Promise<void> {
  const served = (): void => service.served?.();
  return sendEvents(response, events, {
    eventOf: ({ id, event }) => ({ id: id?.toString(), data: writeExact(exchange.result(operation, event)) }),
    isLast: call.version === "0.3" ? isFinal : undefined,
    eventOfError: async (error) => ({
      event: "error",
      data: writeExact(exchange.error(await refusalOf(service, operation, error)).body),
    }),
    keepAliveMs: keepAliveFor(service, call),
    expand: service.expand,
  }).then(served, () => {
    response.destroy();
    served();
  });
}

/** Serves one A2A request: JSON-RPC at the base URL, REST below it. `target` is the path below the base, with its query. */
export async function serveHttp(
  service: Service,
  request: IncomingMessage,
  response: ServerResponse,
  target: string,
): Promise<void> {
  const [path, search] = target.split(/\?(.*)/s);
  const sent: HttpRequest = {
    method: request.method ?? "GET",
    path: path || "/",
    query: new URLSearchParams(search),
    body: undefined,
  };
  const asked = headerOf(request.headers, "a2a-version") || sent.query.get("A2A-Version");
  const named = asked ? versionNamed(asked) : undefined;
  const call = new HttpCall(request, response);
  call.version = named ?? impliedVersion(sent);
  if (call.version === "0.3" && !isJsonRpc(sent)) call.clientForm = clientFormOf(call.headers);
  let exchange: Exchange | undefined;
  let operation: Operation | undefined;
  let reading: Promise<unknown> | undefined;
  let streaming = false;
  let spaces: NodeJS.Timeout | undefined;
  async function receive(maxBytes: number | undefined = service.maxRequestBytes): Promise<Exchange> {
    if (sent.method === "POST") {
      reading ??= readJson(request, maxBytes, (bytes, upload) => service.admit?.(bytes, call, upload));
      sent.body = await reading;
    }
    call.version = named ?? impliedVersion(sent);
    return exchangeFor(sent, call);
  }
  call.peek = () =>
    receive(MAX_PEEK_BYTES)
      .then((early) => early.read().operation)
      .catch(() => undefined);
  try {
    const operations = await service.open(call);
    // It would keep the request's body for as long as a stream is open.
    call.peek = undefined;
    exchange = await receive();
    if (asked && !named)
      throw new A2AError("VERSION_NOT_SUPPORTED", `A2A-Version ${asked.slice(0, 20)} is not supported; use 1.0 or 0.3`);
    const read = exchange.read();
    operation = read.operation;
    // Over REST an error needs its own status, so that is given up only for a caller who would otherwise leave at once.
    if (operation === "SendMessage" && (isJsonRpc(sent) || isHttpx(call.headers)))
      call.keepOpen = () => {
        spaces ??= setInterval(sendSpace, keepAliveFor(service, call), response, exchange as Exchange);
      };
    const performing = perform(operations, operation, read.params());
    dropMessage(sent.body);
    const result = await performing;
    clearInterval(spaces);
    if (call.activated.length > 0 && !response.headersSent)
      response.setHeader(call.version === "1.0" ? "a2a-extensions" : "x-a2a-extensions", call.activated.join(","));
    if (isStreaming(operation)) {
      streaming = true;
      return stream(service, response, call, exchange, operation, result as AsyncIterable<Numbered>);
    }
    sendJson(
      response,
      200,
      exchange.result(operation, result),
      { "content-type": exchange.contentType },
      service.expand,
    );
  } catch (thrown) {
    clearInterval(spaces);
    if (response.headersSent && !spaces) return void response.destroy();
    // What fails because the caller left is not worth a log line, but a refusal is recorded all the same.
    if (response.destroyed && !(thrown instanceof A2AError)) return;
    const error = await refusalOf(service, operation, thrown);
    if (response.destroyed) return;
    response.emit(REFUSED, error);
    exchange ??= exchangeFor(sent, call);
    const { status, body } = exchange.error(error);
    if (response.headersSent && !isJsonRpc(sent)) response.destroy();
    else if (status === 200 && wantsErrorAsEvent(call, operation)) {
      response
        .writeHead(200, { "content-type": "text/event-stream" })
        .end(`event: error\ndata: ${writeExact(body)}\n\n`);
    } else {
      sendJson(response, status, body, { "content-type": exchange.contentType, ...error.particulars.headers });
    }
  } finally {
    if (!streaming) service.served?.();
  }
}
