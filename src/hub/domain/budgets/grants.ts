import { type Amount, amountOf } from "../../../authority/budget.ts";
import type { Sql } from "../../platform/store/index.ts";
import { readCounter } from "./counters.ts";
import { type Counter, grantBehind, type Spender, unreadCounters } from "./holders.ts";

export interface GrantBudget {
  unit: string;
  limit: Amount;
  /** `request`, a period, or `grant` for the whole of its life. */
  per: string;
  /** Null where each run has its own. */
  spent: Amount | null;
  endsAt: number | null;
}

/** Each limit that a user consented to, with what has been spent of it under the grant's delegation and in its runs. */
export async function budgetsOfGrant(sql: Sql, delegation: Spender): Promise<GrantBudget[]> {
  const grant = grantBehind(delegation);
  if (!grant) return [];
  const countersWith = (budgets: typeof grant.budgets): Counter[] =>
    unreadCounters({ ...delegation, drawsOn: { grant: { id: grant.id, budgets } } }, [], Date.now());
  const recurring = grant.budgets.map(async ({ unit, limit, per }): Promise<GrantBudget> => {
    const { spent, endsAt } = await readCounter(sql, countersWith([{ unit, limit, per }])[0] as Counter);
    return { unit, limit: amountOf(limit), per, spent: per === "request" ? null : (spent.get(unit) ?? 0n), endsAt };
  });
  const [own, listed] = await Promise.all([readCounter(sql, countersWith([])[0] as Counter), Promise.all(recurring)]);
  for (const [unit, limit] of own.limits)
    listed.push({ unit, limit, per: "grant", spent: own.spent.get(unit) ?? 0n, endsAt: null });
  return listed;
}
