import { type Amounts, type Budget, budgetFrom, ONE } from "../../../authority/budget.ts";

/** What a proxied call costs. */

/** All that a call counts for. */
export const chargeFor = (price: Amounts): Amounts => new Map([["calls", ONE], ...price]);

/** For a journal entry. */
export const journaled = (price: Amounts): Budget | undefined => (price.size === 0 ? undefined : budgetFrom(price));
