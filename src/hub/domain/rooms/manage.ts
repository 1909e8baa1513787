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
import { activePrincipal } from "../directory/principals.ts";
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

/** `history` shares the room's past, which by default a person gets and an agent does not. */
export async function addParticipant(
  store: Store,
  caller: Caller,
  room: string,
  given: { id: string; history?: boolean },
): Promise<void> {
  await enter(store, room, caller, "room.addParticipant");
  const added = await activePrincipal(store, given.id);
  if (!added || added.kind === "resource")
    throw new Problem("invalid", "invalid_request", `id: ${given.id} is not a registered, enabled user or agent`);
  const data = { change: "joined", history: given.history ?? added.kind === "user" };
  await store.write(async (batch) => {
    // Again under the lock, so that someone who has just been removed cannot bring anyone in.
    const since = await enter(batch, room, caller, "room.addParticipant");
    const seq = await append(batch, { type: "room.changed", actor: caller.principal.id, target: added.id, room, data });
    // Nobody shares more than they can read.
    await join(batch, room, added.id, data.history ? since : seq);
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

async function removeIfAllowed(batch: Batch, caller: Caller, room: string, id: string): Promise<Problem | undefined> {
  const participant = await findParticipant(batch, room, id);
  if (!participant)
    return new Problem("not_found", "not_found", "nobody with that id is listed among the room's participants");
  const delegations: Delegation[] = [];
  for (const live of await unendedDelegations(batch, { room }))
    if (live.to === id || (live.ancestors.length === 0 && (await leavesWith(batch, room, id, live.from))))
      delegations.push(live);
  const refusal = authorize(caller, "participant.remove", {
    room: await roomFacts(batch, room, caller),
    id,
    openedBy: (await findRoom(batch, room))?.created_by as string,
    member: participant.member ? participant.since_seq : undefined,
    delegations,
  });
  if (refusal) return problemFor(refusal);
  if (
    (await pendingApprovals(batch, { room })).some(({ gates }) => gates.some(({ group }) => groupMember(group) === id))
  )
    return new Problem(
      "conflict",
      "approval_pending",
      `${id} has an approval to decide here; remove it once that is settled`,
    );

  const actor = caller.principal.id;
  for (const delegation of delegations)
    await endDelegation(batch, delegation, { status: "revoked", actor, cause: `${id} was removed from the room` });
  await leave(batch, room, id);
  await append(batch, { type: "room.changed", actor, target: id, room, data: { change: "removed" } });
  return undefined;
}
