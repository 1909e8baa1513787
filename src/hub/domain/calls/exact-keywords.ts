import type { Ajv, AnySchemaObject, FuncKeywordDefinition } from "ajv";
import { decimalOf, isNumber, type Numeral, replaceNumerals, writeExact } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";

/**
 * Ajv knows only doubles. So it is given copies with a double in place of each numeral, and the keywords that read a
 * number's value are replaced by ones that look it up in the original, and compare decimals.
 */

type Members = Record<string | number, unknown>;
type Exact = number | Numeral;

const originals = new WeakMap<object, Members>();
const originalOf = (copy: object): Members => originals.get(copy) ?? (copy as Members);

function remember(copy: unknown, original: unknown): void {
  if (copy === original || typeof copy !== "object" || copy === null) return;
  originals.set(copy, original as Members);
  for (const [key, member] of Object.entries(copy)) remember(member, (original as Members)[key]);
}

/** Ajv itself reads only whether a number is whole, and a schema's counts, such as `maxLength`. */
function standIn({ digits }: Numeral): number {
  if (decimalOf(digits).power < 0) return 0.5;
  return Math.max(-Number.MAX_VALUE, Math.min(Number(digits), Number.MAX_VALUE));
}

/** A schema, or arguments, as Ajv must be given them. */
export function forAjv<T>(value: T): T {
  const copy = replaceNumerals(value, standIn);
  remember(copy, value);
  return copy as T;
}

function partsOf(number: Exact): { sign: number; digits: string; power: number } {
  const spelled = String(number);
  const { digits, power } = decimalOf(spelled);
  return { sign: digits === "" ? 0 : spelled.startsWith("-") ? -1 : 1, digits, power };
}

/** Negative if `a` is the smaller, and zero if they are equal. */
function compare(a: Exact, b: Exact): number {
  if (typeof a === "number" && typeof b === "number") return a - b;
  const [x, y] = [partsOf(a), partsOf(b)];
  if (x.sign !== y.sign) return x.sign - y.sign;
  const longer = x.digits.length + x.power - (y.digits.length + y.power);
  return x.sign * (longer || Number(x.digits > y.digits) - Number(x.digits < y.digits));
}

function isMultiple(value: Exact, of: Exact): boolean {
  const [x, y] = [partsOf(value), partsOf(of)];
  if (y.sign === 0 || x.sign === 0) return y.sign !== 0;
  if (x.power < y.power) return false;
  // A divisor has fewer than four factors of 2 or 5 for each digit, so more zeros than that change nothing.
  const zeros = Math.min(x.power - y.power, 4 * y.digits.length);
  return BigInt(x.digits + "0".repeat(zeros)) % BigInt(y.digits) === 0n;
}

/** The same text for values that JSON Schema holds equal. */
function keyOf(value: unknown): string {
  if (isNumber(value)) {
    const { sign, digits, power } = partsOf(value);
    return `${sign}*${digits}e${power}`;
  }
  if (Array.isArray(value)) return `[${value.map(keyOf)}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.keys(value).map((name) => `${JSON.stringify(name)}:${keyOf(value[name])}`);
  return `{${members.sort()}}`;
}

function exactKeyword<Given, Value>(
  keyword: string,
  types: Pick<FuncKeywordDefinition, "type" | "schemaType">,
  testFor: (given: Given) => (value: Value) => boolean,
  message: (given: string) => string,
): FuncKeywordDefinition {
  const givenIn = (schema: AnySchemaObject | undefined): Given => originalOf(schema as object)[keyword] as Given;
  return {
    keyword,
    ...types,
    errors: false,
    error: { message: ({ parentSchema }) => message(writeExact(givenIn(parentSchema))) },
    compile(_, schema) {
      const test = testFor(givenIn(schema));
      return (data, place) => {
        if (typeof data === "number" && place?.parentData)
          return test(originalOf(place.parentData)[place.parentDataProperty] as Value);
        return test(typeof data === "object" && data !== null ? originalOf(data) : data);
      };
    },
  };
}

const NUMBERS = { type: "number", schemaType: "number" } as const;

const bound = (keyword: string, relation: string, holds: (order: number) => boolean): FuncKeywordDefinition =>
  exactKeyword<Exact, Exact>(
    keyword,
    NUMBERS,
    (limit) => (value) => holds(compare(value, limit)),
    (limit) => `must be ${relation} ${limit}`,
  );

function isAmong(allowed: unknown[]): (value: unknown) => boolean {
  const keys = new Set(allowed.map(keyOf));
  return (value) => keys.has(keyOf(value));
}

const KEYWORDS = [
  bound("maximum", "<=", (order) => order <= 0),
  bound("minimum", ">=", (order) => order >= 0),
  bound("exclusiveMaximum", "<", (order) => order < 0),
  bound("exclusiveMinimum", ">", (order) => order > 0),
  exactKeyword<Exact, Exact>(
    "multipleOf",
    NUMBERS,
    (divisor) => (value) => isMultiple(value, divisor),
    (divisor) => `must be multiple of ${divisor}`,
  ),
  exactKeyword(
    "const",
    {},
    (only) => isAmong([only]),
    () => "must be equal to constant",
  ),
  exactKeyword("enum", { schemaType: "array" }, isAmong, (all) => `must be equal to one of the allowed values: ${all}`),
  exactKeyword<boolean, unknown[]>(
    "uniqueItems",
    { type: "array", schemaType: "boolean" },
    (wanted) => (items) => !wanted || new Set(items.map(keyOf)).size === items.length,
    () => "must NOT have duplicate items",
  ),
];

export function withExactKeywords(ajv: Ajv): Ajv {
  for (const definition of KEYWORDS) ajv.removeKeyword(definition.keyword as string).addKeyword(definition);
  return ajv;
}
