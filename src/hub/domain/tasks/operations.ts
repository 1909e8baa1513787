import { randomUUID } from "node:crypto";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { A2AError } from "../../../a2a/errors.ts";
import { BUDGET_KEY, ROOM_KEY, SCOPE_KEY, SKILL_KEY } from "../../../a2a/extension.ts";
import { isTerminal, type ListTasksRequest, type Message, type Task, type TaskPage } from "../../../a2a/model.ts";
import {
  DEFAULT_PAGE_SIZE,
  notCancelable,
  readPageToken,
  requiredExtensions,
  writePageToken,
} from "../../../a2a/task-rules.ts";
import type { Budget } from "../../../authority/budget.ts";
import type { Batch, Sql } from "../../platform/store/index.ts";
import { type Caller, holdsAll } from "../access/caller.ts";
import { decide } from "../delegation/decide.ts";
import { endDelegation } from "../delegation/end.ts";
import type { Agent } from "../directory/principal.ts";
import type { Services, Uses } from "../services.ts";
import { accept } from "./accept.ts";
import type { ApprovalView } from "./approval-view.ts";
import { conversationFor, type NewConversation } from "./conversation.ts";
import { foldOf, statusOf } from "./events.ts";
import { waitFor } from "./follow.ts";
import { callAtNode } from "./node-rpc.ts";
import { bytesApart, partsIn } from "./parts.ts";
import type { Relays } from "./relays.ts";
import { accountOf, countTasks, deniedError, mayReadTask, type TaskRow, taskFor, tasksOf } from "./tasks.ts";
import { upstreamOf } from "./upstream.ts";

/** What a caller can ask of gateway tasks, apart from sending an A2A message (accept.ts) and following (follow.ts). */

/** @limit Gateway: A page of `ListTasks` ends early once it holds {PAGE_BYTES}. */
const PAGE_BYTES = 16 * 1024 * 1024;
const SIFTED_AT_ONCE = 500;

const [WORKING, AUTH_REQUIRED] = ["TASK_STATE_WORKING", "TASK_STATE_AUTH_REQUIRED"] as const;

/** With `approvals`, the filter is on the state that the caller is shown. */
export async function listTasks(
  sql: Sql,
  caller: Caller,
  agent: string,
  request: ListTasksRequest,
  approvals?: ApprovalView,
): Promise<TaskPage> {
  const {
    contextId,
    status,
    statusTimestampAfter,
    pageSize = DEFAULT_PAGE_SIZE,
    historyLength,
    includeArtifacts = false,
  } = request;
  const account = accountOf(caller, agent);
  const all = tasksOf(account);
  let matching = all;
  if (contextId !== undefined) matching = matching.where("context_id", "=", contextId);
  if (statusTimestampAfter !== undefined)
    matching = matching.where("updated_at", ">=", Date.parse(statusTimestampAfter));

  // Only its status message tells which of these two states a task that is stored as auth-required is shown in.
  const view = status === WORKING || status === AUTH_REQUIRED ? approvals : undefined;
  const waiting = matching.where("state", "=", AUTH_REQUIRED).select(["tasks.id", "last_event", "scope"]);
  const shownSo = new Map<string, number>();
  for (const row of view ? await sql.all(waiting) : [])
    if (mayReadTask(caller, row.scope) && view?.hides(await statusOf(sql, row)) === (status === WORKING))
      shownSo.set(row.id, row.last_event);
  const isShownSo = async (row: Pick<TaskRow, "id" | "state" | "last_event">): Promise<boolean> =>
    !view ||
    row.state !== AUTH_REQUIRED ||
    shownSo.get(row.id) === row.last_event ||
    view.hides(await statusOf(sql, row)) === (status === WORKING);
  if (status !== undefined)
    matching =
      view && status === WORKING
        ? matching.where("state", "in", [WORKING, AUTH_REQUIRED])
        : matching.where("state", "=", status);

  const newest = matching
    .select(["tasks.id", "state", "updated_at", "last_event", "bytes", "scope"])
    .orderBy("updated_at", "desc")
    .orderBy("tasks.id", "desc");
  // SQL cannot tell which scopes a token covers, so the rows are sifted here.
  const atOnce = holdsAll(caller) ? pageSize + 1 : SIFTED_AT_ONCE;
  const rows: Awaited<ReturnType<typeof newest.execute>> = [];
  for (let cursor = readPageToken(request.pageToken); rows.length <= pageSize; ) {
    const { updatedAt, id } = cursor ?? { updatedAt: Number.MAX_SAFE_INTEGER, id: "" };
    const older = newest.where(({ eb, refTuple, tuple }) =>
      eb(refTuple("updated_at", "tasks.id"), "<", tuple(updatedAt, id)),
    );
    const read = await sql.all(older.limit(atOnce));
    for (const row of read) if (mayReadTask(caller, row.scope) && (await isShownSo(row))) rows.push(row);
    const last = read[atOnce - 1];
    if (!last) break;
    cursor = { updatedAt: last.updated_at, id: last.id };
  }
  const counted = view ? matching.where("state", "!=", AUTH_REQUIRED) : matching;
  const byScope = counted.select(({ fn }) => ["scope", fn.countAll<number>().as("count")]).groupBy("scope");
  const total =
    matching === all && holdsAll(caller)
      ? await countTasks(sql, account)
      : (await sql.all(byScope)).reduce((sum, { scope, count }) => sum + (mayReadTask(caller, scope) ? count : 0), 0);

  const tasks: Task[] = [];
  let bytes = 0;
  for (const row of rows.slice(0, pageSize)) {
    if (bytes > PAGE_BYTES) break;
    const task = (await foldOf(sql, row.id, row.last_event)).view({ historyLength, artifacts: includeArtifacts });
    bytes += row.bytes + bytesApart(partsIn({ task }));
    tasks.push(task);
  }
  const last = rows.length > tasks.length ? rows[tasks.length - 1] : undefined;
  return {
    tasks,
    nextPageToken: last ? writePageToken({ updatedAt: last.updated_at, id: last.id }) : "",
    pageSize,
    totalSize: total + shownSo.size,
  };
}

interface Work {
  text: string;
  data?: Record<string, unknown>;
  skill?: string;
  scope?: string[];
  budget?: Budget;
  room?: string;
  newContext?: boolean;
  /** Shares the write that stores the task, and undoes that by throwing. */
  onStored?(batch: Batch, newConversation?: NewConversation): Promise<void>;
}

/**
 * Starts a task for a caller who does not speak A2A, with the extensions that the agent requires. In a room, it
 * continues a person's conversation with the agent. Returns its id as soon as it is on disk.
 * @throws A2AError if it is refused.
 */
export async function startTask(
  context: Services,
  relays: Relays,
  caller: Caller,
  agent: Agent,
  { text, data, skill, scope, budget, room, newContext, onStored }: Work,
): Promise<{ task: string; newConversation?: NewConversation }> {
  const { card } = await upstreamOf(context, agent);
  const continued = newContext ? undefined : room;
  const { contextId, newConversation } = await conversationFor(context, caller, { id: agent.id, card }, continued);
  const handoff = Object.entries({ [SKILL_KEY]: skill, [SCOPE_KEY]: scope, [BUDGET_KEY]: budget, [ROOM_KEY]: room });
  const message: Message = {
    messageId: randomUUID(),
    role: "ROLE_USER",
    ...(contextId !== undefined && { contextId }),
    parts: [{ text }, ...(data ? [{ data }] : [])],
    metadata: Object.fromEntries(handoff.filter(([, value]) => value !== undefined)),
  };
  const { task } = await accept(context, relays, {
    caller,
    agent,
    request: { message },
    call: { extensions: requiredExtensions(card.capabilities.extensions), version: "1.0" },
    onStored: onStored && ((batch) => onStored(batch, newConversation)),
  });
  return { task, newConversation };
}

const CANCEL_MS = 10_000;

/**
 * Ends a task's authority, here and below, whatever the agent goes on to say. Relays see that, and tell their agents.
 * Gives the task once its agent has answered, or the wait is over.
 * @throws A2AError if the caller may not cancel it, or it is not cancelled.
 */
export async function cancelTask(
  context: Uses<"store" | "closing">,
  caller: Caller,
  agent: string,
  id: string,
  signal: AbortSignal,
): Promise<TaskRow> {
  const { store } = context;
  const { row: before, delegation } = await taskFor(store, caller, "task.change", agent, id);
  if (isTerminal(before.state) && before.state !== "TASK_STATE_CANCELED") throw notCancelable(before.state);
  const actor = caller.authority.principal;
  const ending = { status: "revoked", actor, cause: `${actor} cancelled its task` } as const;
  // Cancels have no rate, so one that would change nothing takes no place among the writes.
  if (delegation.endedAt === null) await store.write((batch) => endDelegation(batch, delegation, ending));
  const isAnswered = (task: TaskRow): boolean => task.relay === "done" || task.cancel !== null;
  const row = await waitFor(context, id, signal, isAnswered, CANCEL_MS);
  if (row.state === "TASK_STATE_CANCELED") return row;
  if (isTerminal(row.state)) throw notCancelable(row.state);
  if (row.cancel === "refused")
    throw new A2AError("TASK_NOT_CANCELABLE", `${agent} refused to cancel; its authority has ended all the same`);
  return row;
}

/** The agent is shown a token when it is asked for its extended card, so this too is a handoff. */
export async function extendedCardFor(context: Services, caller: Caller, agent: Agent): Promise<AgentCard> {
  const { store, config } = context;
  if (!(await upstreamOf(context, agent)).card.capabilities.extendedAgentCard)
    throw new A2AError("UNSUPPORTED_OPERATION", `${agent.id} has no extended card`);
  const decision = await store.write((batch) =>
    decide(batch, config, {
      action: "delegate",
      endpoint: "gateway",
      by: caller.authority,
      to: agent.id,
      intent: "Read the extended card",
      cannotWait: true,
    }),
  );
  if (decision.outcome === "deny") throw deniedError(decision);
  const { delegation } = decision;
  try {
    return (await callAtNode(context, agent, { extendedCardUnder: delegation.id })) as AgentCard;
  } finally {
    await store.write((batch) =>
      endDelegation(batch, delegation, { status: "closed", cause: "the card was asked for" }),
    );
  }
}
