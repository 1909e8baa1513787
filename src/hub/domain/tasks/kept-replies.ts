import { query } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";
import type { TaskRow } from "./tasks.ts";

/** The replies that connectors stay for as they leave. Only the node that holds such a socket knows of them. */

/** How a connector knows the reply to the turn's message. */
export const replyKey = ({ id, turn }: Pick<TaskRow, "id" | "turn">): string => `${id}/${turn}`;

/** Releases each reply that no task waits for, and gives the tasks that wait for one at another node. */
export async function settleKeptReplies(
  context: Uses<"store" | "node" | "replicas">,
): Promise<Pick<TaskRow, "id" | "epoch">[]> {
  const { store, node, replicas } = context;
  // No message goes to a connector that is leaving, so a later read of the tasks is not behind these keys.
  const offers = replicas
    .leavingKeepers()
    .flatMap((replica) => [...replica.tunnel.kept].map((key) => ({ replica, key })));
  if (offers.length === 0) return [];
  const tasks = query.selectFrom("tasks").select(["id", "turn", "agent_id", "replica", "node", "epoch"]);
  const sending = await store.all(tasks.where("node", "is not", null).where("relay", "=", "sending"));
  const waiting = new Map(sending.map((task) => [`${task.agent_id} ${task.replica} ${replyKey(task)}`, task]));
  return offers.flatMap(({ replica: { agent, id, tunnel }, key }) => {
    const task = waiting.get(`${agent} ${id} ${key}`);
    if (!task) tunnel.release(key);
    return task && task.node !== node ? [task] : [];
  });
}
