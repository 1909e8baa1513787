import type { Claims, LoginClaims } from "../../authority/claims.ts";
import { signerOf } from "../../authority/token.ts";
import type { Context } from "../context.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { parentEnded } from "../delegation/rules.ts";
import { liveApiKey } from "../directory/api-keys.ts";
import { activePrincipal } from "../directory/principals.ts";
import { append } from "../journal/append.ts";
import { currentStep } from "../monitoring/step.ts";
import { type Batch, prepared, query, type Sql } from "../store/index.ts";
import { findGrant } from "./consent/grants.ts";

/** Whether a token that is genuine still counts. */

/** Past the token's expiry, since a stream that it opened has yet to hear of its revocation. */
const REMEMBER_MS = 24 * 3_600_000;

const revokedLogin = prepared(($: { jti: string }) =>
  query.selectFrom("revoked_logins").select("jti").where("jti", "=", $.jti),
);

export async function isRevoked(sql: Sql, claims: Claims): Promise<boolean> {
  if (claims.kind === "login" && claims.grant_id && !(await findGrant(sql, claims.grant_id))) return true;
  const { jti } = claims;
  return sql.shared("revoked_logins", jti, async () => (await sql.one(revokedLogin({ jti }))) !== undefined);
}

export const OUTDATED = "the token is from before a change of its holder's credentials or status; sign in again";

export async function isOutdated(sql: Sql, { sub, epoch, key_id }: LoginClaims): Promise<boolean> {
  if (key_id !== undefined && !(await liveApiKey(sql, key_id))) return true;
  const principal = await activePrincipal(sql, sub);
  return principal !== undefined && principal.epoch !== epoch;
}

export async function revokeLogin(batch: Batch, claims: Claims, actor: string): Promise<void> {
  if (await isRevoked(batch, claims)) return;
  await batch.all(query.deleteFrom("revoked_logins").where("expires_at", "<", batch.now));
  const expires_at = Math.max(claims.exp * 1000, batch.now) + REMEMBER_MS;
  await batch.all(query.insertInto("revoked_logins").values({ jti: claims.jti, expires_at }));
  for (const table of ["sessions", "sign_in_links"] as const)
    await batch.all(query.deleteFrom(table).where("user_id", "=", claims.sub).where("jti", "=", claims.jti));
  await append(batch, { type: "token.revoked", actor, target: claims.sub, data: { kind: "login", jti: claims.jti } });
}

/** Why a genuine token no longer counts, by the store. */
export async function whyEnded(sql: Sql, claims: Claims): Promise<string | undefined> {
  if (claims.kind === "login") {
    if (await isRevoked(sql, claims)) return "the token was revoked";
    if (await isOutdated(sql, claims)) return OUTDATED;
    return (await activePrincipal(sql, claims.sub)) ? undefined : `${claims.sub} is disabled`;
  }
  // A guest may read its task after the end, and the decision knows whether its handoff can still open one.
  if (claims.kind === "guest") return undefined;
  const delegation = await findDelegation(sql, claims.delegation_id);
  if (delegation) currentStep()?.join(delegation);
  return delegation ? parentEnded(delegation)?.reason : "the delegation is not on record";
}

/** The same for a stream, a socket or a wait, which outlasts the check of its token. A key that retires ends none. */
export async function whyCutOff({ store, keys }: Context, claims: Claims): Promise<string | undefined> {
  const signer = signerOf(claims);
  if (signer !== undefined && !keys.jwks.keys.some(({ kid }) => kid === signer))
    return "the key that signed the token was revoked";
  return whyEnded(store, claims);
}
