import { Numeral } from "./exact-json.ts";

/** Reads the several ways in which generators of JSON Schema say the same thing. */

export type JsonSchema = Record<string, unknown>;

/** A schema may refer to itself, so one reading follows no more than this many references and branches. */
const MAX_STEPS = 1_000;
const MAX_DEPTH = 16;

const asSchema = (value: unknown): JsonSchema =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Numeral)
    ? (value as JsonSchema)
    : {};
const asList = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

/** What a reference within the same document points to (RFC 6901). */
function referent(root: JsonSchema, ref: string): unknown {
  if (ref !== "#" && !ref.startsWith("#/")) return undefined;
  try {
    const steps = decodeURIComponent(ref).split("/").slice(1);
    return steps
      .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"))
      .reduce<unknown>((at, step) => Object.getOwnPropertyDescriptor(at, step)?.value, root);
  } catch {
    return undefined;
  }
}

function merged(base: JsonSchema, over: JsonSchema): JsonSchema {
  const both = base.properties !== undefined && over.properties !== undefined;
  return {
    ...base,
    ...over,
    ...(both && { properties: { ...asSchema(base.properties), ...asSchema(over.properties) } }),
    ...(base.required !== undefined && {
      required: [...new Set([...asList(base.required), ...asList(over.required)])],
    }),
  };
}

const isNull = (schema: JsonSchema): boolean => schema.type === "null" || schema.const === null;

/**
 * A schema with its `$ref` and `allOf` worked in, and with null taken out of its alternatives: `nullable` says that
 * null was among them. Alternatives that remain are in `anyOf`. Properties and items are left as they are.
 */
export function simplified(given: unknown, root: JsonSchema): JsonSchema {
  let steps = 0;
  function read(value: unknown, depth: number): JsonSchema {
    if (++steps > MAX_STEPS || depth > MAX_DEPTH) return {};
    const { $ref, allOf, anyOf, oneOf, ...own } = asSchema(value);
    const bases = asList(allOf).map((one) => read(one, depth + 1));
    if (typeof $ref === "string") {
      // The title of a definition names a type, which several fields may share.
      const { title, ...shared } = read(referent(root, $ref), depth + 1);
      bases.push("const" in shared ? { ...shared, title } : shared);
    }
    const branches = asList(oneOf ?? anyOf).map((one) => read(one, depth + 1));
    const others = branches.filter((one) => !isNull(one));
    const [only] = others;
    if (only && others.length === 1 && !("const" in only)) bases.push(only);
    else if (only) own.anyOf = others;
    if (branches.some((one) => isNull(one) || one.nullable === true)) own.nullable = true;
    if (Array.isArray(own.type) && own.type.includes("null")) own.nullable = true;
    if (Array.isArray(own.type)) {
      const types = own.type.filter((type) => type !== "null");
      own.type = types.length === 1 ? types[0] : types;
    }
    if (asList(own.enum).includes(null)) own.nullable = true;
    return bases.reduceRight((over, base) => merged(base, over), own);
  }
  return read(given, 0);
}
