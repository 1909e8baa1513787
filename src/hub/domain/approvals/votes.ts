import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, query, type Sql, type Store } from "../../platform/store/index.ts";
import { type ApprovalFacts, authorize, problemFor } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { raiseBudget } from "../budgets/raise.ts";
import { type Delegation, findDelegation, under } from "../delegation/delegations.ts";
import { endDelegation } from "../delegation/end.ts";
import { activate } from "../delegation/open.ts";
import type { Agent, Resource } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { memberOf } from "../federation/federated.ts";
import { evaluatePolicy, policyInputOf } from "../policy/evaluate.ts";
import type { Gate } from "../policy/policy.ts";
import { APPROVALS, type Approval, admitApprovers, findApproval, markSettled } from "./approvals.ts";
import { destinationsOf } from "./destinations.ts";
import { gatesBeyond } from "./gates.ts";
import { notifyOfApproval } from "./notify.ts";
import { grantScope, problemOfDenial } from "./step-up.ts";
import { meetsQuorum, recount, type Vote } from "./tally.ts";

/** What `authorize` needs to know of an approval. */
function approvalFacts({ kind, gates, scope }: Approval, delegation: Delegation): ApprovalFacts {
  return {
    delegation,
    stepUp: kind === "scope" || kind === "budget" ? scope : undefined,
    account: kind === "account",
    ownAction: kind === "action" && gates.length === 0 ? scope : undefined,
    groups: [...new Set(gates.map(({ group }) => group))],
  };
}

/**
 * A person votes once. But a quorum can come to be met with no new vote, as when a voter is enabled again, and then any
 * voter may confirm theirs, which settles it.
 */
async function hasVoted(sql: Sql, approval: Approval, id: string): Promise<boolean> {
  return approval.votes.some(({ by }) => by === id) && !meetsQuorum(approval.gates, await recount(sql, approval));
}

export async function mayDecide(
  sql: Sql,
  caller: Caller,
  approval: Approval,
  delegation: Delegation,
): Promise<boolean> {
  if (approval.status !== "pending" || authorize(caller, "approval.decide", approvalFacts(approval, delegation)))
    return false;
  return !(await hasVoted(sql, approval, caller.principal.id));
}

/**
 * Gives an approval its outcome, and a handoff's pending delegation with it. Whoever waits then reads that outcome: the
 * gateway in `resume` (tasks/relays.ts), a caller of the token endpoint in `earlierAsking` (gates.ts), and a delegate
 * that asked in mid-task from the approval itself, which names any scope that was granted.
 */
async function settle(
  batch: Batch,
  approval: Approval,
  delegation: Delegation,
  status: "approved" | "denied" | "expired",
  reason: string,
): Promise<undefined> {
  await markSettled(batch, approval, delegation, status, reason);
  if (approval.kind !== "handoff") return;
  if (status === "approved") await activate(batch, delegation);
  else await endDelegation(batch, delegation, { status, cause: reason });
}

function whyTooLate({ status, reason, deadline }: Approval, delegation: Delegation, now: number): string | undefined {
  if (status !== "pending") return `the approval is already ${status}: ${reason}`;
  if (deadline <= now) return "the approval is already expired: its deadline has passed";
  if (delegation.status === "active" || delegation.status === "pending") return undefined;
  return `the approval is withdrawn: its delegation is ${delegation.status}`;
}

/** Puts a vote that came too late on record, unless it only repeats one of the voter's, and gives the refusal. */
async function refuseLate(
  batch: Batch,
  approval: Approval,
  delegation: Delegation,
  { by, decision, comment, why }: Pick<Vote, "by" | "decision"> & { comment?: string; why: string },
): Promise<Problem> {
  const all = [...approval.votes, ...approval.lateVotes];
  if (all.some((cast) => cast.by === by && cast.decision === decision))
    return new Problem("conflict", "already_settled", why);
  const seq = await append(batch, {
    type: "approval.late_vote",
    actor: by,
    ...under(delegation),
    data: { approval: approval.id, decision },
    content: comment ? { comment } : null,
  });
  const late: Vote = { by, groups: [], decision, at: new Date(batch.now).toISOString(), seq, late: true };
  await batch.all(
    query
      .updateTable("approvals")
      .set({ votes: JSON.stringify([...all, late]) })
      .where("id", "=", approval.id),
  );
  const goesOn = decision === "deny" && approval.status === "approved" && delegation.status === "active";
  const stop = goesOn
    ? `. To stop the work, ${delegation.chain[0]} or an admin can revoke the delegation ${delegation.id}`
    : "";
  return new Problem(
    "conflict",
    "already_settled",
    `${why}. Your vote came too late: it is on record, but changes nothing${stop}`,
  );
}

/** Policy may have changed while the request waited: gives the gates as they now are, or why it is now forbidden. */
async function gatesNow(batch: Batch, approval: Approval, delegation: Delegation): Promise<Gate[] | string> {
  if (["action", "scope", "budget"].includes(approval.kind)) return approval.gates;
  // Whoever sends a task a message, policy is asked about its owner.
  const requester = approval.kind === "message" ? delegation.from : approval.requester;
  const [by, target] = [await memberOf(batch, requester, delegation), await activePrincipal(batch, approval.target)];
  if (!by || !target) return `${by ? approval.target : requester} is disabled`;
  const verdict = await evaluatePolicy(
    batch,
    policyInputOf(delegation, by, target as Agent | Resource, approval.scope),
  );
  if (verdict.outcome === "deny") return verdict.reason;
  return [...approval.gates, ...gatesBeyond(approval.gates, verdict.gates)];
}

/**
 * Records one person's decision. Batches run one at a time, so two approvers at once cause one outcome.
 */
export async function vote(
  batch: Batch,
  config: Config,
  id: string,
  caller: Caller,
  decision: Vote["decision"],
  comment?: string,
): Promise<Problem | undefined> {
  const approval = (await findApproval(batch, id)) as Approval;
  const delegation = (await findDelegation(batch, approval.delegation_id)) as Delegation;
  const { principal: voter, authority } = caller;
  const unfit = authorize(caller, "approval.decide", approvalFacts(approval, delegation));
  if (unfit) return problemFor(unfit);
  const why = whyTooLate(approval, delegation, batch.now);
  if (why) return refuseLate(batch, approval, delegation, { by: voter.id, decision, comment, why });
  if (await hasVoted(batch, approval, voter.id))
    return new Problem("conflict", "already_decided", "you have already decided this approval");
  if (approval.kind === "account" && decision === "approve")
    return new Problem(
      "conflict",
      "account_not_connected",
      `this is settled by connecting your account at ${approval.target}, at ${config.url}/accounts; a vote can only decline it`,
    );

  const refused =
    decision === "approve" &&
    (approval.budget
      ? await raiseBudget(batch, delegation, approval.budget, { actor: voter.id, approval: id })
      : approval.kind === "scope" && (await grantScope(batch, config, approval, delegation, authority)));
  if (refused) return problemOfDenial(refused);

  const groups = approval.gates
    .map(({ group }) => group)
    .filter((group) => voter.kind === "user" && voter.groups.includes(group));
  const data = { approval: id, decision, groups };
  const seq = await append(batch, {
    type: "approval.decided",
    actor: voter.id,
    ...under(delegation),
    data,
    content: comment ? { comment } : null,
  });
  const others = approval.votes.filter(({ by }) => by !== voter.id);
  const votes = [...others, { by: voter.id, groups, decision, at: new Date(batch.now).toISOString(), seq }];
  const gates = decision === "deny" ? `denied by ${voter.id}` : await gatesNow(batch, approval, delegation);
  const changes = {
    changed_seq: seq,
    votes: JSON.stringify(votes),
    gates: JSON.stringify(typeof gates === "string" ? approval.gates : gates),
  };
  await batch.all(query.updateTable("approvals").set(changes).where("id", "=", id));
  batch.notify(APPROVALS);
  if (typeof gates === "string") return settle(batch, { ...approval, votes }, delegation, "denied", gates);

  await admitApprovers(batch, delegation, approval.kind, gates);
  if (gates.length > approval.gates.length && destinationsOf(config).length > 0)
    await notifyOfApproval(batch, id, approval.gates.length);
  const counted = await recount(batch, { gates, votes });
  if (!meetsQuorum(gates, counted)) return undefined;
  const approvers = counted.filter(({ lapsed }) => !lapsed).map(({ by }) => by);
  return settle(batch, { ...approval, gates, votes }, delegation, "approved", `approved by ${approvers.join(", ")}`);
}

/** So many expire in one batch, and others write in between. */
const SWEEP_SIZE = 50;

export async function sweepOverdue(store: Store): Promise<void> {
  const pending = query.selectFrom("approvals").select("id").where("settled_at", "is", null);
  const expire = async (batch: Batch, id: string): Promise<void> => {
    const approval = (await findApproval(batch, id)) as Approval;
    if (approval.status !== "pending") return;
    const delegation = (await findDelegation(batch, approval.delegation_id)) as Delegation;
    await settle(batch, approval, delegation, "expired", "nobody approved it before its deadline");
  };
  for (let more = true; more; ) {
    const overdue = await store.all(pending.where("deadline", "<=", Date.now()).orderBy("deadline").limit(SWEEP_SIZE));
    await Promise.all(overdue.map(({ id }) => store.write((batch) => expire(batch, id))));
    more = overdue.length === SWEEP_SIZE;
  }
}
