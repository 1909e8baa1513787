import { z } from "zod";
import {
  amountText,
  BUDGET_LIMITS,
  type Budget,
  COUNTED_UNITS,
  readAmount,
  readBudget,
  unitFault,
} from "../../../authority/budget.ts";
import { duration } from "./fields.ts";

/** Budgets and prices, in the config file and the API. Amounts come out as decimal text. */

const AMOUNT = { type: ["number", "string"] };

function asText(given: unknown, context: z.RefinementCtx): string {
  const read = readAmount(given);
  if (typeof read !== "string") return amountText(read);
  context.addIssue(read);
  return z.NEVER;
}

const amount = z.unknown().meta(AMOUNT).transform(asText) as z.ZodType<string, number | string>;

export const unit = z.string().superRefine((given, context) => {
  const fault = unitFault(given);
  if (fault) context.addIssue(fault);
});

/** A map from units to amounts. */
export const budget = z
  .unknown()
  .meta({ type: "object", additionalProperties: AMOUNT })
  .transform((given, context) => {
    const read = readBudget(given);
    if (typeof read === "string") context.addIssue(read);
    return read as Budget;
  });

const length = duration("1m", "366d");

/** How long a period is, in milliseconds, unless it is a month. */
export const lengthOf = (period: string): number => length.parse(period);

export const timeSpan = z
  .string()
  .refine((given) => length.safeParse(given).success, "must be a time from 1m to 366d, such as 12h");

const isPeriod = (given: string): boolean => given === "month" || length.safeParse(given).success;

export const period = z.string().refine(isPeriod, "must be month, or a time from 1m to 366d, such as 1d");

const principalBudget = z.strictObject({
  unit: unit.describe("What is limited: `calls`, `handoffs`, or a unit that operations charge or agents report."),
  limit: amount.describe("The most that may be spent."),
  per: z
    .string()
    .refine(
      (given) => given === "request" || isPeriod(given),
      "must be request, month, or a time from 1m to 366d, such as 1d",
    )
    .describe("`request`, or a period: `month`, or a time such as `1h` or `1d`. Periods are counted in UTC."),
});

export type PrincipalBudget = z.output<typeof principalBudget>;

/** @limit Budgets: A user or an agent has at most {MAX_BUDGETS} budgets. */
const MAX_BUDGETS = 64;

export const budgets = z.array(principalBudget).max(MAX_BUDGETS);

/** The argument that a price such as `{amount}` or `{order.total}` names. */
export const argumentOf = (price: string): string | undefined => /^\{([^{}*:\s]{1,256})\}$/.exec(price)?.[1];

const price = z
  .unknown()
  .meta(AMOUNT)
  .transform((given, context) => {
    if (typeof given === "string" && argumentOf(given) !== undefined) return given;
    // Without quotes, YAML reads {amount} as a map.
    const isTemplate = typeof given === "string" ? given.includes("{") : given?.constructor === Object;
    if (!isTemplate) return asText(given, context);
    context.addIssue('must be a number, or one argument in braces and quotes, such as "{amount}"');
    return z.NEVER;
  }) as z.ZodType<string, number | string>;

export const charge = z.record(z.string(), price).superRefine((prices, context) => {
  const units = Object.keys(prices);
  if (units.length > BUDGET_LIMITS.units) context.addIssue(`must have at most ${BUDGET_LIMITS.units} units`);
  for (const name of units) {
    const message = COUNTED_UNITS.includes(name) ? "is counted by the hub; charge another unit" : unitFault(name);
    if (message) context.addIssue({ code: "custom", path: [name], message });
  }
});
