import type { PolicyJson } from "@cedar-policy/cedar-wasm/nodejs";
import { digest } from "../../../authority/claims.ts";
import { isObject } from "../../../net/json.ts";
import { parts } from "./conditions.ts";

/**
 * Cedar has no fractions and no null, takes some JSON for entities, and finds values of two types unequal without
 * complaint. So raw arguments never reach it. Each place where a policy reads one becomes a slot, whose type follows
 * from the policy alone, and a comparison of numbers becomes a slot that holds its result.
 */

export type Scalar = "String" | "Long" | "Bool";
export type SlotType = Scalar | `Set<${Scalar}>`;
export type Path = string[];

/** An argument, what is left of a unit of the budget, a number, or arithmetic on those. */
export type Term =
  { path: Path } | { unit: string } | { number: string } | { operator: string; left: Term; right: Term };

export type Slot =
  | { kind: "value"; path: Path; type: SlotType }
  /** The first `from` names must be there. */
  | { kind: "has"; path: Path; from: number }
  | { kind: "isEmpty"; path: Path }
  | { kind: "same"; paths: [Path, Path] }
  | { kind: "compare"; operator: string; left: Term; right: Term };

export const slotType = (slot: Slot): SlotType => (slot.kind === "value" ? slot.type : "Bool");

const ORDERS = new Map([
  ...["<", "<=", ">", ">="].map((operator) => [operator, operator] as const),
  ["lessThan", "<"],
  ["lessThanOrEqual", "<="],
  ["greaterThan", ">"],
  ["greaterThanOrEqual", ">="],
]);
const ARITHMETIC = ["+", "-", "*"];
const TEXT_SETS = ["groups", "chain", "peers", "scope", "exactScope", "skills", "labels", "completed"];
const ATTRIBUTES = new Map<unknown, SlotType>([
  ["id", "String"],
  ["signature", "String"],
  ["depth", "Long"],
  ...TEXT_SETS.map((name) => [name, "Set<String>"] as const),
]);
const LITERALS: Record<string, Scalar> = { string: "String", number: "Long", boolean: "Bool" };
export const CONTEXT = { Var: "context" };

/** The names below `context` that an expression reads. */
export function contextPath(node: unknown): Path | undefined {
  if (isObject(node) && node.Var === "context") return [];
  const [operator, { left, attr }] = parts(node);
  return operator === "." ? contextPath(left)?.concat(attr as string) : undefined;
}

function argumentAt(node: unknown): Path | undefined {
  const path = contextPath(node);
  return path?.[0] === "input" ? path.slice(1) : undefined;
}

export function mentionsInput(node: unknown): boolean {
  if (typeof node !== "object" || node === null) return false;
  const { left, attr } = node as Record<string, unknown>;
  return (contextPath(left)?.length === 0 && [attr].flat()[0] === "input") || Object.values(node).some(mentionsInput);
}

function termOf(node: unknown): Term | undefined {
  const path = argumentAt(node);
  if (path) return path.length > 0 ? { path } : undefined;
  const [field, unit, below] = contextPath(node) ?? [];
  if (field === "budget" && unit !== undefined && below === undefined) return { unit };
  if (isObject(node) && typeof node.Value === "number") return { number: String(node.Value) };
  const [operator, operands] = parts(node);
  const decimal = operator === "decimal" && (operands[0] as { Value?: unknown } | undefined)?.Value;
  if (typeof decimal === "string") return /^-?\d+\.\d+$/.test(decimal) ? { number: decimal } : undefined;
  if (operator !== "neg" && !ARITHMETIC.includes(operator)) return undefined;
  const [left, right] =
    operator === "neg" ? [{ number: "0" }, termOf(operands.arg)] : [operands.left, operands.right].map(termOf);
  return left && right && { operator: operator === "neg" ? "-" : operator, left, right };
}

const setOf = (type: SlotType | undefined): SlotType | undefined =>
  type && !type.startsWith("Set") ? (`Set<${type}>` as SlotType) : undefined;
export const memberOf = (type: SlotType | undefined): Scalar | undefined =>
  type?.startsWith("Set") ? (type.slice(4, -1) as Scalar) : undefined;

/** The type of an expression, where it shows without the arguments. */
function typeOf(node: unknown): SlotType | undefined {
  const [operator, operands] = parts(node);
  if (operator === "Value") return LITERALS[typeof (node as { Value: unknown }).Value];
  if (operator === "Set") return setOf(Object.values(operands).map(typeOf).find(Boolean));
  if (operator === ".") return argumentAt(node) ? undefined : ATTRIBUTES.get(operands.attr);
  if (operator === "if-then-else") return typeOf(operands.then) ?? typeOf(operands.else);
  if (operator === "neg" || ARITHMETIC.includes(operator)) return "Long";
  return operator === "Var" || operator === "Record" ? undefined : "Bool";
}

/** The type that each operand must have, for the expression to have the type `wanted`. */
function operandTypes(node: unknown, wanted: SlotType | undefined): (key: string) => SlotType | undefined {
  const [operator, { left, right }] = parts(node);
  if (["&&", "||", "!"].includes(operator)) return () => "Bool";
  if (operator === "if-then-else") return (key) => (key === "if" ? "Bool" : wanted);
  if (operator === "like") return () => "String";
  if (operator === "Set") return () => memberOf(wanted);
  if (operator === "==" || operator === "!=") return () => typeOf(left) ?? typeOf(right);
  if (operator === "containsAll" || operator === "containsAny")
    return () => typeOf(left) ?? typeOf(right) ?? "Set<String>";
  if (operator === "contains") {
    const member = memberOf(typeOf(left)) ?? typeOf(right) ?? "String";
    return (key) => (key === "left" ? setOf(member) : member);
  }
  return () => (ORDERS.has(operator) || operator === "neg" || ARITHMETIC.includes(operator) ? "Long" : undefined);
}

/** The test that the hub makes in Cedar's place, if the expression is one. */
function testOf(node: unknown): Slot | undefined {
  const [operator, operands] = parts(node);
  const emptied = operator === "isEmpty" && argumentAt(operands.arg);
  if (emptied) return { kind: "isEmpty", path: emptied };
  const holder = operator === "has" && contextPath(operands.left);
  if (holder) {
    const [first, ...path] = holder.concat(operands.attr as string | string[]);
    return first === "input" && path.length > 0 ? { kind: "has", path, from: holder.length - 1 } : undefined;
  }
  const compared = comparisonOf(node);
  if (!compared || !mentionsInput(node)) return undefined;
  const { left, right } = compared;
  if (operator === "==" && "path" in left && "path" in right) return { kind: "same", paths: [left.path, right.path] };
  return compared;
}

export function comparisonOf(node: unknown): (Slot & { kind: "compare" }) | undefined {
  const [operator, operands] = parts(node);
  if (operator !== "==" && !ORDERS.has(operator)) return undefined;
  const [left, right] = Object.values(operands).map(termOf);
  return left && right && { kind: "compare", operator: ORDERS.get(operator) ?? operator, left, right };
}

export const unitsIn = (term: Term): string[] =>
  "operator" in term ? [term.left, term.right].flatMap(unitsIn) : "unit" in term ? [term.unit] : [];

/** Such a number has lost digits on its way out of Cedar, so its policy cannot be rewritten. */
export function hasLongNumber(node: unknown): boolean {
  if (typeof node === "number") return !Number.isSafeInteger(node);
  return typeof node === "object" && node !== null && Object.values(node).some(hasLongNumber);
}

/** The policy with a slot in place of each use of `context.input`, and those slots by name. */
export function withSlots(policy: PolicyJson): { json: PolicyJson; slots: Map<string, Slot>; faults: string[] } {
  const [slots, faults] = [new Map<string, Slot>(), new Set<string>()];

  function read(slot: Slot): object {
    const attr = `argument_${digest(JSON.stringify(slot)).replace(/\W/g, "").slice(0, 20)}`;
    slots.set(attr, slot);
    return { ".": { left: { ".": { left: CONTEXT, attr: "input" } }, attr } };
  }

  function rewrite(node: unknown, wanted: SlotType | undefined): unknown {
    const [operator, operands] = parts(node);
    if (operator === "!=") return { "!": { arg: rewrite({ "==": operands }, "Bool") } };
    const test = testOf(node);
    // `context has input.a` is false, and no error, for an action that has no input.
    if (test?.kind === "has" && test.from < 0)
      return { "&&": { left: { has: { left: CONTEXT, attr: "input" } }, right: read(test) } };
    if (test) return read(test);
    const path = contextPath(node);
    if (path?.[0] === "input" && path.length > 1 && wanted)
      return read({ kind: "value", path: path.slice(1), type: wanted });
    if (path?.length === 0 || path?.[0] === "input")
      faults.add(
        `${["context", ...path].join(".")} cannot be used whole here; compare one argument with text, a number, true or false, or a set of those`,
      );
    if (path || (operator === "has" && contextPath(operands.left)?.length === 0)) return node;
    if (["", "Value", "Var"].includes(operator)) return node;
    const typeFor = operandTypes(node, wanted);
    const inner = Object.entries(operands).map(([key, operand]) => [key, rewrite(operand, typeFor(key))]);
    return { [operator]: Array.isArray(operands) ? inner.map(([, operand]) => operand) : Object.fromEntries(inner) };
  }

  const conditions = policy.conditions.map(({ kind, body }) => ({ kind, body: rewrite(body, "Bool") }));
  if (hasLongNumber(policy)) faults.add(`a number in a policy on an operation is at most ${Number.MAX_SAFE_INTEGER}`);
  return { json: { ...policy, conditions } as PolicyJson, slots, faults: [...faults] };
}
