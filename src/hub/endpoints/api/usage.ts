import { z } from "zod";
import { amountNumber } from "../../../authority/budget.ts";
import { DIMENSIONS, type Dimension, INTERVALS, type UsageReport, usageCsv } from "../../../authority/usage.ts";
import { authorize, enforce } from "../../domain/access/authorize.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { periodBudgetsOf } from "../../domain/budgets/periods.ts";
import type { Uses } from "../../domain/services.ts";
import { readPeriod } from "../../domain/usage/period.ts";
import { totalsOf } from "../../domain/usage/totals.ts";
import { unit } from "../../platform/config/budgets.ts";
import { anyId, text } from "../../platform/config/fields.ts";
import { amountView } from "./amounts.ts";
import { dispositionOf } from "./attachment.ts";
import type { Api } from "./route.ts";

const tags = ["usage"];

const querystring = z.strictObject({
  since: text(64).optional().describe("Such as 7d, 2026-12-01 or 2026-12-01T09:00Z. By default, 30 days before until."),
  until: text(64).optional().describe("The end of the period, which is left out. By default, now."),
  by: text(64)
    .regex(
      /^(user|agent|resource)(,(user|agent|resource))*$/,
      "must be user, agent or resource, or several with commas",
    )
    .optional()
    .describe("Any of user, agent and resource, with commas between"),
  interval: z.enum(INTERVALS).optional().describe("Total each hour, day or month in UTC apart"),
  unit: unit.optional(),
  user: anyId.optional().describe("The first in the chain. Whoever is not an admin gets only their own."),
  agent: anyId.optional(),
  resource: anyId.optional(),
});

const name = z.string().nullable().optional().describe("If grouped by it. Null for use that has none.");

const reportView = z.object({
  since: z.string().describe("Rounded down to the hour"),
  until: z.string().describe("Rounded up to the hour"),
  by: z.array(z.enum(DIMENSIONS)),
  interval: z.enum(INTERVALS).nullable(),
  user: z.string().nullable().describe("Whose usage it is, or null for everyone's"),
  items: z.array(
    z.object({
      start: z.string().optional().describe("Of its hour, day or month"),
      user: name,
      agent: name,
      resource: name,
      unit: z.string(),
      enforced: amountView.describe("What the hub counted or charged, less refunds"),
      reported: amountView.describe("What agents said that they used"),
      total: amountView,
    }),
  ),
});

const budgetsView = z.object({
  items: z.array(
    z.object({
      unit: z.string(),
      per: z.string(),
      limit: amountView,
      spent: amountView,
      left: amountView,
      endsAt: z.string(),
    }),
  ),
});

const iso = (at: number): string => new Date(at).toISOString();

export function usageRoutes(api: Api, { store }: Uses<"store">): void {
  async function report(caller: Caller, asked: z.output<typeof querystring>): Promise<UsageReport> {
    const seesAll = authorize(caller, "usage.read", { user: undefined }) === undefined;
    const user = asked.user ?? (seesAll ? undefined : caller.principal.id);
    enforce(caller, "usage.read", { user });
    const period = readPeriod(asked, Date.now());
    const by = [...new Set(asked.by?.split(","))] as Dimension[];
    const totals = await totalsOf(store, { ...asked, ...period, by, user });
    return {
      since: iso(period.since),
      until: iso(period.until),
      by,
      interval: asked.interval ?? null,
      user: user ?? null,
      items: totals.map(({ start, names, unit, enforced, reported }) => ({
        start: start === undefined ? undefined : iso(start),
        ...Object.fromEntries(by.map((dimension, nth) => [dimension, names[nth] || null])),
        unit,
        enforced: amountNumber(enforced),
        reported: amountNumber(reported),
        total: amountNumber(enforced + reported),
      })),
    };
  }

  const schema = { tags, summary: "Total what was used in a period, by user, agent and resource", querystring };
  api.get("/usage", { schema: { ...schema, response: { 200: reportView } } }, ({ caller, query }) =>
    report(caller, query),
  );

  api.get("/usage.csv", { schema: { ...schema, summary: "The same as CSV" } }, async ({ caller, query }, reply) => {
    const made = await report(caller, query);
    return reply
      .type("text/csv; charset=utf-8")
      .header("content-disposition", dispositionOf(`usage-${made.since.slice(0, 10)}`, ".csv"))
      .send(usageCsv(made));
  });

  const summary = "List the caller's budgets for each period, with what is left";
  api.get("/usage/budgets", { schema: { tags, summary, response: { 200: budgetsView } } }, async ({ caller }) => {
    enforce(caller, "usage.read", { user: caller.principal.id });
    const budgets = await periodBudgetsOf(store, caller.principal.id);
    return {
      items: budgets.map(({ unit, per, limit, spent, left, endsAt }) => ({
        unit,
        per,
        limit: amountNumber(limit),
        spent: amountNumber(spent),
        left: amountNumber(left),
        endsAt: iso(endsAt),
      })),
    };
  });
}
