import { type Budget, COUNTED_UNITS, readAmount, readBudget, unitFault } from "./budget.ts";
import type { Numeral } from "./exact-json.ts";

/** Budgets as people type and read them, in the CLI and the console. */

const EXAMPLE = "such as usd=50 or usd=50,calls=200";

const quoted = (text: string): string => JSON.stringify(text.slice(0, 80));

/** Reads `usd=50,calls=200`, with commas or spaces between. A string that it returns is a sentence on what is wrong. */
export function parseBudget(text: string): Budget | string {
  const pairs = text
    .split("=")
    .map((side) => side.trim())
    .join("=")
    .split(/[\s,]+/)
    .filter(Boolean);
  if (pairs.length === 0) return `A budget needs a unit and an amount, ${EXAMPLE}.`;
  const amounts = new Map<string, string>();
  for (const pair of pairs) {
    const [, unit, amount] = /^([^=]+)=(.*)$/.exec(pair) ?? [];
    if (unit === undefined || amount === undefined)
      return amounts.size > 0 && /^[\d.]+$/.test(pair)
        ? `${quoted(pair)} has no unit. Write an amount with no comma or space in it, such as 1000 or 0.25.`
        : `${quoted(pair)} must be a unit and an amount, ${EXAMPLE}.`;
    const [fault, read] = [unitFault(unit), readAmount(amount)];
    if (fault && !unitFault(unit.toLowerCase()))
      return `Units are in lower case, so write ${unit.toLowerCase()} in place of ${unit}.`;
    if (fault) return `${quoted(unit)} ${fault}.`;
    if (typeof read === "string") return `The amount of ${unit} ${read}.`;
    if (amounts.has(unit)) return `The unit ${unit} is given twice.`;
    amounts.set(unit, amount);
  }
  const budget = readBudget(Object.fromEntries(amounts));
  return typeof budget === "string" ? `A budget ${budget}.` : budget;
}

/** An amount as the API or the journal gives it. */
export type GivenAmount = number | Numeral | string;

/** All of an amount's digits, and no exponent. */
export function digitsOf(amount: GivenAmount): string {
  const [, first, rest = "", power] = /^(\d)(?:\.(\d+))?e([+-]\d+)$/.exec(String(amount)) ?? [];
  if (power === undefined) return String(amount);
  return Number(power) < 0
    ? `0.${"0".repeat(-Number(power) - 1)}${first}${rest}`
    : first + rest.padEnd(Number(power), "0");
}

/** "50 usd, 200 calls". */
export const budgetText = (amounts: Record<string, GivenAmount>): string =>
  Object.entries(amounts)
    .map(([unit, amount]) => `${digitsOf(amount)} ${unit}`)
    .join(", ");

/** One unit of a delegation's `budget`, in the API. */
export interface Spending {
  limit: GivenAmount;
  spent: GivenAmount;
  reported?: GivenAmount;
}

/** "40 of 50 usd", and how much of that is only the agents' word. */
export const spendingText = (unit: string, { limit, spent, reported }: Spending): string =>
  `${digitsOf(spent)} of ${digitsOf(limit)} ${unit}${reported ? ` (${digitsOf(reported)} reported)` : ""}`;

/** A resource, as the API lists it. */
export interface Priced {
  id: string;
  operations?: Record<string, { charge?: unknown }>;
}

/** Each enforced unit, with words for one thing that spends it. */
export function enforcedUnits(resources: Priced[]): Map<string, string> {
  const enforced = new Map(COUNTED_UNITS.map((unit) => [unit, `the hub counts ${unit}`]));
  for (const { id, operations = {} } of resources)
    for (const [name, { charge }] of Object.entries(operations))
      for (const unit of Object.keys(charge ?? {}))
        enforced.set(unit, `the operation ${name} of ${id} charges ${unit}`);
  return enforced;
}

/** A sentence for each unit that the hub neither counts nor charges, since a mistyped unit limits nothing. */
export function unitWarnings(units: string[], resources: Priced[]): string[] {
  const known = enforcedUnits(resources);
  return units
    .filter((unit) => !known.has(unit))
    .map(
      (unit) =>
        `No operation charges ${unit}, so it limits only what agents report. The hub enforces ${[...known.keys()].join(", ")}.`,
    );
}
