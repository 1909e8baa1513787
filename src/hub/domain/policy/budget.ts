import type { PolicyJson } from "@cedar-policy/cedar-wasm/nodejs";
import { type Amounts, unitFault } from "../../../authority/budget.ts";
import { digest } from "../../../authority/claims.ts";
import { CONTEXT, comparisonOf, contextPath, hasLongNumber, mentionsInput, type Slot, unitsIn } from "./arguments.ts";
import { parts } from "./conditions.ts";
import type { BudgetReads } from "./policy.ts";
import { slotReader } from "./slots.ts";

/**
 * An amount fits neither Cedar's Long nor its decimal, so the hub makes each comparison exactly, as it does for a call's
 * arguments. Cedar is told only which units are limited, and how each comparison came out. So it still demands a `has`
 * before each use of a unit, and a remembered answer stays good while the amounts change.
 */

const member = (attr: string): object => ({ ".": { left: { ".": { left: CONTEXT, attr: "budget" } }, attr } });

/** The policy with a test in place of each comparison of `context.budget`. One that reads no budget comes back as it is. */
export function withBudgetTests(policy: PolicyJson): { json: PolicyJson; budget?: BudgetReads; faults: string[] } {
  const [units, tests, faults] = [new Set<string>(), new Map<string, Slot>(), new Set<string>()];
  const seen = { wholeContext: false, otherBudget: false };

  function rewrite(node: unknown): unknown {
    const [operator, operands] = parts(node);
    if (operator === "!=" && comparisonOf({ "==": operands })) return { "!": { arg: rewrite({ "==": operands }) } };
    const test = comparisonOf(node);
    const compared = test ? unitsIn(test) : [];
    if (test && compared.length > 0) {
      for (const unit of compared) units.add(unit);
      // No unit has a capital. A comparison with an argument is left for `withSlots`.
      const name = `Test_${digest(JSON.stringify(test)).replace(/\W/g, "").slice(0, 20)}`;
      if (!mentionsInput(node)) tests.set(name, test);
      const result = mentionsInput(node) ? node : member(name);
      return compared.reduce((right, unit) => ({ "&&": { left: member(unit), right } }), result);
    }
    const path = operator === "has" ? contextPath(operands.left)?.concat(operands.attr as string) : contextPath(node);
    if (path?.[0] === "budget") {
      if (operator !== "has" || path.length > 2)
        faults.add(
          `${["context", ...path].join(".")} cannot be used like this; compare one unit with a number, as in context.budget has usd && context.budget.usd < 10`,
        );
      else if (path[1] !== undefined) units.add(path[1]);
    }
    seen.wholeContext ||= path?.length === 0;
    if (path || ["", "Value", "Var"].includes(operator)) return node;
    seen.otherBudget ||= [operands.attr].flat().includes("budget");
    const inner = Object.entries(operands).map(([key, operand]) => [key, rewrite(operand)]);
    return { [operator]: Array.isArray(operands) ? inner.map(([, operand]) => operand) : Object.fromEntries(inner) };
  }

  const conditions = policy.conditions.map(({ kind, body }) => ({ kind, body: rewrite(body) }));
  // Reached by another way, as through an `if`, it would seem to have no units.
  if (seen.wholeContext && seen.otherBudget) faults.add("read the budget as context.budget, with nothing in between");
  if (units.size === 0) return { json: policy, faults: [...faults] };
  for (const unit of units)
    if (unitFault(unit)) faults.add(`${JSON.stringify(unit)} in context.budget ${unitFault(unit)}`);
  if (hasLongNumber(policy))
    faults.add(`a number in a policy on a budget is at most ${Number.MAX_SAFE_INTEGER}; use decimal("…") for more`);
  return { json: { ...policy, conditions } as PolicyJson, budget: { units, tests }, faults: [...faults] };
}

/** The members of `context.budget`, as the rewritten policy is validated. */
export const budgetMembers = ({ units, tests }: BudgetReads): string[] => [
  ...[...units].map((unit) => `"${unit}"?: Bool`),
  ...[...tests.keys()].map((name) => `${name}: Bool`),
];

/** What several policies read, or undefined if none reads the budget. */
export function allBudgetReads(reads: (BudgetReads | undefined)[]): BudgetReads | undefined {
  const some = reads.filter((one) => one !== undefined);
  if (some.length <= 1) return some[0];
  return {
    units: new Set(some.flatMap(({ units }) => [...units])),
    tests: new Map(some.flatMap(({ tests }) => [...tests])),
  };
}

/** `context.budget` as Cedar gets it. */
export function budgetContext({ units, tests }: BudgetReads, left: Amounts): Record<string, boolean> {
  // A unit may be called "constructor".
  const context: Record<string, boolean> = Object.create(null);
  for (const unit of units) if (left.has(unit)) context[unit] = true;
  const read = slotReader({}, undefined, left);
  for (const [name, test] of tests) {
    const filled = read(test);
    if ("value" in filled) context[name] = filled.value as boolean;
  }
  return context;
}
