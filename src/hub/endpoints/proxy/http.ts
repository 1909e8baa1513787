import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import { pipeline, Readable } from "node:stream";
import { createBrotliDecompress, createUnzip } from "node:zlib";
import { whenAborted } from "../../../net/abort.ts";
import { isGatewayFailure } from "../../../net/gateway-failure.ts";
import { headerOf, type OutboundRequest, send } from "../../../net/http.ts";
import type { Reply } from "../../../net/reply.ts";
import { closeSignal, drained } from "../../../net/sse.ts";
import { type Attempt, makeCall, refuseCall } from "../../domain/calls/call.ts";
import { CredentialRefused } from "../../domain/calls/credential.ts";
import { readArguments } from "../../domain/calls/http/arguments.ts";
import { matchRoute } from "../../domain/calls/http/routes.ts";
import type { Masker } from "../../domain/calls/masker.ts";
import type { Services } from "../../domain/services.ts";
import { traceHeaders } from "../../platform/monitoring/span.ts";
import type { ProxyRequest } from "./request.ts";

/** A call to an HTTP API: what crosses the hub in each direction. */

/** They choose the form of the answer, or make a call conditional. `Range` would let an echoed credential out in pieces. */
const PASSED = [
  "accept",
  "accept-language",
  "user-agent",
  "if-match",
  "if-none-match",
  "if-modified-since",
  "if-unmodified-since",
  "idempotency-key",
];

/** Those of one connection, those that carry or ask for a credential, and those that would speak for the hub's own origin. */
const DROPPED =
  /^(connection|keep-alive|transfer-encoding|trailer|upgrade|content-(length|encoding|md5|digest)|accept-ranges|set-cookie2?|authorization|(www|proxy)-authenticate|authentication-info|dpop-nonce|access-control-.*|strict-transport-security|alt-svc|clear-site-data|nel|report-to|x-accel-redirect|x-sendfile|legate-.*|cache-control)$/;

function picked(headers: IncomingHttpHeaders, names: string[]): Record<string, string> {
  const found: Record<string, string> = {};
  for (const name of names) {
    const value = headerOf(headers, name.toLowerCase());
    if (value !== undefined) found[name.toLowerCase()] = value;
  }
  return found;
}

/**
 * Links to the resource, as in paging and redirects, lead through the hub. No link stays relative, or the caller would
 * take its token to whichever of the hub's routes the resource had named.
 */
function headersFor(answer: Reply, masker: Masker, asked: URL, upstream: string, here: string): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = {};
  const relink = (link: string): string => {
    const absolute = URL.parse(link, asked.origin + asked.pathname)?.href ?? link;
    return absolute.startsWith(upstream) && /^($|[/?#])/.test(absolute.slice(upstream.length))
      ? here + absolute.slice(upstream.length)
      : URL.canParse(link)
        ? link
        : absolute;
  };
  for (const name in answer.headers) {
    if (DROPPED.test(name) || masker.text(name) !== name) continue;
    let value = masker.text(headerOf(answer.headers, name) as string);
    if (name === "location" || name === "content-location") value = relink(value);
    if (name === "link") value = value.replace(/<([^>]*)>/g, (_, link: string) => `<${relink(link)}>`);
    // Node writes each character as one byte, and undici has read the bytes as UTF-8.
    headers[name] = Buffer.from(masker.text(value)).toString("latin1");
  }
  // The answer is for this caller alone, and is no page of the hub's.
  headers["cache-control"] = "no-store";
  headers["content-security-policy"] = "sandbox";
  return headers;
}

/** The hub asks for no compression, since it must read the body to mask it. Some servers compress all the same. */
function plainBody(answer: Reply): AsyncIterable<Buffer> {
  const coding = headerOf(answer.headers, "content-encoding")?.toLowerCase() ?? "identity";
  if (coding === "identity") return answer;
  if (!["gzip", "x-gzip", "deflate", "br"].includes(coding))
    throw new Error("the answer has a Content-Encoding that the hub cannot read");
  return pipeline(Readable.from(answer), coding === "br" ? createBrotliDecompress() : createUnzip(), () => {});
}

export async function serveHttpCall(
  context: Services,
  { caller, resource, request, reply, target }: ProxyRequest,
): Promise<void> {
  const { method, headers: given } = request;
  const [path, query = ""] = target.split(/\?(.*)/s) as [string, string?];
  const matched = matchRoute(resource, method, path);
  if ("outcome" in matched) throw await refuseCall(context, caller, resource, matched);
  const { operation } = matched;
  const base = new URL(resource.url as string);
  const read = readArguments(operation, {
    method,
    path: matched.path,
    query,
    fixed: base.searchParams,
    headers: given,
    body: request.body,
  });
  if ("outcome" in read) throw await refuseCall(context, caller, resource, read, operation.name);
  const { input, textual, write } = read;
  const extra = resource.headers && picked(given, resource.headers);
  const details = extra && Object.keys(extra).length > 0 ? { ...read.details, headers: extra } : read.details;
  const upstream = base.origin + base.pathname.replace(/\/+$/, "");
  const idempotencyKey = headerOf(given, "idempotency-key");
  const response = reply.raw;

  async function forward({ input, credential, signal, record }: Attempt): Promise<void> {
    const { target, contentType, body } = write(input);
    const url = new URL(upstream + target);
    for (const [name, value] of Object.entries(credential.query ?? {})) url.searchParams.set(name, value);
    const headers = Object.assign(picked(given, PASSED), extra, traceHeaders(), credential.headers);
    headers["accept-encoding"] = "identity";
    if (contentType) headers["content-type"] = contentType;
    const { dispatcher, masker } = credential;
    const timeoutMs = context.config.calls.silence;
    const answer = await send({
      url: url.href,
      method: method as OutboundRequest["method"],
      headers,
      body,
      signal,
      dispatcher,
      timeoutMs,
    });
    // Ends a wait for a slow reader.
    const forget = whenAborted(signal, () => response.writableNeedDrain && response.destroy());
    try {
      const status = answer.statusCode;
      if (status === 401) throw new CredentialRefused();
      // A proxy in front of the resource gave up on it, which says nothing of whether it ran the call.
      await record({
        outcome: isGatewayFailure(status) ? "unknown" : status < 400 ? "succeeded" : "failed",
        status,
      });
      const isEmpty = method === "HEAD" || status === 204 || status === 304;
      const chunks = masker.stream(isEmpty ? answer : plainBody(answer));
      const passed = headersFor(answer, masker, url, upstream, `${context.config.url}/resources/${resource.id}`);
      // Masking may change a body's length, but a HEAD is made to learn it.
      const length = headerOf(answer.headers, "content-length");
      if (method === "HEAD" && length && !answer.headers["content-encoding"]) passed["content-length"] = length;
      response.writeHead(status, passed);
      reply.hijack();
      if (length === undefined) response.flushHeaders();
      for await (const chunk of chunks) {
        signal.throwIfAborted();
        if (response.write(chunk)) continue;
        await drained(response);
        signal.throwIfAborted();
      }
      response.end();
    } finally {
      forget();
      await answer.return();
    }
  }

  await makeCall(
    context,
    { caller, resource, operation, input, textual, details, idempotencyKey, signal: closeSignal(response) },
    forward,
  ).catch((error: unknown) => {
    if (!response.headersSent) throw error;
    // An answer that was cut short must not look whole.
    response.destroy();
  });
}
