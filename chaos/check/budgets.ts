import type { History } from "../history.ts";
import type { Journal } from "./journal.ts";

/** The load's amounts are whole cents, so none of the hub's arithmetic is needed to add them up. */
const centsOf = (amount: unknown): number => Math.round(Number(amount ?? 0) * 100);
const usdIn = (amounts: unknown): number => centsOf((amounts as { usd?: string } | undefined)?.usd);

function add(totals: Map<unknown, number>, line: unknown[], cents: number): void {
  for (const id of line) totals.set(id, (totals.get(id) ?? 0) + cents);
}

/** No budget was overspent at any time, all that ran was charged, and nothing was refused while a cent was left. */
export function* withinBudget({ budgeted, drained, purchases }: History, journal: Journal): Generator<string> {
  const [ran, charged, most, atLastRefusal] = [new Map(), new Map(), new Map(), new Map()];
  for (const { delegation, amount } of purchases) add(ran, journal.lineOf(delegation), centsOf(amount));
  for (const { type, delegation, data } of journal.entries) {
    if (type === "call.refused" && data.rule === "budget_exceeded")
      atLastRefusal.set(delegation, charged.get(delegation) ?? 0);
    const cents = type === "call.started" ? usdIn(data.charge) : -usdIn(data.refund);
    if (cents === 0) continue;
    const line = journal.lineOf(delegation);
    add(charged, line, cents);
    for (const id of line) most.set(id, Math.max(most.get(id) ?? 0, charged.get(id)));
  }

  for (const { delegation: id, cents: limit = Infinity, spent } of budgeted) {
    const [bought, net] = [ran.get(id) ?? 0, charged.get(id) ?? 0];
    if (bought > limit) yield `purchases of ${bought} cents ran under ${id}, whose limit is ${limit}`;
    if (most.get(id) > limit) yield `${id} was once charged ${most.get(id)} cents, and its limit is ${limit}`;
    if (bought > net) yield `purchases of ${bought} cents ran under ${id}, and only ${net} were charged`;
    if (spent === undefined || centsOf(spent) !== net)
      yield `the counter of ${id} has ${spent} usd, and the journal's charges less refunds are ${net} cents`;
    if (drained.includes(id) && atLastRefusal.get(id) !== limit)
      yield `${id} was refused a cent when it had spent ${atLastRefusal.get(id)} of ${limit}`;
  }
}
