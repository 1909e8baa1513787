import { type Dispatcher, Pool } from "undici";
import { downloadCard, jsonIn } from "../../a2a/card/download.ts";
import { A2A_LIMITS } from "../../a2a/schemas.ts";
import { headerOf } from "../../net/http.ts";
import { NetworkError } from "../../net/network-error.ts";
import { asksToRepeat, withinOrigin } from "../../net/redirect.ts";
import { type CurrentTls, CurrentTlsDispatcher } from "../../net/tls-files.ts";
import type { Call, Callee, Listener } from "../../net/tunnel/call.ts";
import type { Headers } from "../../net/tunnel/frames.ts";
import type { Request } from "../../net/tunnel/tunnel.ts";
import { LegateError } from "../error.ts";
import { type Allowlist, admit, allowlistOf, credentialsIn } from "./allowlist.ts";
import { KeptReplies } from "./kept-replies.ts";

/** The gateway adds a little to the largest request that it takes. */
const MAX_REQUEST_BYTES = A2A_LIMITS.bodyBytes + 1024 * 1024;
/**
 * Of all requests that have yet to be answered.
 * @limit Connectors: A connector holds at most {MAX_BUFFERED_BYTES} of requests that have yet to be answered.
 */
const MAX_BUFFERED_BYTES = 320 * 1024 * 1024;

/** Nothing else of a reply's head leaves the agent's network: no `Location`, no cookie. */
const REPLY_HEADERS = [
  ...["content-type", "a2a-extensions", "x-a2a-extensions", "www-authenticate", "dpop-nonce"],
  ...["cache-control", "expires", "date", "age", "content-encoding", "retry-after"],
];

function replyHeaders(headers: Record<string, string | string[] | undefined>): Headers {
  const kept: Headers = {};
  for (const name of REPLY_HEADERS) {
    const value = headerOf(headers, name);
    if (value !== undefined) kept[name] = value;
  }
  return kept;
}

/** The target of a redirect that only adds or removes a final slash. Any other would lead past the allowlist. */
function slashRedirect(base: string, path: string, location: string | undefined): string | undefined {
  const from = new URL(new URL(base).origin + path);
  const to = withinOrigin(from.href, location)?.pathname;
  return to === `${from.pathname}/` || `${to}/` === from.pathname ? to + from.search : undefined;
}

export interface LocalAgent {
  /** Its base URL, or its card's. */
  url: string;
  /** TLS settings, or what stands in for dialling. */
  connect?: Pool.Options["connect"];
  /** TLS settings that may change. */
  tls?: CurrentTls;
  /** Headers or query parameters that hold its API key, beyond those that its card declares. */
  credentials?: string[];
}

/** The agent wants credentials for its card, and there were none to show. */
class TurnedAway extends Error {
  readonly url: string;

  constructor(url: string) {
    super("the agent's card needs credentials");
    this.url = url;
  }
}

/** Passes the hub's calls to one agent. Its pool has one origin, which nothing in a call or a card can change. */
export class Forwarder {
  /** Told when the agent cannot be reached. */
  onDown: ((cause: string) => void) | undefined;
  readonly kept: KeptReplies = new KeptReplies();
  readonly #agent: LocalAgent;
  readonly #pool: Dispatcher;
  #allowlist: Allowlist | undefined;
  /** Where the card has been found. A request for any of them is answered by reading it anew. */
  readonly #cardPaths = new Set<string>();
  #bufferedBytes = 0;

  constructor(agent: LocalAgent) {
    this.#agent = agent;
    // The hub times its own calls.
    const open = (connect: LocalAgent["connect"]): Pool =>
      new Pool(new URL(agent.url).origin, { connect, headersTimeout: 0, bodyTimeout: 0 });
    this.#pool = agent.tls ? new CurrentTlsDispatcher(agent.tls, open) : open(agent.connect);
  }

  async ready(signal: AbortSignal): Promise<string> {
    try {
      return (await this.readCard(signal)).url;
    } catch (error) {
      if (!(error instanceof TurnedAway)) throw error;
      // Only the hub has the agent's credentials, so the card is read with those of its first request.
      this.#allowlist = undefined;
      this.#cardPaths.add(new URL(error.url).pathname);
      return error.url;
    }
  }

  /** Reads the card, which decides what is forwarded from here on. */
  async readCard(signal?: AbortSignal, request?: Request): ReturnType<typeof downloadCard> {
    const { url, credentials = [] } = this.#agent;
    const given = request && credentialsIn(request, [...credentials, ...(this.#allowlist?.credentials ?? [])]);
    let refusedAt: string | undefined;
    async function shown(at: string): Promise<ReturnType<typeof credentialsIn>> {
      if (given && Object.keys({ ...given.headers, ...given.query }).length > 0) return given;
      // The card may yet be public at another of its places.
      refusedAt ??= at;
      return { headers: {}, query: {} };
    }
    const found = await downloadCard(url, { dispatcher: this.#pool, signal, credentials: shown }).catch(
      (error: Error) => {
        if (refusedAt) throw new TurnedAway(refusedAt);
        throw new LegateError("unreachable", `the agent's card cannot be read: ${error.message}`);
      },
    );
    try {
      this.#allowlist = allowlistOf((jsonIn(found.bytes) as { value: unknown }).value, found.url, credentials);
    } catch (error) {
      throw new LegateError("unusable_card", (error as Error).message);
    }
    this.#cardPaths.add(new URL(found.url).pathname);
    return found;
  }

  serve(request: Request, call: Call): void {
    const callee = this.kept.take(request, call);
    if (callee) this.#forward(request, callee);
  }

  #forward(request: Request, call: Callee): void {
    const base = this.#agent.url;
    const chunks: Buffer[] = [];
    let size = 0;
    let upstream: Dispatcher.DispatchController | undefined;
    let givenUp: Error | undefined;
    let sent: Dispatcher.DispatchOptions;
    /** The path to send to again, once this reply is over. */
    let redirect: string | undefined;
    const release = (): void => {
      this.#bufferedBytes -= size;
      size = 0;
    };
    const refuse = (reason: string, status: number = 403): void => {
      release();
      call.reply(status, { "content-type": "application/json" });
      call.end(Buffer.from(JSON.stringify({ error: { code: status, message: `the connector refused: ${reason}` } })));
    };
    const fail = (error: Error): void => {
      release();
      call.reset(error.message, upstream !== undefined);
      if (!upstream && !givenUp && !new NetworkError(this.#agent.url, error).maybeSent) this.#down(error);
    };
    const handler: Dispatcher.DispatchHandler = {
      onRequestStart(controller) {
        upstream = controller;
        if (givenUp) controller.abort(givenUp);
      },
      onResponseStart(_, status, headers) {
        if (status < 200) return;
        if (asksToRepeat(status) && sent.path === request.path)
          redirect = slashRedirect(base, sent.path, headerOf(headers, "location"));
        if (redirect) return;
        release();
        call.reply(status > 599 ? 502 : status, replyHeaders(headers));
      },
      onResponseData: (controller, bytes) => void (redirect || call.write(bytes) || controller.pause()),
      onResponseEnd: () => {
        if (!redirect) return call.end();
        [sent, redirect] = [{ ...sent, path: redirect }, undefined];
        this.#pool.dispatch(sent, handler);
      },
      onResponseError: (_, error) => fail(error),
    };
    const forward = (): void => {
      if (givenUp) return;
      const { method, path, headers } = request;
      const admitted = admit(this.#allowlist as Allowlist, request, Buffer.concat(chunks.splice(0)));
      if ("refusal" in admitted) return void refuse(admitted.refusal);
      sent = { method, path, headers, body: admitted.body, idempotent: false };
      this.#pool.dispatch(sent, handler);
    };
    call.listener = {
      data: (bytes) => {
        size += bytes.length;
        this.#bufferedBytes += bytes.length;
        if (size <= MAX_REQUEST_BYTES && this.#bufferedBytes <= MAX_BUFFERED_BYTES)
          return chunks.push(Buffer.from(bytes)) > 0;
        const cause = size > MAX_REQUEST_BYTES ? `a request may have ${MAX_REQUEST_BYTES} bytes` : "it holds too much";
        release();
        call.reset(`the connector refused: ${cause}`, false);
        return false;
      },
      end: () => {
        if (request.method === "GET" && this.#cardPaths.has(request.path.split("?")[0] as string)) {
          release();
          return void this.#answerWithCard(request, call);
        }
        if (this.#allowlist) forward();
        else this.readCard(undefined, request).then(forward).catch(fail);
      },
      drain: () => upstream?.resume(),
      fail(error) {
        givenUp = error;
        release();
        upstream?.abort(error);
      },
    };
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }

  #down({ message, code }: NodeJS.ErrnoException): void {
    if (code !== "UND_ERR_INVALID_ARG") this.onDown?.(`the agent cannot be reached: ${message || code}`);
  }

  async #answerWithCard(request: Request, call: Callee): Promise<void> {
    const stop = new AbortController();
    (call.listener as Listener).fail = (error) => stop.abort(error);
    try {
      const { bytes, headers } = await this.readCard(stop.signal, request);
      // The card has been decompressed.
      call.reply(200, replyHeaders({ ...headers, "content-encoding": undefined }));
      call.end(bytes);
    } catch (error) {
      if (!(error instanceof TurnedAway)) return void call.reset((error as Error).message);
      call.reply(401, {});
      call.end();
    }
  }
}
