import { isDeepStrictEqual } from "node:util";
import { CHAIN_KEY } from "../../../a2a/extension.ts";
import { isSettled, type Message, type Task } from "../../../a2a/model.ts";
import { callAgent } from "../../../a2a/remote.ts";
import { A2A_LIMITS } from "../../../a2a/schemas.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { isForeign } from "../../../authority/ids.ts";
import { stubsFor } from "./parts.ts";
import type { Connection, RelaySession } from "./relay-session.ts";
import { tasksOf } from "./tasks.ts";

/** Finds the agent's task for a first message whose send has not named one. */

/** @limit Gateway: A search for a cut-off send passes over tasks that settled more than {CLOCK_SKEW_MS} before its delegation began. */
const CLOCK_SKEW_MS = 300_000;

/** Without the fields that a reader has left undefined. */
const asJson = (value: object): unknown => parseExact(writeExact(value));

/**
 * The one task that holds the message and that the hub does not know already.
 * @throws A2AError if the agent cannot list its tasks.
 */
export async function findTask(
  { context, delegation, recorder }: RelaySession,
  { upstream, options }: Connection,
  sent: Message,
): Promise<Task | undefined> {
  const { agent_id: agent, owner, remote_context_id } = recorder.row;
  const { pageSize } = A2A_LIMITS;
  // Some SDKs list no history unless they are asked for it.
  const query = { contextId: remote_context_id ?? undefined, pageSize, historyLength: pageSize };
  const timeoutMs = context.config.gateway.patience;
  const { tasks } = await callAgent(upstream.endpoint, "ListTasks", query, { ...options, timeoutMs });
  // Callers choose a message's id, but only the hub writes its chain, so nobody else's task can match.
  const isSent = ({ messageId, parts, metadata }: Message): boolean =>
    messageId === sent.messageId &&
    isDeepStrictEqual(asJson(stubsFor(parts)), asJson(sent.parts)) &&
    isDeepStrictEqual(metadata?.[CHAIN_KEY], isForeign(agent) ? undefined : delegation.chain);
  // The same caller may have sent the same message before.
  const isOld = ({ state, timestamp = "" }: Task["status"]): boolean =>
    isSettled(state) && Date.parse(timestamp) < delegation.createdAt - CLOCK_SKEW_MS;
  const matching = tasks.filter(({ history, status }) => !isOld(status) && history?.some(isSent));
  if (matching.length === 0) return undefined;
  const ids = matching.map(({ id }) => id);
  const known = await context.store.all(tasksOf({ agent, owner }).select("remote_id").where("remote_id", "in", ids));
  const found = matching.filter(({ id }) => !known.some(({ remote_id }) => remote_id === id));
  const [task] = found;
  if (!task || found.length > 1) return undefined;
  // A list leaves out the artifacts.
  return isSettled(task.status.state)
    ? callAgent(upstream.endpoint, "GetTask", { id: task.id }, { ...options, timeoutMs })
    : task;
}
