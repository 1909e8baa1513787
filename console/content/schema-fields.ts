import { numberOf, parseExact } from "../../src/authority/exact-json.ts";
import { simplified } from "../../src/authority/json-schema.ts";
import { asList, asRecord, asText, asTexts, isRecord, type Loose } from "./shapes.ts";

/** A JSON Schema as the fields of a form, and that form's entries as a value. */

/**
 * @limit Console: An object that would bring a form past {MAX_FIELDS} fields, or that lies more than {MAX_DEPTH} deep,
 * becomes one field of JSON. A field with more than {MAX_OPTIONS} options becomes a text field.
 */
const MAX_FIELDS = 50;
const MAX_DEPTH = 5;
const MAX_OPTIONS = 200;

export interface Option {
  value: unknown;
  title?: string;
}

export interface SchemaField {
  /** The property; undefined where the field is the whole value. */
  key?: string;
  /** Of the form's control. A property's own name could clobber one of the form's. */
  name: string;
  kind: "text" | "number" | "choice" | "choices" | "lines" | "json" | "group";
  options: Option[];
  /** Of a group. */
  fields: SchemaField[];
  /** It cannot be left empty. */
  required: boolean;
  /** Left empty, it gives null, since its property must be there. */
  emptyIsNull: boolean;
  schema: Loose;
}

/** The values of a schema that lists them all. */
function listed(schema: Loose): Option[] {
  if ("const" in schema) return [{ value: schema.const }];
  if (Array.isArray(schema.enum))
    return schema.enum
      .map((value, place) => ({ value, title: asText(asList(schema.enumNames)[place]) }))
      .filter(({ value }) => value !== null);
  const branches = asList(schema.anyOf)
    .map(asRecord)
    .map((branch) => ("const" in branch ? [{ value: branch.const, title: asText(branch.title) }] : listed(branch)));
  if (branches.length > 0) return branches.every((options) => options.length > 0) ? branches.flat() : [];
  return schema.type === "boolean" ? [{ value: true }, { value: false }] : [];
}

function optionsOf(schema: Loose): Option[] {
  const options = listed(schema);
  return options.length <= MAX_OPTIONS ? options : [];
}

/** Of a schema, or the one that all of its alternatives share. */
function typeOf(schema: Loose): unknown {
  const types = new Set(asList(schema.anyOf).map((branch) => asRecord(branch).type));
  return schema.type ?? (types.size === 1 ? [...types][0] : undefined);
}

function controlOf(schema: Loose, root: Loose): Pick<SchemaField, "kind" | "options"> {
  const [options, type] = [optionsOf(schema), typeOf(schema)];
  if (options.length > 0) return { kind: "choice", options };
  if (type === "string") return { kind: "text", options };
  if (type === "number" || type === "integer") return { kind: "number", options };
  const items = type === "array" ? simplified(schema.items, root) : {};
  if (optionsOf(items).length > 0) return { kind: "choices", options: optionsOf(items) };
  return { kind: items.type === "string" ? "lines" : "json", options };
}

/** What a form cannot show is one field of JSON. An object with no properties has no fields. */
export function fieldsOf(root: Loose): SchemaField[] {
  let [count, room] = [0, MAX_FIELDS];
  /** `above` has the properties of each object around the field, by which one that holds itself is known. */
  function fieldOf(given: unknown, key: string | undefined, needed: boolean, above: unknown[]): SchemaField {
    const schema = simplified(given, root);
    // An answer cannot be null as a whole.
    const nullable = schema.nullable === true && key !== undefined;
    const field = { key, name: `field-${count++}`, required: needed && !nullable, emptyIsNull: needed && nullable };
    const { properties, additionalProperties, anyOf } = schema;
    const members = Object.entries(asRecord(properties));
    const isGroup = isRecord(properties) && (members.length > 0 || !(additionalProperties || anyOf));
    if (!isGroup || members.length > room || above.length > MAX_DEPTH || above.includes(properties))
      return { ...field, schema, fields: [], ...controlOf(schema, root) };
    room -= members.length;
    const required = asTexts(schema.required);
    const fields = members.map(([name, one]) => fieldOf(one, name, required.includes(name), [...above, properties]));
    return { ...field, schema, fields, kind: "group", options: [] };
  }
  const whole = fieldOf(root, undefined, true, []);
  return whole.kind === "group" ? whole.fields : [whole];
}

const isEmpty = (field: SchemaField, form: FormData): boolean =>
  field.kind === "group" ? field.fields.every((one) => isEmpty(one, form)) : asText(form.get(field.name)) === "";

function read(field: SchemaField, form: FormData, above: string[]): unknown {
  const { key, name, kind, options, required } = field;
  const path = key === undefined ? above : [...above, key];
  const called = path.join(".") || "the value";
  if (!required && isEmpty(field, form)) return field.emptyIsNull ? null : undefined;
  const text = asText(form.get(name));
  if (kind === "group") return objectIn(form, field.fields, path);
  if (kind === "choices") return form.getAll(name).map((at) => options[Number(at)]?.value);
  if (kind === "lines") return text.split(/\r?\n/).filter((line) => line.trim() !== "");
  if (text === "") throw new Error(`${called} needs a value`);
  if (kind === "choice") return options[Number(text)]?.value;
  if (kind !== "json")
    return kind === "number" ? numberOf(text.replace(/^(-?)0*(?=\d)/, "$1").replace(/^(-?)\./, "$10.")) : text;
  try {
    return parseExact(text);
  } catch (error) {
    throw new Error(`${called} is not JSON: ${(error as Error).message}`);
  }
}

function objectIn(form: FormData, fields: SchemaField[], path: string[]): Loose {
  const values = fields.map((field) => [field.key, read(field, form, path)] as const);
  return Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/** @throws Error that names a field which cannot be read. */
export function valueIn(form: FormData, fields: SchemaField[]): unknown {
  const [first] = fields;
  return first && first.key === undefined ? read(first, form, []) : objectIn(form, fields, []);
}
