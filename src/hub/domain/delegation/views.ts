import { query, type Sql } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { endingDue, revocationsInForce } from "./revocations.ts";

/** What other folders may read of delegations within a query of their own. */

/** For a join. */
export const delegationStates = query
  .selectFrom("delegations")
  .select(["id", "seq", "root_id", "room_id", "chain", "to_id", "scope", "task_id", "sole_skill"])
  .select(["outcome", "ended_at", "ended_seq"])
  .as("delegations");

/** When and how each delegation was opened. */
export const delegationOpenings = query.selectFrom("delegations").select(["id", "created_at", "door"]).as("openings");

/** First handoffs and step-ups. All other work lies within the scope of one of these. */
export const rootDelegations = query.selectFrom("delegations as root").where("root.parent_id", "is", null);

/** The live delegations by which an agent is in rooms: its held token's own or, for a login token, all of them. */
export function delegationsHeldBy({ principal, place }: Pick<Caller, "principal" | "place">) {
  const live = query
    .selectFrom("delegations as live")
    .where("live.to_id", "=", principal.id)
    .where("live.ended_seq", "is", null)
    .where("live.status", "=", "active")
    .where("live.expires_at", ">", Date.now());
  return place ? live.where("live.id", "=", place.delegation) : live;
}

type Held = ReturnType<typeof delegationsHeldBy>;

/** Leaves out those that a revocation covers, and whose endings have yet to be recorded. */
export async function withoutRevoked(sql: Sql, held: Held): Promise<Held> {
  const revocations = await revocationsInForce(sql);
  if (revocations.length === 0) return held;
  const standing: string[] = [];
  for (const row of await sql.all(held.selectAll()))
    if (!(await endingDue(sql, revocations, row))) standing.push(row.id);
  return held.where("live.id", "in", standing.length > 0 ? standing : [""]);
}

/** The ids of the tasks that these delegations opened. */
export const taskIdsOf = (delegations: string[]) =>
  query.selectFrom("delegations").select("task_id").where("id", "in", delegations);

export const rootIdsOf = (delegations: string[]) =>
  query.selectFrom("delegations").select("root_id").where("id", "in", delegations);

/** Whether a principal has handed over any work that has yet to end. */
export async function hasLiveWork(sql: Sql, principal: string): Promise<boolean> {
  const live = query.selectFrom("delegations").select("id").where("ended_seq", "is", null);
  return (await sql.one(live.where("from_id", "=", principal).limit(1))) !== undefined;
}

/** Of the tasks that one principal gave an agent in a room: the ids of the first one's delegation and of the last gateway task. */
export async function handoffsBetween(
  sql: Sql,
  room: string,
  from: string,
  to: string,
): Promise<{ first?: string; lastRelayed?: string }> {
  const between = rootDelegations
    .select(["id", "task_id"])
    .where("room_id", "=", room)
    .where("from_id", "=", from)
    .where("to_id", "=", to)
    .where("task_id", "is not", null)
    .limit(1);
  // By `seq` alone, the planner might walk the whole table's key and not the room's index.
  const last = await sql.one(
    between.where("door", "=", "gateway").orderBy("created_at", "desc").orderBy("seq", "desc"),
  );
  if (last) return { lastRelayed: last.task_id as string };
  return { first: (await sql.one(between.orderBy("created_at").orderBy("seq")))?.id };
}

/** The scope of a first handoff that one principal made to an agent at the token endpoint, if `id` names one. */
export async function scopeOfDirect(sql: Sql, id: string, from: string, to: string): Promise<string | undefined> {
  const direct = rootDelegations.select("scope").where("id", "=", id).where("door", "=", "token");
  return (await sql.one(direct.where("from_id", "=", from).where("to_id", "=", to)))?.scope;
}
