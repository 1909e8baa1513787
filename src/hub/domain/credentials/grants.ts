import { append } from "../../platform/journal/append.ts";
import { type Keys, sameDigest } from "../../platform/keys/index.ts";
import { type Batch, query, type Sql, type Tables } from "../../platform/store/index.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { endDelegation } from "../delegation/end.ts";
import { delegationStates } from "../delegation/views.ts";
import { storedPassword } from "../directory/principals.ts";
import { endWorkStartedWith } from "./started-work.ts";

/** One consent of a user to a client. Its tokens count for as long as the row is there. */
export type Grant = Tables["grants"];

/** Those that still give anything, newest first. */
export function grantsOf(sql: Sql, user: string, page: { before?: number; limit: number }): Promise<Grant[]> {
  const select = query
    .selectFrom("grants")
    .leftJoin(delegationStates, "delegations.id", "grants.delegation_id")
    .selectAll("grants")
    .where("user_id", "=", user)
    .where("grants.expires_at", ">", Date.now())
    .where("ended_seq", "is", null)
    .where("grants.seq", "<", page.before ?? Number.MAX_SAFE_INTEGER);
  return sql.all(select.orderBy("grants.seq", "desc").limit(page.limit));
}

/** Ends a grant with all that it gave: its code, its tokens, and the work that was started with them. */
export async function revokeGrant(batch: Batch, grant: Grant, cause: string, actor?: string): Promise<void> {
  if (!(await batch.one(query.deleteFrom("grants").where("id", "=", grant.id).returning("id")))) return;
  await append(batch, { type: "grant.revoked", actor, target: grant.user_id, data: { grant: grant.id, cause } });
  const delegation = grant.delegation_id === null ? undefined : await findDelegation(batch, grant.delegation_id);
  if (delegation) await endDelegation(batch, delegation, { status: "revoked", actor, cause });
  else await endWorkStartedWith(batch, grant.id, cause, actor);
}

/**
 * Whoever knew a user's old password could have given any of their grants, so all of them end with it (RFC 9700 §4.14.2).
 * It comes before the user is saved, which drops their logins and leaves the work. `hash` is null if no password is left.
 */
export async function revokeGrantsOfOldPassword(
  batch: Batch,
  user: string,
  hash: string | null,
  actor?: string,
): Promise<void> {
  const old = await storedPassword(batch, user);
  if (old === undefined || old === hash) return;
  for (const grant of await batch.all(query.selectFrom("grants").selectAll().where("user_id", "=", user)))
    await revokeGrant(batch, grant, `the password of ${user} was changed`, actor);
}

/**
 * A grant's authorization code is its turn 0, and each refresh token is the next turn. Only the latest counts, and an
 * earlier one is still known for what it is, however long ago it was consumed.
 */
export const refreshTokenFor = (keys: Keys, id: string, turn: number): string =>
  `${id}.${turn}.${keys.mac("ticket", `${id}.${turn}`)}`;

export const authorizationCodeFor = (keys: Keys, id: string): string => refreshTokenFor(keys, id, 0);

export function readCodeOrRefreshToken(keys: Keys, token: string): { id: string; turn: number } | undefined {
  const [id = "", turn] = token.split(".", 2);
  return sameDigest(token, refreshTokenFor(keys, id, Number(turn))) ? { id, turn: Number(turn) } : undefined;
}

export const someGrants = (sql: Sql, limit: number): Promise<Grant[]> =>
  sql.all(query.selectFrom("grants").selectAll().limit(limit));
