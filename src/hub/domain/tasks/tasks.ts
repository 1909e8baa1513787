import { A2AError, type Reason, shortfallIn, taskNotFound } from "../../../a2a/errors.ts";
import type { ClientForm } from "../../../a2a/legacy/shape.ts";
import { isSettled, type Message, type SendRequest } from "../../../a2a/model.ts";
import { parseExact } from "../../../authority/exact-json.ts";
import { splitScopes } from "../../../authority/scope.ts";
import { currentSpan } from "../../platform/monitoring/span.ts";
import type { Problem } from "../../platform/problem.ts";
import { type Batch, type Finder, query, type Sql, type Tables, table } from "../../platform/store/index.ts";
import { type Action, authorize } from "../access/authorize.ts";
import { type Caller, ownerOf } from "../access/caller.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import type { Denial } from "../delegation/rules.ts";
import { delegationStates } from "../delegation/views.ts";
import { isUndelivered, UNSENT } from "./relay-state.ts";

export type TaskRow = Tables["tasks"];

/** What is to be sent to the agent for the current turn. */
export interface Outgoing {
  /** The caller asked not to wait for the result. */
  immediate?: boolean;
  /** The caller asked for a stream. */
  streamed?: boolean;
  /** Set if the message came over REST in 0.3. */
  clientForm?: ClientForm;
  /** When the grant ends with which a follow-up was sent. */
  until?: number;
  request: SendRequest;
  extensions: string[];
}

/** What the agent answered to the current turn, where that is more than the task's events. */
export interface Answer {
  message?: Message;
  error?: { reason: Reason; message: string; rule?: string };
  activated?: string[];
  /** The answer comes in a stream, which may hold more than the agent's stored task. */
  streamed?: true;
  /** Nobody need wait on: the agent has ended its turn with the task under way, or waiting for credentials. */
  leftOpen?: true;
  /** The agent has asked for credentials in 0.3, and said that its stream goes on. */
  goesOn?: true;
  /** The agent speaks 0.3, and its stream was not the Python SDK's, so it may be subscribed to. */
  resubscribes?: true;
}

/** One owner's view of one agent. Every look-up that a caller causes goes through it. */
export interface Account {
  agent: string;
  owner: string;
}

export const taskTopic = (id: string): string => `task:${id}`;

const tasks = table("tasks", {
  key: ["id"],
  mutable: [
    "state",
    "updated_at",
    "last_event",
    "bytes",
    "part_bytes",
    "turn",
    "turn_digest",
    "relay",
    "open",
    "outgoing",
    "answer",
    "node",
    "epoch",
    "remote_id",
    "remote_context_id",
    "replica",
    "cancel",
    "approval_id",
    "request_seq",
    "credential_id",
  ],
});
const byId = tasks.by(["id"]);

const counts = table("task_counts", { key: ["owner", "agent_id"], mutable: ["tasks"] });
const countOf = counts.by(["owner", "agent_id"]);

export async function addToCount(
  batch: Batch,
  { owner, agent_id }: Pick<TaskRow, "owner" | "agent_id">,
  added: number,
): Promise<void> {
  const [row] = await countOf(batch, owner, agent_id);
  if (row) counts.update(batch, { ...row, tasks: row.tasks + added });
  else counts.insert(batch, { owner, agent_id, tasks: added });
}

export function insertTask(batch: Batch, row: TaskRow): Promise<void> {
  tasks.insert(batch, row);
  return addToCount(batch, row, 1);
}

export async function countTasks(rows: Finder, { agent, owner }: Account): Promise<number> {
  return (await countOf(rows, owner, agent))[0]?.tasks ?? 0;
}

export async function readTask(rows: Finder, id: string): Promise<TaskRow | undefined> {
  return (await byId(rows, id))[0];
}

export const accountOf = (caller: Caller, agent: string): Account => ({ agent, owner: ownerOf(caller) });

/**
 * One of an agent's tasks, with its delegation.
 * @throws A2AError if there is none, or the caller may not do this to it.
 */
export async function taskFor(
  sql: Sql,
  caller: Caller,
  action: Extract<Action, `task.${string}`>,
  agent: string,
  id: string,
): Promise<{ row: TaskRow; delegation: Delegation }> {
  const row = await readTask(sql, id);
  if (row?.agent_id !== agent) throw taskNotFound();
  const delegation = (await findDelegation(sql, row.delegation_id)) as Delegation;
  const refusal = authorize(caller, action, { owner: row.owner, delegation });
  if (refusal?.rule === "not_found") throw taskNotFound();
  if (refusal) throw new A2AError("PERMISSION_DENIED", refusal.reason, { rule: refusal.rule });
  currentSpan()?.join({ id: row.delegation_id, task: id, trace: null });
  return { row, delegation };
}

/** Whether the caller may read a task of their own account that has this scope. */
export const mayReadTask = (caller: Caller, scope: string): boolean =>
  !authorize(caller, "task.read", { owner: ownerOf(caller), delegation: { scope: splitScopes(scope) } });

/** Stores a row that was read in the same batch, and wakes whoever follows the task. */
export function saveTask(batch: Batch, row: TaskRow): TaskRow {
  tasks.update(batch, row);
  batch.notify(taskTopic(row.id));
  return row;
}

/** The hub's ids for a task, as its events state them. */
export interface Ids {
  taskId: string;
  contextId: string;
}

export const taskIds = (row: TaskRow): Ids => ({ taskId: row.id, contextId: row.context_id });

export function answerOf(row: Pick<TaskRow, "answer">): Answer {
  return row.answer === null ? {} : parseExact(row.answer);
}

export function tasksOf({ agent, owner }: Account) {
  return query
    .selectFrom("tasks")
    .innerJoin(delegationStates, "delegations.id", "tasks.delegation_id")
    .where("owner", "=", owner)
    .where("agent_id", "=", agent);
}

/** Where a blocking send returns: the task is over or waits for someone, its state is unknown, or the turn has failed. */
export function isAtRest(row: TaskRow): boolean {
  if (isUndelivered(row)) return false;
  if (isSettled(row.state) || row.state === "TASK_STATE_UNSPECIFIED") return true;
  const { error, leftOpen } = answerOf(row);
  return error !== undefined || leftOpen === true;
}

export function tasksWithUnsentMessages(sql: Sql, limit: number): Promise<{ id: string }[]> {
  const open = query.selectFrom("tasks").select("id").where("open", "is not", null);
  return sql.all(open.where("relay", "in", UNSENT).limit(limit));
}

/** A limit's refusal, as A2A words it. */
export function limitError({ kind, rule, message, retryAfter }: Problem): A2AError {
  const headers = { "retry-after": String(retryAfter) };
  return new A2AError(kind === "rate_limited" ? "RATE_LIMITED" : "UNAVAILABLE", message, { rule, retryAfter, headers });
}

export function deniedError({ rule, reason, members }: Denial): A2AError {
  return new A2AError("PERMISSION_DENIED", reason, { rule, shortfall: shortfallIn(members) });
}

export { OUTCOME_UNKNOWN } from "../../../authority/steps.ts";

/** @limit Gateway: Apart from its large parts, a task has at most {TASK_LIMITS.events} events or {TASK_LIMITS.bytes}. Past that it fails, and its agent is told to cancel. A message is refused from three quarters of that on. */
export const TASK_LIMITS = { events: 200_000, bytes: 64 * 1024 * 1024 } as const;

export const sizeOf = ({ bytes, part_bytes }: TaskRow): number => bytes + (part_bytes ?? 0);
