import { sql } from "kysely";
import { Fold } from "../../../a2a/fold.ts";
import { type Message, type StreamEvent, stateOf, type Task, type TaskStatus } from "../../../a2a/model.ts";
import { parseExact, writeExact } from "../../../authority/exact-json.ts";
import { type Batch, prepared, query, type Sql, table } from "../../platform/store/index.ts";
import { bytesApart, partsIn } from "./parts.ts";
import { enqueuePush } from "./push-configs.ts";
import type { Ids, TaskRow } from "./tasks.ts";

/**
 * A task is stored as its events, numbered from 1, and never as a snapshot. Events that are written together share a
 * row. A `message` event only adds to the task's history.
 */

/** Some agents, such as FastA2A's, speak only in their task's history. What they say there while at work is progress. */
export type StoredEvent = StreamEvent & { isProgress?: true };

/** An event as every stream and webhook gets it, if they do. A message would end a stream, so progress goes as a status. */
export function asSent(event: StoredEvent): StreamEvent | undefined {
  const { message, isProgress } = event;
  if (!message) return event;
  const { taskId, contextId } = message as Message & Ids;
  return isProgress && { statusUpdate: { taskId, contextId, status: { state: "TASK_STATE_WORKING", message } } };
}

const ROWS_A_READ = 8;

const taskEvents = table("task_events", { key: ["task_id", "last_event"] });
const rowsAfter = prepared(($: { task: string; after: number }) =>
  query
    .selectFrom("task_events")
    .select(["last_event", "events"])
    .where("task_id", "=", $.task)
    .where("last_event", ">", $.after)
    .orderBy("last_event")
    .limit(sql.lit(ROWS_A_READ)),
);

/** Stores events, and returns the task's row as it must then be saved. */
export async function addEvents(batch: Batch, row: TaskRow, events: StreamEvent[]): Promise<TaskRow> {
  if (events.length === 0) return row;
  const text = writeExact(events);
  const last = row.last_event + events.length;
  taskEvents.insert(batch, { task_id: row.id, last_event: last, events: text });
  if (row.has_push) await enqueuePush(batch, row);
  const state = events.map(stateOf).findLast((found) => found !== undefined);
  return {
    ...row,
    last_event: last,
    bytes: row.bytes + text.length,
    part_bytes: events.reduce((sum, event) => sum + bytesApart(partsIn(event)), row.part_bytes ?? 0),
    state: state ?? row.state,
    updated_at: state ? batch.now : row.updated_at,
  };
}

/** The events after number `after`, up to `through`, read a few rows at a time. */
export async function* eventsOf(
  store: Sql,
  task: string,
  after: number,
  through: number,
): AsyncGenerator<{ id: number; event: StoredEvent }> {
  for (let seen = after; seen < through; ) {
    const rows = await store.all(rowsAfter({ task, after: seen }));
    if (rows.length === 0) return;
    for (const row of rows) {
      const events: StreamEvent[] = parseExact(row.events);
      for (const event of events.slice(seen - row.last_event)) {
        if (seen === through) return;
        yield { id: ++seen, event };
      }
    }
  }
}

const rowBefore = prepared(($: { task: string; before: number }) =>
  query
    .selectFrom("task_events")
    .select(["last_event", "events"])
    .where("task_id", "=", $.task)
    .where("last_event", "<", $.before)
    .orderBy("last_event", "desc")
    .limit(sql.lit(1)),
);

/** A task's status, read from its end. Its first event has one. */
export async function statusOf(
  store: Sql,
  { id: task, last_event }: Pick<TaskRow, "id" | "last_event">,
): Promise<TaskStatus> {
  for (let before = last_event + 1; ; ) {
    const row = (await store.one(rowBefore({ task, before }))) as { last_event: number; events: string };
    const events: StreamEvent[] = parseExact(row.events);
    const status = events.map((event) => (event.task ?? event.statusUpdate)?.status).findLast(Boolean);
    if (status) return status;
    before = row.last_event;
  }
}

/** The task as it stood after event number `through`, with stubs for its large parts. */
export async function foldOf(store: Sql, task: string, through: number): Promise<Fold> {
  let fold: Fold | undefined;
  for await (const { event } of eventsOf(store, task, 0, through)) {
    if (fold) fold.apply(event);
    else fold = new Fold(event.task as Task);
  }
  return fold as Fold;
}
