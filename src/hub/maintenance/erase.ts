import { ERASURE } from "../../authority/audit/format.ts";
import { forgetRequestDigests } from "../domain/approvals/approvals.ts";
import { eraseIntents } from "../domain/delegation/delegations.ts";
import { delegationStates, rootIdsOf } from "../domain/delegation/views.ts";
import { findRoom, updateRoom } from "../domain/rooms/rooms.ts";
import type { Uses } from "../domain/services.ts";
import { eraseTasks } from "../domain/tasks/erase.ts";
import { taskStates } from "../domain/tasks/views.ts";
import { eraseReplies } from "../platform/idempotency/records.ts";
import { eraseContent } from "../platform/journal/append.ts";
import { entryHeads, journalHead } from "../platform/journal/read.ts";
import { notFound, Problem } from "../platform/problem.ts";
import { type Batch, isPostgres, query, type Tables } from "../platform/store/index.ts";
import { emptyLog } from "../platform/store/scrub.ts";

/** Erases what people and agents wrote: in the journal, and wherever the hub keeps a copy or an unsalted digest. */

/**
 * The most entries that one transaction erases, and so that one erasure lists.
 * @limit Rooms and the journal: One erasure names at most {MAX_ERASED} single entries.
 */
export const MAX_ERASED = 200;

/** Entries whose words may also be in their delegation's task. */
const IN_TASK = /^(task|question|delegation|approval|push)\./;
const HOLDS_INTENT = ["delegation.opened", "approval.requested"];

interface Erasure {
  /** None for the hub itself. */
  by?: string;
  reason?: string;
}

interface Erased {
  /** How many entries lost their content. */
  erased: number;
  /** The entries that record it. */
  records: number[];
}

const targets = query.selectFrom(entryHeads).select(["seq", "type", "room_id", "delegation_id", "data"]);
type Target = Pick<Tables["entries"], "seq" | "type" | "room_id" | "delegation_id" | "data">;

const delegationsOf = (entries: Target[]): string[] => [...new Set(entries.flatMap((row) => row.delegation_id ?? []))];

/** Live work would lose what it runs on, or write the words again. `trees` narrows it to those delegations' trees. */
async function refuseIfLive(batch: Batch, room: string, trees?: string[]): Promise<void> {
  if (trees?.length === 0) return;
  let select = query
    .selectFrom(delegationStates)
    .leftJoin(taskStates, (on) => on.onRef("tasks.id", "=", "task_id").onRef("delegation_id", "=", "delegations.id"))
    .select("delegations.id")
    .where("room_id", "=", room)
    .where((where) => where.or([where("ended_seq", "is", null), where("tasks.open", "is not", null)]));
  if (trees) select = select.where("root_id", "in", rootIdsOf(trees));
  const live = await batch.one(select.limit(1));
  if (live)
    throw new Problem("conflict", "work_is_live", `delegation ${live.id} is still at work; let it end, or revoke it`);
}

async function eraseCopies(batch: Batch, room: string, entries: Target[]): Promise<void> {
  await eraseTasks(batch, room, delegationsOf(entries.filter(({ type }) => IN_TASK.test(type))));
  const withIntent = delegationsOf(entries.filter(({ type }) => HOLDS_INTENT.includes(type)));
  if (withIntent.length > 0) {
    await eraseIntents(batch, room, withIntent);
    await forgetRequestDigests(batch, room, withIntent);
  }
  const first = await batch.one(targets.where("room_id", "=", room).orderBy("seq").limit(1));
  // A room's title comes from the entry that opened it.
  if (entries.some(({ seq }) => seq === first?.seq)) await updateRoom(batch, room, { title: "" });
  if (entries.some(({ type, data }) => type === "room.changed" && /^(opened|labelled)$/.test(JSON.parse(data).change)))
    await updateRoom(batch, room, { label: null });
}

/** Erases entries of one room, or of none, and records it there, so that the room's export explains itself. */
export async function eraseIn(
  batch: Batch,
  room: string | null,
  entries: Target[],
  { by, reason }: Erasure,
): Promise<Erased> {
  if (room !== null) await eraseCopies(batch, room, entries);
  await eraseReplies(batch, room);
  return eraseContent(
    batch,
    entries.map(({ seq }) => seq),
    { room, by, reason },
  );
}

async function finish({ config, store }: Uses<"store" | "config">, parts: Erased[]): Promise<Erased> {
  if (!isPostgres(config.database)) await emptyLog(config.database, store);
  return { erased: parts.reduce((sum, part) => sum + part.erased, 0), records: parts.flatMap((part) => part.records) };
}

/** All of these entries, or none. */
export async function eraseEntries(
  context: Uses<"store" | "config">,
  ids: number[],
  erasure: Erasure,
): Promise<Erased> {
  const parts = await context.store.write(async (batch) => {
    const entries = await batch.all(targets.where("seq", "in", ids));
    const unknown = ids.find((id) => !entries.some(({ seq }) => seq === id));
    if (unknown !== undefined) return new Problem("not_found", "not_found", `there is no entry ${unknown}`);
    const done: Erased[] = [];
    for (const room of new Set(entries.map((row) => row.room_id))) {
      const here = entries.filter((row) => row.room_id === room);
      if (room !== null) await refuseIfLive(batch, room, delegationsOf(here));
      done.push(await eraseIn(batch, room, here, erasure));
    }
    return done;
  });
  if (parts instanceof Problem) throw parts;
  return finish(context, parts);
}

/** Goes through the room in short transactions. If it is interrupted, a second call finishes the work. */
export async function eraseRoom(context: Uses<"store" | "config">, room: string, erasure: Erasure): Promise<Erased> {
  const { store } = context;
  if (!(await findRoom(store, room))) throw notFound("room");
  const inRoom = targets
    .where("room_id", "=", room)
    .where("seq", "<=", await journalHead(store))
    .where("type", "!=", ERASURE);
  const parts: Erased[] = [];
  for (let after = 0; ; ) {
    const entries = await store.all(inRoom.where("seq", ">", after).orderBy("seq").limit(MAX_ERASED));
    if (entries.length === 0) return finish(context, parts);
    const trees = after === 0 ? undefined : delegationsOf(entries);
    parts.push(
      await store.write(async (batch) => {
        await refuseIfLive(batch, room, trees);
        return eraseIn(batch, room, entries, erasure);
      }),
    );
    after = (entries.at(-1) as Target).seq;
  }
}
