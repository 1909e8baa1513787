import { type Amounts, amountsIn, type Budget, ONE } from "../../../authority/budget.ts";
import { isForeign } from "../../../authority/ids.ts";
import type { Batch } from "../../platform/store/index.ts";
import { type Denial, deny } from "../delegation/rules.ts";
import { count, readCounter, refund, type StoredCounter, storeCounter, unreadCountersOf } from "./counters.ts";
import { type CountedIn, type Counter, grantBehind, type Spender } from "./holders.ts";
import { counted, leftOf, overdrawn, shortfall, within } from "./rules.ts";

/** What a handoff costs, and the budget that it may be given. */

const HANDOFF: Amounts = new Map([["handoffs", ONE]]);

/** The delegator pays. A request's own budget counts the handoffs that follow its first, and a step-up is free. */
function payers<C extends Counter>(counters: C[], { id, ancestors, chain, intentId, drawsOn }: Spender): C[] {
  if (ancestors.length === 0 && intentId !== null) return [];
  // After a step-up, the delegate may also be among those whose work asked for it.
  const delegate = chain.at(-1) as string;
  const exempt = drawsOn?.principals?.includes(delegate) ? undefined : delegate;
  return counters.filter(
    ({ kind, holder }) => holder !== id && holder !== exempt && (ancestors.length > 0 || kind === "period"),
  );
}

/** The counters of a delegation that is about to be opened. Those that begin with it need no query. */
export async function countersOfNew(batch: Batch, opening: Spender): Promise<StoredCounter[]> {
  const all = await unreadCountersOf(batch, opening, batch.now);
  // A consent is not charged to the grant that it makes, and its budget is for many requests.
  const unread = grantBehind(opening)
    ? all.filter(({ kind, holder }) => kind === "delegation" || (kind === "period" && opening.chain.includes(holder)))
    : all;
  return unread.length === 0
    ? unread
    : Promise.all(unread.map((counter) => (counter.id.endsWith(opening.id) ? counter : readCounter(batch, counter))));
}

/** Why a handoff does not fit. A budget is a ceiling and reserves nothing, so it may be above what a period has left. */
export function beyondBudget(counters: Counter[], opening: Spender, budget: Budget | undefined): Denial | undefined {
  if (counters.length === 0) return undefined;
  const to = opening.chain.at(-1) as string;
  if (budget && isForeign(to))
    return deny(
      "budget_not_enforceable",
      `${to} is at another hub, where this one can count nothing; hand the work over with no budget`,
    );
  const above = counters.filter(({ kind }) => kind !== "period");
  return (
    overdrawn(counters) ??
    shortfall(payers(counters, opening), HANDOFF, "this handoff needs") ??
    (budget && shortfall(above, amountsIn(budget), `${to} was to be given`))
  );
}

/** What the delegate will have left as it starts, which is also what policy reads when it is asked again at a gate. */
export function leftAfterHandoff(counters: Counter[], opening: Spender, budget: Budget = {}): Amounts {
  return within(leftOf([...counters, ...counted(payers(counters, opening), HANDOFF, "charged")]), amountsIn(budget));
}

/** Charges a handoff, and stores the budget that it was given. */
export function openBudget(
  batch: Batch,
  counters: StoredCounter[],
  opening: Spender,
  budget: Budget | undefined,
): CountedIn {
  const countedIn = count(batch, payers(counters, opening), HANDOFF, "charged");
  if (budget) storeCounter(batch, { ...(counters.at(-1) as Counter), limits: amountsIn(budget) });
  return countedIn;
}

/** A handoff that was never approved certainly did not run. */
export const refundHandoff = (batch: Batch, countedIn: CountedIn): Promise<void> => refund(batch, countedIn, HANDOFF);
