import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import { sql } from "kysely";
import type { Context } from "../context.ts";
import { living } from "../nodes.ts";
import { query } from "../store/index.ts";

/** However often anyone scrapes, the database is asked at most this often. */
const FRESH_MS = 1_000;
/** A scrape does not wait longer for a database that hangs. */
const PATIENCE_MS = 2_000;

/** The same at every node. */
const STORED = {
  journal_entries: "Entries in the journal",
  unsealed_entries: "Entries that the Merkle tree does not cover yet",
  open_tasks: "Gateway tasks that have not ended",
  pending_approvals: "Approvals that wait for a decision",
  push_backlog: "Push configs with a notification to deliver",
  receipt_backlog: "Receipts that peers have yet to take",
  live_nodes: "Nodes that hold a lease",
  connected_agents: "Agents that have dialled a live node",
};

type Stored = Record<keyof typeof STORED, number>;

/** Each count reads a partial index or a small table, so it does not grow with the history. */
function storedCounts() {
  const rows = sql<number>`count(*)`.as("rows");
  const live = living();
  return query
    .selectFrom("journal_head")
    .select([
      "seq as journal_entries",
      sql<number>`seq - (select size from sealed)`.as("unsealed_entries"),
      query.selectFrom("tasks").select(rows).where("open", "is not", null).as("open_tasks"),
      query.selectFrom("approvals").select(rows).where("settled_at", "is", null).as("pending_approvals"),
      query.selectFrom("push_configs").select(rows).where("due_at", "is not", null).as("push_backlog"),
      query.selectFrom("receipts_due").select(rows).as("receipt_backlog"),
      live.select(rows).as("live_nodes"),
      query
        .selectFrom("presence")
        .select(sql<number>`count(distinct agent_id)`.as("agents"))
        .where("cause", "is", null)
        .where("node", "in", live.select("id"))
        .as("connected_agents"),
    ])
    .$castTo<Stored>();
}

export function metricsRoute(app: FastifyInstance, { store, metrics }: Context, relays: { count: number }): void {
  const up = metrics.gauge("database_up", "1 if the database answered this scrape");
  const openRelays = metrics.gauge("open_relays", "Tasks that this node is relaying");
  const queue = metrics.gauge("write_queue", "Writes that wait for a batch at this node");
  const gauges = Object.entries(STORED).map(([name, help]) => [name, metrics.gauge(name, help)] as const);
  let reading: Promise<Stored | undefined> | undefined;

  function read(): Promise<Stored | undefined> {
    const answer = store.one(storedCounts()).catch(() => undefined);
    // One that hangs is not joined by another.
    void answer.then(async () => {
      await sleep(FRESH_MS, undefined, { ref: false });
      reading = undefined;
    });
    return Promise.race([answer, sleep(PATIENCE_MS, undefined, { ref: false })]);
  }

  app.get("/metrics", async (_, reply) => {
    reading ??= read();
    const stored = await reading;
    up.set(stored ? 1 : 0);
    for (const [name, gauge] of gauges) {
      if (stored) gauge.set(stored[name as keyof Stored]);
      else gauge.remove({});
    }
    openRelays.set(relays.count);
    queue.set(store.backlog().writes);
    return reply.type(metrics.registry.contentType).send(await metrics.registry.metrics());
  });
}
