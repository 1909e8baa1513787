import type { ReactNode } from "react";
import { bucketsIn, bucketText, digitsOf, type Interval, type UsageReport } from "../../src/authority/usage.ts";

export const sizeOf = (amount: unknown): number => Number(String(amount));

/** Every digit, with the thousands set apart. */
export const figure = (amount: Parameters<typeof digitsOf>[0]): string =>
  digitsOf(amount).replace(/^\d+/, (whole) => BigInt(whole).toLocaleString("en-US"));

/** One unit over time. The labels are HTML, so they keep their size when the bars are squeezed. */
export function Chart({ report, unit }: { report: UsageReport; unit: string }): ReactNode {
  const interval = report.interval as Interval;
  const starts = bucketsIn(Date.parse(report.since), Date.parse(report.until), interval);
  const label = (at: number | undefined): string => bucketText(new Date(at ?? 0).toISOString(), interval);
  const rows = report.items.map((row) => ({ ...row, at: Date.parse(row.start as string) }));
  const [peak] = [...rows].sort((a, b) => sizeOf(b.total) - sizeOf(a.total));
  if (!peak) return null;
  const height = (amount: unknown): number => (sizeOf(amount) / sizeOf(peak.total)) * 100;
  const summary = `The most was ${figure(peak.total)} ${unit}, in the ${interval} of ${label(peak.at)}.`;
  return (
    <figure className="card usage-chart">
      <figcaption className="row apart">
        <h2>
          {unit} by {interval}
        </h2>
        <span className="row soft">
          <span className="key enforced" /> Enforced <span className="key reported" /> Reported
        </span>
      </figcaption>
      <span className="soft">{figure(peak.total)}</span>
      <svg
        role="img"
        aria-label={`A bar chart of ${unit} by ${interval}. ${summary}`}
        viewBox={`0 0 ${starts.length} 100`}
        preserveAspectRatio="none"
      >
        {rows.map(({ at, enforced, reported, total }) => {
          const place = { x: starts.indexOf(at) + 0.1, width: 0.8 };
          return (
            <g key={at}>
              <title>{`${label(at)}: ${figure(enforced)} enforced, ${figure(reported)} reported`}</title>
              <rect className="enforced" {...place} y={100 - height(enforced)} height={height(enforced)} />
              <rect className="reported" {...place} y={100 - height(total)} height={height(reported)} />
            </g>
          );
        })}
      </svg>
      <div className="row apart soft">
        <span>{label(starts[0])}</span>
        {starts.length > 1 && <span>{label(starts.at(-1))}</span>}
      </div>
      <details>
        <summary>The chart's figures</summary>
        <ul>
          {rows.map(({ at, enforced, reported }) => (
            <li key={at}>
              {label(at)}: {figure(enforced)} enforced, {figure(reported)} reported
            </li>
          ))}
        </ul>
      </details>
    </figure>
  );
}
