import { v7 as uuid } from "uuid";
import { excess, scopesFault, splitScopes } from "../../../authority/scope.ts";
import { notFound } from "../../platform/problem.ts";
import { type Batch, type Finder, prepared, query, type Sql, type Tables, table } from "../../platform/store/index.ts";
import { type Action, enforce, type RoomFacts, readableFrom } from "../access/authorize.ts";
import { actsAsAdmin, type Caller, isNarrowed } from "../access/caller.ts";
import { delegationsHeldBy, rootDelegations, withoutRevoked } from "../delegation/views.ts";
import type { Principal } from "../directory/principal.ts";

/** @limit Rooms and the journal: A room's title has at most {TITLE_LENGTH} characters. */
const TITLE_LENGTH = 120;

/** A group is a participant too, once it is asked to approve. No principal's id has a colon. */
export const groupMember = (group: string): string => `group:${group}`;

/** The participants that a principal counts as. */
export function namesOf(principal: Principal): string[] {
  return principal.kind === "user" ? [principal.id, ...principal.groups.map(groupMember)] : [principal.id];
}

const rooms = table("rooms", { key: ["id"] });
const participants = table("participants", { key: ["room_id", "principal_id"], keepsFirst: true });
const participantIn = participants.by(["room_id", "principal_id"]);

const insertMember = prepared(($: Omit<Tables["participants"], "member">) =>
  query
    .insertInto("participants")
    .values({ room_id: $.room_id, principal_id: $.principal_id, since_seq: $.since_seq, member: 1 })
    .onConflict((conflict) =>
      conflict
        .columns(["room_id", "principal_id"])
        .doUpdateSet({ since_seq: $.since_seq, member: 1 })
        .where((where) => where("participants.member", "=", 0).or("participants.since_seq", ">", $.since_seq)),
    ),
);

export function openRoom(
  batch: Batch,
  by: string,
  subject: string,
  { label = null, scope = null }: Partial<Pick<Tables["rooms"], "label" | "scope">> = {},
): string {
  const id = uuid();
  const title =
    subject.length <= TITLE_LENGTH ? subject : [...subject.slice(0, 2 * TITLE_LENGTH)].slice(0, TITLE_LENGTH).join("");
  rooms.insert(batch, { id, title, label, scope, created_by: by, created_at: batch.now });
  participants.insert(batch, { room_id: id, principal_id: by, since_seq: 0, member: 1 });
  return id;
}

/** Adds a member, who reads the room from entry `since` on. One who is already a member loses nothing. */
export async function join(batch: Batch, room: string, id: string, since: number): Promise<void> {
  await batch.all(insertMember({ room_id: room, principal_id: id, since_seq: since }));
}

/** Lists a delegate among the participants. What it may read comes from its live delegations alone. */
export function listDelegate(batch: Batch, room: string, id: string, since: number): void {
  participants.insert(batch, { room_id: room, principal_id: id, since_seq: since, member: 0 });
}

export function findParticipant(sql: Sql, room: string, id: string): Promise<Tables["participants"] | undefined> {
  return sql.one(
    query.selectFrom("participants").selectAll().where("room_id", "=", room).where("principal_id", "=", id),
  );
}

export async function leave(batch: Batch, room: string, id: string): Promise<void> {
  await batch.all(query.deleteFrom("participants").where("room_id", "=", room).where("principal_id", "=", id));
}

export const membershipsOf = (principal: Principal) =>
  query.selectFrom("participants").where("principal_id", "in", namesOf(principal)).where("member", "=", 1);

/** The first entry that a member may read, or undefined for anyone else. */
export async function memberSince(rows: Finder, room: string, principal: Principal): Promise<number | undefined> {
  const found = await Promise.all(namesOf(principal).map((name) => participantIn(rows, room, name)));
  const since = found.flat().flatMap(({ member, since_seq }) => (member ? since_seq : []));
  return since.length > 0 ? Math.min(...since) : undefined;
}

/** What a narrowed login must cover to be in a room: all work that it has ever held, and the token that opened it empty. */
export async function scopeOfRoom(sql: Sql, id: string): Promise<string[]> {
  const opened = query.selectFrom("rooms").select("scope").where("id", "=", id);
  const rows = await sql.all(opened.union(rootDelegations.select("root.scope").where("root.room_id", "=", id)));
  return rows.flatMap(({ scope }) => splitScopes(scope ?? ""));
}

/** A refused request leaves its words in the room but opens no delegation, so the room itself keeps its scope. */
export async function widenRoom(batch: Batch, id: string, scope: string[]): Promise<void> {
  const kept = splitScopes((await findRoom(batch, id))?.scope ?? "");
  const widened = [...kept, ...excess(kept, scope)];
  if (widened.length === kept.length) return;
  const change = { scope: scopesFault(widened) ? "*" : widened.join(" ") };
  await batch.all(query.updateTable("rooms").set(change).where("id", "=", id));
}

/** What `authorize` needs to know of a room. */
export async function roomFacts(sql: Sql, id: string, caller: Caller): Promise<RoomFacts> {
  const facts = await standingIn(sql, id, caller);
  return isNarrowed(caller) ? { ...facts, scope: await scopeOfRoom(sql, id) } : facts;
}

/** The same without the room's scope, which is enough to judge one piece of work in it. */
export async function standingIn(
  sql: Sql,
  id: string,
  caller: Pick<Caller, "principal" | "place">,
): Promise<RoomFacts> {
  const member = await memberSince(sql, id, caller.principal);
  if (caller.principal.kind !== "agent") return { id, member };
  const held = await withoutRevoked(sql, delegationsHeldBy(caller).where("room_id", "=", id));
  const live = await sql.one(
    held.select(({ fn }) => [fn.min("reads_from").as("delegate"), fn.max("horizon_seq").as("horizon")]),
  );
  return { id, member, delegate: live?.delegate ?? undefined, horizon: live?.horizon ?? undefined };
}

export function findRoom(sql: Sql, id: string): Promise<Tables["rooms"] | undefined> {
  return sql.one(query.selectFrom("rooms").selectAll().where("id", "=", id));
}

/**
 * Gives the first entry that the caller may read.
 * @throws Problem if they may not do this. An outsider is told that there is no such room.
 */
export async function enter(
  sql: Sql,
  id: string,
  caller: Caller,
  action: Extract<Action, `room.${string}`> = "room.read",
): Promise<number> {
  if (actsAsAdmin(caller) && !(await findRoom(sql, id))) throw notFound("room");
  const room = await roomFacts(sql, id, caller);
  enforce(caller, action, room);
  return readableFrom(caller, room) as number;
}

export async function participantsOf(sql: Sql, room: string): Promise<string[]> {
  const select = query.selectFrom("participants").select("principal_id").where("room_id", "=", room);
  return (await sql.all(select.orderBy("since_seq").orderBy("principal_id"))).map((row) => row.principal_id);
}

export async function updateRoom(
  batch: Batch,
  id: string,
  change: { title?: string; label?: string | null },
): Promise<void> {
  await batch.all(query.updateTable("rooms").set(change).where("id", "=", id));
}
