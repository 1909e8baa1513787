import type { IncomingMessage, ServerResponse } from "node:http";
import { headerOf, readBody, TooLarge } from "../../net/http.ts";
import { parseJson } from "../../net/json.ts";
import { closeSignal, type ServerEvent, sendEvents } from "../../net/sse.ts";
import { A2AError } from "../errors.ts";
import {
  asA2AError,
  type Call,
  isStreaming,
  type Numbered,
  type Operation,
  perform,
  type Service,
} from "../operations.ts";
import { A2A_LIMITS } from "../schemas.ts";
import type { Exchange, HttpRequest } from "./dialect.ts";
import { jsonRpcExchange } from "./jsonrpc.ts";
import { restExchange } from "./rest.ts";

export function sendJson(
  response: ServerResponse,
  status: number,
  body: unknown,
  headers: Record<string, string> = {},
): void {
  const text = JSON.stringify(body);
  // What is left of a refused body is not read, so the connection cannot be used again.
  if (!response.req.complete && !response.req.readableEnded && response.req.method === "POST")
    headers.connection = "close";
  response
    .writeHead(status, { "content-type": "application/json", ...headers, "content-length": Buffer.byteLength(text) })
    .end(text);
}

/** A request's JSON body, or undefined if it has none. */
export async function readJson(request: IncomingMessage): Promise<unknown> {
  const tooLarge = (): A2AError => new A2AError("TOO_LARGE", `the body is larger than ${A2A_LIMITS.bodyBytes} bytes`);
  if (Number(request.headers["content-length"]) > A2A_LIMITS.bodyBytes) throw tooLarge();
  const bytes = await readBody(request, A2A_LIMITS.bodyBytes).catch((error: Error) => {
    throw error instanceof TooLarge ? tooLarge() : new A2AError("INVALID_REQUEST", error.message);
  });
  if (bytes.length === 0) return undefined;
  if (!/^application\/(a2a\+)?json\b/i.test(request.headers["content-type"] ?? "")) {
    throw new A2AError("CONTENT_TYPE_NOT_SUPPORTED", "Content-Type must be application/json or application/a2a+json");
  }
  const parsed = parseJson(bytes.toString().replace(/^\uFEFF/, ""));
  if ("fault" in parsed) throw new A2AError("PARSE_ERROR", `the body ${parsed.fault}`);
  return parsed.value;
}

function httpCall({ headers }: IncomingMessage, response: ServerResponse): Call {
  const extensions = headerOf(headers, "a2a-extensions") ?? headerOf(headers, "x-a2a-extensions");
  const lastEvent = headerOf(headers, "last-event-id");
  let signal: AbortSignal | undefined;
  return {
    headers,
    extensions:
      extensions
        ?.split(",")
        .map((uri) => uri.trim())
        .filter((uri) => uri !== "") ?? [],
    version: "1.0",
    activated: [],
    after: lastEvent && /^\d{1,9}$/.test(lastEvent) ? Number(lastEvent) : undefined,
    get signal() {
      signal ??= closeSignal(response);
      return signal;
    },
  };
}

function checkVersion(version: string | undefined): void {
  if (!version || /^1\.0(\.\d+)?$/.test(version)) return;
  throw new A2AError("VERSION_NOT_SUPPORTED", `A2A-Version ${version.slice(0, 20)} is not supported; use 1.0`);
}

function exchangeFor(request: HttpRequest): Exchange {
  return request.method === "POST" && request.path === "/" ? jsonRpcExchange(request.body) : restExchange(request);
}

async function* framed(
  service: Service,
  exchange: Exchange,
  operation: Operation,
  events: AsyncIterable<Numbered>,
): AsyncGenerator<ServerEvent> {
  try {
    for await (const { id, event } of events)
      yield { id: id?.toString(), data: JSON.stringify(exchange.result(operation, event)) };
  } catch (error) {
    yield { event: "error", data: JSON.stringify(exchange.error(asA2AError(service, error)).body) };
  }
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
  const call = httpCall(request, response);
  let exchange: Exchange | undefined;
  try {
    const operations = await service.open(call);
    if (sent.method === "POST") sent.body = await readJson(request);
    exchange = exchangeFor(sent);
    checkVersion(headerOf(request.headers, "a2a-version") ?? sent.query.get("A2A-Version") ?? undefined);
    const { operation, params } = exchange.read();
    const result = await perform(operations, operation, params);
    if (call.activated.length > 0) response.setHeader("a2a-extensions", call.activated.join(","));
    if (isStreaming(operation)) {
      await sendEvents(
        response,
        framed(service, exchange, operation, result as AsyncIterable<Numbered>),
        service.keepAliveMs,
      );
    } else {
      sendJson(response, 200, exchange.result(operation, result), { "content-type": exchange.contentType });
    }
  } catch (thrown) {
    if (response.headersSent || response.destroyed) return void response.destroy();
    const error = asA2AError(service, thrown);
    exchange ??= exchangeFor(sent);
    const { status, body } = exchange.error(error);
    sendJson(response, status, body, { "content-type": exchange.contentType, ...error.particulars.headers });
  }
}
