import { type Command, Option } from "commander";
import { bucketText, digitsOf, INTERVALS, type UsageReport, type UsageRow, usageCsv } from "../../authority/usage.ts";
import { notEmpty } from "../input.ts";
import { examples, table } from "../layout.ts";
import { print, printJson } from "../output.ts";
import { type SignInOptions, signIn, withSignIn } from "../sign-in.ts";

const ASKED = ["by", "since", "until", "interval", "unit", "user", "agent", "resource"] as const;
const BAR_WIDTH = 20;

type Options = SignInOptions & Partial<Record<(typeof ASKED)[number], string>> & { csv?: boolean; json?: boolean };

const sizeOf = (amount: UsageRow["total"]): number => Number(String(amount));

function bar({ enforced, reported }: UsageRow, largest: number): string {
  const width = (size: number): number => (size === 0 ? 0 : Math.max(1, Math.round((size / largest) * BAR_WIDTH)));
  return "█".repeat(width(sizeOf(enforced))) + "░".repeat(width(sizeOf(reported)));
}

function describe({ since, until, by, interval, user, items }: UsageReport): string {
  const period = `from ${bucketText(since, "hour")} until ${bucketText(until, "hour")} UTC`;
  if (items.length === 0) return `No usage${user ? ` of ${user}` : ""} matches ${period}.`;
  // Units cannot be compared, so each has its own scale.
  const largest = new Map<string, number>();
  for (const { unit, total } of items) largest.set(unit, Math.max(largest.get(unit) ?? 0, sizeOf(total)));
  const head = ["unit", ...(interval ? [interval] : []), ...by, "enforced", "reported", "total"];
  const rows = items.map((row) => [
    row.unit,
    ...(interval ? [bucketText(row.start as string, interval)] : []),
    ...by.map((name) => row[name] ?? "-"),
    ...[row.enforced, row.reported, row.total].map(digitsOf),
    bar(row, largest.get(row.unit) as number),
  ]);
  const lines = table([head.map((name) => name.toUpperCase()), ...rows]);
  return `Usage of ${user ?? "everyone"} ${period} (█ enforced, ░ reported)\n\n${lines}`;
}

async function show(options: Options): Promise<void> {
  const by = options.by ?? (options.interval ? undefined : "user");
  const asked = ASKED.map((name) => [name, name === "by" ? by : options[name]]).filter(([, value]) => value);
  const hub = await signIn(options);
  const report = await hub.api<UsageReport>("GET", `usage?${new URLSearchParams(Object.fromEntries(asked))}`);
  if (options.json) printJson(report);
  else if (options.csv) process.stdout.write(usageCsv(report));
  else print(describe(report));
}

export function registerUsage(program: Command): void {
  withSignIn(program.command("usage"))
    .description("total what was used in a period: your own or, as an admin, everyone's")
    .option(
      "--by <names>",
      "user, agent or resource, or several with commas (default: user, unless there is an interval)",
      (value, before?: string) => [before, notEmpty(value).replaceAll(" ", "")].filter(Boolean).join(","),
    )
    .option("--since <time>", "the start, in UTC: 7d, 2026-12-01, today or month (default: 30 days)", notEmpty)
    .option("--until <time>", "count only what was used before this time (default: now)", notEmpty)
    .addOption(new Option("--interval <length>", "give a total for each period of this length").choices(INTERVALS))
    .option("--unit <unit>", "count only this unit, such as calls or usd", notEmpty)
    .option("--user <id>", "count only the work for this user", notEmpty)
    .option("--agent <id>", "count only what this agent used", notEmpty)
    .option("--resource <id>", "count only the calls to this resource", notEmpty)
    .addOption(new Option("--csv", "print the rows as CSV").conflicts("json"))
    .option("--json", "print the report")
    .addHelpText(
      "after",
      examples(
        "legate usage --by agent --since 7d",
        "legate usage --unit usd --interval day --since month",
        "legate usage --by user,resource --since 2026-11 --until 2026-12 --csv > november.csv",
      ),
    )
    .action(show);
}
