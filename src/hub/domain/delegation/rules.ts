import { cutText } from "../../../authority/cut-text.ts";
import { ANY_ID_PATTERN, peersIn } from "../../../authority/ids.ts";
import { excess, intersect, scopesFault } from "../../../authority/scope.ts";
import { lacking, type Needs } from "../../../authority/scope-template.ts";
import { peerNamed } from "../../platform/config/peers.ts";
import type { Config } from "../../platform/config/schema.ts";
import { type Agent, mayDelegateTo, type Principal, type Resource } from "../directory/principal.ts";
import type { Delegation } from "./delegations.ts";

/** The stable name of each reason for a refusal. */
export type Rule =
  | "hub_stopped"
  | "parent_ended"
  | "unknown_delegate"
  | "unknown_resource"
  | "unknown_room"
  | "may_not_delegate"
  | "no_delegation"
  | "loop"
  | "too_deep"
  | "scope_too_wide"
  | "no_common_scope"
  | "ttl_too_long"
  | "binding_required"
  | "fan_out"
  | "tree_too_large"
  | "policy_forbids"
  | "policy_error"
  | "approval_needed"
  | "approval_denied"
  | "approval_expired"
  | "claims_local"
  | "not_transitive"
  | "not_offered"
  | "unmapped_scope"
  | "replayed"
  | "too_many"
  | "content_too_large"
  | "content_has_token"
  | "insufficient_scope"
  | "unknown_operation"
  | "invalid_input"
  | "definition_changed"
  | "not_governed"
  | "resource_unavailable"
  | "approval_used"
  | "account_not_connected"
  | "budget_exceeded"
  | "budget_not_enforceable"
  | "unit_mistyped";

export interface Denial {
  outcome: "deny";
  rule: Rule;
  reason: string;
  /** Further members of the refusal, for programs. */
  members?: Record<string, unknown>;
}

export const deny = (rule: Rule, reason: string): Denial => ({ outcome: "deny", rule, reason });

/** A caller's word is repeated only if it could be an id: it might be a token in the wrong field. */
const named = (id: string): string => (ANY_ID_PATTERN.test(id) ? id : "the given name");

/** The admin's reason is for this hub's own principals, so a peer is not given it. */
export const hubStopped = (reason?: string): Denial =>
  deny("hub_stopped", `an admin has stopped all work at this hub${reason === undefined ? "" : `: ${reason}`}`);

export function parentEnded(parent: Delegation | undefined): Denial | undefined {
  if (!parent || parent.status === "active") return undefined;
  return deny("parent_ended", `the delegation ${parent.id} has ended: it is ${parent.status}`);
}

export function unknownDelegate(id: string): Denial {
  return deny("unknown_delegate", `unknown delegate: ${named(id)} is not a registered, enabled agent`);
}

export function unknownResource(id: string): Denial {
  return deny("unknown_resource", `unknown audience: ${named(id)} is not a registered, enabled agent or resource`);
}

function mayNotDelegate(from: Principal, to: Agent): Denial | undefined {
  if (mayDelegateTo(from, to.id)) return undefined;
  return deny(
    "may_not_delegate",
    `${from.id} may not delegate to ${to.id}: add ${to.id} to the delegatesTo of ${from.id}`,
  );
}

function loops(chain: string[], to: Agent): Denial | undefined {
  if (!chain.includes(to.id)) return undefined;
  return deny("loop", `a loop: ${to.id} is already in the chain ${chain.join(" -> ")}`);
}

/** A hub takes nobody's word about its own principals, so a chain never returns to one that it has left. */
export function mayNotCross(chain: string[], { id, peer }: Agent, config: Pick<Config, "peers">): Denial | undefined {
  if (!peer) return undefined;
  const passed = peersIn(chain);
  if (passed.includes(peer.id))
    return deny("loop", `a loop: the chain has already passed through ${peer.id}, the hub of ${id}`);
  const third = passed.find((other) => !peerNamed(config, peer.id)?.transitive.includes(other));
  return third
    ? deny("not_transitive", `a chain from ${third} may not go on to ${peer.id}: it is not in its transitive`)
    : undefined;
}

function tooDeep(depth: number, limit: number): Denial | undefined {
  if (depth <= limit) return undefined;
  return deny("too_deep", `too deep: the chain would have ${depth} agents, and the depth limit is ${limit}`);
}

const listed = (scope: string[]): string => cutText(scope.join(" "), 500) || "no scope";

/** Too much is refused, never trimmed. */
export function tooWide(wanted: string[], bound: string[], whose: string, advice?: string): Denial | undefined {
  const beyond = excess(bound, wanted);
  if (beyond.length === 0) return undefined;
  return deny("scope_too_wide", `scope too wide: ${beyond.join(" ")} is beyond ${whose}${advice ? `; ${advice}` : ""}`);
}

/** A proxied call lies within the caller's scope and the resource's ceiling. */
export function callTooWide(needs: Needs, held: string[], caller: string, resource: Resource): Denial | undefined {
  const beyond = (bound: string[], whose: string): Denial | undefined => {
    const [scope] = lacking(bound, needs);
    if (scope === undefined) return undefined;
    return deny(
      "insufficient_scope",
      `this call needs the scope ${scope}, but ${whose} only ${bound.join(" ") || "none"}`,
    );
  };
  return beyond(held, `${caller} was given`) ?? beyond(resource.scope, `${resource.id} offers`);
}

/** What was asked for, if both bounds allow it; with nothing asked, what the bounds have in common. */
export function narrow(
  effectiveScope: string[],
  wanted: string[] | undefined,
  from: string,
  to: Agent | Resource,
): string[] | Denial {
  if (wanted) {
    return (
      tooWide(wanted, effectiveScope, `what ${from} holds`, `it was given only ${listed(effectiveScope)}`) ??
      tooWide(
        wanted,
        to.scope,
        `the ceiling of ${to.id}`,
        `ask for less, or have an admin add it to the scope of ${to.id}`,
      ) ??
      wanted
    );
  }
  const common = intersect(effectiveScope, to.scope);
  if (common.length === 0)
    return deny(
      "no_common_scope",
      `${from} and ${to.id} have no scope in common: ${from} holds ${listed(effectiveScope)}, and ${to.id} takes at most ${listed(to.scope)}`,
    );
  const fault = scopesFault(common);
  return fault
    ? deny("scope_too_wide", `name a scope: what ${from} and ${to.id} have in common is too much (${fault})`)
    : common;
}

function expiry({ parent, ttl, until = Infinity, now, config }: Proposal): number | Denial {
  if (ttl === undefined) return parent?.expiresAt ?? Math.min(now + config.delegations.ttl, until);
  const most = parent ? parent.expiresAt - now : Math.min(config.delegations.maxTtl, until - now);
  if (ttl <= most) return now + ttl;
  const limit =
    most < config.delegations.maxTtl ? "that your sign-in or grant has left" : "that delegations.maxTtl allows";
  const bound = parent ? "its parent has left" : limit;
  return deny("ttl_too_long", `the delegation would last longer than the ${Math.floor(most / 1000)} s ${bound}`);
}

/** A handoff that is asked for. */
interface Proposal {
  from: Principal;
  to: Agent;
  parent: Bounds | undefined;
  /** The scope that the delegator holds. */
  effectiveScope: string[];
  wanted: string[] | undefined;
  ttl: number | undefined;
  /** When the grant behind a root ends. */
  until?: number;
  now: number;
  config: Pick<Config, "limits" | "delegations" | "peers">;
}

export type Bounds = Pick<Delegation, "chain" | "depth" | "maxDepth" | "scope" | "expiresAt">;

/** Authority only shrinks: the terms of the new delegation, or the first rule that it would break. */
export function boundsOf(handoff: Proposal): Bounds | Denial {
  const { from, to, parent, effectiveScope, wanted, config } = handoff;
  const chain = parent?.chain ?? [from.id];
  const depth = (parent?.depth ?? (from.kind === "agent" ? 1 : 0)) + 1;
  const maxDepth = parent?.maxDepth ?? null;
  const broken =
    loops(chain, to) ??
    mayNotDelegate(from, to) ??
    mayNotCross(chain, to, config) ??
    tooDeep(depth, Math.min(config.limits.depth, maxDepth ?? Number.POSITIVE_INFINITY));
  if (broken) return broken;
  const scope = narrow(effectiveScope, wanted, from.id, to);
  if (!Array.isArray(scope)) return scope;
  const expiresAt = expiry(handoff);
  if (typeof expiresAt !== "number") return expiresAt;
  return { chain: chain.concat(to.id), depth, maxDepth, scope, expiresAt };
}

export function needsBinding(to: Agent | Resource, unbound: boolean | undefined): Denial | undefined {
  if (!unbound || to.binding === undefined) return undefined;
  return deny("binding_required", `${to.id} accepts only bound tokens: prove a key with DPoP or a client certificate`);
}
