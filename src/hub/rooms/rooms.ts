import { v7 as uuid } from "uuid";
import { isAdmin, type Principal } from "../directory/principal.ts";
import { type Batch, insertInto, prepared, query, type Sql, type Tables } from "../store/index.ts";

const TITLE_LENGTH = 120;

export interface Room {
  id: string;
  /** The start of the request that opened it. */
  title: string;
  label: string | null;
  createdBy: string;
  createdAt: string;
}

/** Someone looking at rooms. A held token sees only the room of its delegation. */
export interface Viewer {
  principal: Principal;
  onlyRoom?: string;
}

const insertRoom = insertInto("rooms");
const insertParticipant = prepared(($: Tables["participants"]) =>
  query
    .insertInto("participants")
    .values({ room_id: $.room_id, principal_id: $.principal_id, since_seq: $.since_seq })
    .onConflict((conflict) => conflict.doNothing()),
);
const participant = prepared(($: { room: string; id: string }) =>
  query.selectFrom("participants").select("since_seq").where("room_id", "=", $.room).where("principal_id", "=", $.id),
);

function roomFrom(row: Tables["rooms"]): Room {
  const { id, title, label } = row;
  return { id, title, label, createdBy: row.created_by, createdAt: new Date(row.created_at).toISOString() };
}

export async function openRoom(batch: Batch, by: string, intent: string): Promise<string> {
  const id = uuid();
  const title = [...intent.slice(0, 2 * TITLE_LENGTH)].slice(0, TITLE_LENGTH).join("");
  await batch.all(insertRoom({ id, title, label: null, created_by: by, created_at: batch.now }));
  await join(batch, id, by, 0);
  return id;
}

/** Adds a participant, who reads the room from entry `since` on. One who is already in keeps their place. */
export async function join(batch: Batch, room: string, id: string, since: number): Promise<void> {
  await batch.all(insertParticipant({ room_id: room, principal_id: id, since_seq: since }));
}

/** The first entry that a participant may read, or undefined for an outsider. */
export async function participantSince(sql: Sql, room: string, id: string): Promise<number | undefined> {
  return (await sql.one(participant({ room, id })))?.since_seq;
}

/** The first entry that the viewer may read. It is undefined both for an outsider and for a room that does not exist. */
export async function readableSince(sql: Sql, room: string, viewer: Viewer): Promise<number | undefined> {
  if (viewer.onlyRoom !== undefined && viewer.onlyRoom !== room) return undefined;
  if (isAdmin(viewer.principal)) return (await findRoom(sql, room)) && 0;
  return participantSince(sql, room, viewer.principal.id);
}

export async function findRoom(sql: Sql, id: string): Promise<Room | undefined> {
  const row = await sql.one(query.selectFrom("rooms").selectAll().where("id", "=", id));
  return row && roomFrom(row);
}

export async function participantsOf(sql: Sql, room: string): Promise<string[]> {
  const select = query.selectFrom("participants").select("principal_id").where("room_id", "=", room);
  return (await sql.all(select.orderBy("since_seq").orderBy("principal_id"))).map((row) => row.principal_id);
}

/** The viewer's rooms, newest first: their ids sort by time. */
export async function listRooms(sql: Sql, viewer: Viewer, page: { before?: string; limit: number }): Promise<Room[]> {
  let select = query.selectFrom("rooms").selectAll();
  if (viewer.onlyRoom !== undefined) select = select.where("id", "=", viewer.onlyRoom);
  if (page.before !== undefined) select = select.where("id", "<", page.before);
  if (!isAdmin(viewer.principal)) {
    select = select.where(
      "id",
      "in",
      query.selectFrom("participants").select("room_id").where("principal_id", "=", viewer.principal.id),
    );
  }
  return (await sql.all(select.orderBy("id", "desc").limit(page.limit))).map(roomFrom);
}
