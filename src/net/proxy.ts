import type { Socket } from "node:net";
import ipaddr from "ipaddr.js";
import { buildConnector, Client } from "undici";
import { bare, inRange } from "./ranges.ts";
import { variable } from "./variable.ts";

/** Which connections go through the proxy that the environment names, and the tunnel that takes them there. */

/** @limit Requests: An outbound proxy has {TUNNEL_MS} to open a tunnel. */
const TUNNEL_MS = 10_000;

/** No tunnel was opened, so nothing was sent. The message never holds the proxy's credentials. */
class ProxyFailed extends Error {
  override name = "ProxyFailed";
  readonly code = "PROXY_FAILED";
}

export interface OutboundProxy {
  origin: string;
  /** `user:password`, for Basic authentication. */
  credentials?: string;
}

interface Destination {
  protocol: string;
  hostname: string;
  port: string;
  /** The name that `hostname` was resolved from, if it is an address. */
  servername?: string | null;
}

type Environment = Record<string, string | undefined>;

const setting = (name: string, env: Environment): string =>
  (variable(name.toLowerCase(), env) || variable(name, env) || "").trim();

const portOf = ({ protocol, port }: Destination): number => Number(port) || (protocol === "https:" ? 443 : 80);

/** At the proxy, these would mean the proxy's own machine. */
function isThisMachine(host: string): boolean {
  if (!ipaddr.isValid(host)) return /(^|\.)localhost$/.test(host);
  return ["loopback", "unspecified"].includes(ipaddr.process(host).range());
}

function exempts(entry: string, host: string, port: number): boolean {
  const [, name = entry, only] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (only && Number(only) !== port) return false;
  if (name === "*") return true;
  if (ipaddr.isValid(host)) return inRange(ipaddr.process(host), name);
  return `.${host}`.endsWith(`.${bare(name).replace(/^\*?\./, "")}`);
}

function parseProxy(name: string, value: string): OutboundProxy {
  try {
    const { protocol, origin, username, password } = new URL(value.includes("://") ? value : `http://${value}`);
    const credentials = username || password ? decodeURIComponent(`${username}:${password}`) : undefined;
    if (protocol === "http:" || protocol === "https:") return { origin, credentials };
  } catch {
    // The parser's own error carries the value.
  }
  throw new ProxyFailed(`${name} must be an http:// or https:// URL, with its user name and password percent-encoded`);
}

const variableFor = ({ protocol }: Destination): string => (protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY");

export function isProxied(destination: Destination, env: Environment = process.env): boolean {
  if (!setting(variableFor(destination), env)) return false;
  const entries = setting("NO_PROXY", env).match(/[^\s,]+/g) ?? [];
  const isDirect = (host: string): boolean =>
    isThisMachine(host) || entries.some((entry) => exempts(entry, host, portOf(destination)));
  const { hostname, servername } = destination;
  return ![hostname, servername || hostname].map(bare).some(isDirect);
}

/** Undefined where the connection is direct. A variable that cannot be read is an error, and never means "direct". */
export function proxyFor(destination: Destination, env: Environment = process.env): OutboundProxy | undefined {
  const name = variableFor(destination);
  return isProxied(destination, env) ? parseProxy(name, setting(name, env)) : undefined;
}

async function openTunnel({ origin, credentials }: OutboundProxy, destination: Destination): Promise<Socket> {
  const host = destination.hostname.replace(/^\[|\]$/g, "");
  const authority = `${host.includes(":") ? `[${host}]` : host}:${portOf(destination)}`;
  const headers: Record<string, string> = { host: authority };
  if (credentials) headers["proxy-authorization"] = `Basic ${Buffer.from(credentials).toString("base64")}`;
  // Otherwise undici would check an HTTPS proxy's certificate against the `host` header.
  const dial = buildConnector({ timeout: TUNNEL_MS });
  const connect: buildConnector.connector = (options, callback) =>
    dial({ ...options, servername: undefined }, callback);
  const client = new Client(origin, { connect, headersTimeout: TUNNEL_MS });
  try {
    const { socket, statusCode } = await client.connect({ path: authority, headers });
    if (statusCode >= 200 && statusCode < 300) return socket as Socket;
    socket.on("error", () => {}).destroy();
    throw new Error(`it answered HTTP ${statusCode}`);
  } catch (error) {
    const { message, code } = error as NodeJS.ErrnoException;
    throw new ProxyFailed(`the proxy ${origin} opened no tunnel to ${authority}: ${message || code}`);
  } finally {
    void client.destroy();
  }
}

/**
 * Makes a connector go through the proxy, where there is one. TLS is then `direct`'s own, inside the tunnel. It is a
 * connector and no `ProxyAgent`, so that the address guard, WebSockets and Node's HTTP client can share it.
 */
export function throughProxy(direct: buildConnector.connector): buildConnector.connector {
  async function connect(...[options, callback]: Parameters<buildConnector.connector>): Promise<void> {
    const proxy = proxyFor(options);
    if (!proxy) return direct(options, callback);
    const httpSocket = await openTunnel(proxy, options);
    if (options.protocol !== "https:") return callback(null, httpSocket);
    try {
      direct({ ...options, httpSocket }, callback);
    } catch (error) {
      httpSocket.destroy();
      throw error;
    }
  }
  return (options, callback) => void connect(options, callback).catch((error: Error) => callback(error, null));
}
