import { v7 as uuid } from "uuid";
import { isAdmin, type Principal } from "../directory/principal.ts";
import { notFound } from "../problem.ts";
import { type Batch, insertInto, prepared, query, type Sql, type Tables } from "../store/index.ts";

const TITLE_LENGTH = 120;

/** Someone looking at rooms. A held token sees only the room of its delegation. */
export interface Viewer {
  principal: Principal;
  onlyRoom?: string;
}

/** A group is a participant too, once it is asked to approve. No principal's id has a colon. */
export const groupMember = (group: string): string => `group:${group}`;

/** The participants that a principal counts as. */
export function namesOf(principal: Principal): string[] {
  return principal.kind === "user" ? [principal.id, ...principal.groups.map(groupMember)] : [principal.id];
}

const insertRoom = insertInto("rooms");
const insertParticipant = prepared(($: Tables["participants"]) =>
  query
    .insertInto("participants")
    .values({ room_id: $.room_id, principal_id: $.principal_id, since_seq: $.since_seq })
    .onConflict((conflict) =>
      conflict
        .columns(["room_id", "principal_id"])
        .doUpdateSet({ since_seq: $.since_seq })
        .where("participants.since_seq", ">", $.since_seq),
    ),
);

export async function openRoom(
  batch: Batch,
  by: string,
  subject: string,
  label: string | null = null,
): Promise<string> {
  const id = uuid();
  const title =
    subject.length <= TITLE_LENGTH ? subject : [...subject.slice(0, 2 * TITLE_LENGTH)].slice(0, TITLE_LENGTH).join("");
  await batch.all(insertRoom({ id, title, label, created_by: by, created_at: batch.now }));
  await join(batch, id, by, 0);
  return id;
}

/** Adds a participant, who reads the room from entry `since` on. One who is already in loses nothing. */
export async function join(batch: Batch, room: string, id: string, since: number): Promise<void> {
  await batch.all(insertParticipant({ room_id: room, principal_id: id, since_seq: since }));
}

/** The first entry that a participant may read, or undefined for an outsider. */
export async function participantSince(sql: Sql, room: string, principal: Principal): Promise<number | undefined> {
  const select = query
    .selectFrom("participants")
    .select("since_seq")
    .where("room_id", "=", room)
    .where("principal_id", "in", namesOf(principal));
  return (await sql.one(select.orderBy("since_seq").limit(1)))?.since_seq;
}

/** The first entry that the viewer may read. It is undefined both for an outsider and for a room that does not exist. */
export async function readableSince(sql: Sql, room: string, viewer: Viewer): Promise<number | undefined> {
  if (viewer.onlyRoom !== undefined && viewer.onlyRoom !== room) return undefined;
  if (isAdmin(viewer.principal))
    return (await sql.one(query.selectFrom("rooms").select("id").where("id", "=", room))) && 0;
  return participantSince(sql, room, viewer.principal);
}

/** Like `readableSince`, but an outsider is told that there is no such room. */
export async function enter(sql: Sql, room: string, viewer: Viewer): Promise<number> {
  const since = await readableSince(sql, room, viewer);
  if (since === undefined) throw notFound("room");
  return since;
}

export async function participantsOf(sql: Sql, room: string): Promise<string[]> {
  const select = query.selectFrom("participants").select("principal_id").where("room_id", "=", room);
  return (await sql.all(select.orderBy("since_seq").orderBy("principal_id"))).map((row) => row.principal_id);
}
