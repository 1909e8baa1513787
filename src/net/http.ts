import { type Dispatcher, request } from "undici";
import type { Prover } from "../authority/dpop.ts";
import { CallError } from "./tunnel/call.ts";

export interface OutboundRequest {
  url: string;
  method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  headers?: Record<string, string>;
  body?: string;
  signal?: AbortSignal;
  /** The longest silence, before the reply's head or within its body. 0 waits for ever. */
  timeoutMs?: number;
  dispatcher?: Dispatcher;
  /** Adds a DPoP proof, for `token` if the request shows one. */
  dpop?: { prover: Prover; token?: string };
}

export type Reply = Dispatcher.ResponseData;

const NEVER_CONNECTED = new Set([
  "ECONNREFUSED",
  "ENOTFOUND",
  "EAI_AGAIN",
  "EHOSTUNREACH",
  "ENETUNREACH",
  "UND_ERR_CONNECT_TIMEOUT",
  "UND_ERR_INVALID_ARG",
  "ADDRESS_REFUSED",
]);
const TLS_FAILURE = /^(ERR_TLS_|CERT_|DEPTH_ZERO_|SELF_SIGNED_|UNABLE_TO_)/;

/** A request got no whole reply. The message names the origin only, since a path or query may hold a secret. */
export class NetworkError extends Error {
  override name = "NetworkError";
  /** False if the request cannot have reached the other side. */
  readonly maybeSent: boolean;

  constructor(url: string, cause: unknown) {
    const { code = "", message, syscall } = cause as NodeJS.ErrnoException;
    const tunnelled = cause instanceof CallError;
    super(tunnelled ? message : `no reply from ${new URL(url).origin}: ${message || code}`);
    this.maybeSent = tunnelled
      ? cause.maybeSent
      : !(syscall === "connect" || NEVER_CONNECTED.has(code) || TLS_FAILURE.test(code));
  }
}

const NONCE_TRIES = 8;

/** One try at a request with a proof. */
interface Tried<Answer> {
  answer: Answer;
  status: number;
  /** The reply's `DPoP-Nonce`. */
  nonce: string | null | undefined;
  discard(): Promise<unknown> | undefined;
}

/** RFC 9449 §8 and §9: a refusal that brings a new nonce asks for the same request again. */
export async function proving<Answer>(
  { prover, token }: NonNullable<OutboundRequest["dpop"]>,
  method: string,
  url: string,
  attempt: (proof: string) => Promise<Tried<Answer>>,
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

export function send({ dpop, ...outbound }: OutboundRequest): Promise<Reply> {
  if (!dpop) return sendOnce(outbound);
  return proving(dpop, outbound.method ?? "GET", outbound.url, async (proof) => {
    const answer = await sendOnce({ ...outbound, headers: { ...outbound.headers, dpop: proof } });
    const nonce = headerOf(answer.headers, "dpop-nonce");
    return { answer, status: answer.statusCode, nonce, discard: () => answer.body.dump() };
  });
}

/** Sends one request. Redirects are not followed, so a credential goes only where it was addressed. */
async function sendOnce({ url, timeoutMs = 30_000, ...options }: OutboundRequest): Promise<Reply> {
  try {
    return await request(url, Object.assign({}, options, { headersTimeout: timeoutMs, bodyTimeout: timeoutMs }));
  } catch (error) {
    options.signal?.throwIfAborted();
    throw new NetworkError(url, error);
  }
}

export class TooLarge extends Error {
  override name = "TooLarge";
}

/** Reads a request's or a reply's body, refusing it as soon as it passes `maxBytes`. */
export function readBody(body: NodeJS.ReadableStream, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    let ended = false;
    body.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) return void chunks.push(chunk);
      body.pause();
      reject(new TooLarge(`the body is larger than ${maxBytes} bytes`));
    });
    body.on("end", () => {
      ended = true;
      resolve(Buffer.concat(chunks));
    });
    body
      .on("error", reject)
      .on("close", () => ended || reject(new Error("the connection closed in the middle of a body")));
  });
}

/** A reply's body, whole. A connection that breaks on the way is a `NetworkError`. */
export async function readReply(url: string, reply: Reply, maxBytes: number): Promise<Buffer> {
  try {
    return await readBody(reply.body, maxBytes);
  } catch (error) {
    reply.body.destroy();
    throw error instanceof TooLarge ? error : new NetworkError(url, error);
  }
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
