import { setMaxListeners } from "node:events";
import type { Socket } from "node:net";
import Fastify, { type FastifyInstance } from "fastify";
import { destination, pino } from "pino";
import { MAX_TOKEN_LENGTH } from "../authority/token.ts";
import { apiRoutes } from "./api/index.ts";
import { Problem, sendProblem } from "./api/problem.ts";
import { applyPrincipals } from "./apply-principals.ts";
import { ConfigError, checkConfig, describeFault, type HubConfig } from "./config.ts";
import type { Context } from "./context.ts";
import { sweepExpired } from "./delegation/end.ts";
import { healthRoutes } from "./health.ts";
import { loadKeys } from "./keys/index.ts";
import { oauthRoutes } from "./oauth/routes.ts";
import { openStore } from "./store/index.ts";

const MAX_BODY_BYTES = 1024 * 1024;
/** How long requests that are under way get to finish at shutdown. */
const DRAIN_MS = 5_000;

/** A running hub. */
export interface Hub {
  /** The public base URL, which is also the issuer of its tokens. */
  url: string;
  /** Lets requests that are under way finish, then stops. */
  close(): Promise<void>;
}

function createApp(context: Context): FastifyInstance {
  const basePath = new URL(context.config.url).pathname.replace(/\/$/, "");
  const app = Fastify({
    bodyLimit: MAX_BODY_BYTES,
    requestTimeout: 60_000,
    http: { maxHeaderSize: 2 * MAX_TOKEN_LENGTH },
    routerOptions: { maxParamLength: 400 },
    frameworkErrors: (error, _, reply) =>
      void sendProblem(
        reply,
        new Problem(error.statusCode ?? 400, "invalid_request", "the URL is malformed or too long"),
      ),
    // A proxy in front may pass the base path on or strip it.
    rewriteUrl: ({ url = "/" }) => (basePath && url.startsWith(`${basePath}/`) ? url.slice(basePath.length) : url),
  });
  app.setNotFoundHandler((_, reply) => sendProblem(reply, new Problem(404, "not_found", "the hub has no such route")));
  healthRoutes(app, context);
  app.register((door) => oauthRoutes(door, context));
  app.register((door) => apiRoutes(door, context), { prefix: "/api/v1" });
  return app;
}

/** Returns what closes idle connections. Node's own call leaves those that have yet to send a first request. */
function idleCloser({ server }: FastifyInstance): () => void {
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  return () => {
    server.closeIdleConnections();
    for (const socket of sockets) if (socket.bytesRead === 0) socket.destroy();
  };
}

/** Runs a job at the start, on each notice and on a timer, until shutdown. A failure is tried again at the next turn. */
async function keepDoing(
  { store, closing, log }: Context,
  topic: string,
  everyMs: number,
  job: () => Promise<void>,
): Promise<void> {
  for await (const _ of store.watch(topic, everyMs, closing)) {
    await job().catch((error: unknown) => log.error({ err: error, job: topic }, "a background job failed"));
  }
}

/**
 * Starts a hub, whether or not its agents are up.
 * @throws ConfigError if the settings are wrong.
 */
export async function startHub(settings: HubConfig): Promise<Hub> {
  const checked = checkConfig(settings);
  if ("faults" in checked) throw new ConfigError(checked.faults.map(describeFault).join("\n"));
  const { config } = checked;
  const log = pino({ level: config.log }, destination(2));
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);

  const store = await openStore(config.database);
  let app: FastifyInstance;
  let context: Context;
  let closeIdle: () => void;
  try {
    context = { config, store, keys: await loadKeys(store, config.url), log, closing: closing.signal };
    await applyPrincipals(context);
    app = createApp(context);
    closeIdle = idleCloser(app);
    await app.listen(config.listen);
  } catch (error) {
    await store.close();
    throw error;
  }
  const jobs = [keepDoing(context, "expiry", 500, () => sweepExpired(store))];
  log.info({ url: config.url }, "the hub is listening");

  async function close(): Promise<void> {
    closing.abort(new Error("the hub is shutting down"));
    const idle = setInterval(closeIdle, 20);
    const cutOff = setTimeout(() => app.server.closeAllConnections(), DRAIN_MS);
    await Promise.all([app.close(), ...jobs]);
    clearInterval(idle);
    clearTimeout(cutOff);
    await store.close();
  }
  let closed: Promise<void> | undefined;
  return { url: config.url, close: () => (closed ??= close()) };
}
