import { type IncomingMessage, type Server, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { TLSSocket } from "node:tls";
import type { WebSocketServer } from "ws";
import { headerOf } from "../../../net/http.ts";
import { CONNECT_PATH, HANDSHAKE, REPLICA_PATTERN, SUBPROTOCOL } from "../../../net/tunnel/frames.ts";
import { SOCKET_OPTIONS, Tunnel } from "../../../net/tunnel/tunnel.ts";
import { authorize, problemFor } from "../../domain/access/authorize.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { recordRefusal } from "../../domain/access/refusals.ts";
import type { Connections } from "../../domain/directory/connections.ts";
import type { Services, Uses } from "../../domain/services.ts";
import { httpUrl } from "../../platform/config/fields.ts";
import { Problem } from "../../platform/problem.ts";
import { authenticateCaller } from "../http/authenticate.ts";
import { problemJson, retryHeaders, statusOf } from "../http/problems.ts";

const ROUTE = `GET ${CONNECT_PATH}`;
/** @limit Connectors: One agent may connect {MAX_REPLICAS} replicas to one node. */
const MAX_REPLICAS = 32;
const MIN_HEARTBEAT_MS = 50;

export type Upgrade = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

function handshakeProblem(
  context: Uses<"replicas">,
  caller: Caller,
  { headers }: IncomingMessage,
): Problem | undefined {
  const { id } = caller.principal;
  const refusal = authorize(caller, "hub.connect");
  if (refusal) return problemFor(refusal);
  if (!headers["sec-websocket-protocol"]?.split(",").some((name) => name.trim() === SUBPROTOCOL))
    return new Problem("invalid", "invalid_request", `this hub speaks ${SUBPROTOCOL}; use a connector of its release`);
  const replica = headerOf(headers, HANDSHAKE.replica) ?? "";
  if (!REPLICA_PATTERN.test(replica) || !httpUrl.safeParse(headers[HANDSHAKE.card]).success)
    return new Problem(
      "invalid",
      "invalid_request",
      "Legate-Replica must name the replica, and Legate-Card its card's URL",
    );
  const others = new Set(context.replicas.of(id).map((other) => other.id));
  others.delete(replica);
  if (others.size >= MAX_REPLICAS)
    return new Problem("rate_limited", "too_many_replicas", `${id} has ${MAX_REPLICAS} replicas connected already`, 5);
  return undefined;
}

/** Where connectors dial in. The request's URL is below the hub's base path. */
export function connectEndpoint(context: Services, connections: Connections): Upgrade {
  const { config, closing, log } = context;
  const heartbeat = Math.max(config.gateway.keepAlive, MIN_HEARTBEAT_MS);
  let server: Promise<WebSocketServer> | undefined;

  async function load(): Promise<WebSocketServer> {
    const { WebSocketServer } = await import("ws");
    const options = { noServer: true, clientTracking: false, handleProtocols: () => SUBPROTOCOL };
    return new WebSocketServer({ ...SOCKET_OPTIONS, ...options }).on("headers", (lines) =>
      lines.push(`${HANDSHAKE.heartbeat}: ${heartbeat}`),
    );
  }

  async function admit(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    // RFC 6455 §10.2: any page can make a browser dial, and the browser would present its client certificate.
    if (request.headers.origin !== undefined)
      return refuseUpgrade(socket, new Problem("forbidden", "browser", "a browser cannot connect as an agent"));
    const mayRecord = (id: string): boolean => context.limits.refusals.allows("connection", id);
    const caller = await authenticateCaller(context, request, { route: ROUTE, mayRecord, tokenOnly: true });
    server ??= load();
    const sockets = await server;
    // Nothing is awaited from here until the replica is counted.
    if (closing.aborted)
      return refuseUpgrade(socket, new Problem("unavailable", "unavailable", "the hub is shutting down"));
    const { principal, claims } = caller;
    const problem = handshakeProblem(context, caller, request);
    if (problem) {
      const refusal = { actor: principal.id, claims, route: ROUTE, rule: problem.rule, reason: problem.message };
      if (mayRecord(principal.id)) await recordRefusal(context, refusal);
      return refuseUpgrade(socket, problem);
    }
    const named = (name: string): string => headerOf(request.headers, name) as string;
    const replica = {
      agent: principal.id,
      epoch: principal.epoch,
      id: named(HANDSHAKE.replica),
      cardUrl: named(HANDSHAKE.card),
      keeper: headerOf(request.headers, HANDSHAKE.keeper),
    };
    sockets.handleUpgrade(request, socket, head, (opened) => {
      const tunnel = new Tunnel(opened, socket, heartbeat);
      tunnel.isLeaving = named(HANDSHAKE.leaving) === "true";
      connections.add({ ...replica, tunnel }, claims);
    });
  }

  return (request, socket, head) => {
    socket.on("error", () => socket.destroy());
    admit(request, socket, head).catch((err: unknown) => {
      if (err instanceof Problem) return refuseUpgrade(socket, err);
      if (!closing.aborted) log.error({ err }, "a connector could not be let in");
      refuseUpgrade(socket, new Problem("unavailable", "unavailable", "the hub failed; its log has the cause"));
    });
  };
}

/**
 * Node drops the headers past its own limit, and a request without them could be framed otherwise.
 * @limit Requests: A request with `Upgrade` has at most {MAX_HEADERS} headers.
 */
const MAX_HEADERS = 500;

/**
 * Once a server listens for upgrades, Node gives it every request that offers one, such as the `h2c` of Java's client.
 * RFC 9110 §7.8 lets a server ignore the offer, so the request is read again without it.
 */
export function declineUpgrade(server: Server, request: IncomingMessage, socket: Duplex, head: Buffer): void {
  const { method, url, httpVersion, rawHeaders } = request;
  if (rawHeaders.length > 2 * MAX_HEADERS) {
    socket.on("error", () => socket.destroy());
    refuseUpgrade(
      socket,
      new Problem("headers_too_large", "invalid_request", `the request has more than ${MAX_HEADERS} headers`),
    );
    return;
  }
  const lines = rawHeaders.flatMap((name, at) =>
    at % 2 === 0 && name.toLowerCase() !== "upgrade" ? `${name}: ${rawHeaders[at + 1]}\r\n` : [],
  );
  const written = `${method} ${url} HTTP/${httpVersion}\r\n${lines.join("")}\r\n`;
  socket.unshift(Buffer.concat([Buffer.from(written, "latin1"), head]));
  server.emit(socket instanceof TLSSocket ? "secureConnection" : "connection", socket);
}

function refuseUpgrade(socket: Duplex, problem: Problem): void {
  const status = statusOf(problem);
  const body = problemJson(problem);
  const headers = {
    ...retryHeaders(problem),
    "content-type": "application/problem+json",
    "content-length": Buffer.byteLength(body),
    connection: "close",
  };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines.join("")}\r\n${body}`, () => socket.destroy());
}
