import type { Socket } from "node:net";
import { Server as TlsServer } from "node:tls";
import Fastify, { type FastifyInstance } from "fastify";
import { MAX_TOKEN_LENGTH } from "../../../authority/token.ts";
import { allowAnyOrigin } from "../../../net/cors.ts";
import { serveCurrent } from "../../../net/tls-files.ts";
import { CONNECT_PATH } from "../../../net/tunnel/frames.ts";
import { checkEngine } from "../../domain/policy/in-force.ts";
import type { Services, Uses } from "../../domain/services.ts";
import type { Config } from "../../platform/config/schema.ts";
import { journalHead } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import { apiRoutes } from "../api/index.ts";
import { declineUpgrade } from "../connect/upgrade.ts";
import { consoleRoutes } from "../console/routes.ts";
import { meshRoutes } from "../federation/routes.ts";
import type { Gateway } from "../gateway/index.ts";
import { gatewayRoutes } from "../gateway/routes.ts";
import { mcpRoutes } from "../mcp/routes.ts";
import { notFoundPage } from "../oauth/pages/error-page.ts";
import { oauthRoutes } from "../oauth/routes.ts";
import { proxyRoutes } from "../proxy/routes.ts";
import { shedOverload } from "./load-shedding.ts";
import { metricsRoute } from "./metrics.ts";
import { watchRequests } from "./observe.ts";
import { kindOf, sendProblem } from "./problems.ts";
import { tlsOf } from "./request.ts";

/** The hub's HTTP server, with every endpoint on it. */

/** @limit Requests: A body at the API or at `/mesh` is at most {MAX_BODY_BYTES}. */
const MAX_BODY_BYTES = 1024 * 1024;

/** The metadata, the key set and the agents' cards, which a web page may read. */
const PUBLIC_DOCUMENT = /^\/(\.well-known\/|agents\/[^/?]+\/\.well-known\/agent(-card)?\.json($|\?))/;

function transportOf(config: Config): object {
  const maxHeaderSize = 2 * MAX_TOKEN_LENGTH;
  const tls = tlsOf(config);
  return tls ? { https: { ...tls, maxHeaderSize } } : { http: { maxHeaderSize } };
}

function below(basePath: string, url: string): string {
  if (url.startsWith(`${basePath}/`)) return url.slice(basePath.length);
  return url === basePath || url.startsWith(`${basePath}?`) ? `/${url.slice(basePath.length)}` : url;
}

/** What an operator's tools ask: is it alive, and is it ready. */
function healthRoutes(
  app: FastifyInstance,
  { store, keys, lease, leaving }: Uses<"store" | "keys" | "lease" | "leaving">,
): void {
  app.get("/healthz", () => ({ status: "alive" }));
  app.get("/readyz", async (_, reply) => {
    try {
      leaving.throwIfAborted();
      // Renewing the lease is a write, so this also tells of a database that can only be read.
      if (lease.fault !== undefined || !lease.isHeld)
        throw new Error(lease.fault ?? "this node's writes are not getting through");
      const full = store.diskFull();
      if (full !== undefined) throw new Error(full);
      await journalHead(store);
      await checkEngine(store);
      await keys.checkEncryptionKey(store);
      return { status: "ready" };
    } catch (error) {
      return reply.code(503).send({ status: "not ready", cause: (error as Error).message });
    }
  });
}

export function createApp(context: Services, gateway: Gateway): FastifyInstance {
  const basePath = new URL(context.config.url).pathname.replace(/\/$/, "");
  const app = Fastify({
    bodyLimit: MAX_BODY_BYTES,
    requestTimeout: 60_000,
    ...transportOf(context.config),
    routerOptions: { maxParamLength: 400 },
    frameworkErrors: (error, _, reply) =>
      void sendProblem(
        reply,
        new Problem(kindOf(error.statusCode ?? 400), "invalid_request", "the URL is malformed or too long"),
      ),
    // A proxy in front may pass the base path on or strip it.
    rewriteUrl: ({ url = "/" }) => (basePath ? below(basePath, url) : url),
  });
  if (app.server instanceof TlsServer) serveCurrent(app.server, context.tls);
  // Fastify's own JSON parser has no limits, and would run even for a route that does not exist.
  app.removeContentTypeParser("application/json");
  watchRequests(app, context);
  app.addHook("onRequest", ({ url, raw }, reply, done) => {
    if (PUBLIC_DOCUMENT.test(url) && allowAnyOrigin(raw, reply.raw)) reply.hijack();
    done();
  });
  app.setNotFoundHandler(({ headers }, reply) =>
    headers["sec-fetch-dest"] === "document"
      ? notFoundPage(reply, context.config.url)
      : sendProblem(reply, new Problem("not_found", "not_found", "the hub has no such route")),
  );
  if (!context.config.metrics) metricsRoute(app, context, gateway.relays);
  healthRoutes(app, context);
  shedOverload(app, context.limits.overload);
  app.register((scope) => oauthRoutes(scope, context));
  app.register((scope) => gatewayRoutes(scope, context, gateway.relays));
  app.register((scope) => mcpRoutes(scope, context, gateway.relays));
  app.register((scope) => proxyRoutes(scope, context));
  app.register((scope) => apiRoutes(scope, context, gateway.relays), { prefix: "/api/v1" });
  app.register((scope) => meshRoutes(scope, context), { prefix: "/mesh" });
  app.register((scope) => consoleRoutes(scope, basePath));
  app.server.on("upgrade", (request, socket, head) => {
    const url = below(basePath, request.url ?? "/");
    if (url === CONNECT_PATH) gateway.connect(Object.assign(request, { url }), socket, head);
    else declineUpgrade(app.server, request, socket, head);
  });
  return app;
}

/** Returns what closes idle connections. Node's own call leaves those that have yet to send a first request. */
export function idleCloser({ server }: FastifyInstance): () => void {
  const sockets = new Set<Socket>();
  function forget(this: Socket): void {
    sockets.delete(this);
  }
  for (const event of ["connection", "secureConnection"])
    server.on(event, (socket: Socket) => sockets.has(socket) || sockets.add(socket.on("close", forget)));
  return () => {
    server.closeIdleConnections();
    for (const socket of sockets) if (socket.bytesRead === 0) socket.destroy();
  };
}
