import type { Reason } from "../../a2a/errors.ts";
import { taskNotFound } from "../../a2a/errors.ts";
import { isSettled, type Message, type SendRequest } from "../../a2a/model.ts";
import { currentStep } from "../monitoring/step.ts";
import { type Batch, insertInto, prepared, query, type Sql, type Tables } from "../store/index.ts";

export type TaskRow = Tables["tasks"];

/** What is to be sent to the agent for the current turn. */
export interface Outgoing {
  request: SendRequest;
  extensions: string[];
}

/** What the agent answered to the current turn, where that is more than the task's events. */
export interface Answer {
  message?: Message;
  error?: { reason: Reason; message: string; rule?: string };
  activated?: string[];
}

/** One owner's view of one agent. Every look-up that a caller causes goes through it. */
export interface Account {
  agent: string;
  owner: string;
}

export const taskTopic = (id: string): string => `task:${id}`;

export const insertTask = insertInto("tasks");

const byId = prepared(($: { id: string }) => query.selectFrom("tasks").selectAll().where("id", "=", $.id));

const replace = prepared(($: TaskRow) =>
  query
    .updateTable("tasks")
    .set({
      state: $.state,
      updated_at: $.updated_at,
      last_event: $.last_event,
      bytes: $.bytes,
      turn: $.turn,
      turn_digest: $.turn_digest,
      relay: $.relay,
      open: $.open,
      outgoing: $.outgoing,
      answer: $.answer,
      node: $.node,
      epoch: $.epoch,
      remote_id: $.remote_id,
      remote_context_id: $.remote_context_id,
      replica: $.replica,
      cancel: $.cancel,
      approval_id: $.approval_id,
    })
    .where("id", "=", $.id),
);

export function readTask(sql: Sql, id: string): Promise<TaskRow | undefined> {
  return sql.one(byId({ id }));
}

export async function ownTask(sql: Sql, { agent, owner }: Account, id: string): Promise<TaskRow> {
  const row = await readTask(sql, id);
  if (row?.owner !== owner || row.agent_id !== agent) throw taskNotFound();
  currentStep()?.join({ id: row.delegation_id, task: id, trace: null });
  return row;
}

/** Stores a row that was read in the same batch, and wakes whoever follows the task. */
export async function saveTask(batch: Batch, row: TaskRow): Promise<TaskRow> {
  await batch.all(replace(row));
  batch.notify(taskTopic(row.id));
  return row;
}

export function answerOf(row: TaskRow): Answer {
  return row.answer === null ? {} : JSON.parse(row.answer);
}

/** The current turn's message has yet to be answered by the agent. */
export function isUndelivered({ relay }: TaskRow): boolean {
  return relay === "queued" || relay === "sending";
}

export function tasksOf({ agent, owner }: Account) {
  return query.selectFrom("tasks").where("owner", "=", owner).where("agent_id", "=", agent);
}

/** Where a blocking send returns: the task is over or waits for someone, its state is unknown, or the turn has failed. */
export function isAtRest(row: TaskRow): boolean {
  return (
    !isUndelivered(row) &&
    (isSettled(row.state) || row.state === "TASK_STATE_UNSPECIFIED" || answerOf(row).error !== undefined)
  );
}
