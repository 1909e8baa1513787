import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { AddressInfo } from "node:net";
import { Server as TlsServer } from "node:tls";
import { sendJson, serveHttp } from "../../a2a/bindings/http-server.ts";
import { type AgentCard, CARD_PATHS } from "../../a2a/card/model.ts";
import { serveCard, signedCard } from "../../a2a/card/serve.ts";
import { A2AError } from "../../a2a/errors.ts";
import { gatewayUrl } from "../../a2a/extension.ts";
import type { Call, Service } from "../../a2a/operations.ts";
import { JWKS_PATH, type Signer } from "../../a2a/signer.ts";
import { MAX_TOKEN_LENGTH } from "../../authority/token.ts";
import type { OutboundRules } from "../../net/address-guard.ts";
import { allowAnyOrigin } from "../../net/cors.ts";
import type { TextOrFile } from "../../net/follow-files.ts";
import { clientCertificate, type Presented } from "../../net/presented.ts";
import { followTls, serveCurrent } from "../../net/tls-files.ts";
import { LegateError } from "../error.ts";
import { FILE_LOG, readOption } from "../files.ts";
import { Verifier, type VerifierOptions } from "../guard/verifier.ts";
import { HubLink } from "../hub-link.ts";
import { type Caller, callerFrom } from "./caller.ts";
import { cardFor } from "./card.ts";
import { type ConnectOptions, dialOut } from "./connect.ts";
import type { Definition } from "./definition.ts";
import { Leases } from "./leases.ts";
import { operationsFor, serveInvoke } from "./operations.ts";
import { Runs } from "./runs.ts";
import { Security, type SecurityScheme } from "./security.ts";
import { signingKey } from "./signing-key.ts";
import { Webhooks } from "./webhooks.ts";

export interface ListenOptions extends VerifierOptions {
  /** Dial the hub, and open no port. The agent must be registered with `connect: true`. */
  connect?: boolean | ConnectOptions;
  /** Default: the port of the agent's `url`. */
  port?: number;
  /** Default: 127.0.0.1. */
  host?: string;
  /** The agent's public base URL. Default: its `url` at the hub. */
  url?: string;
  /** Serve HTTPS, with this certificate and key in PEM. A file is read again when it changes. */
  https?: { cert: TextOrFile; key: TextOrFile };
  /** The agent's own authentication, on top of the hub's token. A caller must meet any one scheme. The card declares them. */
  security?: SecurityScheme[];
  /** Also serve gRPC, on this port of the same host. `url` is its public address. */
  grpc?: { port: number; url?: string };
  /** A private P-256 key, as PEM or JWK text, for the card and for push. Default: one derived from the agent's credential, so that replicas share it. */
  signingKey?: string;
  /** The private hosts or ranges that a caller's webhook may name. Default: none. */
  outbound?: OutboundRules;
  /** How long after this process was last heard from the hub fails its direct tasks, and lets another resume its resumable ones: 1 to 3600. Default: 30. */
  leaseSeconds?: number;
  /** How long `close` waits for the running steps of resumable tasks: 0 to 3600. Default: 20. */
  graceSeconds?: number;
  /** The largest A2A request. Default: 36 MiB, which holds a file of 25 MiB. */
  maxRequestBytes?: number;
}

export interface RunningAgent {
  readonly url: string;
  /** Leaves resumable tasks to another process, fails the others that are still running, tells the hub, and stops. */
  close(): Promise<void>;
}

const baseOf = (url: string): string => url.replace(/\/\.well-known\/agent(-card)?\.json$/, "").replace(/\/+$/, "");

async function portFor(link: HubLink, { port, url }: ListenOptions): Promise<number> {
  if (port !== undefined) return port;
  const named = URL.parse(url ?? (await link.api<{ url?: string }>("GET", "me")).url ?? "")?.port;
  if (!named)
    throw new LegateError(
      "not_configured",
      `the hub has no url with a port for ${link.id}; register the agent with one, or pass a port to listen`,
    );
  return Number(named);
}

/** A connected agent's only address is its place at the gateway. */
function asConnected(link: HubLink, options: ListenOptions): ListenOptions {
  const inbound = (["port", "host", "url", "https", "grpc", "proxies"] as const).find(
    (key) => options[key] !== undefined,
  );
  if (inbound)
    throw new LegateError(
      "not_configured",
      `connect opens no port, so it cannot go with ${inbound}; leave one of the two out`,
    );
  return { ...options, port: 0, url: gatewayUrl(link.url, link.id) };
}

export async function listen(definition: Definition, given: ListenOptions): Promise<RunningAgent> {
  const link = new HubLink(given);
  const options = given.connect ? asConnected(link, given) : given;
  const leases = new Leases(link, options.leaseSeconds);
  const { graceSeconds = 20 } = options;
  if (typeof graceSeconds !== "number" || !(graceSeconds >= 0 && graceSeconds <= 3_600))
    throw new LegateError("not_configured", "graceSeconds must be a number from 0 to 3600");
  const security = new Security(options.security ?? []);
  if (options.security?.some(({ type }) => type === "mutualTLS") && !options.https && !options.proxies) {
    throw new LegateError("not_configured", "security: mutualTLS needs https, or proxies that terminate TLS");
  }
  const { https } = options;
  const certificate = https && readOption("https", () => followTls(https, FILE_LOG));
  const port = await portFor(link, options);
  const host = options.host ?? "127.0.0.1";
  const hostInUrl = host.includes(":") ? `[${host}]` : host;
  const { kid, privateKey, jwks } = await signingKey(options.signingKey, link.identity);
  const verifier = new Verifier(link, options.maxFeedAgeMs);
  const runs = new Runs(link, verifier, leases, definition);

  let local = "";
  const publicUrl = (): string => baseOf(options.url ?? verifier.self?.url ?? local);
  const signer = (): Signer => ({ issuer: publicUrl(), kid, privateKey });
  const grpc = options.grpc && { url: options.grpc.url ?? `${hostInUrl}:${options.grpc.port}` };
  const card = (which: "public" | "extended"): AgentCard =>
    cardFor(
      definition,
      {
        url: publicUrl(),
        grpc,
        hub: link.url,
        security: security.declare(link.url, verifier.self?.binding !== undefined),
      },
      which,
    );
  const webhooks = new Webhooks(options.outbound ?? { allow: [] }, signer);
  const parts = {
    definition,
    runs,
    webhooks,
    extendedCard: ({ headers }: Call) => signedCard(card("extended"), signer(), headers),
  };
  async function admit(presented: Presented, query?: URLSearchParams): Promise<Caller> {
    await security.check({ ...presented, query });
    return callerFrom(verifier, presented);
  }
  function identify(request: IncomingMessage): Promise<Caller> {
    const { headers, method, url = "/" } = request;
    const urls = (): string[] => [new URL(publicUrl()).origin + url, publicUrl() + url];
    return admit(
      { headers, method, urls, certificate: () => clientCertificate(request, options.proxies) },
      new URLSearchParams(url.split("?")[1]),
    );
  }
  const identifyOverGrpc = ({ headers, peer = {} }: Call): Promise<Caller> =>
    admit({ headers, certificate: () => clientCertificate({ socket: peer, headers }, options.proxies) });
  const { maxRequestBytes } = options;
  const replica = randomUUID();
  const service: Service = {
    maxRequestBytes,
    open: async (call) => operationsFor(parts, await (call.http ? identify(call.http) : identifyOverGrpc(call)), call),
    // Another replica may have the task, and the caller can tell by this name whether it has met them all.
    async refused(_, { reason, particulars }) {
      if (reason === "TASK_NOT_FOUND" && !options.connect) particulars.replica = replica;
    },
    explain(error) {
      console.error(error);
      return new A2AError("INTERNAL", "the agent failed; its log has the cause");
    },
  };

  async function route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    // The card says whether tokens must be bound, which the hub knows.
    if ((!options.url || options.connect) && !verifier.self) await verifier.contact();
    // A proxy in front may pass the base path on or strip it.
    const base = new URL(publicUrl()).pathname.replace(/\/$/, "");
    const url = request.url ?? "/";
    const target = url.startsWith(base) && /^($|[/?])/.test(url.slice(base.length)) ? url.slice(base.length) : url;
    const path = target.split("?")[0] as string;
    if ([...CARD_PATHS, JWKS_PATH].includes(path) && allowAnyOrigin(request, response)) return;
    if (request.method === "GET" && CARD_PATHS.includes(path))
      return serveCard(request, response, card("public"), signer());
    if (request.method === "GET" && path === JWKS_PATH)
      return sendJson(response, 200, jwks, { "cache-control": "no-cache" });
    if (request.method === "POST" && path === "/invoke")
      return serveInvoke({ service, identify, runs }, request, response);
    return serveHttp(service, request, response, target);
  }

  const limits = { maxHeaderSize: 2 * MAX_TOKEN_LENGTH, keepAliveTimeout: 72_000 };
  // A client certificate is asked for and never demanded: whether one counts is checked with each request.
  const tls = certificate && { ...certificate(), requestCert: true, rejectUnauthorized: false };
  const server = tls ? createTlsServer({ ...limits, ...tls }) : createServer(limits);
  if (certificate && server instanceof TlsServer) serveCurrent(server, certificate);
  server.on("request", (request: IncomingMessage, response: ServerResponse) => {
    route(request, response).catch((error: unknown) => response.destroy(service.explain(error)));
  });
  let grpcServer: { close(): Promise<void> } | undefined;
  let hangUp: (() => Promise<void>) | undefined;
  try {
    if (options.connect) {
      const connect = options.connect === true ? {} : options.connect;
      hangUp = await dialOut(server, publicUrl(), { link }, connect);
    } else {
      await once(server.listen(port, host), "listening");
      local = `${options.https ? "https" : "http"}://${hostInUrl}:${(server.address() as AddressInfo).port}`;
    }
    if (options.grpc) {
      const { serveGrpc } = await import("../../a2a/bindings/grpc-server.ts");
      grpcServer = await serveGrpc({ host, port: options.grpc.port, tls, certificate, maxRequestBytes }, () => service);
    }
  } catch (error) {
    verifier.close();
    server.close();
    if (error instanceof Error && "code" in error && error.code === "EADDRINUSE")
      error.message += `; stop the program that has the port, which may be another copy of ${link.id}, or use another port`;
    throw error;
  }

  return {
    get url() {
      return publicUrl();
    },
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      const hungUp = hangUp?.();
      verifier.close();
      await runs.close(graceSeconds * 1000);
      // Open streams send their last event in the next turn.
      await new Promise(setImmediate);
      server.closeAllConnections();
      await Promise.all([closed, hungUp, grpcServer?.close(), webhooks.close()]);
    },
  };
}
