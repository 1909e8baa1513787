import { randomUUID } from "node:crypto";
import { chainClaims, type Shape } from "../../authority/claims.ts";
import type { Context } from "../context.ts";
import type { Grant } from "./decide.ts";

export interface Minted {
  token: string;
  /** In seconds. */
  lifetime: number;
}

function times(until: number): { iat: number; exp: number; jti: string } {
  return { iat: Math.floor(Date.now() / 1000), exp: Math.floor(until / 1000), jti: randomUUID() };
}

export function mintLogin({ config, keys }: Context, id: string, scope: string[]): Minted {
  const time = times(Date.now() + config.tokens.ttl);
  const token = keys.signToken({
    iss: config.url,
    sub: id,
    aud: config.url,
    ...time,
    client_id: id,
    scope: scope.join(" "),
    kind: "login",
  });
  return { token, lifetime: time.exp - time.iat };
}

/** A token for what the decision granted. It never outlives its delegation. */
export function mint({ config, keys }: Context, { delegation, scope, resources }: Grant, shape: Shape): Minted {
  const time = times(Math.min(Date.now() + config.tokens.ttl, delegation.expiresAt));
  const held = shape === "held";
  const audience = held ? (resources.length > 0 ? resources : [config.url]) : [delegation.to, ...resources];
  const token = keys.signToken({
    iss: config.url,
    ...chainClaims(shape, delegation.chain),
    aud: audience.length === 1 ? (audience[0] as string) : audience,
    ...time,
    client_id: held ? delegation.to : delegation.from,
    scope: scope.join(" "),
    delegation_id: delegation.id,
    ancestors: delegation.ancestors,
    room: delegation.room,
    intent_digest: delegation.intentDigest,
  });
  return { token, lifetime: Math.max(0, time.exp - time.iat) };
}
