import type { Amount } from "../../../authority/budget.ts";
import type { Sql } from "../../platform/store/index.ts";
import { countersOf } from "./counters.ts";
import { leftOf } from "./rules.ts";

export interface PeriodBudget {
  unit: string;
  per: string;
  limit: Amount;
  spent: Amount;
  left: Amount;
  endsAt: number;
}

/** How a principal's budgets stand in the periods that are now running. */
export async function periodBudgetsOf(sql: Sql, principal: string): Promise<PeriodBudget[]> {
  const alone = { id: "", ancestors: [], chain: [principal], intentId: null, drawsOn: null };
  const counters = (await countersOf(sql, alone, Date.now())).filter(({ kind }) => kind === "period");
  return counters.flatMap((counter) =>
    [...leftOf([counter])].map(([unit, left]) => ({
      unit,
      per: counter.per as string,
      limit: counter.limits.get(unit) as Amount,
      spent: counter.spent.get(unit) ?? 0n,
      left,
      endsAt: counter.endsAt as number,
    })),
  );
}
