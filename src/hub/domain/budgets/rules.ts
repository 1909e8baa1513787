import { type Amount, type Amounts, amountNumber, amountText } from "../../../authority/budget.ts";
import { type Denial, deny } from "../delegation/rules.ts";
import type { Counter } from "./holders.ts";

/** The arithmetic of budgets. It is pure: `counters.ts` finds the counters that a delegation draws on, and stores them. */

function leftIn({ limits, spent }: Counter, unit: string): Amount {
  const left = (limits.get(unit) as Amount) - (spent.get(unit) ?? 0n);
  return left > 0n ? left : 0n;
}

/** For each limited unit, the counter that has the least left. */
function tightest(counters: readonly Counter[]): Map<string, Counter> {
  const found = new Map<string, Counter>();
  for (const counter of counters)
    for (const unit of counter.limits.keys()) {
      const other = found.get(unit);
      if (!other || leftIn(counter, unit) < leftIn(other, unit)) found.set(unit, counter);
    }
  return found;
}

/** What can still be spent, in each unit that is limited. */
export const leftOf = (counters: readonly Counter[]): Amounts =>
  new Map([...tightest(counters)].map(([unit, counter]) => [unit, leftIn(counter, unit)]));

/** What is left once work is given a budget of its own. */
export function within(left: Amounts, given: Amounts): Amounts {
  return new Map([...left, ...[...given].filter(([unit, amount]) => amount <= (left.get(unit) ?? amount))]);
}

function exceeded(counter: Counter, unit: string, cause: string): Denial {
  const [limit, left] = [counter.limits.get(unit) as Amount, leftIn(counter, unit)];
  const next = counter.endsAt === null ? "" : `; it starts afresh at ${new Date(counter.endsAt).toISOString()}`;
  const reason = `${cause}, but ${counter.name} has ${amountText(left)} ${unit} left of its limit of ${amountText(limit)}${next}`;
  return {
    ...deny("budget_exceeded", reason),
    members: { unit, limit: amountNumber(limit), left: amountNumber(left) },
  };
}

/** Why these amounts do not fit in what is left, if they do not. `what` begins the reason, as in "this call needs". */
export function shortfall(counters: readonly Counter[], amounts: Amounts, what: string): Denial | undefined {
  for (const [unit, counter] of tightest(counters)) {
    const amount = amounts.get(unit) ?? 0n;
    if (amount > leftIn(counter, unit)) return exceeded(counter, unit, `${what} ${amountText(amount)} ${unit}`);
  }
  return undefined;
}

/** Use is reported after the fact, so it can pass a limit. All further work is then refused, whatever it would charge. */
export function overdrawn(counters: readonly Counter[]): Denial | undefined {
  for (const counter of counters)
    for (const unit of counter.reported.keys()) {
      const [limit, spent] = [counter.limits.get(unit), counter.spent.get(unit) ?? 0n];
      if (limit !== undefined && spent > limit)
        return exceeded(counter, unit, `${amountText(spent)} ${unit} have been used, by the agents' reports`);
    }
  return undefined;
}

export function sum(before: Amounts, change: [string, Amount][]): Amounts {
  const after = new Map(before);
  for (const [unit, amount] of change) {
    const total = (after.get(unit) ?? 0n) + amount;
    after.set(unit, total > 0n ? total : 0n);
  }
  return after;
}

export type Movement = "charged" | "reported";

/**
 * The counters that these amounts change, as they then stand. A delegation counts every unit that is limited above it,
 * so that each hop can show its share. A unit that nothing limits is on record in the journal alone.
 */
export function counted(counters: readonly Counter[], amounts: Amounts, how: Movement): Counter[] {
  const limited = [...amounts].filter(
    ([unit, amount]) => amount > 0n && counters.some(({ limits }) => limits.has(unit)),
  );
  return counters.flatMap((counter) => {
    const own = counter.kind === "delegation" ? limited : limited.filter(([unit]) => counter.limits.has(unit));
    if (own.length === 0) return [];
    const reported = how === "reported" ? sum(counter.reported, own) : counter.reported;
    return { ...counter, spent: sum(counter.spent, own), reported };
  });
}
