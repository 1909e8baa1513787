import { csvCell } from "./audit/csv.ts";
import { amountText, readAmount } from "./budget.ts";
import type { Numeral } from "./exact-json.ts";

/** Totals of usage, as the hub, the command line and the console share them. */

export const DIMENSIONS = ["user", "agent", "resource"] as const;
export type Dimension = (typeof DIMENSIONS)[number];

export const INTERVALS = ["hour", "day", "month"] as const;
export type Interval = (typeof INTERVALS)[number];

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

export interface UsageRow extends Partial<Record<Dimension, string | null>> {
  start?: string;
  unit: string;
  enforced: number | Numeral;
  reported: number | Numeral;
  total: number | Numeral;
}

export interface UsageReport {
  since: string;
  until: string;
  by: Dimension[];
  interval: Interval | null;
  user: string | null;
  items: UsageRow[];
}

/** The start of the hour, day or month in UTC that holds a time, or of the one that is `later` after it. */
export function bucketOf(at: number, interval: Interval, later: number = 0): number {
  if (interval === "month") return Date.UTC(new Date(at).getUTCFullYear(), new Date(at).getUTCMonth() + later);
  const length = interval === "hour" ? HOUR_MS : DAY_MS;
  return (Math.floor(at / length) + later) * length;
}

/** The starts of the buckets that a period touches. */
export function bucketsIn(since: number, until: number, interval: Interval): number[] {
  const starts: number[] = [];
  for (let at = bucketOf(since, interval); at < until; at = bucketOf(at, interval, 1)) starts.push(at);
  return starts;
}

/** An ISO time in UTC, with no more digits than its interval needs. */
export const bucketText = (time: string, interval: Interval): string =>
  time.slice(0, { hour: 16, day: 10, month: 7 }[interval]).replace("T", " ");

/** All of an amount's digits, where JavaScript would write an exponent. */
export function digitsOf(value: number | Numeral): string {
  const amount = readAmount(value);
  return typeof amount === "string" ? String(value) : amountText(amount);
}

/** RFC 4180, in which no cell is a formula. */
export function usageCsv({ by, interval, items }: UsageReport): string {
  const labels = [...(interval ? (["start"] as const) : []), ...by, "unit" as const];
  const amounts = ["enforced", "reported", "total"] as const;
  const rows = items.map((row) => [
    ...labels.map((name) => csvCell(row[name])),
    ...amounts.map((name) => digitsOf(row[name])),
  ]);
  return [[...labels, ...amounts], ...rows].map((cells) => `${cells.join(",")}\r\n`).join("");
}
