import { isDeepStrictEqual } from "node:util";
import { type JsonSchema, simplified } from "../../authority/json-schema.ts";
import { isObject } from "../../net/json.ts";
import type { Path } from "./schema.ts";

/**
 * What of a request stands when it does not fit its schema, and what is asked for. The request may have been approved,
 * so an answer cannot change a field that was not at fault.
 */

type Fields = Record<string, unknown>;

const own = (fields: unknown, key: string): unknown =>
  isObject(fields) && Object.hasOwn(fields, key) ? fields[key] : undefined;

const below = (faults: Path[], key: string): Path[] =>
  faults.filter(([first]) => first === key).map((path) => path.slice(1));

/** Only part of this value is at fault. A list is at fault as a whole. */
const isPartly = (value: unknown, faults: Path[]): value is Fields =>
  isObject(value) && faults.every((path) => path.length > 0);

/** The request without its fields at fault. */
export function soundPart(fields: Fields, faults: Path[]): Fields {
  return Object.fromEntries(
    Object.entries(fields).flatMap(([key, value]) => {
      const within = below(faults, key);
      if (within.length === 0) return [[key, value]];
      return isPartly(value, within) ? [[key, soundPart(value, within)]] : [];
    }),
  );
}

/** The schema of the fields at fault. If the request is at fault as a whole, that is every field which it lacks. */
export function schemaOfFaults(root: JsonSchema, request: Fields, all: Path[]): JsonSchema {
  function narrowed(given: unknown, fields: Fields, faults: Path[]): unknown {
    const { title, description, properties, required, additionalProperties } = simplified(given, root);
    if (!isObject(properties)) return given;
    const asWhole = faults.some((path) => path.length === 0);
    const asked = Object.entries(properties).flatMap(([key, schema]): [string, unknown][] => {
      const [value, within] = [own(fields, key), below(faults, key)];
      if (within.length === 0) return asWhole && value === undefined ? [[key, schema]] : [];
      return [[key, isPartly(value, within) ? narrowed(schema, value, within) : schema]];
    });
    // A fault in a field that the schema does not name, which only the whole schema describes.
    if (additionalProperties && faults.some(([key]) => key !== undefined && !Object.hasOwn(properties, key)))
      return given;
    const needed = (key: string): boolean => Array.isArray(required) && required.includes(key);
    return {
      type: "object",
      ...(title !== undefined && { title }),
      ...(description !== undefined && { description }),
      properties: Object.fromEntries(asked),
      required: asked.map(([key]) => key).filter(needed),
    };
  }
  const asked = narrowed(root, request, all) as JsonSchema;
  const json = JSON.stringify(asked);
  if (asked === root || !json.includes('"$ref":')) return asked;
  // A reference to the whole input must go on meaning the whole input.
  const { $defs, $schema: _, ...whole } = root;
  const defined = { ...($defs as object), ...(JSON.stringify(root).includes('"$ref":"#"') && { wholeInput: whole }) };
  return JSON.parse(
    JSON.stringify({ ...asked, $defs: defined }).replaceAll('"$ref":"#"', '"$ref":"#/$defs/wholeInput"'),
  );
}

/** The sound part with an answer added, and the fields of that part to which the answer gives another value. */
export function withAnswer(sound: Fields, answer: Fields, faults: Path[]): { fields: Fields; changed: Path[] } {
  const changed: Path[] = [];
  const added = Object.entries(answer).map(([key, value]): [string, unknown] => {
    const [before, within] = [own(sound, key), below(faults, key)];
    if (within.length > 0 && isObject(before) && isObject(value)) {
      const inner = withAnswer(before, value, within);
      changed.push(...inner.changed.map((path) => [key, ...path]));
      return [key, inner.fields];
    }
    if (before !== undefined && !isDeepStrictEqual(before, value)) changed.push([key]);
    return [key, value];
  });
  return { fields: { ...sound, ...Object.fromEntries(added) }, changed };
}
