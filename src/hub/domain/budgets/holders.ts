import { type Amount, type Amounts, amountOf } from "../../../authority/budget.ts";
import { lengthOf, type PrincipalBudget } from "../../platform/config/budgets.ts";
import type { Principal } from "../directory/principal.ts";

/** Which counters a delegation draws on. */

/** What has been spent under one delegation, or by one principal or grant in one request or period. */
export interface Counter {
  id: string;
  kind: "delegation" | "request" | "period";
  /** The delegation, principal or grant. */
  holder: string;
  /** Whose budget it is, for a refusal. */
  name: string;
  /** The period of a principal's or a grant's budget, as it was written. */
  per?: string;
  /** When a period ends. */
  endsAt: number | null;
  limits: Amounts;
  spent: Amounts;
  /** The part of `spent` that agents reported. */
  reported: Amounts;
}

/**
 * The counters that took a charge, each with the units that it took. Limits are added and lifted while work is under
 * way, so only this tells where a refund belongs.
 */
export type CountedIn = [counter: string, units: string[]][];

/** What a delegation draws on besides its ancestors and its chain. Those below it inherit this. */
export interface DrawsOn {
  /** In a step-up: the delegations and principals of the work that asked for it. In a run: the grant's delegation. */
  delegations?: string[];
  principals?: string[];
  /** Under a user's consent to an agent, or in a run of it: that grant, with its budgets. */
  grant?: { id: string; budgets: PrincipalBudget[] };
}

/** A delegation's place, which is known before it is opened. */
export interface Spender {
  id: string;
  ancestors: string[];
  chain: string[];
  intentId: string | null;
  /** Null if neither it nor any delegation above it was given a budget. */
  drawsOn: DrawsOn | null;
}

export const NOTHING: Amounts = new Map();

export const principalsOf = ({ chain, drawsOn }: Spender): string[] =>
  drawsOn?.principals ? [...new Set([...drawsOn.principals, ...chain])] : chain;

/** The delegations that a charge counts against, the topmost first. */
export const lineOf = ({ id, ancestors, drawsOn }: Spender): string[] => [
  ...(drawsOn?.delegations ?? []),
  ...ancestors,
  id,
];

/** A step-up draws on all that the work which asked for it does. */
export const drawsOnAfterStepUp = (served: Spender): DrawsOn => ({
  delegations: lineOf(served),
  principals: principalsOf(served),
  grant: served.drawsOn?.grant,
});

/** The grant whose own delegation this is: the one that the user consented to, and no run or step-up. */
export const grantBehind = ({ ancestors, drawsOn }: Pick<Spender, "ancestors" | "drawsOn">): DrawsOn["grant"] =>
  ancestors.length === 0 && !drawsOn?.delegations ? drawsOn?.grant : undefined;

type Period = "request" | "month" | number;

const grouped = new WeakMap<PrincipalBudget[], Map<Period, { per: string; limits: Map<string, Amount> }>>();

/** Budgets with the same period share a counter. Of two limits on one unit, the lower holds. */
function byPeriod(budgets: PrincipalBudget[]): Map<Period, { per: string; limits: Amounts }> {
  let groups = grouped.get(budgets);
  if (groups) return groups;
  groups = new Map();
  for (const { unit, limit, per } of budgets) {
    const period = per === "request" || per === "month" ? per : lengthOf(per);
    const group = groups.get(period) ?? { per, limits: new Map<string, Amount>() };
    const amount = amountOf(limit);
    if (amount <= (group.limits.get(unit) ?? amount)) group.limits.set(unit, amount);
    groups.set(period, group);
  }
  grouped.set(budgets, groups);
  return groups;
}

/** A month is the calendar's, in UTC. Other periods follow one another from the epoch, so a day begins at midnight UTC. */
function endOf(period: "month" | number, at: number): number {
  if (period !== "month") return (Math.floor(at / period) + 1) * period;
  const date = new Date(at);
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1);
}

function countersFor(
  holder: string,
  whose: string,
  budgets: PrincipalBudget[],
  request: string,
  at: number,
): Counter[] {
  return [...byPeriod(budgets)].map(([period, { per, limits }]) => {
    const endsAt = period === "request" ? null : endOf(period, at);
    const [id, name] = [`${holder} ${period} ${endsAt ?? request}`, `${whose} budget per ${per}`];
    return {
      id,
      kind: endsAt === null ? "request" : "period",
      holder,
      name,
      per,
      endsAt,
      limits,
      spent: NOTHING,
      reported: NOTHING,
    };
  });
}

/** The counters of a spender at a time, before any is read. A delegation's limits are in its stored counter. */
export function unreadCounters(spender: Spender, principals: (Principal | undefined)[], at: number): Counter[] {
  const { id, ancestors, intentId, drawsOn } = spender;
  const request = intentId ?? ancestors[0] ?? id;
  const counters = principals.flatMap((one) =>
    one && one.kind !== "resource" && one.budgets ? countersFor(one.id, `${one.id}'s`, one.budgets, request, at) : [],
  );
  if (drawsOn?.grant)
    counters.push(...countersFor(`grant:${drawsOn.grant.id}`, "the grant's", drawsOn.grant.budgets, request, at));
  if (drawsOn === null && counters.every(({ kind }) => kind === "period")) return counters;
  for (const holder of lineOf(spender)) {
    const name =
      holder === id ? "this task's budget" : holder === request ? "the request's budget" : "a budget above it";
    counters.push({
      id: holder,
      kind: "delegation",
      holder,
      name,
      endsAt: null,
      limits: NOTHING,
      spent: NOTHING,
      reported: NOTHING,
    });
  }
  return counters;
}
