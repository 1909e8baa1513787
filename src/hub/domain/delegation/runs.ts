import type { Config } from "../../platform/config/schema.ts";
import { query, type Sql, type Tables } from "../../platform/store/index.ts";
import { grantBehind } from "../budgets/holders.ts";
import type { Delegation } from "./delegations.ts";
import { type Denial, deny } from "./rules.ts";

/** A run is a root that an agent opens from a user's grant. `standing` is the delegation that the user consented to. */

/** An index holds only those that have yet to end, so past runs cost nothing. */
export async function openRuns(sql: Sql, standing: Delegation): Promise<Tables["delegations"][]> {
  const grant = grantBehind(standing);
  if (!grant) return [];
  const runs = query.selectFrom("delegations").selectAll().where("credential_id", "=", grant.id);
  return sql.all(runs.where("ended_seq", "is", null).where("expires_at", ">", Date.now()));
}

export async function tooManyRuns(sql: Sql, { limits }: Config, standing: Delegation): Promise<Denial | undefined> {
  if ((await openRuns(sql, standing)).length < limits.fanOut) return undefined;
  return deny("fan_out", `this grant already has ${limits.fanOut} runs open, which is limits.fanOut; close some first`);
}
