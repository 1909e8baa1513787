import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { writeExact } from "../../../../authority/exact-json.ts";
import { isGatewayFailure } from "../../../../net/gateway-failure.ts";
import { headerOf, type OutboundRequest, send } from "../../../../net/http.ts";
import { isObject } from "../../../../net/json.ts";
import { NetworkError } from "../../../../net/network-error.ts";
import type { Reply } from "../../../../net/reply.ts";
import { eventParser } from "../../../../net/sse.ts";
import { traceHeaders } from "../../../platform/monitoring/span.ts";
import type { Masker } from "../masker.ts";
import { type Credential, CredentialRefused } from "../presented.ts";
import {
  type Answer,
  CODES,
  HUB_INFO,
  type Json,
  LEGACY,
  META,
  MODERN,
  type RpcError,
  readMessage,
} from "./protocol.ts";

/** The hub as one client of an MCP server, over Streamable HTTP in either revision. It sends no request twice. */

/**
 * @limit Tool servers: One message from an MCP server is at most {MAX_MESSAGE_BYTES}. The server has {HOUSEKEEPING_MS}
 * to answer the handshake, or to give a page of its tools.
 */
const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;
const MAX_ERROR_BYTES = 1024 * 1024;
const PROBE_MS = 10_000;
/** For the hub's own requests. A server under `legate connect` may have to start first. */
const HOUSEKEEPING_MS = 30_000;
/** For what has no answer worth waiting for. */
const BRIEF_MS = 2_000;
const RELISTEN_MS = 5_000;
const MAX_FRUITLESS_RESUMES = 3;

/** The specification says 404 for a session that the server does not know. The official servers send 400, with these words. */
const NO_SESSION =
  /^(bad request: )?(no valid session id|(invalid or missing|invalid|missing) session id|mcp-session-id header is required|server not initialized|unsupported protocol version)/i;

/** In a response to a call, only such words show that it is the session which was not found. */
const SESSION_GONE =
  /^((not found|bad request): )?(mcp )?(session( id)? (not found|(has )?(expired|ended|been terminated)|terminated)|(unknown|invalid or expired) session)/i;

/** The server turned a request away for its session or its revision, before it looked at what was asked. */
export class SessionLost extends Error {
  override name = "SessionLost";
}

/** The server answered with an HTTP error, and no JSON-RPC response. */
export class HttpError extends Error {
  override name = "HttpError";
  readonly status: number;

  constructor(status: number, words: string) {
    super(`the server answered HTTP ${status}${words && `: ${words}`}`);
    this.status = status;
  }
}

interface RequestOptions {
  signal: AbortSignal;
  timeoutMs: number;
  /** By default, the one that the session was last used with. */
  credential?: Credential;
  /** Those that revision 2026-07-28 mirrors from the body. */
  mirrored?: Record<string, string>;
  onProgress?(progress: Json): void;
}

/** What is being read from a stream, and how far it has got. */
interface Reading {
  id?: string;
  isCall?: boolean;
  exact?: boolean;
  onProgress?(progress: Json): void;
  lastEventId?: string;
  retryMs?: number;
}

/** A server with no sessions tells requests apart by id alone, so no two nodes or sessions use the same. */
const ID_PREFIX = randomUUID().slice(0, 13);
let requests = 0;

const isStream = ({ statusCode, headers }: Reply): boolean =>
  statusCode === 200 && /^text\/event-stream/i.test(headerOf(headers, "content-type") ?? "");

function answerIn(message: Json | undefined, id: string | undefined): Answer | undefined {
  if (!message || id === undefined || message.id !== id || "method" in message) return undefined;
  const { result, error } = message;
  if (isObject(result)) return { result };
  if (isObject(error) && typeof error.code === "number" && typeof error.message === "string")
    return { error: { code: error.code, message: error.message, data: error.data } };
  throw new Error("the server's response has neither a result nor an error");
}

export class Session {
  credential: Credential;
  /** The revision, once it is agreed. */
  version: string | undefined;
  instructions = "";
  /** Closing also tells a connector to stop the delegation's process, which it keeps even for a server with no sessions. */
  endsProcess = false;
  readonly #url: string;
  /** A server may remember the token that opened the session, and echo it after it has been renewed. */
  readonly #firstMasker: Masker;
  readonly #onListChanged: () => void;
  readonly #closed = new AbortController();
  #id: string | undefined;
  #announcesChanges = false;
  #mayListenAt = 0;

  constructor(url: string, credential: Credential, onListChanged: () => void) {
    this.#url = url;
    this.credential = credential;
    this.#firstMasker = credential.masker;
    this.#onListChanged = onListChanged;
  }

  /** Asks for the newer revision, unless the server is known to be `legacy`, and falls back to the handshake. */
  async open(legacy: boolean): Promise<void> {
    const { capabilities, instructions } = (!legacy && (await this.#discover())) || (await this.#initialize());
    this.instructions = typeof instructions === "string" ? instructions : "";
    this.#announcesChanges = isObject(capabilities) && isObject(capabilities.tools) && !!capabilities.tools.listChanged;
  }

  async #discover(): Promise<Json | undefined> {
    this.version = MODERN;
    const found = await this.ask("server/discover", {}, PROBE_MS).catch((error: unknown) => {
      if (error instanceof CredentialRefused || (error instanceof NetworkError && !error.maybeSent)) throw error;
    });
    return found && Array.isArray(found.supportedVersions) && found.supportedVersions.includes(MODERN)
      ? found
      : undefined;
  }

  async #initialize(): Promise<Json> {
    this.version = undefined;
    const result = await this.ask("initialize", { protocolVersion: LEGACY[0], capabilities: {}, clientInfo: HUB_INFO });
    const version = String(result.protocolVersion);
    if (!LEGACY.includes(version))
      throw new Error(`the server speaks revision ${version.slice(0, 40)} of MCP, which the hub does not`);
    this.version = version;
    await this.#tell({ method: "notifications/initialized" }, HOUSEKEEPING_MS);
    return result;
  }

  /** A request of the hub's own, to which an error is no answer. */
  async ask(method: string, params: Json, timeoutMs: number = HOUSEKEEPING_MS): Promise<Json> {
    const late = new AbortController();
    const giveUp = (): void => late.abort(new Error(`the server did not answer ${method} in time`));
    const timer = setTimeout(giveUp, timeoutMs);
    this.#closed.signal.throwIfAborted();
    this.#closed.signal.addEventListener("abort", giveUp);
    try {
      const answer = await this.request(method, params, { signal: late.signal, timeoutMs });
      if ("error" in answer) throw new Error(`the server refused ${method}: ${answer.error.message.slice(0, 500)}`);
      return answer.result;
    } finally {
      clearTimeout(timer);
      this.#closed.signal.removeEventListener("abort", giveUp);
    }
  }

  /** The answer and the progress are masked. If `signal` aborts, the server is told in its revision's way. */
  async request(method: string, params: Json, options: RequestOptions): Promise<Answer> {
    const { signal, timeoutMs, credential = this.credential, mirrored, onProgress } = options;
    const id = `${ID_PREFIX}-${++requests}`;
    const isCall = method === "tools/call";
    const masked = <T>(value: T): T =>
      credential.masker.json(credential.masker === this.#firstMasker ? value : this.#firstMasker.json(value));
    const reading: Reading = {
      id,
      isCall,
      exact: isCall || method === "tools/list",
      onProgress: onProgress && ((sent) => onProgress(masked(sent))),
    };
    try {
      const { body, headers } = this.#framed(id, method, params, onProgress !== undefined, mirrored);
      const reply = await this.#send({ method: "POST", body, headers, signal, timeoutMs }, credential);
      if (method === "initialize") this.#id = headerOf(reply.headers, "mcp-session-id");
      return masked(
        isStream(reply) ? await this.#follow(reply, reading, options) : await this.#whole(reply, reading, masked),
      );
    } catch (error) {
      // In the newer revision, hanging up has said it. The older one also needs it when the hub has given up waiting.
      if (isCall && this.version !== MODERN && (signal.aborted || (error instanceof NetworkError && error.maybeSent)))
        await this.#tell({ method: "notifications/cancelled", params: { requestId: id } }).catch(() => {});
      throw error;
    }
  }

  #framed(
    id: string,
    method: string,
    params: Json,
    withProgress: boolean,
    mirrored?: Record<string, string>,
  ): { body: string; headers: Record<string, string> } {
    const modern = this.version === MODERN;
    const _meta: Json = withProgress ? { progressToken: id } : {};
    if (modern) {
      _meta[`${META}protocolVersion`] = MODERN;
      _meta[`${META}clientInfo`] = HUB_INFO;
      _meta[`${META}clientCapabilities`] = {};
    }
    const all = modern || withProgress ? Object.assign({ _meta }, params) : params;
    return {
      body: writeExact({ jsonrpc: "2.0", id, method, params: all }),
      headers: modern ? Object.assign({ "mcp-method": method }, mirrored) : {},
    };
  }

  #send(request: Omit<OutboundRequest, "url">, credential: Credential = this.credential): Promise<Reply> {
    let url = this.#url;
    if (credential.query) {
      const withKey = new URL(url);
      for (const [name, value] of Object.entries(credential.query)) withKey.searchParams.set(name, value);
      url = withKey.href;
    }
    const headers: Record<string, string> = Object.assign({}, request.headers, traceHeaders(), credential.headers);
    headers.accept = request.method === "GET" ? "text/event-stream" : "application/json, text/event-stream";
    headers["accept-encoding"] = "identity";
    if (request.body) headers["content-type"] = "application/json";
    if (this.version) headers["mcp-protocol-version"] = this.version;
    if (this.#id) headers["mcp-session-id"] = this.#id;
    return send(Object.assign({}, request, { url, headers, dispatcher: credential.dispatcher }));
  }

  /** Sends a notification or a response. */
  async #tell(message: Json, timeoutMs: number = BRIEF_MS): Promise<void> {
    const body = writeExact({ jsonrpc: "2.0", ...message });
    await (await this.#send({ method: "POST", body, signal: AbortSignal.timeout(timeoutMs) })).discard();
  }

  async #whole(reply: Reply, { id, isCall, exact }: Reading, masked: (text: string) => string): Promise<Answer> {
    const status = reply.statusCode;
    if (status === 401) {
      await reply.discard();
      throw new CredentialRefused("the server refused the hub's credential for it");
    }
    const text = (await reply.bytes(status === 200 ? MAX_MESSAGE_BYTES : MAX_ERROR_BYTES)).toString();
    const message = readMessage(text, exact);
    const error = isObject(message?.error) ? (message.error as Partial<RpcError>) : undefined;
    const words = String(error?.message ?? text).trim();
    // These codes say that the request itself was looked at.
    const looked = error?.code === CODES.invalidParams || error?.code === CODES.internal;
    // A 404 that responds to this very call may be the tool's own, and then the call has run.
    const mayHaveRun = isCall && message?.id === id && !NO_SESSION.test(words) && !SESSION_GONE.test(words);
    const unknownSession =
      status === 404
        ? this.#id !== undefined && !mayHaveRun
        : status === 400 && (error?.code === CODES.unsupportedVersion || NO_SESSION.test(words));
    if (unknownSession && !looked) throw new SessionLost(`the server keeps no session: ${masked(words).slice(0, 200)}`);
    const answer = isGatewayFailure(status) ? undefined : answerIn(message, id);
    if (answer) return answer;
    if (status < 300) throw new Error("the server's answer is not a JSON-RPC response to the request");
    throw new HttpError(status, masked(words).slice(0, 200));
  }

  /** An older server may close a stream before the response, and send the rest to a GET. That repeats nothing. */
  async #follow(first: Reply, reading: Reading, { signal, timeoutMs, credential }: RequestOptions): Promise<Answer> {
    for (let reply = first, fruitless = 0; ; ) {
      const before = reading.lastEventId;
      const canResume = (): boolean => this.version !== MODERN && !!reading.lastEventId && !signal.aborted;
      const began = Date.now();
      const answer = await this.#read(reply, reading).catch((error: unknown) => {
        const silent = Date.now() - began >= timeoutMs;
        if (!(error instanceof NetworkError) || silent || !canResume()) throw error;
      });
      if (answer) return answer;
      fruitless = reading.lastEventId === before ? fruitless + 1 : 0;
      const cut = new Error("the server's stream ended before its response");
      if (!canResume() || fruitless >= MAX_FRUITLESS_RESUMES) throw cut;
      await sleep(Math.min(Math.max(reading.retryMs ?? 250, 10), timeoutMs), undefined, { signal });
      const headers = { "last-event-id": reading.lastEventId as string };
      // That this request fails to connect, or is refused, must not be taken to mean that the call was never sent.
      reply = await this.#send({ method: "GET", headers, signal, timeoutMs }, credential).catch(() => {
        throw cut;
      });
      if (isStream(reply)) continue;
      await reply.discard();
      throw cut;
    }
  }

  /** Reads a stream up to the response, or to its end. */
  async #read(reply: Reply, reading: Reading): Promise<Answer | undefined> {
    const eventsIn = eventParser(MAX_MESSAGE_BYTES, (ms) => {
      reading.retryMs = ms;
    });
    try {
      for (let chunk = await reply.next(); !chunk.done; chunk = await reply.next()) {
        for (const { id, data } of eventsIn(chunk.value)) {
          reading.lastEventId = id ?? reading.lastEventId;
          const message = data === "" ? undefined : readMessage(data, reading.exact);
          const answer = answerIn(message, reading.id);
          if (answer) {
            // The stream's end is on its way, and the connection can then be used again.
            const timer = setTimeout(() => reply.return(), BRIEF_MS);
            void reply.discard().then(() => clearTimeout(timer));
            return answer;
          }
          if (message) await this.#hear(message, reading);
        }
      }
      return undefined;
    } catch (error) {
      await reply.return();
      throw error;
    }
  }

  /** What the server says of its own accord. Each request is answered at once, and none reaches the caller. */
  async #hear({ id, method, params }: Json, { id: token, onProgress }: Reading): Promise<void> {
    if (typeof method !== "string") return;
    if (id !== undefined) {
      const message = `Legate passes no request from a server to its caller, so ${method.slice(0, 100)} is not available`;
      const answer = method === "ping" ? { result: {} } : { error: { code: CODES.methodNotFound, message } };
      await this.#tell({ id, ...answer }).catch(() => {});
    } else if (method === "notifications/tools/list_changed") this.#onListChanged();
    else if (method === "notifications/progress" && isObject(params) && params.progressToken === token)
      onProgress?.({ progress: params.progress, total: params.total, message: params.message });
  }

  /**
   * Opens the stream for what belongs to no request, unless it is open or the server has none. An older server's own
   * requests come there too. The newer revision has only changes to tell, so one session of many need `subscribe`.
   */
  async listen(subscribe: boolean): Promise<void> {
    const modern = this.version === MODERN;
    if (Date.now() < this.#mayListenAt || !(modern ? subscribe && this.#announcesChanges : this.#id)) return;
    this.#mayListenAt = Infinity;
    const notifications = { toolsListChanged: true };
    const request = modern
      ? { method: "POST" as const, ...this.#framed(randomUUID(), "subscriptions/listen", { notifications }, false) }
      : { method: "GET" as const };
    const opening = this.#send({ ...request, signal: this.#closed.signal, timeoutMs: 0 });
    const again = Date.now() + RELISTEN_MS;
    void opening
      .then(async (reply) => {
        if (!isStream(reply)) return reply.discard().then(() => ![400, 404, 405].includes(reply.statusCode));
        // A change may be missed from here on.
        await this.#read(reply, {}).finally(this.#onListChanged);
        return true;
      })
      .catch(() => true)
      .then((worthRetrying) => {
        if (worthRetrying) this.#mayListenAt = again;
      });
    // A server drops what it has no stream for. Some send the stream's head only with its first event, so the wait is short.
    await Promise.race([opening.catch(() => {}), sleep(100)]);
  }

  /** With `lost`, the server no longer knows the session. */
  async close(lost = false): Promise<void> {
    if (this.#closed.signal.aborted) return;
    this.#closed.abort(new Error("the session is closed"));
    if ((this.#id === undefined && !this.endsProcess) || lost) return;
    await this.#send({ method: "DELETE", signal: AbortSignal.timeout(BRIEF_MS) }).then(
      (reply) => reply.discard(),
      () => {},
    );
  }
}
