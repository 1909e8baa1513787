import { createPublicKey, type JsonWebKey } from "node:crypto";
import { createDecoder, createVerifier } from "fast-jwt";
import { LRUCache } from "lru-cache";
import type { Claims } from "./claims.ts";

export const MAX_TOKEN_LENGTH = 24 * 1024;
const REMEMBERED_TOKENS = 10_000;
/** How far the issuer's clock may run ahead. Expiry gets no such allowance. */
const CLOCK_SKEW_SECONDS = 60;
/** The end of the signature finds a remembered token, because hashing the whole text costs more than the rest. */
const LOOKUP_LENGTH = 32;

export interface PublicKey extends JsonWebKey {
  kid: string;
}

/** A token that is genuine but out of date has both a fault and its claims. */
export type TokenCheck =
  { claims: Claims; fault?: undefined } | { fault: string; claims?: Claims; unknownKey?: boolean };

/** Checks a token's signature, type, issuer and time. The audience and the delegation's status are for the caller. */
export type TokenChecker = (token: string, now?: number) => TokenCheck;

const decode = createDecoder({ complete: true });

/** A checker for one set of keys. It remembers signatures that it has verified, so make a new one when keys change. */
export function tokenChecker(issuer: string, keys: readonly PublicKey[]): TokenChecker {
  const verifiers = new Map(
    keys.map((jwk) => {
      const key = createPublicKey({ key: jwk, format: "jwk" }).export({ type: "spki", format: "pem" });
      return [jwk.kid, createVerifier({ key, algorithms: ["ES256"], ignoreExpiration: true })];
    }),
  );
  const verified = new LRUCache<string, { token: string; claims: Claims }>({ max: REMEMBERED_TOKENS });

  function verify(token: string): TokenCheck {
    if (token.length > MAX_TOKEN_LENGTH) return { fault: `the token is longer than ${MAX_TOKEN_LENGTH} characters` };
    let header: Record<string, unknown>;
    try {
      header = decode(token).header;
    } catch {
      return { fault: "the token is not a JWT" };
    }
    if (header.alg !== "ES256") return { fault: "the token is not signed with ES256" };
    // RFC 9068 §4: the type keeps ID tokens and other JWTs from passing as access tokens.
    if (header.typ !== "at+jwt") return { fault: "the token is not an access token (typ at+jwt)" };
    const verifier = verifiers.get(header.kid as string);
    if (!verifier) return { fault: "the token is signed by a key that the hub does not publish", unknownKey: true };
    let claims: Claims;
    try {
      claims = verifier(token);
    } catch {
      return { fault: "the token's signature is invalid" };
    }
    if (claims.iss !== issuer) return { fault: `the token was not issued by ${issuer}` };
    if (typeof claims.exp !== "number" || typeof claims.iat !== "number") return { fault: "the token has no lifetime" };
    verified.set(token.slice(-LOOKUP_LENGTH), { token, claims });
    return { claims };
  }

  return (token, now = Date.now()) => {
    const known = verified.get(token.slice(-LOOKUP_LENGTH));
    const check: TokenCheck = known?.token === token ? { claims: known.claims } : verify(token);
    if (check.fault !== undefined) return check;
    if (check.claims.exp * 1000 <= now) return { ...check, fault: "the token has expired" };
    if (check.claims.iat > now / 1000 + CLOCK_SKEW_SECONDS)
      return { ...check, fault: "the token was issued in the future" };
    return check;
  };
}
