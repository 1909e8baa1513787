import { type Amounts, amountText } from "../../../authority/budget.ts";
import { decimalOf, Numeral } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";
import type { Input } from "../calls/operations.ts";
import { looseName, type Shape } from "../calls/shape.ts";
import { memberOf, type Path, type Scalar, type Slot, type Term } from "./arguments.ts";

/** Fills a policy's slots from a call's arguments. Whatever a server might read otherwise leaves the slot empty. */

/**
 * @limit Tool calls: A policy reads a text of at most {MAX_TEXT} characters, and a list of at most {MAX_ITEMS} items.
 */
const MAX_TEXT = 1024 * 1024;
const MAX_ITEMS = 10_000;

export type SlotValue = string | number | boolean | (string | number | boolean)[];

class Unreadable extends Error {
  constructor(path: Path, why: string) {
    super(`${path.join(".")}, which ${why}`);
  }
}

/** A decimal number, exactly: `digits` times ten to the `power`. */
type Exact = { digits: bigint; power: number };

/** The number that is sent is the one that its JSON spells, so 0.1 + 0.2 is 0.3 here. */
function exactOf(numeral: string): Exact {
  const { digits, power } = decimalOf(numeral);
  return { digits: BigInt(digits) * (numeral.startsWith("-") ? -1n : 1n), power };
}

function calculate(operator: string, a: Exact, b: Exact): Exact {
  if (operator === "*") return { digits: a.digits * b.digits, power: a.power + b.power };
  const power = Math.min(a.power, b.power);
  const scaled = (one: Exact): bigint => one.digits * 10n ** BigInt(one.power - power);
  return { digits: operator === "+" ? scaled(a) + scaled(b) : scaled(a) - scaled(b), power };
}

/** Parsers agree on a plain numeral. They differ on "010", "1e3" and " 9". */
function numeralOf(value: unknown, path: Path): string {
  if (value instanceof Numeral) return value.digits;
  if (Number.isFinite(value) || (typeof value === "string" && /^-?(0|[1-9]\d{0,39})(\.\d{1,40})?$/.test(value)))
    return String(value);
  throw new Unreadable(path, "must be a number");
}

/** A long fraction, as a server that has only doubles reads it. */
const rounded = (value: unknown): unknown =>
  value instanceof Numeral && decimalOf(value.digits).power < 0 ? Number(value.digits) : value;

const pathsIn = (term: Term): Path[] =>
  "operator" in term ? [term.left, term.right].flatMap(pathsIn) : "path" in term ? [term.path] : [];

function scalarOf(value: unknown, type: Scalar, path: Path): string | number | boolean {
  if (type === "Long") {
    const numeral = numeralOf(value, path);
    if (/^-?\d+$/.test(numeral) && Number.isSafeInteger(Number(numeral))) return Number(numeral);
    throw new Unreadable(path, "must be a whole number");
  }
  if (type === "String" && typeof value === "string") return value;
  if (type === "Bool" && [true, false, "true", "false"].includes(value as string)) return String(value) === "true";
  throw new Unreadable(path, type === "Bool" ? "must be true or false" : "must be text");
}

/** Gives the value of a slot, or which argument cannot be read and why. `budget` is what is left. */
export function slotReader(
  input: Input,
  root: Shape | undefined,
  budget?: Amounts,
): (slot: Slot) => { value: SlotValue } | { unread: string } {
  const spellings = new Map<object, Map<string, string[]>>();

  function spellingsIn(holder: Input, name: string): string[] {
    let known = spellings.get(holder);
    if (!known) {
      known = new Map();
      for (const key of Object.keys(holder)) {
        const loose = looseName(key);
        known.get(loose)?.push(key) ?? known.set(loose, [key]);
      }
      spellings.set(holder, known);
    }
    return known.get(looseName(name)) ?? [];
  }

  /** Undefined if it is absent, which the first `needed` names may not be. */
  function find(path: Path, needed = path.length): unknown {
    let [value, shape]: [unknown, Shape | undefined] = [input, root];
    for (const [index, name] of path.entries()) {
      const here = path.slice(0, index + 1);
      if (!isObject(value)) throw new Unreadable(path.slice(0, index), "must be an object");
      const declared = shape?.names;
      const other = spellingsIn(value, name).find((key) => key !== name && !declared?.has(key));
      if (other !== undefined) throw new Unreadable(here, `the call spells ${JSON.stringify(other.slice(0, 100))}`);
      [value, shape] = [Object.hasOwn(value, name) ? value[name] : undefined, shape?.member(name)];
      // To one server null is no value, and to another it clears one.
      if (value === null) throw new Unreadable(here, "is null");
      if (value !== undefined) continue;
      if (shape?.default !== undefined) throw new Unreadable(here, "the call must give, and not leave to its default");
      if (index < needed) throw new Unreadable(here, "the call does not give");
      return undefined;
    }
    return value;
  }

  function listAt(path: Path): unknown[] {
    const value = find(path);
    // In a query or a form, a list of one looks like a single value. So does "a,b", which a server may split.
    if (typeof value === "string" && /^[^\s,;|[\]]+$/.test(value)) return [value];
    if (!Array.isArray(value)) throw new Unreadable(path, "must be a list");
    return value;
  }

  function evaluate(term: Term, read: (path: Path) => unknown): Exact {
    if ("operator" in term) return calculate(term.operator, evaluate(term.left, read), evaluate(term.right, read));
    if ("unit" in term) {
      const amount = budget?.get(term.unit);
      if (amount === undefined) throw new Unreadable(["budget", term.unit], "has no limit");
      return exactOf(amountText(amount));
    }
    return exactOf("path" in term ? numeralOf(read(term.path), term.path) : term.number);
  }

  function compare(operator: string, left: Term, right: Term): boolean {
    // The usual case. Rounding keeps order, so a double stands to a safe integer as the numeral that spells it does.
    if ("path" in left && "number" in right && /^-?\d{1,15}$/.test(right.number)) {
      const [value, bound] = [find(left.path), Number(right.number)];
      if (Number.isFinite(value))
        return operator.includes(value === bound ? "=" : (value as number) < bound ? "<" : ">");
    }
    const difference = { operator: "-", left, right };
    const holds = (read: (path: Path) => unknown): boolean => {
      const { digits } = evaluate(difference, read);
      return operator.includes(digits === 0n ? "=" : digits < 0n ? "<" : ">");
    };
    const exact = holds(find);
    const long = pathsIn(difference).find((path) => find(path) instanceof Numeral);
    if (long && holds((path) => rounded(find(path))) !== exact)
      throw new Unreadable(long, "a server could round to the other side of the policy's bound; send fewer digits");
    return exact;
  }

  function fill(slot: Slot): SlotValue {
    switch (slot.kind) {
      case "has":
        return find(slot.path, slot.from) !== undefined;
      case "isEmpty":
        return listAt(slot.path).length === 0;
      case "compare":
        return compare(slot.operator, slot.left, slot.right);
      case "same": {
        const [a, b] = slot.paths.map((path) => find(path));
        if (typeof a === typeof b && typeof a !== "object") return a === b;
        return compare("==", { path: slot.paths[0] }, { path: slot.paths[1] });
      }
      case "value": {
        const { path, type } = slot;
        const member = memberOf(type);
        const items = member ? listAt(path) : [find(path)];
        const length = items.reduce((sum: number, item) => sum + (typeof item === "string" ? item.length : 0), 0);
        if (items.length > MAX_ITEMS || length > MAX_TEXT)
          throw new Unreadable(path, `may have at most ${MAX_ITEMS} items and ${MAX_TEXT} characters`);
        return member ? items.map((item) => scalarOf(item, member, path)) : scalarOf(items[0], type as Scalar, path);
      }
    }
  }

  return (slot) => {
    try {
      return { value: fill(slot) };
    } catch (error) {
      if (error instanceof Unreadable) return { unread: error.message };
      throw error;
    }
  };
}
