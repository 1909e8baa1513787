import { type Batch, query } from "../../platform/store/index.ts";

/** Credentials that end together with something else. */

/** Ends a user's browser sessions and the logins that they gave to programs. Enabling them again brings none back. */
export async function endSignIns(batch: Batch, id: string): Promise<void> {
  for (const table of ["sessions", "sign_in_links"] as const)
    await batch.all(query.deleteFrom(table).where("user_id", "=", id));
  await batch.all(query.deleteFrom("grants").where("user_id", "=", id).where("delegation_id", "is", null));
}

export async function deleteApiKeysOf(batch: Batch, principal: string): Promise<void> {
  await batch.all(query.deleteFrom("api_keys").where("principal_id", "=", principal));
}

/** A token buys a link, and a link a session. Which key signed that token is not kept, so a revoked key ends them all. */
export async function endLinkSessions(batch: Batch): Promise<void> {
  await batch.all(query.deleteFrom("sign_in_links"));
  await batch.all(query.deleteFrom("sessions").where("jti", "is not", null));
}

/** Signs every browser out, and drops every sign-in that is under way. */
export async function endAllSessions(batch: Batch): Promise<void> {
  for (const table of ["sessions", "sign_in_links", "device_requests", "provider_visits"] as const)
    await batch.all(query.deleteFrom(table));
}

/** The columns of `confirmations` for a user whose refresh token is gone. A check that is under way loses its claim. */
export const NO_REFRESH_TOKEN = { encrypted: null, offline: 0, doubt: null, claim: null, claimed_until: null } as const;

/** Drops the identity providers' refresh tokens: one user's, or all. No provider refused them, so no deadline comes nearer. */
export async function forgetRefreshTokens(batch: Batch, user?: string): Promise<void> {
  const all = query
    .updateTable("confirmations")
    .set(({ ref }) => ({ ...NO_REFRESH_TOKEN, carried_from: ref("counted_from") }))
    .where("encrypted", "is not", null);
  await batch.all(user === undefined ? all : all.where("user_id", "=", user));
}
