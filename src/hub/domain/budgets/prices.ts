import {
  type Amount,
  type Amounts,
  amountOf,
  type Budget,
  budgetFrom,
  ONE,
  readAmount,
} from "../../../authority/budget.ts";
import { isObject } from "../../../net/json.ts";
import { argumentOf } from "../../platform/config/budgets.ts";

/** What a proxied call costs. */

type Prices = Record<string, string>;

/** The arguments from which a call's price is taken. */
export const pricedArguments = (prices: Prices = {}): string[] =>
  Object.values(prices).flatMap((price) => argumentOf(price) ?? []);

const memberAt = (value: unknown, name: string): unknown =>
  isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;

/** The amounts that a call is charged besides being counted, or why its arguments give none. */
export function priceOf(prices: Prices = {}, input: Record<string, unknown>): { price: Amounts } | { fault: string } {
  const price = new Map<string, Amount>();
  for (const [unit, given] of Object.entries(prices)) {
    const name = argumentOf(given);
    if (name === undefined) {
      price.set(unit, amountOf(given));
      continue;
    }
    const [flat, nested] = [memberAt(input, name), name.split(".").reduce(memberAt, input)];
    if (flat !== undefined && nested !== undefined && flat !== nested) return { fault: `${name} is given twice` };
    const amount = (flat ?? nested ?? null) === null ? "is required" : readAmount(flat ?? nested);
    if (typeof amount === "string") return { fault: `${name} ${amount}, since the call is charged that many ${unit}` };
    price.set(unit, amount);
  }
  return { price };
}

/** All that a call counts for. */
export const chargeFor = (price: Amounts): Amounts => new Map([["calls", ONE], ...price]);

/** For a journal entry. */
export const journaled = (price: Amounts): Budget | undefined => (price.size === 0 ? undefined : budgetFrom(price));
