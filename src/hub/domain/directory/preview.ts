import type { Sql } from "../../platform/store/index.ts";
import { type Grant, grantsOf } from "../credentials/grants.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { coveredBy, type Foreseen, foreseeEndings } from "../delegation/foresee.ts";
import { requirePrincipal } from "./manage.ts";
import { allowanceOf } from "./principal.ts";
import { storedPassword } from "./principals.ts";

/** What a change to a user would end. */

export interface UserChange {
  scope?: string[];
  /** Removing a user ends the same. */
  disabled?: boolean;
  newPassword?: boolean;
}

async function workOf(sql: Sql, { id, delegation_id }: Grant): Promise<Delegation[]> {
  if (delegation_id === null) return coveredBy(sql, { of: "credential", id, cause: "a preview" });
  const delegation = await findDelegation(sql, delegation_id);
  return delegation ? [delegation] : [];
}

export async function previewChange(
  sql: Sql,
  id: string,
  { scope, disabled, newPassword }: UserChange,
): Promise<{ work: Foreseen; grants: number }> {
  const user = await requirePrincipal(sql, "user", id);
  const allowance = disabled ? undefined : allowanceOf({ ...user, scope: scope ?? user.scope });
  const tops = await coveredBy(sql, { of: "principal", id, allowance });
  const outOfBounds = new Set(tops.map((top) => top.id));
  const endsAll = newPassword && (await storedPassword(sql, id)) !== undefined;
  let grants = 0;
  for (const grant of await grantsOf(sql, id, { limit: Number.MAX_SAFE_INTEGER })) {
    const { delegation_id: delegation } = grant;
    if (endsAll || (delegation === null ? disabled || newPassword : outOfBounds.has(delegation))) grants++;
    if (endsAll) tops.push(...(await workOf(sql, grant)));
  }
  return { work: await foreseeEndings(sql, tops), grants };
}
