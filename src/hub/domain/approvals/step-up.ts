import type { Budget } from "../../../authority/budget.ts";
import type { Config } from "../../platform/config/schema.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, query, type Sql, type Store } from "../../platform/store/index.ts";
import type { Authority, Caller } from "../access/caller.ts";
import { countersOf } from "../budgets/counters.ts";
import { beyondRaising } from "../budgets/raise.ts";
import { credentialEnd } from "../credentials/started-work.ts";
import { decide } from "../delegation/decide.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { type Denial, tooWide } from "../delegation/rules.ts";
import { activePrincipal } from "../directory/principals.ts";
import { policiesInForce } from "../policy/in-force.ts";
import type { Uses } from "../services.ts";
import { asDelegate } from "../tasks/lifecycle.ts";
import {
  type Approval,
  approvalOfRequest,
  askApproval,
  findApproval,
  markSettled,
  tooManyPending,
} from "./approvals.ts";
import { cannotShow } from "./gates.ts";

/**
 * What a delegate asks for in mid-task: more scope, more budget, or approval of an action. No delegation's scope is
 * ever widened: the root user gives the agent a new one, out of their own authority, which ends when the task's does.
 */

const noPerson = (): Problem =>
  new Problem("forbidden", "may_not_delegate", "this chain has no person at its root to grant more");

/** A request that repeats a key under its delegation gets the approval of the first. */
function askOnce(
  store: Store,
  caller: Caller,
  id: string,
  key: string | undefined,
  ask: (batch: Batch, delegation: Delegation, digest: string | undefined) => Promise<Approval | Problem>,
): Promise<Approval> {
  const digest = key && `key ${id} ${key}`;
  return asDelegate(store, caller, id, async (batch, delegation) => {
    const earlier = digest === undefined ? undefined : await approvalOfRequest(batch, digest);
    return earlier ?? ask(batch, delegation, digest);
  });
}

/** Asks the root user to let a delegation spend more. What they could never grant is refused at once. */
export function askForBudget(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  id: string,
  { budget, reason, key }: { budget: Budget; reason: string; key?: string },
): Promise<Approval> {
  return askOnce(store, caller, id, key, async (batch, delegation, digest) => {
    const { to, chain, scope } = delegation;
    const user = await activePrincipal(batch, chain[0] as string);
    if (user?.kind !== "user") return noPerson();
    const refusal =
      beyondRaising(await countersOf(batch, delegation, batch.now), budget) ??
      (await tooManyPending(batch, delegation));
    if (refusal) return problemOfDenial(refusal);
    const asking = {
      delegation,
      digest,
      requester: to,
      target: user.id,
      scope,
      budget,
      gates: [],
      content: { reason },
    };
    return askApproval(batch, config, { kind: "budget", ...asking });
  });
}

export const problemOfDenial = ({ rule, reason, members }: Denial): Problem =>
  new Problem("forbidden", rule, reason, undefined, members);

/** Asks the root user for a scope. What they could never grant is refused at once. */
export function askForScope(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  id: string,
  { scope, reason, key }: { scope: string[]; reason: string; key?: string },
): Promise<Approval> {
  return askOnce(store, caller, id, key, async (batch, delegation, digest) => {
    const { to, chain } = delegation;
    const [user, agent] = [await activePrincipal(batch, chain[0] as string), await activePrincipal(batch, to)];
    if (user?.kind !== "user") return noPerson();
    const refusal =
      tooWide(scope, user.scope, `what ${user.id} holds`) ??
      tooWide(scope, agent?.scope ?? [], `the ceiling of ${to}`) ??
      (await tooManyPending(batch, delegation));
    if (refusal) return problemOfDenial(refusal);
    const asking = { delegation, digest, requester: to, target: user.id, scope, gates: [], content: { reason } };
    return askApproval(batch, config, { kind: "scope", ...asking });
  });
}

/** The grant is a handoff like any other, so policy may refuse it, or hold it at a gate. */
export async function grantScope(
  batch: Batch,
  config: Config,
  approval: Approval,
  delegation: Delegation,
  by: Authority,
): Promise<Denial | undefined> {
  const { to, room, task, expiresAt } = delegation;
  const until = (by.credential && (await credentialEnd(batch, by.credential))) ?? Infinity;
  const decision = await decide(batch, config, {
    action: "delegate",
    endpoint: "step-up",
    by,
    to,
    scope: approval.scope,
    room,
    // The original request is not repeated, since people may have joined the room who cannot read it.
    intent: `More scope for the task that ${to} is working on`,
    serves: delegation,
    ttl: Math.min(expiresAt - batch.now, until - batch.now, config.delegations.maxTtl),
    // It opens no task of its own.
    task: task ?? delegation.id,
  });
  if (decision.outcome === "deny") return decision;
  await batch.all(
    query.updateTable("approvals").set({ granted_id: decision.delegation.id }).where("id", "=", approval.id),
  );
  return undefined;
}

/** The delegation that a step-up under `by`'s own was granted. */
export async function grantedTo(sql: Sql, by: Authority, id: string): Promise<Delegation | undefined> {
  const granted = query.selectFrom("approvals").select("id").where("granted_id", "=", id);
  const approval = await sql.one(
    granted.where("delegation_id", "=", by.delegation ?? "").where("requester", "=", by.principal),
  );
  return approval && findDelegation(sql, id);
}

/** An agent asks, in mid-task, that a group, or else the root user, approve what it is about to do. */
export async function askForAction(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  id: string,
  {
    action,
    group,
    quorum,
    content = null,
    key,
  }: { action: string; group?: string; quorum: number; content?: unknown; key?: string },
): Promise<Approval> {
  const unseen = cannotShow(content);
  if (unseen)
    throw new Problem(unseen.rule === "content_too_large" ? "too_large" : "invalid", unseen.rule, unseen.reason);
  return askOnce(store, caller, id, key, async (batch, delegation, digest) => {
    const refusal = await tooManyPending(batch, delegation);
    if (refusal) return new Problem("conflict", refusal.rule, refusal.reason);
    const { to, chain, scope } = delegation;
    const asking = { kind: "action" as const, delegation, digest, requester: to, scope, content: { action, content } };
    if (group === undefined) {
      const user = await activePrincipal(batch, chain[0] as string);
      if (user?.kind !== "user")
        return new Problem(
          "forbidden",
          "may_not_delegate",
          "this chain has no person at its root to approve an action; name a group",
        );
      // Policies read approvals by their gates, so one's own approval never counts as a group's.
      return askApproval(batch, config, { ...asking, target: user.id, gates: [] });
    }
    // Policies see both kinds of approval under one name, and the agent chooses this one's quorum.
    const set = await policiesInForce(batch);
    if ("faults" in set || set.policies.some((policy) => policy.gate && !policy.logOnly && policy.id === action))
      return new Problem("conflict", "reserved_action", `${action} is the id of a gate; give the action another name`);
    return askApproval(batch, config, { ...asking, target: to, gates: [{ policy: action, group, quorum }] });
  });
}

/** The delegate no longer means to do what it asked about. An approval that is settled stays as it is. */
export function withdrawAction(store: Store, caller: Caller, { id, delegation_id }: Approval): Promise<void> {
  return asDelegate<void>(store, caller, delegation_id, async (batch, delegation) => {
    const approval = (await findApproval(batch, id)) as Approval;
    if (approval.kind !== "action")
      return new Problem("forbidden", "forbidden", "only the approval of an action can be taken back");
    if (approval.status === "pending")
      await markSettled(batch, approval, delegation, "withdrawn", `${approval.requester} took the request back`);
    return undefined;
  });
}
