import { setTimeout as sleep } from "node:timers/promises";
import Fastify, { type FastifyInstance } from "fastify";
import type { Uses } from "../../domain/services.ts";
import { type StoredCounts, storedCounts } from "../../maintenance/counts.ts";

/**
 * However often anyone scrapes, the database is asked at most this often.
 * @limit Database and nodes: The query behind `/metrics` runs at most once in {FRESH_MS}, and may take {TIMEOUT_MS}.
 */
const FRESH_MS = 1_000;
/** A scrape does not wait longer for a database that hangs. */
const TIMEOUT_MS = 2_000;

/** The same at every node. */
const STORED: Record<keyof StoredCounts, string> = {
  journal_entries: "Entries in the journal",
  unsealed_entries: "Entries that the Merkle tree does not cover yet",
  open_tasks: "Gateway tasks that have not ended",
  pending_approvals: "Approvals that wait for a decision",
  push_backlog: "Push configs with a notification to deliver",
  receipt_backlog: "Receipts that peers have yet to take",
  live_nodes: "Nodes that hold a lease",
  connected_agents: "Agents that have dialled a live node",
  stopped: "1 while an admin has stopped all work",
};

export function metricsRoute(
  app: FastifyInstance,
  { store, metrics }: Uses<"store" | "metrics">,
  relays: { count: number },
): void {
  const up = metrics.gauge("database_up", "1 if the database answered this scrape");
  const openRelays = metrics.gauge("open_relays", "Tasks that this node is relaying");
  const queue = metrics.gauge("write_queue", "Writes that wait for a batch at this node");
  const gauges = Object.entries(STORED).map(([name, help]) => [name, metrics.gauge(name, help)] as const);
  let reading: Promise<StoredCounts | undefined> | undefined;

  function read(): Promise<StoredCounts | undefined> {
    const answer = storedCounts(store).catch(() => undefined);
    // One that hangs is not joined by another.
    void answer.then(async () => {
      await sleep(FRESH_MS, undefined, { ref: false });
      reading = undefined;
    });
    return Promise.race([answer, sleep(TIMEOUT_MS, undefined, { ref: false })]);
  }

  app.get("/metrics", async (_, reply) => {
    reading ??= read();
    const stored = await reading;
    up.set(stored ? 1 : 0);
    for (const [name, gauge] of gauges) {
      if (stored) gauge.set(stored[name as keyof StoredCounts]);
      else gauge.remove({});
    }
    openRelays.set(relays.count);
    queue.set(store.backlog().writes);
    return reply.type(metrics.registry.contentType).send(await metrics.registry.metrics());
  });
}

/** Serves `/metrics`, and nothing else, at `metrics.listen` if that is set. */
export async function serveMetrics(
  context: Uses<"store" | "metrics" | "config">,
  relays: { count: number },
): Promise<FastifyInstance | undefined> {
  if (!context.config.metrics) return undefined;
  const app = Fastify({ requestTimeout: 10_000, forceCloseConnections: true });
  metricsRoute(app, context, relays);
  await app.listen({ ...context.config.metrics.listen });
  return app;
}
