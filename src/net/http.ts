import { Readable } from "node:stream";
import { Agent, buildConnector, type Dispatcher, getGlobalDispatcher, fetch as undiciFetch } from "undici";
import type { Prover } from "../authority/dpop.ts";
import type { StreamedBody } from "./body.ts";
import { isProxied, throughProxy } from "./proxy.ts";
import { Reply } from "./reply.ts";

export interface OutboundRequest {
  url: string;
  method?: "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE";
  headers?: Record<string, string>;
  body?: string | Buffer | StreamedBody;
  signal?: AbortSignal;
  /** The longest silence, before the reply's head or within its body. 0 waits for ever. */
  timeoutMs?: number;
  dispatcher?: Dispatcher;
  /** Opens a connection for this request alone. */
  newConnection?: boolean;
  /** Adds a DPoP proof, for `token` if the request presents one. */
  dpop?: { prover: Prover; token?: string };
}

/** Every dispatcher is made here, so that each honours the proxy. `connect` is its TLS settings, or a connector. */
export function newDispatcher(connect: buildConnector.BuildOptions | buildConnector.connector = {}): Dispatcher {
  if (typeof connect === "function") return new Agent({ connect: throughProxy(connect) });
  return new Agent({ connect: throughProxy(buildConnector(connect)) });
}

const proxied = newDispatcher();

/** Without a proxy, the dispatcher that the program has set for its process applies. */
function dispatcherFor(url: URL, given?: Dispatcher): Dispatcher {
  const shared = getGlobalDispatcher();
  if (given && given !== shared) return given;
  return isProxied(url) ? proxied : shared;
}

/** `fetch` that honours the proxy, for the libraries that take one. */
export async function outboundFetch(url: string | URL, init?: object): Promise<Response> {
  if (!isProxied(new URL(url))) return fetch(url, init);
  return (await undiciFetch(url, { ...init, dispatcher: proxied })) as unknown as Response;
}

const NONCE_TRIES = 8;

/** One try at a request with a proof. */
interface Attempt<Answer> {
  answer: Answer;
  status: number;
  /** The reply's `DPoP-Nonce`. */
  nonce: string | null | undefined;
  discard(): Promise<unknown> | undefined;
}

/** RFC 9449 §8 and §9: a refusal that brings a new nonce asks for the same request again. */
export async function withDpopProof<Answer>(
  { prover, token }: NonNullable<OutboundRequest["dpop"]>,
  method: string,
  url: string,
  attempt: (proof: string) => Promise<Attempt<Answer>>,
): Promise<Answer> {
  let asked: string | undefined;
  for (let tries = 1; ; tries++) {
    const { answer, status, nonce, discard } = await attempt(await prover.prove(method, url, token, asked));
    if (nonce) prover.hear(url, nonce);
    if (!nonce || nonce === asked || (status !== 400 && status !== 401) || tries === NONCE_TRIES) return answer;
    // Replicas each have a nonce of their own. Where they take turns, the latest would always be the wrong one.
    asked ??= nonce;
    await discard()?.catch(() => {});
  }
}

export function send(outbound: OutboundRequest): Promise<Reply> {
  const { dpop } = outbound;
  if (!dpop) return sendOnce(outbound);
  return withDpopProof(dpop, outbound.method ?? "GET", outbound.url, async (proof) => {
    const answer = await sendOnce({ ...outbound, headers: { ...outbound.headers, dpop: proof } });
    const nonce = headerOf(answer.headers, "dpop-nonce");
    return { answer, status: answer.statusCode, nonce, discard: () => answer.discard() };
  });
}

const isStreamed = (body: OutboundRequest["body"]): body is StreamedBody => typeof body === "object" && "bytes" in body;

function dispatched(body: OutboundRequest["body"]): Buffer | Readable | undefined {
  if (isStreamed(body)) return Readable.from(body, { objectMode: false });
  // A string would become a slice of Node's shared buffer, and keep all of that for as long as the reply lasts.
  return typeof body === "string" ? Buffer.allocUnsafeSlow(Buffer.byteLength(body)).fill(body) : body;
}

/** Sends one request. Redirects are not followed, so a credential goes only where it was addressed. */
function sendOnce(outbound: OutboundRequest): Promise<Reply> {
  const { url, method = "GET", headers, body, signal, timeoutMs = 30_000, dispatcher, newConnection } = outbound;
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const target = new URL(url);
    const { origin, pathname, search } = target;
    dispatcherFor(target, dispatcher).dispatch(
      {
        // undici keeps a pool for each spelling of an origin. This one's connections are all closed after one use.
        origin: newConnection ? `${origin}/` : origin,
        reset: newConnection,
        path: pathname + search,
        method,
        headers: isStreamed(body) ? { ...headers, "content-length": String(body.bytes) } : headers,
        body: dispatched(body),
        headersTimeout: timeoutMs,
        bodyTimeout: timeoutMs,
      },
      new Reply(url, signal, { resolve, reject }),
    );
  });
}

export function headerOf(headers: Record<string, string | string[] | undefined>, name: string): string | undefined {
  const value = headers[name];
  return Array.isArray(value) ? value.join(", ") : value;
}

/** RFC 9110 §10.2.3, in seconds. */
export function retryAfterIn(headers: Reply["headers"]): number | undefined {
  const value = headerOf(headers, "retry-after") ?? "";
  const seconds = /^\d{1,9}$/.test(value) ? Number(value) : Math.ceil((Date.parse(value) - Date.now()) / 1000);
  return seconds >= 0 ? seconds : undefined;
}
