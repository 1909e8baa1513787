import { type ReactNode, useEffect, useState } from "react";

const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;

const relative = new Intl.RelativeTimeFormat("en");
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export function useNow(everyMs: number): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return now;
}

function distance(ms: number): string {
  const unit = UNITS.find(([, size]) => Math.abs(ms) >= size);
  if (unit) return relative.format(Math.round(ms / unit[1]), unit[0]);
  return ms > 2_000 ? "in under a minute" : "just now";
}

/** "5 minutes ago", or "in 2 hours". */
export function Relative({ at }: { at: string }): ReactNode {
  useNow(15_000);
  return (
    <time dateTime={at} title={full.format(new Date(at))}>
      {distance(Date.parse(at) - Date.now())}
    </time>
  );
}

/** The time of day, with the date unless that is today's. */
export function Exact({ at }: { at: string }): ReactNode {
  const date = new Date(at);
  return (
    <time dateTime={at} title={full.format(date)}>
      {(date.toDateString() === new Date().toDateString() ? clock : dated).format(date)}
    </time>
  );
}

export function duration(ms: number): string {
  if (ms < 1_000) return `${Math.max(0, ms)} ms`;
  if (ms < 60_000) return `${(ms / 1_000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60
    ? `${minutes} min ${Math.floor(ms / 1_000) % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
