import { setImmediate as nextTurn } from "node:timers/promises";
import { type Amount, amountOf } from "../../../authority/budget.ts";
import { bucketOf, bucketsIn, DAY_MS, DIMENSIONS, type Dimension, type Interval } from "../../../authority/usage.ts";
import { Problem } from "../../platform/problem.ts";
import { query, type Store } from "../../platform/store/index.ts";
import type { Period } from "./period.ts";
import { rollUp } from "./rollup.ts";

/** @limit Budgets: A usage report has at most {MAX_ROWS} rows. */
const MAX_ROWS = 10_000;
/** @limit Budgets: A usage report waits up to {CATCH_UP_MS} for the latest entries to be counted. */
const CATCH_UP_MS = 5_000;
/** Stored hours or days that are read between two turns of the event loop. */
const PAGE = 12;

export interface UsageSearch extends Period, Partial<Record<Dimension | "unit", string>> {
  by: Dimension[];
  interval?: Interval;
}

export interface Total {
  start: number | undefined;
  /** In the order of `by`. Empty where there is none. */
  names: string[];
  unit: string;
  enforced: Amount;
  reported: Amount;
}

/** The stored rows that make up a period: its whole days where they will do, and hours for the rest. */
function* pagesOf({ since, until, interval }: UsageSearch): Generator<["hour" | "day", number[]]> {
  const starts = { hour: [] as number[], day: [] as number[] };
  for (const day of bucketsIn(since, until, "day"))
    if (interval !== "hour" && day >= since && day + DAY_MS <= until) starts.day.push(day);
    else starts.hour.push(...bucketsIn(Math.max(day, since), Math.min(day + DAY_MS, until), "hour"));
  for (const span of ["hour", "day"] as const)
    for (let done = 0; done < starts[span].length; done += PAGE) yield [span, starts[span].slice(done, done + PAGE)];
}

const compare = <T>(a: T, b: T): number => (a < b ? -1 : a > b ? 1 : 0);

const inOrder = (a: Total, b: Total): number =>
  compare(a.unit, b.unit) ||
  compare(a.start, b.start) ||
  compare(b.enforced + b.reported, a.enforced + a.reported) ||
  compare(a.names.join(" "), b.names.join(" "));

/** Totals of all that was journaled before this was called: by unit, then by time, then the largest first. */
export async function totalsOf(
  store: Store,
  search: UsageSearch,
  patience: AbortSignal = AbortSignal.timeout(CATCH_UP_MS),
): Promise<Total[]> {
  const left = await rollUp(store, patience);
  if (left > 0) {
    const detail = `the hub is still adding up its journal, with ${left} entries to go; try again shortly`;
    throw new Problem("unavailable", "usage_not_ready", detail, 5);
  }
  let select = query.selectFrom("usage_totals").selectAll();
  if (search.unit !== undefined) select = select.where("unit", "=", search.unit);
  for (const name of DIMENSIONS) if (search[name] !== undefined) select = select.where(`${name}_id`, "=", search[name]);

  const totals = new Map<string, Total>();
  for (const [span, starts] of pagesOf(search)) {
    for (const row of await store.all(select.where("span", "=", span).where("starts_at", "in", starts))) {
      if (row.enforced === "0" && row.reported === "0") continue;
      const start = search.interval && bucketOf(row.starts_at, search.interval);
      const names = search.by.map((name) => row[`${name}_id`]);
      const id = [start, row.unit, ...names].join(" ");
      const total = totals.get(id) ?? { start, names, unit: row.unit, enforced: 0n, reported: 0n };
      total.enforced += amountOf(row.enforced);
      total.reported += amountOf(row.reported);
      if (totals.set(id, total).size > MAX_ROWS) {
        const detail = `this report has more than ${MAX_ROWS} rows; group by less, name a unit, or give a shorter period`;
        throw new Problem("invalid", "invalid_request", detail);
      }
    }
    await nextTurn();
  }
  return [...totals.values()].sort(inOrder);
}
