import { isDeepStrictEqual } from "node:util";
import { AnswerTooLarge, isRefusal } from "../../../a2a/errors.ts";
import { CHAIN_KEY } from "../../../a2a/extension.ts";
import { isSettled, type ListTasksRequest, type Message, type Part, type Task } from "../../../a2a/model.ts";
import { callAgent } from "../../../a2a/remote.ts";
import { A2A_LIMITS } from "../../../a2a/schemas.ts";
import { isForeign } from "../../../authority/ids.ts";
import { withPlainNumbers } from "../../../net/json.ts";
import { areSameParts, stubsFor } from "./parts.ts";
import type { Connection, RelaySession } from "./relay-session.ts";
import { tasksOf } from "./tasks.ts";

/** Finds the agent's task for a first message whose send has not named one. */

/** @limit Gateway: A search for a cut-off send passes over tasks that settled more than {CLOCK_SKEW_MS} before its delegation began. */
const CLOCK_SKEW_MS = 300_000;
/** @limit Gateway: A search for a cut-off send reads {MAX_PAGES} pages of the agent's recent tasks, and then as many of all its tasks, each within `gateway.patience`. */
const MAX_PAGES = 200;

/** An agent on protobuf keeps a number as the nearest double. */
const rounded = (parts: Part[]): Part[] => parts.map((part) => withPlainNumbers(part) as Part);

/** An agent may list its tasks and yet refuse a filter. */
function noneIfRefused(error: unknown): Task[] {
  if (isRefusal(error)) return [];
  throw error;
}

/** The tasks that `query` lists and that are `wanted`, each once. The specification puts the latest first, but Mastra the oldest. */
async function listed(
  { context }: RelaySession,
  { upstream, options }: Connection,
  query: ListTasksRequest,
  maxPages: number,
  wanted: (task: Task) => boolean,
): Promise<Task[]> {
  const found = new Map<string, Task>();
  const own = { ...options, timeoutMs: context.config.gateway.patience };
  let pageSize: number = A2A_LIMITS.pageSize;
  let pageToken: string | undefined;
  const until = performance.now() + own.timeoutMs;
  for (let pages = 0; pages < maxPages && pageToken !== "" && performance.now() < until; pages++) {
    try {
      // Some SDKs list no history unless they are asked for it.
      const request = { ...query, pageSize, pageToken, historyLength: A2A_LIMITS.listed };
      const page = await callAgent(upstream.endpoint, "ListTasks", request, own);
      for (const task of page.tasks.filter(wanted)) found.set(task.id, task);
      pageToken = page.nextPageToken;
    } catch (error) {
      // Other tasks may have large files in their history.
      if (!(error instanceof AnswerTooLarge) || pageSize === 1) throw error;
      pageSize = Math.ceil(pageSize / 10);
    } finally {
      options.release?.();
    }
  }
  return [...found.values()];
}

/**
 * The one task that holds the message and that the hub does not know already.
 * @throws A2AError if the agent cannot list its tasks.
 */
export async function findTask(
  relay: RelaySession,
  connection: Connection,
  sent: Message,
  maxPages: number = MAX_PAGES,
): Promise<Task | undefined> {
  const { context, delegation, recorder } = relay;
  const { agent_id: agent, owner, remote_context_id } = recorder.row;
  const since = delegation.createdAt - CLOCK_SKEW_MS;
  // Callers choose a message's id, but only the hub writes its chain, so nobody else's task can match.
  const isSent = ({ messageId, parts, metadata }: Message): boolean =>
    messageId === sent.messageId &&
    areSameParts(rounded(stubsFor(parts)), rounded(sent.parts)) &&
    isDeepStrictEqual(metadata?.[CHAIN_KEY], isForeign(agent) ? undefined : delegation.chain);
  // The same caller may have sent the same message before.
  const isOld = ({ state, timestamp = "" }: Task["status"]): boolean =>
    isSettled(state) && Date.parse(timestamp) < since;

  async function unknownAmong(query: ListTasksRequest): Promise<Task[]> {
    const matching = await listed(
      relay,
      connection,
      query,
      maxPages,
      (task) => !isOld(task.status) && !!task.history?.some(isSent),
    );
    if (matching.length === 0) return [];
    const ids = matching.map(({ id }) => id);
    const known = await context.store.all(tasksOf({ agent, owner }).select("remote_id").where("remote_id", "in", ids));
    return matching.filter(({ id }) => !known.some(({ remote_id }) => remote_id === id));
  }

  // The filter by time spares reading all that the agent has ever done, but it passes over a status with no timestamp.
  const contextId = remote_context_id ?? undefined;
  const statusTimestampAfter = new Date(since).toISOString();
  const recent = contextId ? [] : await unknownAmong({ statusTimestampAfter }).catch(noneIfRefused);
  const [task, other] = recent.length > 0 ? recent : await unknownAmong({ contextId });
  if (!task || other) return undefined;
  if (!isSettled(task.status.state)) return task;
  // A list leaves out the artifacts.
  const options = { ...connection.options, timeoutMs: context.config.gateway.patience };
  return callAgent(connection.upstream.endpoint, "GetTask", { id: task.id }, options);
}
