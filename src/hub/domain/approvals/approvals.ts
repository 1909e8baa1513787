import { v7 as uuid } from "uuid";
import type { Budget } from "../../../authority/budget.ts";
import { budgetText } from "../../../authority/budget-text.ts";
import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { type Batch, NOT_NULL, query, type Sql, type Tables, table } from "../../platform/store/index.ts";
import { type Delegation, noteDependent, under } from "../delegation/delegations.ts";
import { type Denial, deny } from "../delegation/rules.ts";
import type { Gate, Logged } from "../policy/policy.ts";
import { groupMember, join } from "../rooms/rooms.ts";
import { destinationsOf } from "./destinations.ts";
import { notifyOfApproval, stopNotifying } from "./notify.ts";
import { recount, type Vote } from "./tally.ts";

type Row = Tables["approvals"];

/** Announced when any approval is asked for or settled. */
export const APPROVALS = "approvals";

/**
 * An approver is shown all of what they approve, so it must fit in an entry.
 * @limit Delegations and policies: The content of an approval has at most {MAX_CONTENT_LENGTH} characters.
 */
export const MAX_CONTENT_LENGTH = 512 * 1024;

/**
 * Under one delegation, so that an agent cannot bury its approvers.
 * @limit Delegations and policies: One delegation may have {MAX_PENDING} accesses, actions and step-ups waiting for
 * approval.
 */
const MAX_PENDING = 16;

export interface Approval extends Omit<Row, "gates" | "votes" | "scope" | "budget"> {
  budget: Budget | null;
  gates: Gate[];
  votes: Vote[];
  /** They are on record, and count for nothing. */
  lateVotes: Vote[];
  scope: string[];
}

export function approvalFrom(row: Row): Approval {
  const budget = JSON.parse(row.budget ?? "null");
  const all: Vote[] = JSON.parse(row.votes);
  const [votes, lateVotes] = [all.filter(({ late }) => !late), all.filter(({ late }) => late)];
  return { ...row, gates: JSON.parse(row.gates), votes, lateVotes, scope: JSON.parse(row.scope), budget };
}

export async function findApproval(sql: Sql, id: string): Promise<Approval | undefined> {
  const row = await sql.one(query.selectFrom("approvals").selectAll().where("id", "=", id));
  return row && approvalFrom(row);
}

/** The approval of this very request, unless its outcome has already been collected. */
export async function approvalOfRequest(sql: Sql, digest: string): Promise<Approval | undefined> {
  const row = await sql.one(query.selectFrom("approvals").selectAll().where("request_digest", "=", digest));
  return row && approvalFrom(row);
}

/** An approval covers one request: the same one, made again, is asked about anew. */
export async function collect(batch: Batch, { id }: Approval): Promise<void> {
  await batch.all(query.updateTable("approvals").set({ request_digest: null }).where("id", "=", id));
}

/** The call that used this approval certainly did not run, so the same call may use it again. */
export async function giveBack(batch: Batch, { id, request_digest }: Approval): Promise<void> {
  if (await approvalOfRequest(batch, request_digest as string)) return;
  await batch.all(query.updateTable("approvals").set({ request_digest }).where("id", "=", id));
}

interface Asking extends Pick<Approval, "kind" | "requester" | "target" | "scope" | "gates"> {
  delegation: Delegation;
  /** By which a caller who polls is recognised. */
  digest?: string;
  /** The grant or issued API key with which a further message was sent. */
  credential?: string;
  /** How much more a delegate asks to spend. */
  budget?: Budget;
  /** The budget that a handoff is to be given. */
  handoffBudget?: Budget;
  /** The price of a call. */
  charge?: Budget;
  logOnly?: Logged[];
  /** Exactly what is to be approved. */
  content: Record<string, unknown>;
}

/** Being asked lets a group's members read the room as far back as the person who asks, or the agent that picks them. */
export async function admitApprovers(
  batch: Batch,
  { room, readsFrom, horizon }: Delegation,
  kind: Approval["kind"],
  gates: Gate[],
): Promise<void> {
  for (const { group } of gates) await join(batch, room, groupMember(group), kind === "action" ? readsFrom : horizon);
}

export async function askApproval(batch: Batch, config: Config, asking: Asking): Promise<Approval> {
  const { delegation, kind, requester, target, scope, gates, budget, content } = asking;
  const id = uuid();
  const deadline = Math.min(
    delegation.expiresAt,
    ...(gates.length > 0 ? gates : [{ deadline: undefined }]).map(
      (gate) => batch.now + (gate.deadline ?? config.approvals.deadline),
    ),
  );
  const data = { approval: id, kind, scope, budget, gates, deadline: new Date(deadline).toISOString() };
  const seq = await append(batch, {
    type: "approval.requested",
    actor: requester,
    target,
    ...under(delegation),
    data: { ...data, handoffBudget: asking.handoffBudget, charge: asking.charge, logOnly: asking.logOnly },
    content,
  });
  const row: Row = {
    id,
    seq,
    kind,
    delegation_id: delegation.id,
    room_id: delegation.room,
    requester,
    target,
    scope: JSON.stringify(scope),
    budget: budget ? JSON.stringify(budget) : null,
    request_digest: asking.digest ?? null,
    gates: JSON.stringify(gates),
    votes: "[]",
    status: "pending",
    reason: null,
    created_at: batch.now,
    deadline,
    settled_at: null,
    changed_seq: seq,
    granted_id: null,
    credential_id: asking.credential ?? null,
    user_id: kind === "account" ? (delegation.chain[0] as string) : null,
  };
  await batch.all(query.insertInto("approvals").values(row));
  await noteDependent(batch, delegation.id);
  await admitApprovers(batch, delegation, kind, gates);
  if (destinationsOf(config).length > 0) await notifyOfApproval(batch, id);
  batch.notify(APPROVALS);
  return approvalFrom(row);
}

export async function markSettled(
  batch: Batch,
  approval: Approval,
  delegation: Delegation,
  status: Exclude<Row["status"], "pending">,
  reason: string,
): Promise<void> {
  await stopNotifying(batch, approval.id, status === "expired");
  const changed_seq = await append(batch, {
    type: "approval.settled",
    target: approval.target,
    ...under(delegation),
    data: { approval: approval.id, status, reason },
  });
  // What happens to a voter afterwards does not change how the approval was settled.
  const votes = JSON.stringify([...(await recount(batch, approval)), ...approval.lateVotes]);
  const settled = { status, reason, settled_at: batch.now, changed_seq, votes };
  await batch.all(query.updateTable("approvals").set(settled).where("id", "=", approval.id));
  batch.notify(APPROVALS);
}

const approvals = table("approvals", { key: ["id"] });

export const pendingUnder = approvals.by(["delegation_id"], { where: { settled_at: null } });
/** The step-ups that were granted to a delegation's task. */
export const grantedUnder = approvals.by(["delegation_id"], {
  where: { granted_id: NOT_NULL },
  select: ["granted_id"],
});
export const approvedIn = approvals.by(["room_id"], {
  where: { status: "approved" },
  select: ["delegation_id", "gates", "target"],
});
export const handoffApprovalsIn = approvals.by(["room_id"], {
  where: { kind: "handoff" },
  select: ["seq", "delegation_id", "target", "status"],
});

export async function tooManyPending(sql: Sql, { id }: Delegation): Promise<Denial | undefined> {
  if ((await pendingUnder(sql, id)).length < MAX_PENDING) return undefined;
  return deny("too_many", `${MAX_PENDING} approvals are already pending under this delegation`);
}

/** Of a handoff that waits at a gate: the step-up by which its delegate asked the user for it, if that is its cause. */
export async function stepUpBehind(sql: Sql, { kind, delegation_id }: Approval): Promise<Approval | undefined> {
  if (kind !== "handoff") return undefined;
  const row = await sql.one(query.selectFrom("approvals").selectAll().where("granted_id", "=", delegation_id));
  return row && approvalFrom(row);
}

/** Of a step-up that the user granted: the approval that a gate asked for, if one held the grant. */
export async function gateAfter(sql: Sql, { room_id, granted_id }: Approval): Promise<Approval | undefined> {
  if (granted_id === null) return undefined;
  const inRoom = query.selectFrom("approvals").selectAll().where("room_id", "=", room_id);
  const row = await sql.one(inRoom.where("delegation_id", "=", granted_id).where("kind", "=", "handoff"));
  return row && approvalFrom(row);
}

/** The gates that a delegation's own handoff was approved at. */
export async function gatesPassedBy(sql: Sql, { id, room }: Delegation): Promise<Gate[]> {
  const approved = query.selectFrom("approvals").select("gates").where("status", "=", "approved");
  const row = await sql.one(
    approved.where("room_id", "=", room).where("delegation_id", "=", id).where("kind", "=", "handoff"),
  );
  return JSON.parse(row?.gates ?? "[]");
}

/** What waits under a delegation ends with it. */
export async function withdrawApprovals(batch: Batch, delegation: Delegation): Promise<void> {
  for (const row of await pendingUnder(batch, delegation.id)) {
    const status = row.deadline <= batch.now ? "expired" : "withdrawn";
    await markSettled(batch, approvalFrom(row), delegation, status, `its delegation is ${delegation.status}`);
  }
}

/** All that wait: in one room, with one credential behind them, for an account of one user, or else everywhere. */
export async function pendingApprovals(
  sql: Sql,
  { room, credential, user }: { room?: string; credential?: string; user?: string } = {},
): Promise<Approval[]> {
  let select = query.selectFrom("approvals").selectAll().where("settled_at", "is", null);
  if (room !== undefined) select = select.where("room_id", "=", room);
  if (credential !== undefined) select = select.where("credential_id", "=", credential);
  if (user !== undefined) select = select.where("user_id", "=", user);
  return (await sql.all(select)).map(approvalFrom);
}

/** Those that were asked for, voted on or settled after a journal entry; with none given, all that wait. Oldest first. */
export async function approvalsChangedAfter(sql: Sql, seq: number | undefined): Promise<Approval[]> {
  const changed =
    seq === undefined
      ? await pendingApprovals(sql)
      : (await sql.all(query.selectFrom("approvals").selectAll().where("changed_seq", ">", seq))).map(approvalFrom);
  return changed.sort((a, b) => a.seq - b.seq);
}

/** These digests are not salted, so they go when the words of the requests do. */
export async function forgetRequestDigests(batch: Batch, room: string, delegations: string[]): Promise<void> {
  const inRoom = query.updateTable("approvals").where("room_id", "=", room);
  await batch.all(inRoom.set({ request_digest: null }).where("delegation_id", "in", delegations));
}

/** What a waiting party is told. */
export function waitingText({ kind, gates, target, scope, budget }: Approval): string {
  if (kind === "scope") return `waiting for ${target} to grant ${scope.join(" ")}`;
  if (budget) return `waiting for ${target} to allow ${budgetText(budget)} more`;
  if (kind === "account") return `waiting for the user to connect their account at ${target}`;
  return `waiting for approval by ${[...new Set(gates.map(({ group }) => group))].join(" and ") || target}`;
}
