import { z } from "zod";
import { type Amounts, amountNumber } from "../../../authority/budget.ts";
import type { Numeral } from "../../../authority/exact-json.ts";
import type { Balance } from "../../domain/budgets/balance.ts";

/** An exact decimal, written as a JSON number with all of its digits. */
export const amountView = z.unknown().meta({ type: "number" }) as z.ZodType<number | Numeral>;

export const amountsView = z.record(z.string(), amountView);

export const viewOfAmounts = (amounts: Amounts): z.output<typeof amountsView> =>
  Object.fromEntries([...amounts].map(([unit, amount]) => [unit, amountNumber(amount)]));

export const balanceView = z.object({
  budget: z
    .record(
      z.string(),
      z.object({
        limit: amountView.describe("The lowest limit on it, on those above it, or on a request in its chain"),
        spent: amountView.describe("By it and all below it"),
        reported: amountView.optional().describe("The part of spent that agents reported, if any"),
      }),
    )
    .describe("By unit"),
  budgetLeft: amountsView.describe(
    "What it can still spend, counting what others have spent and every period's budget",
  ),
});

export const viewOfBalance = ({ units, left }: Balance): z.output<typeof balanceView> => ({
  budget: Object.fromEntries(
    [...units].map(([unit, { limit, spent, reported }]) => [
      unit,
      {
        limit: amountNumber(limit),
        spent: amountNumber(spent),
        reported: reported > 0n ? amountNumber(reported) : undefined,
      },
    ]),
  ),
  budgetLeft: viewOfAmounts(left),
});
