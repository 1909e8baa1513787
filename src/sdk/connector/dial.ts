import type { IncomingMessage } from "node:http";
import { readBody } from "../../net/body.ts";
import { headerOf, withDpopProof } from "../../net/http.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { proxyAgent } from "../../net/node-agent.ts";
import { isProxied } from "../../net/proxy.ts";
import type { Tls } from "../../net/tls-files.ts";
import { CONNECT_PATH, HANDSHAKE, SUBPROTOCOL } from "../../net/tunnel/frames.ts";
import { type Server, SOCKET_OPTIONS, Tunnel } from "../../net/tunnel/tunnel.ts";
import { LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import type { KeptReplies } from "./kept-replies.ts";

const HANDSHAKE_MS = 10_000;
const HEARTBEAT_MS = { least: 50, most: 60_000 };

interface DialOptions {
  link: HubLink;
  replica: string;
  cardUrl: string;
  backend: Server & { kept?: KeptReplies };
  /** It comes only to hand over the replies that it keeps. */
  isLeaving?: boolean;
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
  const { replica, cardUrl, backend, isLeaving } = options;
  const headers = {
    ...credentials,
    [HANDSHAKE.replica]: replica,
    [HANDSHAKE.card]: cardUrl,
    ...(backend.kept && { [HANDSHAKE.keeper]: backend.kept.id }),
    ...(isLeaving && { [HANDSHAKE.leaving]: "true" }),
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
      socket.once("open", () => resolve(new Tunnel(socket, reply.socket, heartbeat, backend)));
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
