import { digest } from "../../../authority/claims.ts";
import { splitScopes } from "../../../authority/scope.ts";
import { append } from "../../platform/journal/append.ts";
import { sameDigest } from "../../platform/keys/index.ts";
import { query, type Sql } from "../../platform/store/index.ts";
import type { Authority } from "../access/caller.ts";
import { findDelegation } from "../delegation/delegations.ts";
import type { Agent, Principal } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import type { Client } from "./clients.ts";
import { audienceOf } from "./consent.ts";
import { findGrant } from "./find-grant.ts";
import { type Grant, refreshTokenFor, revokeGrant } from "./grants.ts";
import { type IssuedToken, issueDelegated, issueHeld, issueLogin, type Renewal } from "./issue.ts";
import { scopeUnderGrant } from "./login-scope.ts";
import { OAuthError, pending } from "./oauth-error.ts";
import type { Possession } from "./possession.ts";

/** How a client redeems an authorization code, a device code or a refresh token. */

/** RFC 7636 §4.1. */
const VERIFIER = /^[\w.~-]{43,128}$/;

const invalidGrant = (description: string, rule: string): OAuthError =>
  new OAuthError("invalid_grant", description, rule);
const grantEnded = (): OAuthError =>
  invalidGrant("the grant has expired or has been revoked; sign in again", "grant_ended");

const notProved = (): OAuthError =>
  invalidGrant("the grant is bound to a key that this request does not prove", "not_proved");

const isProved = ({ cnf }: Grant, possession: Possession): boolean =>
  cnf === null || possession.proves(JSON.parse(cnf));

/**
 * The live grant, if it is this client's and the request proves its key (RFC 9449 §5). A refresh token from before the
 * grant was bound needs no key, or a thief could bind the grant to their own and never be found out.
 */
export async function presentedGrant(
  { store, config }: Uses<"store" | "config">,
  possession: Possession,
  client: Client,
  id: string,
  resource: string | undefined,
  turn: number = 0,
): Promise<Grant> {
  const grant = await findGrant(store, id);
  if (!grant) throw grantEnded();
  if (grant.client_id !== client.id) throw invalidGrant("the grant was given to another client", "wrong_client");
  if (turn >= grant.bound_from && !isProved(grant, possession)) throw notProved();
  if (audienceOf(config, resource, grant.audience) !== grant.audience && !client.agent)
    throw new OAuthError("invalid_target", `the grant is for ${grant.audience}`);
  return grant;
}

/** RFC 6749 §4.1.3. */
export function checkRedirectUri(grant: Grant, redirectUri: string | undefined): void {
  if (redirectUri === undefined && grant.redirect_implied) return;
  if (redirectUri === undefined)
    throw new OAuthError("invalid_request", "redirect_uri is required, since the authorization request had one");
  if (redirectUri !== grant.redirect_uri)
    throw invalidGrant("redirect_uri is not the one that the code was sent to", "wrong_redirect");
}

/** RFC 7636 §4.6. */
export function checkCodeVerifier(grant: Grant, verifier: string): void {
  if (!VERIFIER.test(verifier) || !sameDigest(digest(verifier), grant.challenge ?? ""))
    throw invalidGrant("code_verifier does not match the code_challenge", "wrong_verifier");
}

/**
 * Consumes a code or a refresh token. If it was consumed before, two parties hold it and the hub cannot tell which is
 * the thief, so the whole grant ends (RFC 6749 §4.1.2, RFC 9700 §4.14.2).
 *
 * Honest clients repeat a refresh, when several calls meet an expired token or a reply is lost, and they store the replies
 * in any order. So for a grace period after a rotation, the old token and the new one both lead to the new one. The chain
 * never forks, so a thief who shares it is still found out by a later rotation.
 *
 * @returns the turn of the refresh token that counts from now on.
 */
async function consume(
  context: Uses<"store" | "config">,
  possession: Possession,
  { id, delegation_id }: Grant,
  turn: number,
  holder: Principal,
): Promise<number> {
  const cnf = await possession.confirmFor(context, holder);
  const outcome = await context.store.write(async (batch) => {
    const grant = await findGrant(batch, id);
    if (!grant) return grantEnded();
    const proved = isProved(grant, possession);
    if (turn >= grant.bound_from && !proved) return notProved();
    // Another node's clock may be ahead of this one.
    const inGrace =
      grant.rotated_at !== null && Math.abs(batch.now - grant.rotated_at) < context.config.signIn.refreshGrace;
    const isRepeat = inGrace && proved && turn === grant.turn - 1;
    if (turn !== grant.turn && !isRepeat) {
      const cause = `the ${turn === 0 ? "code" : "refresh token"} was used twice`;
      await revokeGrant(batch, grant, cause);
      return invalidGrant(`${cause}, so all that it gave is revoked`, "reused");
    }
    // A token that was given out unbound stays so, and so binding always makes a new one.
    const binding = cnf && grant.cnf === null && turn > 0 && !isRepeat ? { bound_from: turn + 1 } : undefined;
    const rotation = inGrace && !binding ? undefined : { turn: turn + 1, rotated_at: turn === 0 ? null : batch.now };
    const next = { ...rotation, ...binding, expires_at: grant.ends_at, cnf: cnf ? JSON.stringify(cnf) : null };
    if (!isRepeat) await batch.all(query.updateTable("grants").set(next).where("id", "=", id));
    // An agent's token is put on record by the decision.
    if (delegation_id === null)
      await append(batch, { type: "token.issued", actor: holder.id, data: { kind: "login", grant: id } });
    return rotation?.turn ?? grant.turn;
  });
  if (outcome instanceof OAuthError) throw outcome;
  return outcome;
}

/** A public client gets a login token. It has no credentials, so its refresh token rotates (RFC 9700 §2.2.2). */
export async function redeemForLogin(
  context: Uses<"store" | "config" | "keys">,
  possession: Possession,
  grant: Grant,
  turn: number,
  requested: string[] | undefined,
): Promise<IssuedToken> {
  const user = await activePrincipal(context.store, grant.user_id);
  if (!user) throw grantEnded();
  const allowed = scopeUnderGrant(user, splitScopes(grant.scope), requested);
  const next = await consume(context, possession, grant, turn, user);
  const granted = { aud: grant.audience, client_id: grant.client_id, grant_id: grant.id };
  const issued = await issueLogin(context, possession, user, allowed, grant.ends_at, granted);
  return { ...issued, refreshToken: refreshTokenFor(context.keys, grant.id, next) };
}

/** An agent's code gets the held token of the delegation that the user consented to. */
export async function redeemForHeld(
  context: Uses<"store" | "config" | "keys">,
  possession: Possession,
  grant: Grant,
  agent: Agent,
): Promise<IssuedToken> {
  const delegation = grant.delegation_id as string;
  if ((await findDelegation(context.store, delegation))?.status === "pending") {
    const presented = query.updateTable("grants").set({ presented_at: Date.now() }).where("id", "=", grant.id);
    if (!grant.presented_at) await context.store.write((batch) => batch.all(presented));
    throw pending("the delegation waits for approval; send the code again", { delegation_id: delegation, interval: 1 });
  }
  await consume(context, possession, grant, 0, agent);
  return issueHeld(context, possession, { principal: agent.id, scope: splitScopes(grant.scope), delegation });
}

/** Whether `by` may redeem a delegation's refresh token. They are a client, or the holder of a parent token. */
export async function checkRenewal(
  sql: Sql,
  possession: Possession,
  renewal: Renewal,
  by: Pick<Authority, "principal" | "delegation">,
): Promise<void> {
  // A token of other work, which may be over or another user's, says nothing about this handoff.
  if (
    by.delegation !== undefined &&
    by.delegation !== (await findDelegation(sql, renewal.delegation))?.ancestors.at(-1)
  )
    throw invalidGrant("the Bearer token is not one of this handoff's parent", "wrong_client");
  if (by.principal !== renewal.client)
    throw invalidGrant("the refresh token was issued to another client", "wrong_client");
  if (renewal.bound && !possession.cnf)
    throw invalidGrant("the token was bound to a key, so its renewal must prove one", "not_proved");
}

/** The same token again, for as long as its delegation lives. It passes the decision each time. */
export function redeemRenewal(
  context: Uses<"store" | "config" | "keys">,
  possession: Possession,
  { client, scope, delegation, shape, resource }: Renewal,
  requested: string[] | undefined,
): Promise<IssuedToken> {
  const asked = { by: { principal: client, scope, delegation }, scope: requested };
  if (resource !== undefined)
    return issueDelegated(context, possession, { action: "access", resource, ...asked }, shape);
  const kind = shape === "held" ? "held" : "handoff";
  return issueDelegated(context, possession, { action: "renew", kind, ...asked }, shape);
}
