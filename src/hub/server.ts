import { once, setMaxListeners } from "node:events";
import { createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import Fastify, { type FastifyInstance } from "fastify";
import { MAX_TOKEN_LENGTH } from "../authority/token.ts";
import { CONNECT_PATH } from "../net/tunnel/frames.ts";
import { apiRoutes } from "./api/index.ts";
import { applyPrincipals } from "./apply-principals.ts";
import { type Config, ConfigError, checkConfig, describeFault, type HubConfig } from "./config.ts";
import { consoleRoutes } from "./console.ts";
import type { Context } from "./context.ts";
import { retentionJob } from "./data/retention.ts";
import { announceApprovals } from "./delegation/announce.ts";
import { APPROVALS } from "./delegation/approvals.ts";
import { sweepExpired } from "./delegation/end.ts";
import { reloadPolicies } from "./delegation/policy/in-force.ts";
import { lapseJob } from "./delegation/task-leases.ts";
import { sweepOverdue } from "./delegation/votes.ts";
import { cardJob } from "./directory/cards.ts";
import { declineUpgrade, type Gateway, gatewayRoutes, startGateway } from "./gateway/index.ts";
import { healthRoutes } from "./health.ts";
import { type Job, keepDoing } from "./jobs.ts";
import { sealJob } from "./journal/seal.ts";
import { keyJob } from "./key-rotation.ts";
import { loadKeys } from "./keys/index.ts";
import { Limits } from "./limits/index.ts";
import { shedOverload } from "./limits/shed.ts";
import { mcpRoutes } from "./mcp/routes.ts";
import { applyPeers, meshJobs, meshRoutes } from "./mesh/index.ts";
import { watchCommits } from "./monitoring/commits.ts";
import { openLog } from "./monitoring/log.ts";
import { Metrics } from "./monitoring/metrics.ts";
import { watchRequests } from "./monitoring/requests.ts";
import { metricsRoute } from "./monitoring/scrape.ts";
import { startTracing } from "./monitoring/start-tracing.ts";
import type { Tracing } from "./monitoring/tracing.ts";
import { LEASE_MS, Lease } from "./nodes.ts";
import { sweepSignIns } from "./oauth/consent/grants.ts";
import { applyProviders } from "./oauth/providers/users.ts";
import { oauthRoutes } from "./oauth/routes.ts";
import { sweepUsed } from "./oauth/single-use.ts";
import { tlsOf } from "./presented.ts";
import { Problem } from "./problem.ts";
import { sendProblem } from "./send-problem.ts";
import { isPostgres, openStore } from "./store/index.ts";

const MAX_BODY_BYTES = 1024 * 1024;
/** How long requests that are under way get to finish at shutdown. */
const DRAIN_MS = 5_000;

/** A running hub. */
export interface Hub {
  /** The public base URL, which is also the issuer of its tokens. */
  url: string;
  /**
   * Reads the policy folder again.
   * @throws ConfigError if a file is bad. The old set then stays in force.
   */
  reloadPolicies(): Promise<void>;
  /** Lets requests that are under way finish, then stops. */
  close(): Promise<void>;
}

async function usePolicies(context: Context): Promise<void> {
  const set = await reloadPolicies(context);
  if ("faults" in set) throw new ConfigError(set.faults.join("\n"));
}

/** A start that is bound to fail must not first apply its principals and policies to the nodes that are running. */
async function refuseIfTaken(address: Config["listen"]): Promise<void> {
  const probe = createServer((socket) => socket.destroy()).listen(address);
  await once(probe, "listening");
  await once(probe.close(), "close");
}

function transportOf(config: Config): object {
  const maxHeaderSize = 2 * MAX_TOKEN_LENGTH;
  const tls = tlsOf(config);
  return tls ? { https: { ...tls, maxHeaderSize } } : { http: { maxHeaderSize } };
}

function below(basePath: string, url: string): string {
  if (url.startsWith(`${basePath}/`)) return url.slice(basePath.length);
  return url === basePath || url.startsWith(`${basePath}?`) ? `/${url.slice(basePath.length)}` : url;
}

function createApp(context: Context, gateway: Gateway): FastifyInstance {
  const basePath = new URL(context.config.url).pathname.replace(/\/$/, "");
  const app = Fastify({
    bodyLimit: MAX_BODY_BYTES,
    requestTimeout: 60_000,
    ...transportOf(context.config),
    routerOptions: { maxParamLength: 400 },
    frameworkErrors: (error, _, reply) =>
      void sendProblem(
        reply,
        new Problem(error.statusCode ?? 400, "invalid_request", "the URL is malformed or too long"),
      ),
    // A proxy in front may pass the base path on or strip it.
    rewriteUrl: ({ url = "/" }) => (basePath ? below(basePath, url) : url),
  });
  watchRequests(app, context);
  app.setNotFoundHandler((_, reply) => sendProblem(reply, new Problem(404, "not_found", "the hub has no such route")));
  metricsRoute(app, context, gateway.relays);
  healthRoutes(app, context);
  shedOverload(app, context.limits.overload);
  app.register((door) => oauthRoutes(door, context));
  app.register((door) => gatewayRoutes(door, context, gateway.relays));
  app.register((door) => mcpRoutes(door, context, gateway.relays));
  app.register((door) => apiRoutes(door, context, gateway.relays), { prefix: "/api/v1" });
  app.register((door) => meshRoutes(door, context), { prefix: "/mesh" });
  app.register((door) => consoleRoutes(door, basePath));
  app.server.on("upgrade", (request, socket, head) => {
    const url = below(basePath, request.url ?? "/");
    if (url === CONNECT_PATH) gateway.connect(Object.assign(request, { url }), socket, head);
    else declineUpgrade(app.server, request, socket, head);
  });
  return app;
}

/** Returns what closes idle connections. Node's own call leaves those that have yet to send a first request. */
function idleCloser({ server }: FastifyInstance): () => void {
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

/**
 * Starts a hub, whether or not its agents are up.
 * @throws ConfigError if the settings are wrong.
 */
export async function startHub(settings: HubConfig): Promise<Hub> {
  const checked = checkConfig(settings);
  if ("faults" in checked) throw new ConfigError(checked.faults.map(describeFault).join("\n"));
  const { config } = checked;
  const log = openLog(config.log);
  const metrics = new Metrics();
  const [leaving, closing] = [new AbortController(), new AbortController()];
  setMaxListeners(0, closing.signal);

  const store = await openStore(config.database, {
    exclusive: true,
    listening: true,
    onCommit: watchCommits(metrics, log),
  });
  let app: FastifyInstance;
  let context: Context;
  let peerJobs: Job[];
  let closeIdle: () => void;
  let gateway: Gateway | undefined;
  let tracing: Tracing | undefined;
  try {
    await refuseIfTaken(config.listen);
    const keys = await loadKeys(store, config, log);
    const lease = new Lease(store, !isPostgres(config.database));
    log.setBindings({ node: lease.node });
    tracing = await startTracing(config.tracing, lease.node, log);
    await lease.renew();
    const limits = new Limits(config.limits, store, log);
    context = {
      config,
      limits,
      store,
      keys,
      node: lease.node,
      lease,
      log,
      metrics,
      tracer: tracing?.tracer,
      leaving: leaving.signal,
      closing: closing.signal,
    };
    await usePolicies(context);
    await applyPrincipals(context);
    await applyProviders(context);
    await applyPeers(context);
    peerJobs = await meshJobs(context);
    gateway = await startGateway(context);
    app = createApp(context, gateway);
    closeIdle = idleCloser(app);
    await app.listen(config.listen);
  } catch (error) {
    await gateway?.close();
    await Promise.all([store.close(), tracing?.close()]);
    throw error;
  }
  const jobs: Job[] = [
    { topic: "lease", everyMs: LEASE_MS / 4, run: () => context.lease.renew() },
    { topic: "expiry", everyMs: 500, run: () => sweepExpired(store) },
    { topic: "deadlines", everyMs: 500, run: () => sweepOverdue(store) },
    { topic: APPROVALS, everyMs: 500, run: () => announceApprovals(context) },
    { topic: "replay cache", everyMs: 10_000, run: () => sweepUsed(store) },
    lapseJob(context),
    keyJob(context),
    { topic: "sign-ins", everyMs: 10_000, run: () => sweepSignIns(context) },
    cardJob(context),
    sealJob(context),
    retentionJob(context),
    ...gateway.jobs,
    ...peerJobs,
  ];
  context.limits.overload.watch(closing.signal);
  const working = jobs.map((job) => keepDoing(context, job));
  log.info({ url: config.url }, "the hub is listening");

  async function close(): Promise<void> {
    leaving.abort(new Error("the hub is shutting down"));
    // A load balancer needs this long to notice.
    if (config.shutdown.delay > 0) await sleep(config.shutdown.delay);
    closing.abort(leaving.signal.reason);
    const idle = setInterval(closeIdle, 20);
    const cutOff = setTimeout(() => app.server.closeAllConnections(), DRAIN_MS);
    await Promise.all([app.close(), Promise.all(working).then(() => gateway?.close())]);
    await context.lease.leave().catch(() => {});
    clearInterval(idle);
    clearTimeout(cutOff);
    await Promise.all([store.close(), tracing?.close()]);
  }
  let closed: Promise<void> | undefined;
  return { url: config.url, reloadPolicies: () => usePolicies(context), close: () => (closed ??= close()) };
}
