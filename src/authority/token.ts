import { createPublicKey, type JsonWebKey, type KeyObject, sign, verify } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Claims } from "./claims.ts";

/** @limit Tokens and sign-in: A token has at most {MAX_TOKEN_LENGTH} characters. */
export const MAX_TOKEN_LENGTH = 24 * 1024;
/**
 * @limit Library and CLI: A verifier remembers {REMEMBERED_TOKENS} tokens, and checks the signature of any other again.
 */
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
export interface TokenChecker {
  (token: string, now?: number): TokenCheck;
  /** The same, with a new signature checked in the thread pool: that takes longer, but leaves the event loop free. */
  inPool(token: string): Promise<TokenCheck>;
}

/** With a callback, `sign` and `verify` run in the thread pool. */
function pooled<T>(start: (done: (error: Error | null, result: T) => void) => void): Promise<T> {
  return new Promise((resolve, reject) => start((error, result) => (error ? reject(error) : resolve(result))));
}

/** RFC 7518 §3.4: the signature is R and S side by side. */
const es256 = (key: KeyObject) => ({ key, dsaEncoding: "ieee-p1363" }) as const;

const encode = (part: object): string => Buffer.from(JSON.stringify(part)).toString("base64url");

function decode(part: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(Buffer.from(part, "base64url").toString());
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Signs access tokens, in the thread pool. */
export function tokenSigner(kid: string, privateKey: KeyObject): (claims: Claims) => Promise<string> {
  const [header, key] = [encode({ alg: "ES256", typ: "at+jwt", kid }), es256(privateKey)];
  return async (claims) => {
    const signed = `${header}.${encode(claims)}`;
    const signature = await pooled<Buffer>((done) => sign("sha256", Buffer.from(signed, "latin1"), key, done));
    return `${signed}.${signature.toString("base64url")}`;
  };
}

const COMPACT_JWS = /^([\w-]+)\.([\w-]+)\.([\w-]*)$/;
/** 64 bytes leave four bits of the last character unused. A decoder ignores them, so they are checked here. */
const ES256_SIGNATURE = /^.{85}[AQgw]$/;
const INVALID_SIGNATURE = "the token's signature is invalid";

/** A token that is in order, if its signature is. */
interface Unverified {
  signature: [algorithm: string, signed: Buffer, key: ReturnType<typeof es256>, signature: Buffer];
  payload: string;
  kid: string;
}

const signers = new WeakMap<Claims, string>();

/** The id of the key that a checker found these claims to be signed with. */
export const signerOf = (claims: Claims): string | undefined => signers.get(claims);

function inTime(check: TokenCheck, now: number): TokenCheck {
  if (check.fault !== undefined) return check;
  if (check.claims.exp * 1000 <= now) return { ...check, fault: "the token has expired; get a new one from the hub" };
  if (check.claims.iat > now / 1000 + CLOCK_SKEW_SECONDS)
    return { ...check, fault: "the token was issued in the future; check the clocks here and at the hub" };
  return check;
}

/** A checker for one set of keys. It remembers signatures that it has verified, so make a new one when keys change. */
export function tokenChecker(issuer: string, keys: readonly PublicKey[]): TokenChecker {
  const byId = new Map(keys.map((jwk) => [jwk.kid, es256(createPublicKey({ key: jwk, format: "jwk" }))]));
  const verified = new LRUCache<string, { token: string; claims: Claims }>({ max: REMEMBERED_TOKENS });
  /** Every token of one key has the same header. */
  let latest: { head: string; header: ReturnType<typeof decode> } = { head: "", header: undefined };

  function read(token: string): TokenCheck | Unverified {
    const known = verified.get(token.slice(-LOOKUP_LENGTH));
    if (known?.token === token) return { claims: known.claims };
    if (token.length > MAX_TOKEN_LENGTH) return { fault: `the token is longer than ${MAX_TOKEN_LENGTH} characters` };
    const [, head = "", payload = "", signature = ""] = COMPACT_JWS.exec(token) ?? [];
    if (head !== latest.head) latest = { head, header: decode(head) };
    const { header } = latest;
    if (!header) return { fault: "the token is not a JWT; send an access_token from the hub's token endpoint" };
    if (header.alg !== "ES256") return { fault: "the token is not signed with ES256" };
    // RFC 9068 §4: the type keeps ID tokens and other JWTs from passing as access tokens.
    if (header.typ !== "at+jwt") return { fault: "the token is not an access token (typ at+jwt)" };
    // RFC 7515 §4.1.11.
    if (header.crit !== undefined) return { fault: "the token has critical header parameters" };
    const kid = header.kid as string;
    const key = byId.get(kid);
    if (!key)
      return {
        fault: "the token is signed by a key that the hub does not publish; get a new token from this hub",
        unknownKey: true,
      };
    if (!ES256_SIGNATURE.test(signature)) return { fault: INVALID_SIGNATURE };
    const signed = Buffer.from(token.slice(0, -signature.length - 1), "latin1");
    return { signature: ["sha256", signed, key, Buffer.from(signature, "base64url")], payload, kid };
  }

  function conclude(token: string, { payload, kid }: Unverified, genuine: boolean): TokenCheck {
    if (!genuine) return { fault: INVALID_SIGNATURE };
    const claims = decode(payload) as Claims | undefined;
    if (claims?.iss !== issuer) return { fault: `the token was not issued by ${issuer}; get one from that hub` };
    if (typeof claims.exp !== "number" || typeof claims.iat !== "number") return { fault: "the token has no lifetime" };
    signers.set(claims, kid);
    verified.set(token.slice(-LOOKUP_LENGTH), { token, claims });
    return { claims };
  }

  function check(token: string, now: number = Date.now()): TokenCheck {
    const found = read(token);
    return inTime("signature" in found ? conclude(token, found, verify(...found.signature)) : found, now);
  }

  async function inPool(token: string): Promise<TokenCheck> {
    const found = read(token);
    if (!("signature" in found)) return inTime(found, Date.now());
    const genuine = await pooled<boolean>((done) => verify(...found.signature, done));
    return inTime(conclude(token, found, genuine), Date.now());
  }

  return Object.assign(check, { inPool });
}
