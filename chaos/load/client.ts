import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { readEvents } from "../../src/net/sse.ts";

/** Shorter than a pause, so that a retry races its original, which the paused node takes up when it wakes. */
const SILENCE_MS = 5_000;
const RETRY_MS = { first: 100, most: 1_000 };
const LOGIN_MS = 120_000;

interface Call {
  url: string;
  token?: string;
  json?: object;
  form?: Record<string, string>;
  /** The last event that was read. */
  after?: number;
}

export interface Reply<Body> {
  status: number;
  body: Body;
}

/** Nothing was learned, or the other side said to come back. */
export class TryAgain extends Error {}

/** Plain HTTP with a connection for each request, so that each may reach another node. */
export class Client {
  readonly hub: string;
  readonly counts = { requests: 0, retries: 0 };
  readonly #secretOf: (id: string) => string;
  readonly #signal: AbortSignal;
  readonly #logins = new Map<string, { token: string; at: number }>();

  constructor(hub: string, secretOf: (id: string) => string, signal: AbortSignal) {
    this.hub = hub;
    this.#secretOf = secretOf;
    this.#signal = signal;
  }

  pause(ms: number): Promise<void> {
    return sleep(ms, undefined, { signal: this.#signal });
  }

  async persist<T>(attempt: () => Promise<T>): Promise<T> {
    for (let wait = RETRY_MS.first; ; wait = Math.min(2 * wait, RETRY_MS.most)) {
      try {
        return await attempt();
      } catch (error) {
        const broken = /^E(CONN|PIPE)|^ERR_STREAM/.test(String((error as NodeJS.ErrnoException).code));
        if (!(error instanceof TryAgain) && !broken) throw error;
      }
      this.counts.retries++;
      await this.pause(wait);
    }
  }

  async open({ url, token, json, form, after }: Call): Promise<IncomingMessage> {
    const body = json ? JSON.stringify(json) : form && String(new URLSearchParams(form));
    const headers = {
      "a2a-version": "1.0",
      ...(body && { "content-type": json ? "application/json" : "application/x-www-form-urlencoded" }),
      ...(token && { authorization: `Bearer ${token}` }),
      ...(after !== undefined && { "last-event-id": after }),
    };
    this.counts.requests++;
    const method = body ? "POST" : "GET";
    const sent = request(url, { method, headers, agent: false, timeout: SILENCE_MS, signal: this.#signal });
    sent.on("error", () => {}).on("timeout", () => sent.destroy());
    const [response] = (await once(sent.end(body), "response")) as [IncomingMessage];
    return response;
  }

  async read<Body>(response: IncomingMessage): Promise<Reply<Body>> {
    const reply = { status: response.statusCode as number, body: JSON.parse(await text(response)) };
    if (reply.status === 429 || reply.status === 503) throw new TryAgain();
    return reply;
  }

  /** Ends only where the other side ended the stream. */
  async *events<Data>(response: IncomingMessage): AsyncGenerator<{ id: number; data: Data }> {
    for await (const { id, data } of readEvents(response, 1e7)) yield { id: Number(id), data: JSON.parse(data) };
    if (!response.complete) throw new TryAgain();
  }

  /** One request to the token endpoint. */
  async token<Body>(id: string, fields: Record<string, string>): Promise<Reply<Body>> {
    const form = { ...fields, client_id: id, client_secret: this.#secretOf(id) };
    return this.read(await this.open({ url: `${this.hub}/token`, form }));
  }

  async login(id: string): Promise<string> {
    const known = this.#logins.get(id);
    if (known && Date.now() - known.at < LOGIN_MS) return known.token;
    const { access_token: token } = bodyOf(
      await this.persist(() => this.token<{ access_token: string }>(id, { grant_type: "client_credentials" })),
    );
    this.#logins.set(id, { token, at: Date.now() });
    return token;
  }

  /** Calls a route below /api/v1/ until it answers. */
  api<Body>(id: string, path: string, json?: object): Promise<Reply<Body>> {
    return this.persist(async () =>
      this.read(await this.open({ url: `${this.hub}/api/v1/${path}`, token: await this.login(id), json })),
    );
  }
}

/** For a request that has no reason to be refused. */
export function bodyOf<Body>({ status, body }: Reply<Body>): Body {
  if (status >= 300) throw new Error(`a request was answered ${status}: ${JSON.stringify(body)}`);
  return body;
}
