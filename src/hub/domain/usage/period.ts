import { z } from "zod";
import { bucketOf, bucketsIn, DAY_MS, HOUR_MS, type Interval } from "../../../authority/usage.ts";
import { Problem } from "../../platform/problem.ts";

/** Whole hours in UTC: at or after `since`, and before `until`. */
export interface Period {
  since: number;
  until: number;
}

/** @limit Budgets: A usage report covers at most {MAX_DAYS} days, in at most {MAX_BUCKETS} hours, days or months. */
const MAX_DAYS = 3_660;
const MAX_BUCKETS = 1_000;

const AGO: Record<string, number> = { h: HOUR_MS, d: DAY_MS, w: 7 * DAY_MS };
const absolute = z.union([
  z.iso.date(),
  z.iso.datetime({ offset: true }),
  z.iso.datetime({ offset: true, precision: -1 }),
]);

const invalid = (detail: string): Problem => new Problem("invalid", "invalid_request", detail);
const iso = (at: number): string => new Date(at).toISOString();

function timeOf(name: string, text: string, now: number): number {
  if (text === "now") return now;
  if (text === "today") return bucketOf(now, "day");
  if (text === "month") return bucketOf(now, "month");
  const [, count, unit = ""] = /^(\d{1,5})([hdw])$/.exec(text) ?? [];
  const date = /^\d{4}-\d\d$/.test(text) ? `${text}-01` : text;
  const at = absolute.safeParse(date).success ? Date.parse(date) : now - Number(count) * (AGO[unit] ?? Number.NaN);
  if (Number.isNaN(at))
    throw invalid(
      `${name} must be a time ago (12h, 7d, 4w), a date (2026-12-01), a month (2026-12), a time with its zone (2026-12-01T09:00Z), or one of now, today and month`,
    );
  if (at < 0) throw invalid(`${name} must not be before 1970`);
  return at;
}

/** Reads a period as people type it, and widens it to whole hours. @throws Problem */
export function readPeriod(given: { since?: string; until?: string; interval?: Interval }, now: number): Period {
  // Until now includes this very millisecond.
  const end = given.until === undefined || given.until === "now" ? now + 1 : timeOf("until", given.until, now);
  const start = given.since === undefined ? end - 30 * DAY_MS : timeOf("since", given.since, now);
  if (start >= end)
    throw invalid(
      `since (${iso(start)}) must be before until (${iso(end)}); until is left out, so for one day give the next day`,
    );
  const [since, until] = [bucketOf(start, "hour"), bucketOf(end - 1, "hour", 1)];
  if (until - since > MAX_DAYS * DAY_MS) throw invalid(`a period is at most ${MAX_DAYS} days; give a later since`);
  const buckets = given.interval ? bucketsIn(since, until, given.interval).length : 1;
  if (buckets > MAX_BUCKETS)
    throw invalid(
      `this period has ${buckets} ${given.interval}s, and a report has at most ${MAX_BUCKETS}; give a longer interval or a shorter period`,
    );
  return { since, until };
}
