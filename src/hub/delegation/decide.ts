import { v7 as uuid } from "uuid";
import { digest } from "../../authority/claims.ts";
import { intersect } from "../../authority/scope.ts";
import type { Config } from "../config.ts";
import { type Principal, startingScope } from "../directory/principal.ts";
import { activePrincipal, listPrincipals } from "../directory/principals.ts";
import { append } from "../journal/append.ts";
import { join, openRoom, participantSince } from "../rooms/rooms.ts";
import type { Batch } from "../store/index.ts";
import { type Delegation, type Door, findDelegation, insertDelegation, under } from "./delegations.ts";
import { type Denial, deny, narrow, parentEnded, termsOf, tooWide, unknownDelegate, unknownResource } from "./rules.ts";

/** Who asks, and with what. A door has authenticated them; everything else comes from the hub's records. */
export interface Authority {
  principal: string;
  /** The scope of the token that they showed. */
  scope: string[];
  /** The delegation that they act under; none if they act for themselves. */
  delegation?: string;
}

interface Asked {
  by: Authority;
  scope?: string[];
  /** The token that follows is also to be good at resources that accept handoff tokens. */
  alsoAtResources?: boolean;
}

/** Hand work to an agent. */
export interface DelegateAsk extends Asked {
  action: "delegate";
  door: Door;
  to: string;
  intent?: string;
  room?: string;
  ttl?: number;
  /** The task that it opens, where the hub itself owns that. */
  task?: string;
}

/** Get a token for a resource. */
export interface AccessAsk extends Asked {
  action: "access";
  resource: string;
}

/** Get another token for a delegation that one is a party to. */
export interface RenewAsk extends Asked {
  action: "renew";
  kind: "handoff" | "held";
}

export type Ask = DelegateAsk | AccessAsk | RenewAsk;

export interface Grant {
  outcome: "allow";
  delegation: Delegation;
  scope: string[];
  /** The resources at which the token is good. */
  resources: string[];
}

export type Decision = Grant | Denial;

interface Standing {
  principal: Principal;
  parent: Delegation | undefined;
  held: string[];
}

/**
 * The one decision: every handoff and every token under a delegation passes here, whatever the door, and the answer
 * is journaled in the same transaction. Ending a delegation ends its descendants in one batch too, so a live parent
 * means that every ancestor is live.
 */
export async function decide(batch: Batch, config: Config, ask: Ask): Promise<Decision> {
  const { by } = ask;
  const parent = by.delegation === undefined ? undefined : await findDelegation(batch, by.delegation);
  const principal = await activePrincipal(batch, by.principal);
  let decision: Decision;
  if (!principal) decision = deny("may_not_delegate", `${by.principal} is disabled`);
  else if (by.delegation !== undefined && !parent) decision = deny("parent_ended", "the delegation is not on record");
  else {
    const standing = { principal, parent, held: intersect(by.scope, parent?.scope ?? startingScope(principal)) };
    decision =
      parentEnded(parent) ??
      (await (ask.action === "delegate" ? handOff(batch, config, standing, ask) : issue(batch, standing, ask)));
  }
  if (decision.outcome === "deny") await recordDenial(batch, ask, parent, decision);
  return decision;
}

async function handOff(batch: Batch, config: Config, standing: Standing, ask: DelegateAsk): Promise<Decision> {
  const { principal: from, parent, held } = standing;
  const to = await activePrincipal(batch, ask.to);
  if (to?.kind !== "agent") return unknownDelegate(ask.to);
  const terms = termsOf({ from, to, parent, held, wanted: ask.scope, ttl: ask.ttl, now: batch.now, config });
  if ("outcome" in terms) return terms;
  const outside = await outsideRoom(batch, standing, ask.room);
  if (outside) return outside;

  const intent = ask.intent ?? "";
  const id = uuid();
  const room = parent?.room ?? ask.room ?? (await openRoom(batch, from.id, intent));
  const resources = ask.alsoAtResources ? await acceptingHandoff(batch, terms.scope) : [];
  const seq = await append(batch, {
    type: "delegation.opened",
    actor: from.id,
    target: to.id,
    room,
    delegation: id,
    chain: terms.chain,
    data: {
      parent: parent?.id ?? null,
      scope: terms.scope,
      expiresAt: new Date(terms.expiresAt).toISOString(),
      door: ask.door,
      resources,
    },
    content: intent === "" ? null : { intent },
  });
  const delegation: Delegation = {
    id,
    chain: terms.chain,
    depth: terms.depth,
    scope: terms.scope,
    expiresAt: terms.expiresAt,
    seq,
    ancestors: parent ? [...parent.ancestors, parent.id] : [],
    room,
    from: from.id,
    to: to.id,
    intent,
    intentDigest: parent?.intentDigest ?? digest(intent),
    door: ask.door,
    task: ask.task ?? null,
    status: "active",
    createdAt: batch.now,
    endedAt: null,
  };
  await insertDelegation(batch, delegation);
  await join(batch, room, to.id, seq);
  return { outcome: "allow", delegation, scope: terms.scope, resources };
}

/** A child stays in its parent's room. A root may name a room that its caller is in. */
async function outsideRoom(
  batch: Batch,
  { principal, parent }: Standing,
  room: string | undefined,
): Promise<Denial | undefined> {
  if (room === undefined || room === parent?.room) return undefined;
  if (parent) return deny("unknown_room", "a handoff under a delegation stays in that delegation's room");
  if ((await participantSince(batch, room, principal.id)) !== undefined) return undefined;
  return deny("unknown_room", `${principal.id} is in no room with that id`);
}

async function issue(
  batch: Batch,
  { principal, parent, held }: Standing,
  ask: AccessAsk | RenewAsk,
): Promise<Decision> {
  let scope: string[] | Denial;
  if (ask.action === "access") {
    const resource = await activePrincipal(batch, ask.resource);
    if (resource?.kind !== "resource") return unknownResource(ask.resource);
    scope = narrow(held, ask.scope, principal.id, resource);
  } else {
    scope = ask.scope ? (tooWide(ask.scope, held, `what ${principal.id} holds`) ?? ask.scope) : held;
  }
  if (!parent) return deny("no_delegation", "a token for a resource is issued only to an agent, under a delegation");
  if (!Array.isArray(scope)) return scope;

  const target = ask.action === "access" ? ask.resource : undefined;
  const resources = target ? [target] : ask.alsoAtResources ? await acceptingHandoff(batch, scope) : [];
  const kind = ask.action === "renew" ? ask.kind : "held";
  await append(batch, {
    type: "token.issued",
    actor: principal.id,
    target,
    ...under(parent),
    data: { kind, scope, resources },
  });
  return { outcome: "allow", delegation: parent, scope, resources };
}

async function acceptingHandoff(batch: Batch, scope: string[]): Promise<string[]> {
  return (await batch.shared("principals", "all resources", () => listPrincipals(batch, "resource")))
    .filter((resource) => resource.acceptsHandoff && !resource.disabled && intersect(scope, resource.scope).length > 0)
    .map((resource) => resource.id);
}

async function recordDenial(
  batch: Batch,
  ask: Ask,
  parent: Delegation | undefined,
  { rule, reason }: Denial,
): Promise<void> {
  const known = rule !== "unknown_delegate" && rule !== "unknown_resource" && rule !== "parent_ended";
  const target = ask.action === "delegate" ? ask.to : ask.action === "access" ? ask.resource : undefined;
  await append(batch, {
    type: ask.action === "delegate" ? "delegation.refused" : "token.refused",
    actor: ask.by.principal,
    target: known ? target : undefined,
    ...(parent && under(parent)),
    data: { rule, reason, scope: ask.scope ?? null },
    content: ask.action === "delegate" && ask.intent ? { intent: ask.intent } : null,
  });
}
