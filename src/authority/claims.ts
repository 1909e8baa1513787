import { createHash, hash } from "node:crypto";
import canonicalize from "canonicalize";
import { exactly, parseExact, writeExact } from "./exact-json.ts";
import type { Power } from "./powers.ts";

/** An RFC 8693 §4.1 actor: the current one outermost, earlier ones nested. */
export interface Actor {
  sub: string;
  act?: Actor;
}

/** The key that a token is bound to (RFC 7800): a DPoP key, or a client certificate. */
export interface Confirmation {
  jkt?: string;
  "x5t#S256"?: string;
}

interface CommonClaims {
  cnf?: Confirmation;
  iss: string;
  sub: string;
  aud: string | string[];
  exp: number;
  iat: number;
  jti: string;
  /** Whom the token was issued to. */
  client_id: string;
  scope: string;
}

export interface LoginClaims extends CommonClaims {
  kind: "login";
  /** The consent by which a public client holds it. */
  grant_id?: string;
  /** The principal's epoch, which ends when its credentials change or it is disabled. */
  epoch: number;
  /** The issued API key that it was got with, and with which it ends. */
  key_id?: string;
  /** What it may do at the hub besides handing work over and reading. */
  powers?: Power[];
}

export interface DelegationClaims extends CommonClaims {
  kind: "handoff" | "held";
  /** A list, nearest first and the user last, from `grant_type=delegation`. Nested otherwise. */
  act?: Actor | { sub: string }[];
  may_act?: { sub: string };
  delegation_id: string;
  /** The ids of the delegations above this one, the root first. */
  ancestors: string[];
  room: string;
  intent_digest: string;
  /** The gateway sent it, and keeps the record of its task. */
  relayed?: true;
  /** The one skill that the handoff is for. */
  skill?: string;
  /** The digest of the message parts that were approved. */
  content_digest?: string;
  /** The W3C trace context in which the delegation was opened, if it was traced. */
  traceparent?: string;
}

/** What a hub gives for a peer's grant. Its audience is one agent's gateway, and it is good for that handoff's one task. */
export interface GuestClaims extends CommonClaims {
  kind: "guest";
  peer: string;
  /** The id of the delegation at that peer. */
  handoff: string;
}

export type Claims = LoginClaims | DelegationClaims | GuestClaims;

/** The three ways in which a token writes its chain. */
export type Shape = "handoff-list" | "handoff-nested" | "held";

type ChainClaims = Pick<DelegationClaims, "kind" | "sub" | "act" | "may_act">;

function nest(actors: readonly string[]): Actor | undefined {
  return actors.reduce<Actor | undefined>((act, sub) => (act ? { sub, act } : { sub }), undefined);
}

/** Writes a chain (the root principal first, the delegate last) as claims. `chainOf` is the inverse. */
export function chainClaims(shape: Shape, chain: readonly string[]): ChainClaims {
  const [root, delegate] = [chain[0], chain.at(-1)];
  if (root === undefined || delegate === undefined || chain.length < 2)
    throw new Error("a chain has two members or more");
  switch (shape) {
    case "handoff-list":
      return {
        kind: "handoff",
        sub: delegate,
        act: chain
          .slice(0, -1)
          .map((sub) => ({ sub }))
          .reverse(),
      };
    case "handoff-nested":
      return { kind: "handoff", sub: root, act: nest(chain.slice(1, -1)), may_act: { sub: delegate } };
    case "held":
      return { kind: "held", sub: root, act: nest(chain.slice(1)) };
  }
}

/** The chain that a token of any shape stands for: the root principal first, the delegate last. */
export function chainOf(claims: Pick<DelegationClaims, "sub" | "act" | "may_act">): string[] {
  if (Array.isArray(claims.act)) return [...claims.act.map((actor) => actor.sub).reverse(), claims.sub];
  const actors: string[] = claims.may_act ? [claims.may_act.sub] : [];
  for (let actor = claims.act; actor; actor = actor.act) actors.unshift(actor.sub);
  return [claims.sub, ...actors];
}

export function audiencesOf(claims: Pick<Claims, "aud">): string[] {
  return typeof claims.aud === "string" ? [claims.aud] : claims.aud;
}

/** SHA-256 of the UTF-8 text, in base64url. */
export function digest(text: string): string {
  return hash("sha256", text, "base64url");
}

/**
 * The digest of a JSON value in its RFC 8785 form, or as it stands if it holds text that is not valid Unicode. A number
 * that a double would change is left as it was spelled, so that two 64-bit ids never share a digest.
 */
export function contentDigest(value: unknown): string {
  return digest(canonicalText(value));
}

/** The text that `contentDigest` is taken of. */
export function canonicalText(value: unknown): string {
  const text = writeExact(value);
  try {
    return exactly(() => canonicalize(parseExact(text)) as string);
  } catch {
    return text;
  }
}

/** As `digest`, of a text that comes in pieces. */
export async function digestOfPieces(pieces: AsyncIterable<Uint8Array>): Promise<string> {
  const sum = createHash("sha256");
  for await (const piece of pieces) sum.update(piece);
  return sum.digest("base64url");
}
