import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { fieldsOf, valueIn } from "./schema-fields.ts";

function filled(schema, entries) {
  const [fields, form] = [fieldsOf(z.toJSONSchema(schema)), new FormData()];
  for (const [key, text] of entries) form.append(fields.find((field) => field.key === key).name, text);
  return valueIn(form, fields);
}

test("each kind of field gives a value of its type, and an empty optional one gives none", () => {
  const schema = z.object({
    name: z.string(),
    count: z.int(),
    urgent: z.boolean(),
    level: z.union([z.literal(1), z.literal(2)]),
    checks: z.array(z.enum(["a", "b", "c"])),
    files: z.array(z.string()),
    nested: z.record(z.string(), z.number()),
    note: z.string().optional(),
  });
  const entries = {
    name: " 7 ",
    count: "0",
    urgent: "1",
    level: "1",
    files: "a.js\r\n\r\nb.js",
    nested: '{"x":1}',
    note: "",
  };
  expect(filled(schema, [...Object.entries(entries), ["checks", "0"], ["checks", "2"]])).toEqual({
    name: " 7 ",
    count: 0,
    urgent: false,
    level: 2,
    checks: ["a", "c"],
    files: ["a.js", "b.js"],
    nested: { x: 1 },
  });
});

test("a schema that is no object is one field", () => {
  expect(filled(z.boolean(), [[undefined, "1"]])).toBe(false);
  expect(filled(z.number(), [[undefined, "1.5"]])).toBe(1.5);
});

const flat = (fields, above = "") =>
  fields.flatMap((field) => [[above + field.key, field], ...flat(field.fields, `${above}${field.key}.`)]);

/** Each field of a schema's form in brief, and a way to fill them in by their paths. */
function formOf(schema) {
  const fields = fieldsOf(schema);
  const all = Object.fromEntries(flat(fields));
  const brief = ({ kind, required, options }) =>
    [kind + (required ? "" : "?"), ...options.map(({ title, value }) => title || value)].join(" ");
  function fill(entries) {
    const form = new FormData();
    for (const [path, text] of Object.entries(entries)) form.append(all[path].name, text);
    return valueIn(form, fields);
  }
  return { all, fill, shown: Object.fromEntries(flat(fields).map(([path, field]) => [path, brief(field)])) };
}

test("reads what zod emits for nullable fields, titled choices and shared objects", () => {
  const place = z.object({ city: z.string(), zip: z.int().nullish() }).meta({ id: "FormPlace" });
  const schema = z.object({
    note: z.string().nullable(),
    size: z.enum(["s", "m"]).nullable(),
    mark: z.literal(["x", null]),
    speed: z.union([z.literal("f").meta({ title: "Fast" }), z.literal("s")]),
    from: place,
    to: place.optional(),
  });
  const { shown, fill } = formOf(z.toJSONSchema(schema, { io: "input" }));
  expect(shown).toMatchObject({ note: "text?", size: "choice? s m", speed: "choice Fast s", "to.zip": "number?" });
  const given = { speed: "0", "from.city": "Oslo" };
  expect(schema.parse(fill(given))).toEqual({ note: null, size: null, mark: null, speed: "f", from: { city: "Oslo" } });
  expect(() => fill({ ...given, "to.zip": "1" })).toThrow("to.city needs a value");
});

test("reads what pydantic 2 emits for a model that holds enums, models and itself", () => {
  const ref = (name) => ({ $ref: `#/$defs/${name}` });
  const optional = (schema) => ({ anyOf: [schema, { type: "null" }], default: null });
  const properties = {
    region: { ...ref("Region"), description: "Where it runs" },
    backup: optional(ref("Region")),
    note: { anyOf: [{ type: "string" }, { type: "null" }], title: "Note" },
    ship_to: ref("Address"),
    tags: { default: [], items: ref("Region"), title: "Tags", type: "array" },
    parent: optional(ref("Order")),
  };
  const $defs = {
    Address: {
      properties: { city: { title: "City", type: "string" } },
      required: ["city"],
      title: "Address",
      type: "object",
    },
    Order: { properties, required: ["region", "note", "ship_to"], title: "Order", type: "object" },
    Region: { enum: ["eu", "us"], title: "Region", type: "string" },
  };
  const { shown, all, fill } = formOf({ $defs, ...ref("Order") });
  expect(shown).toEqual({
    region: "choice eu us",
    backup: "choice? eu us",
    note: "text?",
    ship_to: "group",
    "ship_to.city": "text",
    tags: "choices? eu us",
    parent: "json?",
  });
  expect([all.backup.schema.title, all.region.schema.description]).toEqual([undefined, "Where it runs"]);
  expect(fill({ region: "1", "ship_to.city": "Oslo" })).toEqual({
    region: "us",
    note: null,
    ship_to: { city: "Oslo" },
  });
});

test("reads each kind of choice in an MCP elicitation, and one that asks for nothing", () => {
  const titled = [
    { const: "r", title: "Red" },
    { const: "g", title: "Green" },
  ];
  const properties = {
    one: { type: "string", oneOf: titled },
    only: { type: "string", oneOf: titled.slice(1) },
    legacy: { type: "string", enum: ["r", "g"], enumNames: ["Red", "Green"] },
    some: { type: "array", items: { anyOf: titled } },
  };
  const { shown, fill } = formOf({ type: "object", properties, required: ["one"] });
  expect(Object.values(shown)).toEqual([
    "choice Red Green",
    "choice? Green",
    "choice? Red Green",
    "choices? Red Green",
  ]);
  expect(fill({ one: "1", legacy: "0", some: "1" })).toEqual({ one: "g", legacy: "r", some: ["g"] });
  expect(formOf({ type: "object", properties: {} }).fill({})).toEqual({});
});

test("references that multiply, loop or lead nowhere give a small form", () => {
  const tenOf = (value) => Array.from({ length: 10 }, () => value);
  const levels = tenOf(0).map((_, at) => [at, { properties: { ...tenOf({ $ref: `#/$defs/${at + 1}` }) } }]);
  expect(flat(fieldsOf({ $ref: "#/$defs/0", $defs: Object.fromEntries(levels) })).length).toBe(50);
  for (const schema of [{ allOf: tenOf({ $ref: "#" }) }, { $ref: "#/%" }, { $ref: "https://a.example/x" }])
    expect(fieldsOf(schema)).toMatchObject([{ kind: "json" }]);
});

test("names the field whose JSON is broken", () => {
  expect(() => filled(z.object({ plan: z.looseObject({}) }), [["plan", "{"]])).toThrow(/^plan is not JSON/);
});

test("any JSON at all gives a bounded form", () => {
  const keys = fc.constantFrom(
    "type",
    "properties",
    "enum",
    "items",
    "oneOf",
    "required",
    "const",
    "$ref",
    "allOf",
    "__proto__",
  );
  fc.assert(
    fc.property(fc.dictionary(keys, fc.oneof(fc.jsonValue(), fc.constantFrom("array", "boolean", "#"))), (schema) => {
      const fields = fieldsOf(schema);
      expect(fields.length).toBeLessThanOrEqual(50);
      expect(new Set(fields.map(({ name }) => name)).size).toBe(fields.length);
    }),
  );
});
