import "./usage.css";
import { useQuery } from "@tanstack/react-query";
import { ChartColumn, Download } from "lucide-react";
import { Fragment, type ReactNode } from "react";
import { useSearchParams } from "react-router";
import { bucketText, DAY_MS, type Interval, type UsageReport } from "../../src/authority/usage.ts";
import { api, apiUrl, body } from "../api/client.ts";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Choice, Field, submitting, typed } from "../ui/fields.tsx";
import { Page } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Empty, Loaded } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";
import { Chart, figure, sizeOf } from "./chart.tsx";

/** They have the API's names, in the URL too. The hub says what is wrong with one. */
const FILTERS = { since: "Since", until: "Until", user: "User", agent: "Agent", resource: "Resource" };
const HINTS: Record<string, string> = { since: "30d, or a date", until: "now" };
const GROUPS = { user: "User", agent: "Agent", resource: "Resource" };
const PERIODS = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", month: "This month" };

type Asked = Record<string, string>;

const useUsage = (query: Asked) =>
  useQuery({
    queryKey: ["usage", query],
    queryFn: () => body(api.GET("/api/v1/usage", { params: { query } })) as Promise<UsageReport>,
  });

function intervalFor({ since, until }: UsageReport): Interval {
  const days = (Date.parse(until) - Date.parse(since)) / DAY_MS;
  return days <= 3 ? "hour" : days <= 190 ? "day" : "month";
}

function Budgets(): ReactNode {
  const budgets = useQuery({ queryKey: ["usage", "budgets"], queryFn: () => body(api.GET("/api/v1/usage/budgets")) });
  if (budgets.isPending || budgets.data?.items.length === 0) return null;
  return (
    <section className="usage-budgets" aria-label="Your budgets">
      <Loaded query={budgets} what="your budgets">
        {({ items }) =>
          items.map(({ unit, per, limit, spent, left, endsAt }) => (
            <div className="card" key={`${unit} ${per}`}>
              <b>
                {figure(left)} {unit} left
              </b>
              <meter aria-label={`${unit} spent per ${per}`} value={sizeOf(spent)} max={sizeOf(limit)} />
              <p className="soft">
                Your budget is {figure(limit)} per {per}. It starts afresh at {bucketText(endsAt, "hour")} UTC.
              </p>
            </div>
          ))
        }
      </Loaded>
    </section>
  );
}

function Totals({ report: { by, items }, unit }: { report: UsageReport; unit: string }): ReactNode {
  return (
    <table className="table usage-totals" aria-label={`Totals of ${unit}`}>
      <thead>
        <tr>
          <th>{by.map((name) => GROUPS[name]).join(", ")}</th>
          <th>Enforced</th>
          <th>Reported</th>
          <th>Total</th>
        </tr>
      </thead>
      <tbody>
        {items
          .filter((row) => row.unit === unit)
          .map((row) => {
            const names = by.map((name) => visible(row[name] ?? `(no ${name})`)).join(", ");
            return (
              <tr key={names}>
                <td>
                  {by.map((name, place) => (
                    <Fragment key={name}>
                      {place > 0 && ", "}
                      {row[name] ? <Who id={visible(row[name])} /> : `(no ${name})`}
                    </Fragment>
                  ))}
                </td>
                <td data-label="Enforced">{figure(row.enforced)}</td>
                <td data-label="Reported">{figure(row.reported)}</td>
                <td data-label="Total">
                  <b>{figure(row.total)}</b>
                </td>
              </tr>
            );
          })}
      </tbody>
    </table>
  );
}

function Report({ report, filters }: { report: UsageReport; filters: Asked }): ReactNode {
  const units = [...new Set(report.items.map((row) => row.unit))];
  const [unit, setUnit] = useParam("unit");
  const shown = unit || (units[0] ?? "calls");
  const { since, until } = report;
  const series = useUsage({ ...filters, since, until, unit: shown, interval: intervalFor(report) });
  return (
    <>
      <div className="row apart">
        <Field label="Unit">
          <select value={shown} onChange={({ target }) => setUnit(target.value)}>
            {[...new Set([...units, shown])].map((name) => (
              <option key={name} value={name}>
                {visible(name)}
              </option>
            ))}
          </select>
        </Field>
        <p className="soft">
          From {bucketText(since, "hour")} until {bucketText(until, "hour")} UTC
        </p>
      </div>
      {units.includes(shown) ? (
        <>
          <Loaded query={series} what="the chart">
            {(overTime) => <Chart report={overTime} unit={shown} />}
          </Loaded>
          <Totals report={report} unit={shown} />
        </>
      ) : (
        <Empty icon={ChartColumn} title="No usage matches">
          Try a longer period, another unit, or fewer filters.
        </Empty>
      )}
    </>
  );
}

export default function Usage(): ReactNode {
  const { isAdmin } = useMe();
  const [params, setParams] = useSearchParams();
  const [by, setBy] = useParam("by", isAdmin ? "user" : "agent");
  const filters: Asked = Object.fromEntries(
    [...params].filter(([name, value]) => Object.hasOwn(FILTERS, name) && value),
  );
  const totals = useUsage({ ...filters, by });

  function change(changes: Record<string, string | undefined>): void {
    const wanted = Object.entries({ ...Object.fromEntries(params), ...changes });
    setParams(wanted.filter((pair): pair is [string, string] => Boolean(pair[1])));
  }
  const apply = (fields: FormData): void =>
    change(Object.fromEntries(Object.keys(FILTERS).map((name) => [name, typed(fields, name)])));

  const download = totals.data && (
    <a className="button" href={apiUrl(`usage.csv?${new URLSearchParams({ ...filters, by })}`)} download>
      <Download />
      Download CSV
    </a>
  );
  return (
    <Page
      title="Usage"
      lead={`This is what ${isAdmin ? "everyone's" : "your"} work has used. The hub itself counts the enforced amounts, and agents report the rest.`}
      actions={download}
    >
      <Budgets />
      <div className="row apart">
        <Choice
          label="Period"
          options={PERIODS}
          value={filters.until ? "" : (filters.since ?? "30d")}
          onChoose={(since) => change({ since, until: undefined })}
        />
        <Choice label="Total by" options={GROUPS} value={by} onChoose={setBy} />
      </div>
      <form
        className="card usage-filters"
        aria-label="Filters"
        key={JSON.stringify(filters)}
        onSubmit={submitting(apply)}
      >
        {Object.entries(FILTERS).map(
          ([name, label]) =>
            (isAdmin || name !== "user") && (
              <Field key={name} label={label}>
                <input
                  name={name}
                  defaultValue={filters[name]}
                  placeholder={HINTS[name] ?? "Any"}
                  maxLength={161}
                  autoComplete="off"
                  spellCheck={false}
                />
              </Field>
            ),
        )}
        <button type="submit" className="button">
          Apply
        </button>
      </form>
      <Loaded query={totals} what="the totals">
        {(report) => <Report report={report} filters={filters} />}
      </Loaded>
    </Page>
  );
}
