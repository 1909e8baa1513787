import type { Amounts } from "../../../authority/budget.ts";
import { decimalOf, isNumber, Numeral, numberOf, parseExact, writeExact } from "../../../authority/exact-json.ts";
import { argumentsIn, fillScope, type Needs } from "../../../authority/scope-template.ts";
import { isObject, MAX_JSON_DEPTH } from "../../../net/json.ts";
import { type Denial, deny } from "../delegation/rules.ts";
import { inputSchema } from "./input-schema.ts";
import type { Input, Operation } from "./operations.ts";
import { priceOf } from "./priced.ts";
import { foldName, looseName, type Shape } from "./shape.ts";

class Unfit extends Error {}

const NUMERAL = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

/**
 * @limit Tool calls: A number has at most {MAX_DIGITS} characters, and a power of ten of at most {MAX_DIGITS} either way.
 */
const MAX_DIGITS = 1_000;

/** Text becomes a number or a boolean, and a whole number text, only where the schema does not take it as it is. */
function retyped(value: unknown, types: string[] | undefined, textual: boolean): unknown {
  if (!types) return value;
  const takesNumber = types.includes("number") || types.includes("integer");
  const isWhole = isNumber(value) && /^-?\d+$/.test(String(value));
  if (isWhole && !takesNumber && types.includes("string")) return String(value);
  if (typeof value !== "string" || types.includes("string")) return value;
  if (takesNumber && NUMERAL.test(value)) return numberOf(value);
  if (types.includes("boolean") && (textual ? /^(true|false|1|0)$/i : /^(true|false)$/).test(value))
    return /^[t1]/i.test(value);
  return textual && types.includes("array") ? [value] : value;
}

const shown = (path: (string | number)[]): string => path.join(".").slice(0, 200);

const foldedNames = new WeakMap<Set<string>, Map<string, string>>();

/** A decoder that ignores case would read one of two such names, and perhaps not the one that was judged. */
function checkNames(given: string[], declared: Set<string>, path: (string | number)[]): void {
  const unknown = given.filter((name) => !declared.has(name));
  if (unknown.length === 0) return;
  const known = foldedNames.get(declared) ?? new Map([...declared].map((name) => [foldName(name), name]));
  foldedNames.set(declared, known);
  const spellings = new Map<string, string>();
  for (const name of unknown) {
    const folded = foldName(name);
    const other = known.get(folded) ?? spellings.get(folded);
    if (other !== undefined)
      throw new Unfit(`${shown([...path, name])} differs from ${shown([other])} only by case; spell it one way`);
    spellings.set(folded, name);
  }
}

/** A server could take the other spelling's value in place of the one that the scope was made from. */
function checkScopeNames({ scope, route, query }: Operation, given: Input, declared: Set<string> | undefined): void {
  const names = argumentsIn(scope);
  const spellings = new Map(
    names.filter((name) => !route?.includes(`{${name}}`)).map((name) => [looseName(name), name]),
  );
  if (spellings.size === 0) return;
  for (const name of Object.keys(given)) {
    if (names.includes(name) || declared?.has(name) || query?.includes(name)) continue;
    const other = spellings.get(looseName(name));
    if (other !== undefined)
      throw new Unfit(`a server could read ${shown([name])} as ${other}; leave it out, or have an admin declare it`);
  }
}

const isOversize = ({ digits }: Numeral): boolean =>
  digits.length > MAX_DIGITS || Math.abs(decimalOf(digits).power) > MAX_DIGITS;

function checkedNumeral(numeral: Numeral, types: string[] | undefined, path: (string | number)[]): Numeral {
  const { power } = decimalOf(numeral.digits);
  if (isOversize(numeral))
    throw new Unfit(`${shown(path)} has over ${MAX_DIGITS} digits, or a power of ten beyond that; send it as a string`);
  if (power < 0 && types?.includes("integer") && !types.includes("number"))
    throw new Unfit(`${shown(path)} must be integer`);
  return numeral;
}

const holdsOversize = (value: unknown): boolean =>
  value instanceof Numeral
    ? isOversize(value)
    : typeof value === "object" && value !== null && Object.values(value).some(holdsOversize);

const NO_NAMES = new Set<string>();

function converted(
  given: unknown,
  shape: Shape | undefined,
  path: (string | number)[],
  textual: Set<unknown>,
): unknown {
  const value = retyped(given, shape?.types, textual.has(path[0]));
  if (typeof value === "number" && !Number.isFinite(value)) throw new Unfit(`${shown(path)} is too large`);
  if (value instanceof Numeral) return checkedNumeral(value, shape?.types, path);
  if (typeof value !== "object" || value === null) return value;
  if (path.length >= MAX_JSON_DEPTH)
    throw new Unfit(`the arguments are nested more than ${MAX_JSON_DEPTH} levels deep`);
  const inner = (key: string | number, member: unknown, memberShape: Shape | undefined): unknown => {
    path.push(key);
    const result = converted(member, memberShape, path, textual);
    path.pop();
    return result;
  };
  if (!isObject(value)) {
    const itemShape = shape?.item();
    return (value as unknown[]).map((item, index) => inner(index, item, itemShape));
  }
  const names = Object.keys(value);
  if (names.includes("__proto__")) throw new Unfit("no argument may be named __proto__");
  // The keys of a declared map, such as the names of files, are data.
  const isMap = path.length > 0 && shape?.types?.includes("object") && shape.names.size === 0;
  if (!isMap) checkNames(names, shape?.names ?? NO_NAMES, path);
  return Object.fromEntries(names.map((name) => [name, inner(name, value[name], shape?.member(name))]));
}

/** The defaults are sent, so the server acts on what was judged even if its own have drifted from its schema's. */
function withDefaults(input: Input, shape: Shape): Input {
  const defaults = [...shape.names]
    .filter((name) => !Object.hasOwn(input, name))
    .map((name) => [name, shape.member(name)?.default])
    .filter(([name, value]) => value !== undefined && name !== "__proto__" && !holdsOversize(value));
  return defaults.length === 0 ? input : { ...input, ...parseExact(writeExact(Object.fromEntries(defaults))) };
}

/**
 * Validates a call's arguments and converts them by type. What it returns is judged, recorded and sent.
 * `textual` names the arguments that came in a URL or a form, where every value is text or a list of texts.
 */
export function checkInput(
  operation: Operation,
  given: Input,
  textual: string[] = [],
): (Needs & { input: Input; price: Amounts }) | Denial {
  const invalid = (reason: string): Denial => deny("invalid_input", reason);
  const schema = operation.input && inputSchema(operation.input);
  if (schema && "fault" in schema)
    return invalid(`the schema of ${operation.name} cannot be used, and an admin must correct it: ${schema.fault}`);
  let input: Input;
  try {
    if (operation.query)
      checkNames(Object.keys(given), new Set([...operation.query, ...(schema?.shape.names ?? [])]), []);
    input = converted(given, schema?.shape, [], new Set(textual)) as Input;
    checkScopeNames(operation, given, schema?.shape.names);
  } catch (error) {
    if (error instanceof Unfit) return invalid(error.message);
    throw error;
  }
  // An HTTP request is sent with the names that its caller gave. A default that its own schema refuses is left out.
  const completed = schema && operation.route === undefined ? withDefaults(input, schema.shape) : input;
  const isComplete = completed !== input && schema?.faultIn(completed) === undefined;
  const unfit = isComplete ? undefined : schema?.faultIn(input);
  if (unfit) return invalid(unfit);
  const filled = fillScope(operation.scope, isComplete ? completed : input);
  if ("fault" in filled) return invalid(filled.fault);
  const priced = priceOf(operation, filled.input, schema?.shape);
  return "fault" in priced ? invalid(priced.fault) : Object.assign(filled, priced);
}
