import { amountsIn, amountText, type Budget } from "../../../authority/budget.ts";
import { append } from "../../platform/journal/append.ts";
import type { Batch } from "../../platform/store/index.ts";
import { type Delegation, under } from "../delegation/delegations.ts";
import type { Denial } from "../delegation/rules.ts";
import { countersOf, storeCounter } from "./counters.ts";
import type { Counter } from "./holders.ts";
import { shortfall } from "./rules.ts";

/** The root user may raise what delegations were given. The budgets of a user, an agent or a grant stay as they are. */

export function beyondRaising(counters: readonly Counter[], more: Budget): Denial | undefined {
  const fixed = counters.filter(({ kind }) => kind !== "delegation");
  return shortfall(fixed, amountsIn(more), "an approval raises only the budgets of tasks: it would have to allow");
}

/** Raises each limit that would stop a delegation from spending `more`, and no further than it must. */
export async function raiseBudget(
  batch: Batch,
  delegation: Delegation,
  more: Budget,
  { actor, approval }: { actor: string; approval: string },
): Promise<Denial | undefined> {
  const counters = await countersOf(batch, delegation, batch.now);
  const refusal = beyondRaising(counters, more);
  if (refusal) return refusal;
  const raised: { delegation: string; unit: string; from: string; to: string }[] = [];
  for (const counter of counters) {
    const [limits, before] = [new Map(counter.limits), raised.length];
    for (const [unit, amount] of amountsIn(more)) {
      const [limit, needed] = [limits.get(unit), (counter.spent.get(unit) ?? 0n) + amount];
      if (limit === undefined || limit >= needed) continue;
      limits.set(unit, needed);
      raised.push({ delegation: counter.holder, unit, from: amountText(limit), to: amountText(needed) });
    }
    if (raised.length > before) storeCounter(batch, { ...counter, limits });
  }
  const data = { approval, budget: more, raised };
  await append(batch, { type: "budget.raised", actor, target: delegation.to, ...under(delegation), data });
  return undefined;
}
