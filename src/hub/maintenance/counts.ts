import { sql } from "kysely";
import { approvalStates } from "../domain/approvals/views.ts";
import { stops } from "../domain/delegation/stop.ts";
import { connectedAgents } from "../domain/directory/presence.ts";
import { dueReceipts } from "../domain/federation/peers.ts";
import { duePushes, taskStates } from "../domain/tasks/views.ts";
import { living } from "../platform/cluster/lease.ts";
import { journalSizes } from "../platform/journal/seal.ts";
import { query, type Sql } from "../platform/store/index.ts";

/** For the metrics. Each count reads a partial index or a small table, so it does not grow with the history. */
export function storedCounts(store: Sql) {
  const rows = sql<number>`count(*)`.as("rows");
  return store.one(
    query
      .selectFrom(journalSizes)
      .select([
        "seq as journal_entries",
        sql<number>`seq - size`.as("unsealed_entries"),
        query.selectFrom(taskStates).select(rows).where("open", "is not", null).as("open_tasks"),
        query.selectFrom(approvalStates).select(rows).where("settled_at", "is", null).as("pending_approvals"),
        query.selectFrom(duePushes).select(rows).as("push_backlog"),
        query.selectFrom(dueReceipts).select(rows).as("receipt_backlog"),
        living().select(rows).as("live_nodes"),
        query.selectFrom(connectedAgents()).select(rows).as("connected_agents"),
        query.selectFrom(stops).select(rows).as("stopped"),
      ])
      .$narrowType<
        Record<
          | "open_tasks"
          | "pending_approvals"
          | "push_backlog"
          | "receipt_backlog"
          | "live_nodes"
          | "connected_agents"
          | "stopped",
          number
        >
      >(),
  );
}

export type StoredCounts = NonNullable<Awaited<ReturnType<typeof storedCounts>>>;
