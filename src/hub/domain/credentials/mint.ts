import { randomUUID } from "node:crypto";
import {
  type Confirmation,
  chainClaims,
  type DelegationClaims,
  type LoginClaims,
  type Shape,
} from "../../../authority/claims.ts";
import { POWERS, type Power } from "../../../authority/powers.ts";
import type { Config } from "../../platform/config/schema.ts";
import type { Delegation } from "../delegation/delegations.ts";
import type { Allow } from "../delegation/request.ts";
import { type Principal, startingScope } from "../directory/principal.ts";
import type { Uses } from "../services.ts";

function times(until: number): { iat: number; exp: number; jti: string } {
  return { iat: Math.floor(Date.now() / 1000), exp: Math.floor(until / 1000), jti: randomUUID() };
}

/** What a login token is to allow. */
export interface LoginScope {
  scope: string[];
  powers: Power[];
  /** Nobody asked for the powers, so the token response does not list them. */
  powersImplied?: true;
}

/** The claims of a login on the principal's own credential. By default it has all of their authority. */
export function loginClaims(
  { url, tokens }: Config,
  principal: Principal,
  { scope, powers }: LoginScope = { scope: startingScope(principal), powers: [...POWERS] },
  until: number = Number.POSITIVE_INFINITY,
): LoginClaims {
  const { id, epoch, keyId, provenUntil = until } = principal;
  return {
    iss: url,
    sub: id,
    aud: url,
    ...times(Math.min(Date.now() + tokens.ttl, until, provenUntil)),
    client_id: id,
    scope: scope.join(" "),
    kind: "login",
    epoch,
    key_id: keyId,
    powers,
  };
}

function claimsOf(
  issuer: string,
  delegation: Delegation,
  shape: Shape,
  scope: string[],
  own: Pick<DelegationClaims, "aud" | "iat" | "exp" | "jti" | "cnf" | "relayed">,
): DelegationClaims {
  const { kind, sub, act, may_act } = chainClaims(shape, delegation.chain);
  // Field by field, since this is on every handoff's path and spreading is several times as slow.
  return {
    iss: issuer,
    kind,
    sub,
    act,
    may_act,
    client_id: shape === "held" ? delegation.to : delegation.from,
    scope: scope.join(" "),
    delegation_id: delegation.id,
    ancestors: delegation.ancestors,
    room: delegation.room,
    intent_digest: delegation.intentDigest,
    skill: delegation.skill ?? undefined,
    content_digest: delegation.contentDigest ?? undefined,
    traceparent: delegation.trace ?? undefined,
    aud: own.aud,
    iat: own.iat,
    exp: own.exp,
    jti: own.jti,
    relayed: own.relayed,
    cnf: own.cnf,
  };
}

/** A token for what the decision granted. Its lifetime is in seconds, and it never outlives its delegation. */
export async function mint(
  { config, keys }: Uses<"config" | "keys">,
  { delegation, scope, resources }: Allow,
  shape: Shape,
  cnf?: Confirmation,
): Promise<{ token: string; lifetime: number }> {
  const { iat, exp, jti } = times(Math.min(Date.now() + config.tokens.ttl, delegation.expiresAt));
  const audience = shape === "held" ? (resources.length > 0 ? resources : [config.url]) : [delegation.to, ...resources];
  const aud = audience.length === 1 ? (audience[0] as string) : audience;
  const token = await keys.signToken(claimsOf(config.url, delegation, shape, scope, { aud, iat, exp, jti, cnf }));
  return { token, lifetime: Math.max(0, exp - iat) };
}

/**
 * The held token that the gateway sends an agent. A stock agent cannot renew, so it lasts as long as the delegation.
 * Its claims come from the record alone: signing it again, to cancel after a revocation, issues nothing new.
 */
export function mintRelayed(
  { config, keys }: Uses<"config" | "keys">,
  delegation: Delegation,
  jkt?: string,
): Promise<string> {
  const { id, to, scope, createdAt, expiresAt } = delegation;
  const [iat, exp] = [Math.floor(createdAt / 1000), Math.floor(expiresAt / 1000)];
  // A token is bound to whoever presents it. An agent that wants that gets the hub's handoff token, and redeems it with its own key.
  const [shape, aud] =
    jkt === undefined ? (["held", [to, config.url] as string[]] as const) : (["handoff-nested", to] as const);
  const cnf = jkt === undefined ? undefined : { jkt };
  return keys.signToken(claimsOf(config.url, delegation, shape, scope, { aud, iat, exp, jti: id, relayed: true, cnf }));
}

/** The claims of the held token that a login and a task's reference stand for. They are never signed. */
export function claimsByReference(
  { url }: Config,
  delegation: Delegation,
  scope: string[],
  { iat, exp, jti, cnf }: LoginClaims,
): DelegationClaims {
  const until = Math.min(exp, Math.floor(delegation.expiresAt / 1000));
  return claimsOf(url, delegation, "held", scope, { aud: url, iat, exp: until, jti, cnf });
}
