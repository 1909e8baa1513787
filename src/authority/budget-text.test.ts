import fc from "fast-check";
import { expect, test } from "vitest";
import { amountNumber, amountText } from "./budget.ts";
import { digitsOf, parseBudget, unitWarnings } from "./budget-text.ts";

const amounts = fc.tuple(fc.bigInt(0n, 10n ** 20n), fc.nat(39)).map(([digits, zeros]) => digits * 10n ** BigInt(zeros));

test("a budget is read however its pairs are set apart, with all of its digits", () => {
  const budgets = fc.uniqueArray(fc.tuple(fc.stringMatching(/^[a-z][a-z0-9_]{0,8}$/), amounts.map(amountText)), {
    selector: ([unit]) => unit,
    minLength: 1,
    maxLength: 16,
  });
  const [equals, between] = [fc.constantFrom("=", " = ", "= "), fc.constantFrom(",", ", ", " ", " ,\t")];
  fc.assert(
    fc.property(budgets, equals, between, (pairs, is, and) => {
      expect(parseBudget(` ${pairs.map((pair) => pair.join(is)).join(and)}${and}`)).toEqual(Object.fromEntries(pairs));
    }),
    { seed: 1 },
  );
});

test.each([
  ["", "needs a unit and an amount"],
  ["$50", '"$50" must be a unit and an amount, such as usd=50'],
  ["50 usd", '"50" must be a unit and an amount'],
  ["usd=$50", "no sign, currency or separator"],
  ["USD=50", "write usd in place of USD"],
  ["usd=1,000", "no comma or space in it"],
  ["usd=1 000", "no comma or space in it"],
  ["usd=0,5", "no comma or space in it"],
  ["usd=-1", "must not be negative"],
  ["usd=", "The amount of usd must be a number"],
  ["usd=, calls=3", "The amount of usd must be a number"],
  ["usd=1,usd=2", "usd is given twice"],
  ["€=5", "must be a unit"],
  [Array.from({ length: 17 }, (_, n) => `u${n}=1`).join(), "at most 16 units"],
])("%j is refused", (text, why) => expect(parseBudget(text)).toContain(why));

test("an amount from the API is shown with no exponent", () => {
  fc.assert(
    fc.property(amounts, (amount) => void expect(digitsOf(amountNumber(amount))).toBe(amountText(amount))),
    { seed: 1 },
  );
});

test("only a unit that is neither counted nor charged gets a warning", () => {
  const resources = [{}, { operations: { read: {}, pay: { charge: { usd: "1" } } } }];
  expect(unitWarnings(["usd", "calls", "handoffs", "uds"], resources)).toEqual([
    "No operation charges uds, so it limits only what agents report. The hub enforces calls, handoffs, usd.",
  ]);
});
