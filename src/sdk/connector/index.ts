import type { IncomingMessage } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { whenAborted } from "../../net/abort.ts";
import { type Backoff, backoffMs } from "../../net/backoff.ts";
import { readBody } from "../../net/body.ts";
import { headerOf, withDpopProof } from "../../net/http.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { proxyAgent } from "../../net/node-agent.ts";
import { isProxied } from "../../net/proxy.ts";
import type { Tls } from "../../net/tls-files.ts";
import type { Call } from "../../net/tunnel/call.ts";
import { CLOSE, CONNECT_PATH, HANDSHAKE, REPLICA_PATTERN, SUBPROTOCOL } from "../../net/tunnel/frames.ts";
import { type Request, SOCKET_OPTIONS, Tunnel } from "../../net/tunnel/tunnel.ts";
import { isTransient, LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import type { KeptReplies } from "./kept-replies.ts";

const HANDSHAKE_MS = 10_000;
const HEARTBEAT_MS = { least: 50, most: 60_000 };

interface DialOptions {
  link: HubLink;
  replica: string;
  cardUrl: string;
  kept?: KeptReplies;
  serve(request: Request, call: Call): void;
}

type Outcome = Tunnel | { refusal: LegateError; nonce?: string };

async function refusalIn(url: string, reply: IncomingMessage): Promise<Outcome> {
  const parsed = parseJson((await readBody(reply, 65_536).catch(() => "")).toString());
  const { rule, detail } = "value" in parsed && isObject(parsed.value) ? parsed.value : ({} as Record<string, unknown>);
  const otherwise = `${url} answered HTTP ${reply.statusCode}; a proxy in front of the hub must pass WebSockets on`;
  return {
    refusal: new LegateError(String(rule ?? "not_a_hub"), String(detail ?? otherwise), reply.statusCode),
    nonce: headerOf(reply.headers, "dpop-nonce"),
  };
}

async function handshake(
  url: string,
  credentials: Record<string, string>,
  tls: Tls | undefined,
  options: DialOptions,
): Promise<Outcome> {
  const { WebSocket } = await import("ws");
  const { replica, cardUrl, kept, serve } = options;
  const headers = {
    ...credentials,
    [HANDSHAKE.replica]: replica,
    [HANDSHAKE.card]: cardUrl,
    ...(kept && { [HANDSHAKE.keeps]: "true" }),
  };
  const socket = new WebSocket(url, SUBPROTOCOL, {
    ...SOCKET_OPTIONS,
    ...tls,
    ...(isProxied(new URL(url)) && { agent: proxyAgent(new URL(url), tls) }),
    headers,
    handshakeTimeout: HANDSHAKE_MS,
  });
  return new Promise((resolve) => {
    socket.on("error", ({ message, code }: NodeJS.ErrnoException) =>
      resolve({ refusal: new LegateError("unreachable", `no reply from ${new URL(url).origin}: ${message || code}`) }),
    );
    socket.once("unexpected-response", async (_, reply) => {
      resolve(await refusalIn(url, reply));
      socket.terminate();
    });
    socket.once("upgrade", (reply) => {
      const asked = Number(reply.headers[HANDSHAKE.heartbeat]) || HEARTBEAT_MS.most;
      const heartbeat = Math.min(Math.max(asked, HEARTBEAT_MS.least), HEARTBEAT_MS.most);
      socket.once("open", () =>
        resolve(new Tunnel(socket, reply.socket, heartbeat, serve, (key) => kept?.release(key))),
      );
    });
  });
}

async function signedIn(options: DialOptions): Promise<Outcome> {
  const { link } = options;
  const url = link.url + CONNECT_PATH;
  const token = await link.login.get();
  const [{ headers, dpop }, tls] = [link.identity.present(token), link.identity.tlsFor(token)];
  if (!dpop) return handshake(url, headers, tls, options);
  return withDpopProof(dpop, "GET", url, async (proof) => {
    const answer = await handshake(url, { ...headers, dpop: proof }, tls, options);
    const refused = answer instanceof Tunnel ? undefined : answer;
    return { answer, status: refused?.refusal.status ?? 101, nonce: refused?.nonce, discard: () => undefined };
  });
}

/** Opens a tunnel to the hub as the agent. A login token that the hub no longer takes is replaced once. */
export async function dial(options: DialOptions): Promise<Tunnel> {
  let outcome = await signedIn(options);
  if (!(outcome instanceof Tunnel) && outcome.refusal.status === 401) {
    options.link.login.discard();
    outcome = await signedIn(options);
  }
  if (outcome instanceof Tunnel) return outcome;
  throw outcome.refusal;
}

const BACKOFF: Backoff = { firstMs: 100, maxMs: 10_000 };
/** A connection that lasted this long was no flap, so the backoff starts anew. */
const STEADY_MS = 10_000;
/** @limit Connectors: A connector that is stopped waits {DRAIN_MS} for the first answers to messages, and then {LEAVE_MS} for other calls. */
const LEAVE_MS = 3_000;
const DRAIN_MS = 600_000;

export type ConnectorEvent =
  | { event: "connected" }
  | { event: "disconnected" | "waiting"; cause: string }
  /** It will not dial again. */
  | { event: "disconnected"; cause: string; final: true };

/** What the hub's calls are passed to: an agent, or a stdio MCP server. */
export interface Backend {
  /** Resolves, with the URL of its card or its endpoint, if it can take calls. */
  ready(signal: AbortSignal): Promise<string>;
  serve(request: Request, call: Call): void;
  kept?: KeptReplies;
  /** Told when it cannot be reached. */
  onDown?: ((cause: string) => void) | undefined;
  close(): Promise<void>;
}

export interface ConnectorOptions {
  link: HubLink;
  backend: Backend;
  /** Tasks stay with the replica that took them, so it names whatever holds the agent's tasks. */
  replica: string;
  signal: AbortSignal;
  /** Once it has been connected, a refusal is waited out too, since an operator may lift it. */
  persistent?: boolean;
  report(event: ConnectorEvent): void;
}

/** Whether the hub knows this principal as an agent or as a resource. It waits for a hub that is away, until `signal` aborts. */
export async function kindAtHub({
  link,
  signal,
  report,
}: Pick<ConnectorOptions, "link" | "signal" | "report">): Promise<string | undefined> {
  let lastCause: string | undefined;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return (await link.api<{ kind: string }>("GET", "me", undefined, signal)).kind;
    } catch (error) {
      if (signal.aborted) break;
      if (!isTransient(error)) throw error;
      const { message: cause } = error as LegateError;
      if (cause !== lastCause) report({ event: "waiting", cause });
      lastCause = cause;
    }
    await sleep(backoffMs(BACKOFF, failures), undefined, { signal }).catch(() => {});
  }
  return undefined;
}

/** Resolves, with the cause, when the connection has ended. */
async function connection(options: ConnectorOptions): Promise<string> {
  const { link, backend, replica, signal, report } = options;
  // A replica whose agent is down must not take work from the others.
  const url = await backend.ready(signal);
  const tunnel = await dial({
    link,
    replica,
    cardUrl: url,
    kept: backend.kept,
    serve: (...call) => backend.serve(...call),
  });
  const leave = (cause: string): void => void (tunnel.isLeaving || tunnel.leave(cause, LEAVE_MS));
  function stop(): void {
    const until = performance.now() + DRAIN_MS;
    void tunnel.leave("the connector was stopped", LEAVE_MS, () => !!backend.kept?.areDue && performance.now() < until);
  }
  backend.onDown = leave;
  const forget = whenAborted(signal, stop);
  if (signal.aborted) stop();
  else report({ event: "connected" });
  const { code, reason } = await tunnel.closed;
  forget();
  // Dialling again would only throw the other one out in turn.
  if (code === CLOSE.replaced)
    throw new LegateError(
      "replaced",
      `another connector has taken over as ${replica}; each replica needs its own name`,
    );
  return reason;
}

/**
 * Keeps an agent or a resource connected to its hub until `signal` aborts.
 * @throws LegateError for a refusal that trying again cannot lift.
 */
export async function stayConnected(options: ConnectorOptions): Promise<void> {
  const { replica, signal, persistent, report } = options;
  if (!REPLICA_PATTERN.test(replica))
    throw new LegateError("not_configured", "replica must be 1 to 64 letters, digits or . _ -");
  let hasConnected = false;
  let lastCause: string | undefined;
  try {
    for (let failures = 0; !signal.aborted; failures++) {
      const began = performance.now();
      try {
        const cause = await connection(options);
        hasConnected = true;
        lastCause = undefined;
        if (performance.now() - began > STEADY_MS) failures = 0;
        if (!signal.aborted) report({ event: "disconnected", cause });
      } catch (error) {
        if (signal.aborted) return;
        const { code, message: cause } = error as LegateError;
        // While a hub restarts, a proxy in front may answer anything in its place.
        const mayPass = hasConnected && (code === "not_a_hub" || (persistent && code !== "replaced"));
        if (!isTransient(error) && !mayPass) throw error;
        if (cause !== lastCause) report({ event: "waiting", cause });
        lastCause = cause;
      }
      await sleep(backoffMs(BACKOFF, failures), undefined, { signal }).catch(() => {});
    }
  } finally {
    await options.backend.close();
  }
}
