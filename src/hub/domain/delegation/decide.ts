import type { FederationTerms } from "../../../authority/federation.ts";
import { excess, intersect } from "../../../authority/scope.ts";
import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import type { Batch, Loading } from "../../platform/store/index.ts";
import type { Authority } from "../access/caller.ts";
import { usesAccounts } from "../accounts/accounts.ts";
import { findAccount } from "../accounts/stored.ts";
import { askApproval, collect, gatesPassedBy } from "../approvals/approvals.ts";
import { cannotShow, earlierAsking, gatesBeyond, requestDigest } from "../approvals/gates.ts";
import { loadCounters } from "../budgets/counters.ts";
import { beyondBudget, countersOfNew, leftAfterHandoff, openBudget } from "../budgets/handoffs.ts";
import type { Spender } from "../budgets/holders.ts";
import { loadRetry } from "../budgets/retries.ts";
import { mistypedUnit } from "../budgets/units.ts";
import { recordRefusedCall } from "../calls/record.ts";
import { findGrant } from "../credentials/find-grant.ts";
import { credentialEnd } from "../credentials/started-work.ts";
import { adoptedCard } from "../directory/card-records.ts";
import { type Agent, type Principal, type Resource, startingScope } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { type FederatedDelegation, findFederated, guest, memberOf, updateFederated } from "../federation/federated.ts";
import { evaluatePolicy, policyInputOf, withLogged, withoutGates } from "../policy/evaluate.ts";
import { loadHistory } from "../policy/history.ts";
import { memberSince, scopeOfRoom, widenRoom } from "../rooms/rooms.ts";
import type { Uses } from "../services.ts";
import { decideCall } from "./calls.ts";
import { declaredIn, lacksDeclared } from "./declared.ts";
import { type Delegation, dropLease, findDelegation, renewWait, rootIntent, rootOf, under } from "./delegations.ts";
import { openDelegation, placeFor, placeInTree } from "./open.ts";
import type { ContinueRequest, Decision, DecisionRequest, DelegateRequest, Subject } from "./request.ts";
import {
  type Bounds,
  boundsOf,
  type Denial,
  deny,
  hubStopped,
  needsBinding,
  parentEnded,
  tooWide,
  unknownDelegate,
} from "./rules.ts";
import { tooManyRuns } from "./runs.ts";
import { stopInForce } from "./stop.ts";
import { decideAccess, decideRenewal, resourcesAccepting } from "./tokens.ts";

/**
 * The one decision. Every handoff, further message, token under a delegation and proxied call passes here, whatever the
 * endpoint, and the answer is journaled in the same transaction. The checks are listed below, in order;
 * those of a token under a delegation that already stands are in `tokens.ts`, and those of a call in `calls.ts`.
 */
export async function decide(batch: Batch, config: Config, request: DecisionRequest): Promise<Decision> {
  const { by } = request;
  const parent = by.delegation === undefined ? undefined : await findDelegation(batch, by.delegation);
  const federated = by.federated && (await findFederated(batch, by.federated));
  const principal = await memberOf(batch, by.principal, parent);

  const decision =
    federated && request.action === "delegate"
      ? await decideFederated(batch, config, federated, request)
      : await dispatch(batch, config, await subjectOf(batch, by, principal, parent), request);

  if (decision.outcome === "deny") await recordDenial(batch, request, { principal, parent, federated }, decision);
  const rule = decision.outcome === "deny" ? decision.rule : "none";
  batch.note({ type: "decision", data: { action: request.action, outcome: decision.outcome, rule } });
  return decision;
}

type Foreseen = {
  room?: string;
  asRead?: Resource;
  to?: string;
  resource?: string;
  retryId?: string;
  budget?: unknown;
};

/** Near enough for loading ahead: a new delegation's own counters are never read. */
function spenderOf({ principal }: Authority, parent: Delegation | undefined, to?: string, budget?: unknown): Spender {
  const above = parent ?? { id: "", ancestors: [], chain: [principal], intentId: null, drawsOn: null };
  // A child that is given a budget reads its ancestors' counters, even where they have none.
  const drawsOn = above.drawsOn ?? (parent && budget ? {} : null);
  return to === undefined ? above : Object.assign({}, above, { chain: above.chain.concat(to), drawsOn });
}

/** What `decide` looks up for most requests, so that a batch loads it for all of its members at once. */
export async function loadDecision(
  rows: Loading,
  config: Config,
  { by, action, room, asRead, to, resource, retryId, budget }: Pick<DecisionRequest, "by" | "action"> & Foreseen,
  principal?: Principal,
): Promise<unknown> {
  const [parent] = await Promise.all([
    by.delegation === undefined ? undefined : findDelegation(rows, by.delegation),
    by.credential?.type === "grant" && findGrant(rows, by.credential.id),
    room !== undefined && principal && memberSince(rows, room, principal),
  ]);
  const history = parent?.room ?? room;
  const agent = action === "continue" ? parent?.to : to;
  const id = agent ?? resource;
  const target = id === undefined ? undefined : { type: agent === undefined ? "Resource" : "Agent", id };
  return Promise.all([
    history !== undefined && loadHistory(rows, history, target),
    (action === "call" || action === "delegate") && loadCounters(rows, spenderOf(by, parent, to, budget)),
    retryId !== undefined && loadRetry(rows, retryId),
    parent && action === "delegate" && placeInTree(rows, config, parent),
    parent && action === "delegate" && rootIntent(rows, parent),
    parent && asRead && usesAccounts(asRead) && findAccount(rows, parent.chain[0] as string, asRead),
  ]);
}

/** Puts a request to the decision, in a write of its own. */
export function putToDecision(
  { store, config }: Uses<"store" | "config">,
  request: DecisionRequest,
): Promise<Decision> {
  return store.write(
    (batch) => decide(batch, config, request),
    (rows) => loadDecision(rows, config, request),
  );
}

/**
 * Whether the caller's authority still stands. It is read under the journal's lock, so that no work slips in behind a
 * revocation. A delegation reads as ended as soon as any above it has, so a live parent means that every ancestor is live.
 */
async function subjectOf(
  batch: Batch,
  by: Authority,
  principal: Principal | undefined,
  parent: Delegation | undefined,
): Promise<Subject | Denial> {
  const stop = await stopInForce(batch);
  if (stop) return hubStopped(by.federated ? undefined : stop.reason);
  if (!principal) return deny("may_not_delegate", `${by.principal} is disabled`);
  const until = by.credential ? await credentialEnd(batch, by.credential) : Infinity;
  if (until === undefined) return deny("parent_ended", "the grant or API key behind this token has ended");
  if (by.delegation !== undefined && !parent) return deny("parent_ended", "the delegation is not on record");
  const effectiveScope = intersect(by.scope, parent?.scope ?? startingScope(principal));
  return parentEnded(parent) ?? { principal, parent, effectiveScope, until };
}

function dispatch(
  batch: Batch,
  config: Config,
  subject: Subject | Denial,
  request: DecisionRequest,
): Promise<Decision> | Denial {
  if ("outcome" in subject) return subject;
  switch (request.action) {
    case "delegate":
      return decideHandoff(batch, config, subject, request);
    case "continue":
      return decideContinue(batch, config, subject, request);
    case "access":
      return decideAccess(batch, config, subject, request);
    case "call":
      return decideCall(batch, config, subject, request);
    case "renew":
      return decideRenewal(batch, subject, request);
  }
}

async function decideHandoff(
  batch: Batch,
  config: Config,
  subject: Subject,
  request: DelegateRequest,
): Promise<Decision> {
  const { principal: from, parent, above = parent, effectiveScope, until } = subject;
  const { ttl, skill = null, unbound, alsoAtResources, runOf, waitLease } = request;

  // 1. The delegate exists, a run's grant stands, and authority only shrinks.
  const noRun = runOf && (parentEnded(runOf) ?? (await tooManyRuns(batch, config, runOf)));
  if (noRun) return noRun;
  const to = await activePrincipal(batch, request.to);
  if (to?.kind !== "agent") return unknownDelegate(request.to);
  const declared =
    request.endpoint === "token" && skill !== null
      ? declaredIn((await adoptedCard(batch, to.id))?.card, skill, request.content)
      : request.declared;
  const proposal = {
    from,
    to,
    parent: above,
    effectiveScope,
    wanted: request.scope ?? (declared?.fault ? undefined : declared?.scope),
    ttl,
    until,
    now: batch.now,
    config,
  };
  const bounds = boundsOf(proposal);
  if ("outcome" in bounds && bounds.rule !== "scope_too_wide") return bounds;
  const lacking = declared && lacksDeclared(declared, request.scope, { id: from.id, holds: effectiveScope }, to);
  if (lacking) return lacking;
  if ("outcome" in bounds) return bounds;
  const { chain, depth, scope } = bounds;

  // 2. The token is bound if the delegate demands that, and the room is one that the caller may start work in.
  const misplaced = needsBinding(to, unbound) ?? (await outsideRoom(batch, subject, request));
  if (misplaced) return misplaced;

  // 3. Policy.
  const place = placeFor(parent, chain, request);
  const counters = await countersOfNew(batch, place);
  const room = parent?.room ?? request.room;
  const left = () => leftAfterHandoff(counters, place, request.budget);
  const input = { by: from, target: to, chain, depth, scope, skill, room, tree: parent && rootOf(parent), left };
  const verdict = await evaluatePolicy(batch, input);
  if (verdict.outcome === "deny") return verdict;
  const { gates, determining } = verdict;
  // What was approved with the consent holds for its runs. Nobody is there to wait at any other gate.
  if (runOf && gates.length > 0 && gatesBeyond(await gatesPassedBy(batch, runOf), gates).length > 0) {
    const reason = `${to.id} now needs an approval that this grant was not given; ask ${from.id} to consent again`;
    return { ...deny("approval_needed", reason), determining };
  }
  const gated = verdict.outcome === "wait" && !runOf;
  if (gated && request.cannotWait)
    return { ...deny("approval_needed", `${to.id} is behind a gate, which only a task can wait at`), determining };

  // 4. A caller of the token endpoint waits at a gate by asking again. The gateway holds the task for its caller.
  const digest = gated && request.endpoint === "token" && !request.consented ? handoffDigest(request) : undefined;
  const earlier = digest === undefined ? undefined : await earlierAsking(batch, digest, gates);
  if (earlier?.outcome === "approved") {
    const { approval, delegation } = earlier;
    await collect(batch, approval);
    await dropLease(batch, delegation);
    const renewal = { action: "renew", kind: "handoff", by: request.by, alsoAtResources, unbound } as const;
    const delegator = { principal: from, parent: delegation, effectiveScope: delegation.scope };
    return parentEnded(delegation) ?? decideRenewal(batch, delegator, renewal);
  }
  if (earlier?.outcome === "wait" && waitLease) await renewWait(batch, earlier.delegation, waitLease);
  if (earlier) return withLogged(earlier, determining.logOnly);

  // 5. An approver can be shown all of it, and the budgets and the tree have room.
  const nth =
    (gated && cannotShow(request.content)) ||
    beyondBudget(counters, place, request.budget) ||
    (await mistypedUnit(batch, counters, request)) ||
    (await placeInTree(batch, config, parent));
  if (typeof nth !== "number") return withLogged(nth, determining.logOnly);

  // 6. The delegation is stored and charged, and behind a gate its approval is asked for.
  const { resources, logOnly } =
    alsoAtResources && !gated
      ? await resourcesAccepting(batch, input, unbound, determining.logOnly)
      : { resources: [], logOnly: determining.logOnly };
  const facts = { resources, ...determining, logOnly };
  const countedIn = openBudget(batch, counters, place, request.budget);
  const delegation = await openDelegation(batch, { subject, request, bounds, place, nth, gated, countedIn, facts });
  if (!gated) return { outcome: "allow", delegation, scope, resources };
  if (digest !== undefined && waitLease) await renewWait(batch, delegation, waitLease);
  const content = { intent: delegation.intent, skill, content: request.content ?? null };
  const asking = { delegation, requester: from.id, target: to.id, scope, gates, digest, content };
  return {
    outcome: "wait",
    delegation,
    approval: await askApproval(batch, config, { kind: "handoff", handoffBudget: request.budget, ...asking }),
  };
}

/** A peer's handoff is decided anew, and once, as a root whose chain and bounds continue those that were admitted. */
async function decideFederated(
  batch: Batch,
  config: Config,
  federated: FederatedDelegation,
  request: DelegateRequest,
): Promise<Decision> {
  const [above, { agent, skill = request.skill }] = [federated.admitted as Bounds, federated.terms as FederationTerms];
  if (federated.delegation_id !== null) return deny("replayed", "this handoff has already opened its task");
  if (federated.ended || above.expiresAt <= batch.now) return deny("parent_ended", "this handoff has ended");
  const { scope } = above;
  const subject = { principal: guest(request.by.principal, above), parent: undefined, above, effectiveScope: scope };
  const bounded = { ...request, to: agent, scope, skill, declared: undefined, room: undefined, share: false };
  const decision = (await stopInForce(batch)) ? hubStopped() : await decideHandoff(batch, config, subject, bounded);
  const change = decision.outcome === "deny" ? ({ ended: 1 } as const) : { delegation_id: decision.delegation.id };
  await updateFederated(batch, federated, change);
  return decision;
}

/** An approval covers one request, so a further message is put to policy as the handoff was. */
async function decideContinue(
  batch: Batch,
  config: Config,
  { principal, parent, effectiveScope }: Subject,
  { by, content, answers, cannotWait }: ContinueRequest,
): Promise<Decision> {
  const delegation = parent as Delegation;
  const { scope, from, to } = delegation;
  // The agent will act on a new instruction with all of the task's scope.
  const beyond = !answers && tooWide(scope, effectiveScope, "what the sender's token holds");
  if (beyond) return beyond;
  const [owner, agent] = [await memberOf(batch, from, delegation), await activePrincipal(batch, to)];
  const verdict = await evaluatePolicy(batch, policyInputOf(delegation, owner as Principal, agent as Agent, scope));
  if (verdict.outcome === "deny") return verdict;
  const passed = verdict.outcome === "wait" && answers ? await gatesPassedBy(batch, delegation) : [];
  const gates = gatesBeyond(passed, verdict.gates);
  const logOnly = answers ? withoutGates(verdict.determining.logOnly) : verdict.determining.logOnly;
  // An allowed message has no entry until it is sent, so this decision gets one of its own.
  if (gates.length === 0 && logOnly) {
    const data = { ...verdict.determining, logOnly };
    await append(batch, { type: "policy.logged", actor: principal.id, target: to, ...under(delegation), data });
  }
  if (gates.length === 0) return { outcome: "allow", delegation, scope, resources: [] };
  if (cannotWait) {
    const reason = `${to} now needs an approval that this task was not given; cancel the task and start it again`;
    return { ...deny("approval_needed", reason), determining: verdict.determining };
  }
  const asking = {
    kind: "message",
    delegation,
    requester: principal.id,
    target: to,
    scope,
    gates,
    credential: by.credential?.id,
    logOnly,
    content: { content },
  } as const;
  const tooLarge = cannotShow(content);
  if (tooLarge) return withLogged(tooLarge, logOnly);
  return { outcome: "wait", delegation, approval: await askApproval(batch, config, asking) };
}

/** A child stays in its parent's room. A root may name a room that its caller is a member of, and that its token covers. */
async function outsideRoom(
  batch: Batch,
  { principal, parent }: Subject,
  { room, by, serves }: DelegateRequest,
): Promise<Denial | undefined> {
  if (room === undefined || room === parent?.room) return undefined;
  if (parent) return deny("unknown_room", "a handoff under a delegation stays in that delegation's room");
  // Or a narrowed login would read wider work through its agent. A step-up brings no new agent into the room.
  const narrowed = !serves && excess(by.scope, startingScope(principal)).length > 0;
  const isMember = (await memberSince(batch, room, principal)) !== undefined;
  if (isMember && !(narrowed && excess(by.scope, await scopeOfRoom(batch, room)).length > 0)) return undefined;
  const within = narrowed ? " that this token's scope covers" : "";
  return deny("unknown_room", `${principal.id} is in no room with that id${within}`);
}

/** By which a repeated request is known. Pending approvals store it, so its fields and their order are a format. */
function handoffDigest(request: DelegateRequest): string {
  const { alsoAtResources, unbound, action, endpoint: door, by, to, scope, intent, skill, content, share } = request;
  const asked = { alsoAtResources, unbound, action, door, by, to, scope, intent, skill, content, share };
  return requestDigest({ ...asked, room: request.room, ttl: request.ttl, budget: request.budget });
}

async function recordDenial(
  batch: Batch,
  request: DecisionRequest,
  { principal, parent, federated }: { principal?: Principal; parent?: Delegation; federated?: FederatedDelegation },
  { rule, reason: told, determining }: Decision & { outcome: "deny" },
): Promise<void> {
  // An admin's reason for a stop is on record once, where it can be erased.
  const reason = rule === "hub_stopped" ? hubStopped().reason : told;
  if (request.action === "call") {
    const { by, resource, operation, scope, input } = request;
    const call = { actor: by.principal, resource, operation: operation.name, scope, input };
    return recordRefusedCall(batch, parent, call, { rule, reason, ...determining });
  }
  const handoff = request.action === "delegate" ? request : undefined;
  const known = !["unknown_delegate", "unknown_resource", "parent_ended", "hub_stopped"].includes(rule);
  const target = request.action === "access" ? request.resource : handoff?.to;
  // A first handoff's refusal is read, and erased, in the room that it names, if its caller is a member there.
  const named = parent || rule === "unknown_room" ? undefined : handoff?.room;
  const room = named && principal && (await memberSince(batch, named, principal)) !== undefined ? named : undefined;
  if (room) await widenRoom(batch, room, intersect(request.by.scope, request.scope ?? request.by.scope));
  await append(batch, {
    type: handoff || request.action === "continue" ? "delegation.refused" : "token.refused",
    actor: request.by.principal,
    target: known ? target : undefined,
    ...(parent ? under(parent) : { chain: federated?.admitted?.chain, room }),
    data: { rule, reason, scope: request.scope ?? null, peer: federated?.peer, handoff: federated?.id, ...determining },
    content: handoff?.intent ? { intent: handoff.intent } : null,
  });
}
