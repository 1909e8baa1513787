import { randomUUID } from "node:crypto";
import { writeExact } from "../authority/exact-json.ts";
import type { Backoff } from "../net/backoff.ts";
import { type OutboundRequest, retryAfterIn, send } from "../net/http.ts";
import { isObject, parseExactJson, parseJson } from "../net/json.ts";
import { NetworkError } from "../net/network-error.ts";
import { NO_REFERENCE } from "../net/reference.ts";
import type { Reply } from "../net/reply.ts";
import { readEvents, type ServerEvent } from "../net/sse.ts";
import { type Credentials, Identity } from "./credentials.ts";
import { LegateError, rethrow, withAdvice, withShortfall } from "./error.ts";
import { RenewingToken, type TokenReply } from "./renewing-token.ts";
import { withinLimits } from "./retry-after.ts";
import { traceHeaders } from "./trace.ts";

/** @limit Library and CLI: A reply of the hub is at most {MAX_REPLY_BYTES}. */
const MAX_REPLY_BYTES = 64 * 1024 * 1024;

/** For asking the hub again. It is short, so that work goes on within a second of the hub's return. */
export const HUB_BACKOFF: Backoff = { firstMs: 100, maxMs: 1_000 };

type Fields = Record<string, string | undefined>;

export interface Page<Item> {
  items: Item[];
  next: string | null;
}

async function resultOf<T>(url: string, reply: Reply, exact = false): Promise<T> {
  const text = (await reply.bytes(MAX_REPLY_BYTES).catch(rethrow)).toString();
  const parsed = text === "" ? { value: undefined } : (exact ? parseExactJson : parseJson)(text, 128, Infinity);
  const status = reply.statusCode;
  if (status < 300 && "value" in parsed) return parsed.value as T;
  const body = "value" in parsed && isObject(parsed.value) ? parsed.value : {};
  const [code, message] = [body.rule ?? body.error, body.error_description ?? body.detail];
  // Every hub has a token endpoint, so a 404 there means a wrong path in the hub's URL, even if a hub sent it.
  const fromHub = typeof code === "string" && !(status === 404 && url.endsWith("/token"));
  const answered = `${url.split("?")[0]} answered HTTP ${status}`;
  const error = fromHub
    ? new LegateError(code, String(message ?? answered), status, body.delegation_id as string | undefined)
    : withAdvice(
        new LegateError("not_a_hub", `${answered}, and not as a hub does`, status),
        "use the url in the hub's config, and check any proxy in front of the hub",
      );
  error.retryAfter = retryAfterIn(reply.headers);
  throw withShortfall(error, body);
}

function noReply(error: unknown): never {
  if (!(error instanceof NetworkError)) rethrow(error);
  const advice = /self.signed|unable to (get|verify)/.test(error.message)
    ? "if the hub's certificate is from a private authority, name that authority's file in NODE_EXTRA_CA_CERTS"
    : "check that the hub is running (`legate serve`), and that this is its URL";
  throw Object.assign(withAdvice(new LegateError("unreachable", error.message), advice), { cause: error });
}

/** One principal's client of its hub: the token endpoint, and the API under a login token. */
export class HubLink {
  readonly url: string;
  readonly id: string;
  readonly login: RenewingToken;
  readonly identity: Identity;
  /** Whether long numbers in answers keep their digits, as the CLI shows them. Programs get plain numbers. */
  readonly exactNumbers: boolean;
  /** It has no client credentials, so its login token speaks for it. */
  readonly #byLogin: boolean;

  constructor(credentials: Credentials = {}, { exactNumbers = false } = {}) {
    this.exactNumbers = exactNumbers;
    this.identity = new Identity(credentials);
    this.url = this.identity.hub;
    this.id = this.identity.id;
    this.#byLogin = credentials.login !== undefined;
    this.login = new RenewingToken(
      credentials.login ?? (() => this.form("/token", { grant_type: "client_credentials" })),
      () => this.identity.certificate,
    );
  }

  async request<T>(path: string, options: Omit<OutboundRequest, "url"> = {}): Promise<T> {
    const url = this.url + path;
    // The library names its authority by token. Baggage that instrumentation adds must not change whom it acts for.
    const headers = { ...NO_REFERENCE, ...traceHeaders(), ...options.headers };
    return resultOf<T>(
      url,
      await send({ dispatcher: this.identity.dispatcher, ...options, headers, url }).catch(noReply),
      this.exactNumbers,
    );
  }

  /** Posts to an OAuth endpoint, with this principal's credentials. */
  form<T = TokenReply>(path: string, fields: Fields, parent?: string): Promise<T> {
    return withinLimits(() => this.#post<T>(path, fields, parent));
  }

  async #post<T>(path: string, fields: Fields, parent?: string): Promise<T> {
    const given = Object.entries({ ...fields, ...(!this.#byLogin && (await this.identity.fields())) });
    const body = new URLSearchParams(
      given.filter((field): field is [string, string] => field[1] !== undefined),
    ).toString();
    const bearer = parent ?? (this.#byLogin ? await this.login.get() : undefined);
    const { headers, dpop } = this.identity.present(bearer);
    headers["content-type"] = "application/x-www-form-urlencoded";
    // The token that is asked for is to be bound, also where its parent is not.
    return this.request<T>(path, {
      method: "POST",
      headers,
      body,
      dpop: dpop ?? this.identity.present(undefined).dpop,
      dispatcher: this.identity.dispatcherFor(fields.subject_token ?? bearer),
    }).catch((error: LegateError) => {
      throw error.code === "invalid_client"
        ? withAdvice(error, `check the id ${this.id} and its credentials against the hub at ${this.url}`)
        : error;
    });
  }

  /** RFC 8693. */
  exchange(token: string, fields: Fields = {}): Promise<TokenReply> {
    return this.form("/token", {
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token: token,
      subject_token_type: "urn:ietf:params:oauth:token-type:access_token",
      ...fields,
    });
  }

  /** A token under a delegation: got by `first`, then renewed for as long as the delegation lives. */
  renewing(
    first: () => Promise<TokenReply>,
    around: (request: () => Promise<TokenReply>) => Promise<TokenReply> = (request) => request(),
  ): RenewingToken {
    return new RenewingToken(
      (previous) =>
        around(() =>
          previous
            ? this.form("/token", { grant_type: "refresh_token", refresh_token: previous.refresh_token })
            : first(),
        ),
      () => this.identity.certificate,
    );
  }

  /** Tries once more with a new login token if the hub no longer takes the one in hand. */
  async #signedIn<T>(attempt: (token: string) => Promise<T>): Promise<T> {
    const token = await this.login.get();
    try {
      return await attempt(token);
    } catch (error) {
      if ((error as LegateError).status !== 401) throw error;
      this.login.discard();
      return attempt(await this.login.get());
    }
  }

  /** Calls a route below /api/v1/. */
  api<T>(method: OutboundRequest["method"], path: string, body?: object, signal?: AbortSignal): Promise<T> {
    return this.#signedIn((token) => this.apiAs<T>(token, method, path, body, signal));
  }

  /** @internal Gives a POST that the hub carries out once, however often it is called. */
  repeatable<T>(path: string, body?: object, signal?: AbortSignal): () => Promise<T> {
    const key = randomUUID();
    return () => this.#signedIn((token) => this.apiAs<T>(token, "POST", path, body, signal, key));
  }

  /** @internal The body of a route whose answer may be too large to hold. */
  download(path: string): Promise<AsyncIterable<Buffer>> {
    const url = `${this.url}/api/v1/${path}`;
    return this.#signedIn(async (token) => {
      const { headers, dpop } = this.identity.present(token);
      const request = { url, headers: { ...NO_REFERENCE, ...headers }, dpop, dispatcher: this.identity.dispatcher };
      const reply = await send({ ...request, timeoutMs: 300_000 }).catch(noReply);
      return reply.statusCode === 200 ? reply : resultOf<never>(url, reply);
    });
  }

  /** The same with a held token, for what is done under a delegation. */
  apiAs<T>(
    token: string,
    method: OutboundRequest["method"],
    path: string,
    body?: object,
    signal?: AbortSignal,
    idempotencyKey?: string,
  ): Promise<T> {
    const { headers, dpop, dispatcher } = this.identity.present(token);
    if (idempotencyKey) headers["idempotency-key"] = `"${idempotencyKey}"`;
    if (body) headers["content-type"] = "application/json";
    const options = { method, headers, dpop, dispatcher, signal, body: body && writeExact(body) };
    return withinLimits(() => this.request<T>(`/api/v1/${path}`, options), signal);
  }

  /** Every item of a list, page after page. With `heldToken`, it is read under a delegation. */
  async *list<Item>(
    path: string,
    query: Record<string, string> = {},
    heldToken?: () => Promise<string>,
  ): AsyncGenerator<Item> {
    for (let cursor: string | null = ""; cursor !== null; ) {
      const next: string = `${path}?${new URLSearchParams(cursor ? { ...query, cursor } : query)}`;
      const page: Page<Item> = await (heldToken ? this.apiAs(await heldToken(), "GET", next) : this.api("GET", next));
      yield* page.items;
      cursor = page.next;
    }
  }

  /** Follows an event stream below /api/v1/, until it ends or is silent for `timeoutMs`. */
  async *events(path: string, signal: AbortSignal, timeoutMs: number): AsyncGenerator<ServerEvent> {
    const url = `${this.url}/api/v1/${path}`;
    const open = async (token: string): Promise<Reply> => {
      const reply = await send({ url, ...this.identity.present(token), signal, timeoutMs }).catch(noReply);
      return reply.statusCode === 200 ? reply : resultOf<never>(url, reply);
    };
    yield* readEvents(await withinLimits(() => this.#signedIn(open), signal), MAX_REPLY_BYTES);
  }
}
