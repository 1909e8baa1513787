import { ORPHANS } from "../../platform/cluster/lease.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { query } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";
import { transition } from "./relay-state.ts";
import { readTask, saveTask, type TaskRow } from "./tasks.ts";

/** The replies that connectors stay for as they leave. Only the node that holds such a socket knows of them. */

type Context = Uses<"store" | "node" | "replicas">;

/** How a connector knows the reply to the turn's message. */
export const replyKey = ({ id, turn }: Pick<TaskRow, "id" | "turn">): string => `${id}/${turn}`;

export const keptRepliesJob = (context: Context): Job => ({
  topic: "kept replies",
  everyMs: 500,
  run: () => settleKeptReplies(context),
});

/** Releases each reply that no task waits for, and brings here each task that waits for one at another node. */
async function settleKeptReplies(context: Context): Promise<void> {
  const { store, node, replicas } = context;
  // No message goes to a connector that is leaving, so a later read of the tasks is not behind these keys.
  const offers = replicas
    .leavingKeepers()
    .flatMap((replica) => [...replica.tunnel.kept].map((key) => ({ replica, key })));
  if (offers.length === 0) return;
  const tasks = query.selectFrom("tasks").select(["id", "turn", "agent_id", "replica", "node", "epoch"]);
  const sending = await store.all(tasks.where("node", "is not", null).where("relay", "=", "sending"));
  const waiting = new Map(sending.map((task) => [`${task.agent_id} ${task.replica} ${replyKey(task)}`, task]));
  const moves = offers.map(({ replica: { agent, id, tunnel }, key }) => {
    const task = waiting.get(`${agent} ${id} ${key}`);
    if (!task) tunnel.release(key);
    return task && task.node !== node && bringHere(context, task);
  });
  await Promise.all(moves);
}

/** A new epoch fences off the other node's relay, and this node then finds a task of its own that has none. */
function bringHere({ store, node }: Context, { id, epoch }: Pick<TaskRow, "id" | "epoch">): Promise<void> {
  return store.write(async (batch) => {
    const row = await readTask(batch, id);
    if (row?.relay !== "sending" || row.epoch !== epoch) return;
    saveTask(batch, transition(row, { type: "adopted", node }));
    batch.notify(ORPHANS);
  });
}
