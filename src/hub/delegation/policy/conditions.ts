import type { PolicyJson } from "@cedar-policy/cedar-wasm/nodejs";
import { isObject } from "../../../net/json.ts";

/** What the hub reads from a policy's conditions, in Cedar's JSON form. */

export function literalsIn(node: unknown): string[] {
  if (typeof node !== "object" || node === null) return [];
  return Object.entries(node).flatMap(([key, value]) =>
    key === "Value" && typeof value === "string" ? [value] : literalsIn(value),
  );
}

/** The sets that a caller can make larger, each with the set that an exception should bound. */
const GROWING = new Map([
  ["scope", "exactScope"],
  ["exactScope", "exactScope"],
  ["skills", "skills"],
]);

function contextField(node: unknown): string {
  const read = isObject(node) ? node["."] : undefined;
  return isObject(read) && isObject(read.left) && read.left.Var === "context" ? String(read.attr) : "";
}

/** The growing sets whose holding something lifts the policy. `lifts` is what the node's being true does. */
function lifting(node: unknown, lifts: boolean): string[] {
  if (!isObject(node)) return [];
  return Object.entries(node).flatMap(([operator, operands]) => {
    if (!isObject(operands)) return [];
    if (operator === "!") return lifting(operands.arg, !lifts);
    if (operator === "&&" || operator === "||")
      return [...lifting(operands.left, lifts), ...lifting(operands.right, lifts)];
    if (!lifts || !operator.startsWith("contains")) return [];
    const holders = operator === "containsAny" ? [operands.left, operands.right] : [operands.left];
    return holders.map(contextField).filter((field) => GROWING.has(field));
  });
}

/** `unless { context.skills.contains("read") }` exempts whoever adds that claim to anything else. */
export function loopholeIn(conditions: PolicyJson["conditions"]): string | undefined {
  const [field] = conditions.flatMap(({ kind, body }) => lifting(body, kind === "unless"));
  if (field === undefined) return undefined;
  return `a caller could pass this by adding to context.${field}; write the exception as ["a", "b"].containsAll(context.${GROWING.get(field)})`;
}
