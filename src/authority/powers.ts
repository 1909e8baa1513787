/**
 * Scopes that name a power at the hub itself. They are asked for by these exact names: no wildcard covers them, and no
 * delegation carries them.
 */

/** Manage what the holder can manage: their keys, grants and rooms' participants and, for an admin, the hub. */
export const ADMIN = "legate:admin";
/** Decide the approvals that the holder may decide. */
export const APPROVE = "legate:approve";
/** Read the whole journal, if the holder is an audit reader or an admin. */
export const AUDIT = "legate:audit";
/** Stands for all of the holder's own scope, so that a client can ask for it beside a power. */
export const DELEGATE = "legate:delegate";

export const POWERS = [ADMIN, APPROVE, AUDIT] as const;

export type Power = (typeof POWERS)[number];

/** Splits a requested scope into the powers that it names and the scope for work. `whole` is the holder's own. */
export function splitPowers(requested: string[], whole: string[]): { powers: Power[]; scope: string[] } {
  const named = (scope: string): boolean => POWERS.includes(scope as Power);
  const scope = requested.flatMap((one) => (one === DELEGATE ? whole : named(one) ? [] : one));
  return { powers: POWERS.filter((power) => requested.includes(power)), scope: [...new Set(scope)] };
}
