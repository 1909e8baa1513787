import { splitScopes } from "../../../authority/scope.ts";
import { currentSpan } from "../../platform/monitoring/span.ts";
import { notFound } from "../../platform/problem.ts";
import {
  type Batch,
  databaseNow,
  databaseNowPlus,
  type Finder,
  query,
  type Sql,
  type Tables,
} from "../../platform/store/index.ts";
import { coversWork, enforce, participatesFrom, type WorkNoun } from "../access/authorize.ts";
import { type Caller, isNarrowed } from "../access/caller.ts";
import { approvalStates } from "../approvals/views.ts";
import type { CountedIn, DrawsOn } from "../budgets/holders.ts";
import { standingIn } from "../rooms/rooms.ts";
import { listedTo, readPageInRooms } from "../rooms/visible.ts";
import { endingDue, revocationsInForce, type StoredRevocation } from "./revocations.ts";
import { byId, delegations } from "./rows.ts";
import { piecesOfWork, type WorkFilter } from "./work.ts";

type Row = Tables["delegations"];

/** @limit Delegations and policies: An intent has at most {MAX_INTENT_LENGTH} characters. */
export const MAX_INTENT_LENGTH = 16_384;

export type Status = Row["status"];

/** The way by which a handoff came: the token endpoint, the gateway, or a user's grant in mid-task. */
export type Endpoint = "token" | "gateway" | "step-up";

/** One stored handoff. */
export interface Delegation {
  id: string;
  /** The journal entry that opened it. */
  seq: number;
  /** The delegations above it, the root first. */
  ancestors: string[];
  room: string;
  from: string;
  to: string;
  /** The root principal first, the delegate last. */
  chain: string[];
  /** The number of agents in the chain. */
  depth: number;
  /** The most agents that the chain may come to have, where it came from another hub. */
  maxDepth: number | null;
  scope: string[];
  /** This handoff's own wording. A root's is the intent of the whole tree. */
  intent: string;
  /** The digest of the root's intent; empty once that is erased. */
  intentDigest: string;
  endpoint: Endpoint;
  /** Its number in its tree, from 1. */
  nth: number;
  /** The skill that the delegator named, and the same again if the delegate enforces that. */
  skill: string | null;
  soleSkill: string | null;
  /** What was approved, where a direct caller declared it. */
  contentDigest: string | null;
  /** The first entry of the room that the delegate may read. */
  readsFrom: number;
  /** The first entry that the root principal may read. Nobody reads further back on their behalf. */
  horizon: number;
  /** In a tree that a step-up opened: the delegation whose intent is the user's request. */
  intentId: string | null;
  /** Of a root: the grant or issued API key with which it was opened. */
  credential: string | null;
  drawsOn: DrawsOn | null;
  /** The one task that it opened. */
  task: string | null;
  /** How that task ended, if that is what ended the delegation. */
  outcome: string | null;
  status: Status;
  createdAt: number;
  expiresAt: number;
  endedAt: number | null;
  /** A `traceparent`, by which its work stays in one trace across a wait, a restart or an agent that drops headers. */
  trace: string | null;
}

export const rootOf = (delegation: Delegation): string => delegation.ancestors[0] ?? delegation.id;

export const pathOf = (ids: string[]): string => ids.map((id) => `${id}/`).join("");

/** The fields that place a journal entry under a delegation. */
export function under(delegation: Delegation): { room: string; delegation: string; chain: string[] } {
  return { room: delegation.room, delegation: delegation.id, chain: delegation.chain };
}

/** A delegation past its time reads as expired, whether or not the sweep has recorded that yet. */
export function delegationFrom(row: Row, now: number): Delegation {
  return {
    id: row.id,
    seq: row.seq,
    ancestors: row.path.split("/").slice(0, -1),
    room: row.room_id,
    from: row.from_id,
    to: row.to_id,
    chain: JSON.parse(row.chain),
    depth: row.depth,
    maxDepth: row.max_depth,
    scope: splitScopes(row.scope),
    intent: row.intent,
    intentDigest: row.intent_digest,
    endpoint: row.door as Endpoint,
    nth: row.nth,
    skill: row.skill,
    soleSkill: row.sole_skill,
    contentDigest: row.content_digest,
    readsFrom: row.reads_from,
    horizon: row.horizon_seq,
    intentId: row.intent_id,
    credential: row.credential_id,
    drawsOn: row.draws_on === null ? null : JSON.parse(row.draws_on),
    task: row.task_id,
    outcome: row.outcome,
    status: row.ended_seq === null && row.expires_at <= now ? "expired" : row.status,
    createdAt: row.created_at,
    expiresAt: row.expires_at,
    endedAt: row.ended_at,
    trace: row.trace,
  };
}

export function insertDelegation(batch: Batch, delegation: Delegation, refundable: CountedIn | null): void {
  delegations.insert(batch, {
    id: delegation.id,
    seq: delegation.seq,
    root_id: rootOf(delegation),
    parent_id: delegation.ancestors.at(-1) ?? null,
    path: pathOf(delegation.ancestors),
    room_id: delegation.room,
    from_id: delegation.from,
    to_id: delegation.to,
    chain: JSON.stringify(delegation.chain),
    depth: delegation.depth,
    max_depth: delegation.maxDepth,
    scope: delegation.scope.join(" "),
    intent: delegation.intent,
    intent_digest: delegation.intentDigest,
    door: delegation.endpoint,
    nth: delegation.nth,
    skill: delegation.skill,
    sole_skill: delegation.soleSkill,
    content_digest: delegation.contentDigest,
    reads_from: delegation.readsFrom,
    horizon_seq: delegation.horizon,
    intent_id: delegation.intentId,
    credential_id: delegation.credential,
    draws_on: delegation.drawsOn && JSON.stringify(delegation.drawsOn),
    counted_in: refundable && JSON.stringify(refundable),
    task_id: delegation.task,
    outcome: null,
    status: delegation.status,
    created_at: delegation.createdAt,
    expires_at: delegation.expiresAt,
    ended_at: null,
    ended_seq: null,
    lease_until: null,
    trace: delegation.trace,
    leaf: 1,
  });
}

/** Goes with every handoff, approval and question that is made under a delegation, so that its ending looks for them. */
export async function noteDependent(batch: Batch, id: string): Promise<void> {
  const [row] = await byId(batch, id);
  if (row?.leaf) delegations.update(batch, { ...row, leaf: 0 });
}

export async function isLeaf(rows: Finder, id: string): Promise<boolean> {
  return (await byId(rows, id))[0]?.leaf === 1;
}

/** The delegations in a room whose tasks have completed. */
export const completedIn = delegations.by(["room_id"], {
  where: { outcome: "completed" },
  select: ["root_id", "chain", "to_id", "sole_skill"],
});

/** A delegation that a revocation covers reads as ended, whether or not that has been recorded yet. */
async function delegationUnder(revocations: StoredRevocation[], rows: Finder, row: Row): Promise<Delegation> {
  const delegation = delegationFrom(row, Date.now());
  const due = delegation.status === "expired" ? undefined : await endingDue(rows, revocations, row);
  return due ? { ...delegation, status: due.status } : delegation;
}

export async function findDelegation(sql: Finder | Sql, id: string): Promise<Delegation | undefined> {
  // A batch's `load` has only lookups, and decides nothing.
  const revocations = "shared" in sql ? await revocationsInForce(sql) : [];
  const [row] = await byId(sql, id);
  const delegation =
    row && (revocations.length === 0 ? delegationFrom(row, Date.now()) : await delegationUnder(revocations, sql, row));
  // A request that writes is about the delegation that it reads. One that only reads may be listing many.
  if (delegation && "nextSeq" in sql) currentSpan()?.join(delegation);
  return delegation;
}

const originIdOf = (delegation: Delegation): string => delegation.intentId ?? rootOf(delegation);

/** The delegation whose intent is the user's original request. */
async function originOf(sql: Finder, delegation: Delegation): Promise<Delegation | undefined> {
  const id = originIdOf(delegation);
  return id === delegation.id ? delegation : findDelegation(sql, id);
}

/** The user's original request. */
export async function rootIntent(sql: Finder, delegation: Delegation): Promise<string> {
  return (await originOf(sql, delegation))?.intent ?? "";
}

/** Those in the chain were given the original request. A held token was given only that of its own work. */
async function wasGiven(sql: Sql, { principal, place }: Caller, delegation: Delegation): Promise<boolean> {
  if (!delegation.chain.includes(principal.id)) return false;
  return !place || originIdOf((await findDelegation(sql, place.delegation)) as Delegation) === originIdOf(delegation);
}

/** The original request for a reader, who must have been given it or be able to read the entry that holds it. */
export async function rootIntentFor(sql: Sql, caller: Caller, delegation: Delegation): Promise<string> {
  const origin = await originOf(sql, delegation);
  if (!origin) return "";
  if (!coversWork(caller, "delegation", { delegation: origin, rootScope: origin.scope })) return "";
  if (await wasGiven(sql, caller, delegation)) return origin.intent;
  const since = participatesFrom(caller, await standingIn(sql, origin.room, caller));
  return since !== undefined && since <= origin.seq ? origin.intent : "";
}

/** It has never been approved, so its delegate was given nothing. */
export async function wasWithheld(sql: Sql, { id, room, status }: Delegation): Promise<boolean> {
  if (status === "active" || status === "pending") return status === "pending";
  const asked = query
    .selectFrom(approvalStates)
    .select("id")
    .where("room_id", "=", room)
    .where("delegation_id", "=", id);
  return (await sql.one(asked.where("kind", "=", "handoff").where("status", "!=", "approved"))) !== undefined;
}

async function rootScopeFor(sql: Sql, caller: Caller, delegation: Delegation): Promise<string[] | undefined> {
  if (!isNarrowed(caller)) return undefined;
  return (delegation.ancestors.length === 0 ? delegation : await findDelegation(sql, rootOf(delegation)))?.scope;
}

/** Whether the scope of the caller's token lets it read a row that lies under the delegation `id`. */
export async function isWorkCovered(sql: Sql, caller: Caller, noun: WorkNoun, id: string): Promise<boolean> {
  if (!isNarrowed(caller)) return true;
  const delegation = await findDelegation(sql, id);
  if (!delegation) return false;
  return coversWork(caller, noun, { delegation, rootScope: await rootScopeFor(sql, caller, delegation) });
}

/**
 * Gives the delegation under which a row lies, if the caller may read that row.
 * @throws Problem if there is no such row, or they may not.
 */
export async function readUnder(
  sql: Sql,
  caller: Caller,
  noun: WorkNoun,
  row: { delegation_id: string; seq?: number } | undefined,
): Promise<Delegation> {
  const delegation = row && (await findDelegation(sql, row.delegation_id));
  if (!delegation) throw notFound(noun);
  const room = await standingIn(sql, delegation.room, caller);
  const rootScope = await rootScopeFor(sql, caller, delegation);
  const withheld = caller.principal.id === delegation.to && (await wasWithheld(sql, delegation));
  enforce(caller, `${noun}.read`, { room, delegation, rootScope, seq: row.seq ?? delegation.seq, withheld });
  return delegation;
}

export function visibleDelegation(sql: Sql, caller: Caller, id: string): Promise<Delegation> {
  return readUnder(sql, caller, "delegation", { delegation_id: id });
}

interface DelegationFilter {
  room?: string;
  /** The tree that this delegation is in. */
  tree?: Delegation;
  status?: Status;
  /** The delegate. */
  agent?: string;
  /** The delegator. */
  from?: string;
  /** The grant or API key that they were opened with. */
  credential?: string;
  /** The pieces of a user's work that have yet to end. */
  work?: WorkFilter;
  before?: number;
  limit: number;
}

/** What the caller may see, newest first. */
export async function listDelegations(sql: Sql, caller: Caller, filter: DelegationFilter): Promise<Delegation[]> {
  let select = query
    .selectFrom("delegations")
    .selectAll()
    .where(await listedTo(sql, caller, "delegations"));
  for (const room of [filter.room, filter.tree?.room]) {
    if (room !== undefined) select = select.where("room_id", "=", room);
  }
  if (filter.tree) select = select.where("root_id", "=", rootOf(filter.tree));
  if (filter.agent !== undefined) select = select.where("to_id", "=", filter.agent);
  if (filter.from !== undefined) select = select.where("from_id", "=", filter.from);
  if (filter.credential !== undefined) select = select.where("credential_id", "=", filter.credential);
  if (filter.work) select = select.where("seq", "in", piecesOfWork(filter.work).select("seq"));
  const now = Date.now();
  // As in `delegationFrom`, the time counts before the sweep has recorded it.
  if (filter.status === "expired") {
    select = select.where("status", "in", ["active", "expired"]).where("expires_at", "<=", now);
  } else if (filter.status !== undefined) {
    select = select.where("status", "=", filter.status);
    if (filter.status === "active" || filter.status === "pending")
      select = select.where("seq", "in", query.selectFrom("delegations").select("seq").where("ended_seq", "is", null));
    if (filter.status === "active") select = select.where("expires_at", ">", now);
  }
  const revocations = await revocationsInForce(sql);
  const isCovered = ({ id }: Tables["delegations"]) => isWorkCovered(sql, caller, "delegation", id);
  const rows = await readPageInRooms(sql, caller, filter, isCovered, (before) =>
    sql.all(select.where("seq", "<", before).orderBy("seq", "desc").limit(filter.limit)),
  );
  return Promise.all(rows.map((row) => delegationUnder(revocations, sql, row)));
}

/** Records the one task of a direct call, and until when its delegate vouches for it. */
export async function setTask(batch: Batch, { seq }: Delegation, task: string, leaseMs: number | null): Promise<void> {
  const lease_until = leaseMs === null ? null : databaseNowPlus(leaseMs);
  await batch.all(query.updateTable("delegations").set({ task_id: task, lease_until }).where("seq", "=", seq));
}

/** The caller of a handoff that waits at a gate is still there. It asks far more often than its lease needs a write. */
export async function renewWait(batch: Batch, { seq }: Delegation, leaseMs: number): Promise<void> {
  const due = query
    .updateTable("delegations")
    .where("seq", "=", seq)
    .where((where) =>
      where.or([
        where("lease_until", "is", null),
        where("lease_until", "<", databaseNowPlus(Math.ceil(leaseMs * 0.8))),
      ]),
    );
  await batch.all(due.set({ lease_until: databaseNowPlus(leaseMs) }));
}

export async function dropLease(batch: Batch, { seq }: Delegation): Promise<void> {
  await batch.all(query.updateTable("delegations").set({ lease_until: null }).where("seq", "=", seq));
}

/**
 * Gives the delegations that were renewed: the agent's own, whose tasks have a lease and have not ended. Until there is
 * a task, the lease is that of a caller who waits at a gate, and is not the agent's to change.
 */
export async function extendLeases(batch: Batch, agent: string, ids: string[], leaseMs: number): Promise<string[]> {
  const leased = query.updateTable("delegations").where("id", "in", ids).where("lease_until", "is not", null);
  const renewed = await batch.all(
    leased
      .where("to_id", "=", agent)
      .where("task_id", "is not", null)
      .set({ lease_until: databaseNowPlus(leaseMs) })
      .returning("id"),
  );
  return renewed.map(({ id }) => id);
}

export async function lapsed(sql: Sql, limit: number): Promise<Delegation[]> {
  const rows = await sql.all(
    query.selectFrom("delegations").selectAll().where("lease_until", "<", databaseNow).limit(limit),
  );
  return rows.map((row) => delegationFrom(row, Date.now()));
}

export async function eraseIntents(batch: Batch, room: string, ids: string[]): Promise<void> {
  const inRoom = query.updateTable("delegations").where("room_id", "=", room);
  await batch.all(inRoom.set({ intent: "", content_digest: null }).where("id", "in", ids));
  // Every delegation in a tree has the digest of its root's intent.
  const digests = inRoom.where((where) => where("root_id", "in", ids).or("intent_id", "in", ids));
  await batch.all(digests.set({ intent_digest: "" }));
}
