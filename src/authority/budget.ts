import { decimalOf, isNumber, type Numeral, numberOf } from "./exact-json.ts";

/** A budget maps units to amounts, which are exact decimals and never negative. */

/**
 * @limit Budgets: A budget has at most {BUDGET_LIMITS.units} units. An amount has at most {BUDGET_LIMITS.digits} digits
 * on each side of its point.
 */
export const BUDGET_LIMITS = { units: 16, digits: 30 } as const;

/** A count of the smallest fraction that an amount can have, so that sums are exact. */
export type Amount = bigint;

export type Amounts = ReadonlyMap<string, Amount>;

/** Amounts as they are stored and journaled: each in plain decimal digits. */
export type Budget = Record<string, string>;

/** The hub counts these itself. No operation charges them, and no agent reports them. */
export const COUNTED_UNITS: readonly string[] = ["calls", "handoffs"];

export const ONE: Amount = 10n ** BigInt(BUDGET_LIMITS.digits);

const POWERS = Array.from({ length: 2 * BUDGET_LIMITS.digits + 1 }, (_, power) => 10n ** BigInt(power));

const UNIT = /^[a-z][a-z0-9_]{0,31}$/;
/** Text that every reader takes for the same number. */
const DECIMAL = /^-?(0|[1-9]\d*)(\.\d+)?$/;

/** Units are in lower case, so that `USD` cannot be a second unit that limits nothing. */
export const unitFault = (unit: string): string | undefined =>
  UNIT.test(unit) ? undefined : "must be a unit of up to 32 lower-case letters, digits and _, such as usd";

/** Reads a JSON number, or decimal digits as text. A string that it returns says what is wrong. */
export function readAmount(value: unknown): Amount | string {
  const isDecimal = typeof value === "string" ? DECIMAL.test(value) : isNumber(value) && /\d/.test(String(value));
  if (!isDecimal) return "must be a number such as 50 or 0.25, with no sign, currency or separator";
  const { digits, power } = decimalOf(String(value));
  if (digits !== "" && String(value).startsWith("-")) return "must not be negative";
  if (-power > BUDGET_LIMITS.digits || digits.length + power > BUDGET_LIMITS.digits)
    return `must have at most ${BUDGET_LIMITS.digits} digits on each side of the point`;
  return BigInt(digits) * (POWERS[power + BUDGET_LIMITS.digits] as bigint);
}

export function amountText(amount: Amount): string {
  const digits = String(amount).padStart(BUDGET_LIMITS.digits + 1, "0");
  const point = digits.length - BUDGET_LIMITS.digits;
  let end = digits.length;
  while (end > point && digits[end - 1] === "0") end--;
  return end === point ? digits.slice(0, point) : `${digits.slice(0, point)}.${digits.slice(point, end)}`;
}

/** For JSON that is written with `writeExact`. */
export const amountNumber = (amount: Amount): number | Numeral => numberOf(amountText(amount));

/** Reads a budget as a caller gives it, such as `{"calls": 200, "usd": "12.50"}`. A string that it returns says what is wrong. */
export function readBudget(value: unknown): Budget | string {
  if (typeof value !== "object" || value === null || Array.isArray(value) || isNumber(value))
    return 'must map units to amounts, as in {"usd": 50}';
  const given = Object.entries(value);
  if (given.length > BUDGET_LIMITS.units) return `must have at most ${BUDGET_LIMITS.units} units`;
  const amounts = new Map<string, Amount>();
  for (const [unit, spelled] of given) {
    const [fault, amount] = [unitFault(unit), readAmount(spelled)];
    if (fault) return `has the key ${JSON.stringify(unit.slice(0, 40))}, which ${fault}`;
    if (typeof amount === "string") return `has an amount of ${unit} that ${amount}`;
    amounts.set(unit, amount);
  }
  return budgetFrom(amounts);
}

/** The reverse of `amountText`. */
export function amountOf(text: string): Amount {
  const [whole, fraction = ""] = text.split(".");
  return BigInt(whole + fraction.padEnd(BUDGET_LIMITS.digits, "0"));
}

export const amountsIn = (budget: Budget): Amounts =>
  new Map(Object.entries(budget).map(([unit, text]) => [unit, amountOf(text)]));

export function budgetFrom(amounts: Amounts): Budget {
  const budget: Budget = {};
  for (const [unit, amount] of amounts) budget[unit] = amountText(amount);
  return budget;
}
