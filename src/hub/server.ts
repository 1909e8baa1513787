import { randomUUID } from "node:crypto";
import { once, setMaxListeners } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import { followTlsFrom } from "../net/tls-files.ts";
import { warnOfDestinations } from "./domain/approvals/check-destinations.ts";
import { approvalSenders } from "./domain/approvals/senders.ts";
import { sweepOverdue } from "./domain/approvals/votes.ts";
import { sinkJobs } from "./domain/audit/sinks.ts";
import { sweepCounters } from "./domain/budgets/counters.ts";
import { forwardedJob } from "./domain/calls/connected/forward.ts";
import { CallsInFlight } from "./domain/calls/in-flight.ts";
import { callJobs } from "./domain/calls/jobs.ts";
import { mcpJobs } from "./domain/calls/mcp/jobs.ts";
import { McpState } from "./domain/calls/mcp/state.ts";
import { recheckJobs } from "./domain/credentials/providers/recheck.ts";
import { applyProviders } from "./domain/credentials/providers/users.ts";
import { sweepUsed } from "./domain/credentials/replay-cache.ts";
import { sweepSignIns } from "./domain/credentials/sweep.ts";
import { workloadKeysJob } from "./domain/credentials/workload/keys.ts";
import { ENDINGS, finishRevocations, sweepExpired } from "./domain/delegation/end.ts";
import { REVOCATIONS } from "./domain/delegation/revocations.ts";
import { applyPrincipals } from "./domain/directory/apply-config.ts";
import { cardJob } from "./domain/directory/cards.ts";
import { maskingJob } from "./domain/directory/masking.ts";
import { Replicas } from "./domain/directory/replicas.ts";
import { applyPeers } from "./domain/federation/apply-config.ts";
import { FEDERATED } from "./domain/federation/federated.ts";
import { issueReceipts } from "./domain/federation/issue-receipts.ts";
import { offersJob } from "./domain/federation/peer-agents.ts";
import { storedPeers } from "./domain/federation/peers.ts";
import { receiptSender } from "./domain/federation/send-receipts.ts";
import { startPolicies } from "./domain/policy/in-force.ts";
import { interruptedMentionsJob } from "./domain/rooms/mention-records.ts";
import type { Services } from "./domain/services.ts";
import { lapseJob } from "./domain/tasks/direct.ts";
import { nodeCallJob } from "./domain/tasks/node-rpc.ts";
import { loosePartsJob } from "./domain/tasks/parts.ts";
import { pushSender } from "./domain/tasks/push.ts";
import { usageJob } from "./domain/usage/rollup.ts";
import { type Gateway, startGateway } from "./endpoints/gateway/index.ts";
import { createApp, idleCloser } from "./endpoints/http/app.ts";
import { serveMetrics } from "./endpoints/http/metrics.ts";
import { keyJob } from "./maintenance/key-rotation.ts";
import { type Reloaded, reload as reloadHub } from "./maintenance/reload.ts";
import { retentionJob } from "./maintenance/retention.ts";
import { policyWatchJobs } from "./maintenance/watch-policies.ts";
import { Drain } from "./platform/cluster/drain.ts";
import { LEASE_MS, Lease } from "./platform/cluster/lease.ts";
import { allSteps, type Job, runJobs } from "./platform/cluster/scheduler.ts";
import { sourceOf } from "./platform/config/file.ts";
import { type Config, ConfigError, configOf, type HubConfig } from "./platform/config/schema.ts";
import { sweepRecords } from "./platform/idempotency/records.ts";
import { sealJob } from "./platform/journal/seal.ts";
import { loadKeys } from "./platform/keys/index.ts";
import { Limits } from "./platform/limits/index.ts";
import { openLog, watchCommits } from "./platform/monitoring/log.ts";
import { Metrics } from "./platform/monitoring/metrics.ts";
import { startTracing, type Tracing } from "./platform/monitoring/tracing.ts";
import { outboxJob } from "./platform/outbox/deliver.ts";
import { isPostgres, openStore } from "./platform/store/index.ts";

/** How long requests that are still open after the drain get to finish. */
const LAST_REQUESTS_MS = 5_000;

/** A running hub. */
export interface Hub {
  /** The public base URL, which is also the issuer of its tokens. */
  url: string;
  /**
   * Puts the principals and the policies of `settings` in force, all or nothing. By default it reads the config file
   * again, if the hub was started with just what `loadConfig` gave, and otherwise only the policy folder.
   * @throws ConfigError if the settings or a policy are bad. Nothing has then changed.
   */
  reload(settings?: HubConfig): Promise<Reloaded>;
  /**
   * Reads the policy folder again, and leaves the principals as they are.
   * @throws ConfigError if a file is bad. The old set then stays in force.
   */
  reloadPolicies(): Promise<void>;
  /** Takes no new work, waits up to `shutdown.timeout` for the answers that are due, then stops. */
  close(): Promise<void>;
}

function throwFaults<T extends object>(loaded: T): Exclude<T, { faults: string[] }> {
  if ("faults" in loaded) throw new ConfigError((loaded.faults as string[]).join("\n"));
  return loaded as Exclude<T, { faults: string[] }>;
}

/** A start that is bound to fail must not first apply its principals and policies to the nodes that are running. */
async function refuseIfTaken(address: Config["listen"]): Promise<void> {
  const probe = createServer((socket) => socket.destroy()).listen(address);
  await once(probe, "listening");
  await once(probe.close(), "close");
}

/** All that a node does in the background, beside the gateway's own jobs. */
async function jobsOf(context: Services): Promise<Job[]> {
  const { store, keys, config, lease, limits } = context;
  // A former peer counts, since it may still be owed receipts.
  const federates = (await storedPeers(store)).length > 0;
  return [
    { topic: "lease", everyMs: LEASE_MS / 4, run: () => lease.renew() },
    { topic: "expiry", everyMs: 500, run: () => allSteps(sweepExpired(store), sweepOverdue(store)) },
    { topic: REVOCATIONS, everyMs: 1_000, run: () => finishRevocations(store, context.closing) },
    { topic: "sign-ins", everyMs: 10_000, run: () => allSteps(sweepSignIns(context), sweepUsed(store)) },
    { topic: "idempotency keys", everyMs: 60_000, run: () => sweepRecords(store) },
    { topic: "budgets", everyMs: 60_000, run: () => sweepCounters(store) },
    { topic: "refusals", everyMs: 2_000, run: async () => limits.refusals.sweep() },
    outboxJob(context, [pushSender(context), receiptSender(context), ...approvalSenders(context)]),
    lapseJob(context),
    interruptedMentionsJob(context),
    ...recheckJobs(context),
    loosePartsJob(store),
    ...callJobs(context),
    ...mcpJobs(context),
    nodeCallJob(context),
    forwardedJob(context),
    keyJob(context),
    ...config.workloadIssuers.map((issuer) => workloadKeysJob(issuer, context.closing)),
    ...policyWatchJobs(context),
    cardJob(context),
    maskingJob(store, keys),
    sealJob(context),
    ...(await sinkJobs(context)),
    retentionJob(context),
    usageJob(context),
    ...(federates ? [{ topic: FEDERATED, alsoOn: ENDINGS, everyMs: 500, run: () => issueReceipts(context) }] : []),
    ...config.peers.filter(({ outbound }) => outbound).map((peer) => offersJob(context, peer)),
  ];
}

/**
 * Starts a hub, whether or not its agents are up. Its files may be older than the database, so a start removes no
 * policy, and brings back no principal that is disabled or removed. With `reload` it does both, as the files say.
 * @throws ConfigError if the settings are wrong.
 */
export async function startHub(settings: HubConfig, { reload = false }: { reload?: boolean } = {}): Promise<Hub> {
  const config = configOf(settings);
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
  let context: Services;
  let jobs: Job[];
  let closeIdle: () => void;
  let gateway: Gateway | undefined;
  let metricsApp: FastifyInstance | undefined;
  let tracing: Tracing | undefined;
  try {
    await refuseIfTaken(config.listen);
    if (config.metrics) await refuseIfTaken(config.metrics.listen);
    const keys = await loadKeys(store, config, log);
    const node = randomUUID();
    const lease = new Lease(store, node, !isPostgres(config.database));
    log.setBindings({ node });
    tracing = await startTracing(config.tracing, node, log);
    await lease.renew();
    const limits = new Limits(config.limits, store, log);
    const { cert, key, clientCa, files } = config.tls;
    context = {
      config,
      readConfig: sourceOf(settings),
      limits,
      store,
      keys,
      tls: followTlsFrom({ cert, key, ca: clientCa }, { ...files, ca: files?.clientCa }, log),
      node,
      lease,
      replicas: new Replicas(),
      calls: new CallsInFlight(),
      mcp: new McpState(),
      cardFetches: new Map(),
      log,
      metrics,
      tracer: tracing?.tracer,
      drain: new Drain(),
      leaving: leaving.signal,
      closing: closing.signal,
    };
    throwFaults(await startPolicies(context, reload));
    await applyPrincipals(context, reload);
    await applyProviders(context);
    await applyPeers(context);
    await warnOfDestinations(context);
    await maskingJob(store, keys).run();
    jobs = await jobsOf(context);
    gateway = await startGateway(context);
    app = createApp(context, gateway);
    closeIdle = idleCloser(app);
    metricsApp = await serveMetrics(context, gateway.relays);
    // A copy, since Fastify adds to it, and a reload compares the settings.
    await app.listen({ ...config.listen });
  } catch (error) {
    await metricsApp?.close();
    await gateway?.close();
    await Promise.all([store.close(), tracing?.close()]);
    throw error;
  }
  context.limits.overload.watch(closing.signal);
  const { relays } = gateway;
  const working = runJobs(context, [...jobs, ...gateway.jobs]);
  log.info({ url: config.url }, "the hub is listening");

  async function close(): Promise<void> {
    leaving.abort(new Error("the hub is shutting down"));
    // A load balancer needs this long to notice.
    if (config.shutdown.delay > 0) await sleep(config.shutdown.delay);
    const { timeout } = config.shutdown;
    log.info({ timeoutMs: timeout }, "the hub takes no new work, and stops once the calls under way are answered");
    if (!(await context.drain.run(config.shutdown, () => relays.unanswered + context.calls.size)))
      log.warn(
        { messages: relays.unanswered, calls: context.calls.size },
        "shutdown.timeout has passed with work under way",
      );
    closing.abort(leaving.signal.reason);
    const idle = setInterval(closeIdle, 20);
    const cutOff = setTimeout(() => app.server.closeAllConnections(), LAST_REQUESTS_MS);
    await Promise.all([app.close(), metricsApp?.close(), working.then(() => gateway?.close())]);
    await context.calls.idle();
    context.limits.refusals.close();
    await context.lease.leave().catch(() => {});
    clearInterval(idle);
    clearTimeout(cutOff);
    await Promise.all([store.close(), tracing?.close()]);
  }
  let closed: Promise<void> | undefined;
  return {
    url: config.url,
    reload: async (given) => throwFaults(await reloadHub(context, given ? () => given : context.readConfig)).report,
    reloadPolicies: async () => void throwFaults(await reloadHub(context, undefined)),
    close: () => (closed ??= close()),
  };
}
