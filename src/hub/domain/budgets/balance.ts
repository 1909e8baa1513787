import type { Amount, Amounts } from "../../../authority/budget.ts";
import type { Sql } from "../../platform/store/index.ts";
import { countersOf } from "./counters.ts";
import { grantBehind, type Spender } from "./holders.ts";
import { leftOf } from "./rules.ts";

export interface Balance {
  /** For each unit that is limited for this request: the lowest such limit, and what this hop and those below it have spent. */
  units: Map<string, { limit: Amount; spent: Amount; reported: Amount }>;
  /** What can still be spent, once others' spending and every period's budget are counted. */
  left: Amounts;
}

export async function balanceOf(sql: Sql, delegation: Spender): Promise<Balance> {
  const counters = await countersOf(sql, delegation, Date.now());
  const own = counters.find(({ id }) => id === delegation.id);
  const units: Balance["units"] = new Map();
  for (const counter of counters) {
    // A grant's delegation also counts what its runs spend, which a limit for one request does not.
    const share = counter.kind === "request" && grantBehind(delegation) ? counter : own;
    for (const [unit, limit] of counter.kind === "period" ? [] : counter.limits)
      if (limit <= (units.get(unit)?.limit ?? limit))
        units.set(unit, { limit, spent: share?.spent.get(unit) ?? 0n, reported: share?.reported.get(unit) ?? 0n });
  }
  return { units, left: leftOf(counters) };
}
