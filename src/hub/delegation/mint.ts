import { randomUUID } from "node:crypto";
import {
  type Confirmation,
  chainClaims,
  type DelegationClaims,
  type LoginClaims,
  type Shape,
} from "../../authority/claims.ts";
import type { Context } from "../context.ts";
import type { Principal } from "../directory/principal.ts";
import type { Allow } from "./ask.ts";
import type { Delegation } from "./delegations.ts";

export interface Minted {
  token: string;
  /** In seconds. */
  lifetime: number;
}

function times(until: number): { iat: number; exp: number; jti: string } {
  return { iat: Math.floor(Date.now() / 1000), exp: Math.floor(until / 1000), jti: randomUUID() };
}

export function loginClaims(
  { url, tokens }: Context["config"],
  { id, epoch, keyId }: Principal,
  scope: string[],
  until: number = Number.POSITIVE_INFINITY,
): LoginClaims {
  return {
    iss: url,
    sub: id,
    aud: url,
    ...times(Math.min(Date.now() + tokens.ttl, until)),
    client_id: id,
    scope: scope.join(" "),
    kind: "login",
    epoch,
    key_id: keyId,
  };
}

export function mintLogin(
  { config, keys }: Context,
  principal: Principal,
  scope: string[],
  cnf?: Confirmation,
  until?: number,
  granted?: Pick<LoginClaims, "aud" | "client_id" | "grant_id">,
): Minted {
  const claims = loginClaims(config, principal, scope, until);
  return { token: keys.signToken(Object.assign({}, claims, granted, { cnf })), lifetime: claims.exp - claims.iat };
}

function claimsOf(
  issuer: string,
  delegation: Delegation,
  shape: Shape,
  scope: string[],
): Omit<DelegationClaims, "aud" | "iat" | "exp" | "jti"> {
  return {
    iss: issuer,
    ...chainClaims(shape, delegation.chain),
    client_id: shape === "held" ? delegation.to : delegation.from,
    scope: scope.join(" "),
    delegation_id: delegation.id,
    ancestors: delegation.ancestors,
    room: delegation.room,
    intent_digest: delegation.intentDigest,
    skill: delegation.skill ?? undefined,
    content_digest: delegation.contentDigest ?? undefined,
    traceparent: delegation.trace ?? undefined,
  };
}

/** A token for what the decision granted. It never outlives its delegation. */
export function mint(
  { config, keys }: Context,
  { delegation, scope, resources }: Allow,
  shape: Shape,
  cnf?: Confirmation,
): Minted {
  const time = times(Math.min(Date.now() + config.tokens.ttl, delegation.expiresAt));
  const audience = shape === "held" ? (resources.length > 0 ? resources : [config.url]) : [delegation.to, ...resources];
  const aud = audience.length === 1 ? (audience[0] as string) : audience;
  const token = keys.signToken(
    Object.assign({}, claimsOf(config.url, delegation, shape, scope), { aud }, time, { cnf }),
  );
  return { token, lifetime: Math.max(0, time.exp - time.iat) };
}

/**
 * The held token that the gateway sends an agent. A stock agent cannot renew, so it lasts as long as the delegation.
 * Its claims come from the record alone: signing it again, to cancel after a revocation, issues nothing new.
 */
export function mintRelayed({ config, keys }: Context, delegation: Delegation, jkt?: string): string {
  const { id, to, scope, createdAt, expiresAt } = delegation;
  const time = { iat: Math.floor(createdAt / 1000), exp: Math.floor(expiresAt / 1000), jti: id };
  // A token is bound to whoever shows it. An agent that wants that gets the hub's handoff token, and redeems it with its own key.
  const [shape, aud] =
    jkt === undefined ? (["held", [to, config.url] as string[]] as const) : (["handoff-nested", to] as const);
  return keys.signToken(
    Object.assign({}, claimsOf(config.url, delegation, shape, scope), { aud }, time, {
      relayed: true,
      cnf: jkt === undefined ? undefined : { jkt },
    }),
  );
}
