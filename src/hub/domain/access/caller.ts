import { type Claims, chainOf, digest } from "../../../authority/claims.ts";
import { ADMIN, type Power } from "../../../authority/powers.ts";
import { excess, splitScopes } from "../../../authority/scope.ts";
import { isAdmin, type Principal, startingScope } from "../directory/principal.ts";

/** The consent, or the issued API key, that a login rests on. Revoking it ends the work that was started with it. */
export interface Credential {
  type: "grant" | "key";
  id: string;
}

/** Who asks the decision, and with what. Everything else comes from the hub's records. */
export interface Authority {
  principal: string;
  /** The scope of the token that they presented. */
  scope: string[];
  /** The delegation that they act under; none if they act for themselves. */
  delegation?: string;
  /** The handoff by which they come from another hub. */
  federated?: { peer: string; side: "in" | "out"; id: string };
  credential?: Credential;
  /** Tells one browser's session from another in the record. The cookie cannot be had from it. */
  session?: string;
}

/** The fields that place a journal entry under a delegation. */
export interface Place {
  room: string;
  delegation: string;
  chain: string[];
}

/** Someone whom an endpoint has authenticated. A session, an API key and client credentials each count as a login token. */
export interface Caller {
  principal: Principal;
  authority: Authority;
  claims: Claims;
  /** The delegation of a held token. */
  place?: Place;
  /** The cookie's value, where a browser's session stands for a login token. */
  session?: string;
}

export function placeOf(claims: Claims): Place | undefined {
  return claims.kind === "login" || claims.kind === "guest"
    ? undefined
    : { room: claims.room, delegation: claims.delegation_id, chain: chainOf(claims) };
}

export function authorityIn(claims: Claims): Authority {
  if (claims.kind === "guest")
    return { principal: claims.client_id, scope: [], federated: { peer: claims.peer, side: "in", id: claims.handoff } };
  const scope = splitScopes(claims.scope);
  if (claims.kind !== "login")
    return { principal: chainOf(claims).at(-1) as string, scope, delegation: claims.delegation_id };
  const { sub: principal, grant_id, key_id } = claims;
  if (grant_id !== undefined) return { principal, scope, credential: { type: "grant", id: grant_id } };
  return { principal, scope, credential: key_id === undefined ? undefined : { type: "key", id: key_id } };
}

export function callerWith(principal: Principal, claims: Claims, session?: string): Caller {
  const authority = authorityIn(claims);
  if (session !== undefined) authority.session = digest(`session ${session}`).slice(0, 12);
  return { principal, authority, claims, place: placeOf(claims), session };
}

export const hasPower = ({ claims }: Caller, power: Power): boolean =>
  claims.kind === "login" && claims.powers?.includes(power) === true;

/** An admin, with a token that may administer. */
export const actsAsAdmin = (caller: Caller): boolean => isAdmin(caller.principal) && hasPower(caller, ADMIN);

/** A login token that was not narrowed speaks for its holder in all of their work, whatever scope that work has. */
export const holdsAll = ({ claims, authority, principal }: Caller): boolean =>
  claims.kind === "login" && excess(authority.scope, startingScope(principal)).length === 0;

/** A login that reads only the work which its scope covers. The power to administer the hub opens all of it. */
export const isNarrowed = (caller: Caller): boolean =>
  caller.claims.kind === "login" && !holdsAll(caller) && !actsAsAdmin(caller);

/** A guest's token states no scope: it is for its one task. */
export const coversScope = (caller: Caller, scope: string[]): boolean =>
  caller.claims.kind === "guest" || excess(caller.authority.scope, scope).length === 0 || holdsAll(caller);

/** The owner of the tasks that a caller starts: the root principal and the caller. */
export const ownerOf = ({ claims, authority }: Caller): string => `${claims.sub}/${authority.principal}`;
