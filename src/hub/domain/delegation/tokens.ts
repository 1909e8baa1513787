import { isForeign } from "../../../authority/ids.ts";
import { intersect } from "../../../authority/scope.ts";
import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import type { Batch } from "../../platform/store/index.ts";
import { askApproval, gatesPassedBy, tooManyPending } from "../approvals/approvals.ts";
import { earlierAsking, gatesBeyond, requestDigest } from "../approvals/gates.ts";
import type { Agent, Principal } from "../directory/principal.ts";
import { activePrincipal, allResources } from "../directory/principals.ts";
import {
  evaluatePolicy,
  type PolicyInput,
  policyInputOf,
  type Verdict,
  withLogged,
  withoutGates,
} from "../policy/evaluate.ts";
import type { Logged } from "../policy/policy.ts";
import { type Delegation, under } from "./delegations.ts";
import type { AccessRequest, Decision, RenewRequest, Subject } from "./request.ts";
import { deny, narrow, needsBinding, tooWide, unknownResource } from "./rules.ts";

/** The decision's checks for a token under a delegation that already stands. */

const noDelegation = (): Decision =>
  deny("no_delegation", "a held token is issued only to an agent, under a delegation");

/**
 * The resources at which a handoff's token is to be good. It works in the hands of either party, so policy must let
 * both in, and with no gate. `logOnly` is what was logged so far, and comes back with what these add.
 */
export async function resourcesAccepting(
  batch: Batch,
  handoff: PolicyInput,
  unbound: boolean | undefined,
  logOnly?: Logged[],
): Promise<{ resources: string[]; logOnly?: Logged[] }> {
  if (isForeign(handoff.target.id)) return { resources: [], logOnly };
  const accepting: string[] = [];
  for (const target of await allResources(batch)) {
    if (
      !target.acceptsHandoff ||
      target.disabled ||
      needsBinding(target, unbound) ||
      intersect(handoff.scope, target.scope).length === 0
    )
      continue;
    const logged = new Map<string, Logged>();
    const admits = async (by: Principal): Promise<boolean> => {
      const { outcome, determining } = await evaluatePolicy(batch, { ...handoff, by, target });
      for (const one of determining?.logOnly ?? []) logged.set(one.policy, { ...one, resource: target.id });
      return outcome === "allow";
    };
    if ((await admits(handoff.target)) && (await admits(handoff.by))) accepting.push(target.id);
    if (logged.size > 0) logOnly = [...(logOnly ?? []), ...logged.values()];
  }
  return { resources: accepting, logOnly };
}

export async function decideAccess(
  batch: Batch,
  config: Config,
  { principal, parent, effectiveScope }: Subject,
  request: AccessRequest,
): Promise<Decision> {
  const resource = await activePrincipal(batch, request.resource);
  if (resource?.kind !== "resource") return unknownResource(request.resource);
  if (!parent) return noDelegation();
  const scope =
    needsBinding(resource, request.unbound) ?? narrow(effectiveScope, request.scope, principal.id, resource);
  if (!Array.isArray(scope)) return scope;
  const verdict = await evaluatePolicy(batch, policyInputOf(parent, principal, resource, scope));
  if (verdict.outcome === "deny") return verdict;

  const { gates, determining } = verdict;
  const logOnly = resource.protocol === undefined ? determining.logOnly : withoutGates(determining.logOnly);
  let approval: string | undefined;
  // The hub holds each call to a resource that it serves, so the token by itself lets nobody past a gate.
  if (verdict.outcome === "wait" && resource.protocol === undefined) {
    // An approval stands for this delegation, resource and scope, so that the token can be renewed.
    const digest = requestDigest(parent.id, resource.id, scope.toSorted());
    const earlier = await earlierAsking(batch, digest, gates);
    const asking = {
      kind: "access",
      delegation: parent,
      requester: principal.id,
      target: resource.id,
      scope,
      gates,
      digest,
      logOnly,
      content: {},
    } as const;
    if (!earlier) {
      const refusal = await tooManyPending(batch, parent);
      if (refusal) return withLogged(refusal, logOnly);
      return { outcome: "wait", delegation: parent, approval: await askApproval(batch, config, asking) };
    }
    if (earlier.outcome !== "approved") return withLogged(earlier, logOnly);
    approval = earlier.approval.id;
  }
  const resources = [resource.id];
  const data = { kind: "held", scope, resources, approval, ...determining, logOnly };
  await append(batch, { type: "token.issued", actor: principal.id, target: resource.id, ...under(parent), data });
  return { outcome: "allow", delegation: parent, scope, resources };
}

/** A handoff that has not opened its task cannot be kept in stock against a change of policy. */
async function noLongerAllowed(batch: Batch, delegation: Delegation, verdict: Verdict): Promise<Decision | undefined> {
  if (verdict.outcome !== "wait") return verdict.outcome === "deny" ? verdict : undefined;
  if (gatesBeyond(await gatesPassedBy(batch, delegation), verdict.gates).length === 0) return undefined;
  return {
    ...deny("approval_needed", "this handoff now needs approval; make it anew"),
    determining: verdict.determining,
  };
}

export async function decideRenewal(
  batch: Batch,
  { principal, parent, effectiveScope }: Subject,
  request: RenewRequest,
): Promise<Decision> {
  if (!parent) return noDelegation();
  const scope = request.scope ?? effectiveScope;
  const wide = tooWide(scope, effectiveScope, `what ${principal.id} holds`);
  if (wide) return wide;
  let found: { resources: string[]; logOnly?: Logged[] } = { resources: [] };
  if (request.kind === "handoff") {
    const handoff = policyInputOf(parent, principal, (await activePrincipal(batch, parent.to)) as Agent, scope);
    const verdict = parent.task === null ? await evaluatePolicy(batch, handoff) : undefined;
    const refusal = verdict && (await noLongerAllowed(batch, parent, verdict));
    if (refusal) return refusal;
    found.logOnly = withoutGates(verdict?.determining?.logOnly);
    if (request.alsoAtResources) found = await resourcesAccepting(batch, handoff, request.unbound, found.logOnly);
  }
  const { resources, logOnly } = found;
  await append(batch, {
    type: "token.issued",
    actor: principal.id,
    ...under(parent),
    data: { kind: request.kind, scope, resources, logOnly },
  });
  return { outcome: "allow", delegation: parent, scope, resources };
}
