import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { entryHeads } from "../../platform/journal/read.ts";
import { redact } from "../../platform/journal/redact.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, query, type Sql, type Store } from "../../platform/store/index.ts";
import { authorize, problemFor } from "../access/authorize.ts";
import { type Caller, holdsAll } from "../access/caller.ts";
import { pendingApprovals } from "../approvals/approvals.ts";
import type { Delegation } from "../delegation/delegations.ts";
import { endDelegation, unendedDelegations } from "../delegation/end.ts";
import { type Foreseen, foreseeEndings } from "../delegation/foresee.ts";
import { isAdmin, type Principal } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import {
  enter,
  findParticipant,
  findRoom,
  groupMember,
  join,
  leave,
  membershipsOf,
  openRoom,
  roomFacts,
  standingIn,
  updateRoom,
} from "./rooms.ts";

/** What people change about a room: its label, and who is in it. */

/** Opens a room that has no work in it yet, and gives its id. */
export function createRoom(store: Store, caller: Caller, given: { title: string; label?: string }): Promise<string> {
  const actor = caller.principal.id;
  const scope = holdsAll(caller) ? "*" : caller.authority.scope.join(" ");
  return store.write(async (batch) => {
    const room = openRoom(batch, actor, redact(given.title), { label: given.label && redact(given.label), scope });
    await append(batch, { type: "room.changed", actor, room, data: { change: "opened" }, content: given });
    return room;
  });
}

async function lastLabelling(sql: Sql, room: string): Promise<number | null> {
  const changes = query
    .selectFrom(entryHeads)
    .select("seq")
    .where("room_id", "=", room)
    .where("type", "=", "room.changed");
  const labelling = changes.where((where) => where("data", "like", '%"labelled"%').or("data", "like", '%"opened"%'));
  return (await sql.one(labelling.orderBy("seq", "desc").limit(1)))?.seq ?? null;
}

export async function labelRoom(store: Store, caller: Caller, room: string, label: string | null): Promise<void> {
  await enter(store, room, caller, "room.label");
  const actor = caller.principal.id;
  await store.write(async (batch) => {
    // The earlier label is named by its entry. A copy of it here would outlast its erasure.
    const replaces = (await findRoom(batch, room))?.label ? await lastLabelling(batch, room) : null;
    const data = { change: "labelled", replaces };
    await updateRoom(batch, room, { label: label && redact(label) });
    await append(batch, { type: "room.changed", actor, room, data, content: { label } });
  });
}

/** Admins and audit readers need no place in a room to read it. */
const readsEveryRoom = (principal: Principal, { audit }: Config): boolean =>
  isAdmin(principal) || (principal.kind === "user" && principal.groups.some((group) => audit.readers.includes(group)));

/** The first entry that someone reads once they are a member from `since` on, whatever else lets them in. */
async function reachOf(sql: Sql, config: Config, room: string, principal: Principal, since: number): Promise<number> {
  if (readsEveryRoom(principal, config)) return 0;
  const { member = since, delegate = since, horizon = 0 } = await standingIn(sql, room, { principal });
  return Math.max(Math.min(since, member, delegate), horizon);
}

export interface Added {
  id: string;
  changed: boolean;
  reads: "everything" | "part" | "fromNow";
}

/**
 * `history` shares the room's past, which by default a person gets and an agent does not. Leaving it out takes nothing
 * away, so the answer and the entry say what they can read, and not what was asked for.
 */
export async function addParticipant(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  room: string,
  given: { id: string; history?: boolean },
): Promise<Added> {
  await enter(store, room, caller, "room.addParticipant");
  const added = await activePrincipal(store, given.id);
  if (!added || added.kind === "resource")
    throw new Problem("invalid", "invalid_request", `id: ${given.id} is not a registered, enabled user or agent`);
  const { id } = added;
  const shared = given.history ?? added.kind === "user";
  return store.write(async (batch) => {
    // Again under the lock, so that someone who has just been removed cannot bring anyone in.
    const own = await enter(batch, room, caller, "room.addParticipant");
    // Nobody shares more than they can read.
    const since = shared ? own : Infinity;
    const from = await reachOf(batch, config, room, added, since);
    const reads = from === 0 ? "everything" : from === Infinity ? "fromNow" : "part";
    const before = await findParticipant(batch, room, id);
    if (before?.member && before.since_seq <= since) return { id, changed: false, reads };
    const data = { change: "joined", history: reads !== "fromNow", reads, shared };
    const seq = await append(batch, { type: "room.changed", actor: caller.principal.id, target: id, room, data });
    await join(batch, room, id, Math.min(since, seq));
    return { id, changed: true, reads };
  });
}

/** Whether `starter` is the participant `id`, or is in the room only through the group that `id` names. */
async function leavesWith(sql: Sql, room: string, id: string, starter: string): Promise<boolean> {
  if (starter === id) return true;
  const principal = await activePrincipal(sql, starter);
  if (!principal) return false;
  const memberships = await sql.all(membershipsOf(principal).select("principal_id").where("room_id", "=", room));
  return memberships.length === 1 && memberships[0]?.principal_id === id;
}

/** Takes someone out of a room. Work that they are part of there ends, or its agents would read the room for them. */
export async function removeParticipant(store: Store, caller: Caller, room: string, id: string): Promise<void> {
  await enter(store, room, caller);
  const refusal = await store.write((batch) => removeIfAllowed(batch, caller, room, id));
  if (refusal) throw refusal;
}

/** The delegations that a removal would end by itself, or why the caller may not make it. */
async function planRemoval(sql: Sql, caller: Caller, room: string, id: string): Promise<Delegation[] | Problem> {
  const participant = await findParticipant(sql, room, id);
  if (!participant)
    return new Problem("not_found", "not_found", "nobody with that id is listed among the room's participants");
  const delegations: Delegation[] = [];
  for (const live of await unendedDelegations(sql, { room }))
    if (live.to === id || (live.ancestors.length === 0 && (await leavesWith(sql, room, id, live.from))))
      delegations.push(live);
  const refusal = authorize(caller, "participant.remove", {
    room: await roomFacts(sql, room, caller),
    id,
    openedBy: (await findRoom(sql, room))?.created_by as string,
    member: participant.member ? participant.since_seq : undefined,
    delegations,
  });
  if (refusal) return problemFor(refusal);
  if ((await pendingApprovals(sql, { room })).some(({ gates }) => gates.some(({ group }) => groupMember(group) === id)))
    return new Problem(
      "conflict",
      "approval_pending",
      `${id} has an approval to decide here; remove it once that is settled`,
    );
  return delegations;
}

async function removeIfAllowed(batch: Batch, caller: Caller, room: string, id: string): Promise<Problem | undefined> {
  const delegations = await planRemoval(batch, caller, room, id);
  if (delegations instanceof Problem) return delegations;
  const actor = caller.principal.id;
  for (const delegation of delegations)
    await endDelegation(batch, delegation, { status: "revoked", actor, cause: `${id} was removed from the room` });
  await leave(batch, room, id);
  await append(batch, { type: "room.changed", actor, target: id, room, data: { change: "removed" } });
  return undefined;
}

async function readsWithoutPlace(sql: Sql, config: Config, room: string, id: string): Promise<boolean> {
  const principal = await activePrincipal(sql, id);
  if (!principal) return false;
  const groups = membershipsOf(principal).select("principal_id").where("room_id", "=", room);
  return readsEveryRoom(principal, config) || (await sql.one(groups.where("principal_id", "!=", id))) !== undefined;
}

/** What `removeParticipant` would do. Work from before the caller's time in the room is not listed. */
export async function previewRemoval(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  room: string,
  id: string,
): Promise<{ refusal: string | null; work: Foreseen; stillReads: boolean }> {
  const since = await enter(store, room, caller, "room.addParticipant");
  const plan = await planRemoval(store, caller, room, id);
  if (plan instanceof Problem) return { refusal: plan.message, work: { items: [], more: false }, stillReads: false };
  const all = await foreseeEndings(store, plan);
  const items = all.items.filter((delegation) => delegation.room === room && delegation.seq >= since);
  const work = { items, more: all.more || items.length < all.items.length };
  return { refusal: null, work, stillReads: await readsWithoutPlace(store, config, room, id) };
}
