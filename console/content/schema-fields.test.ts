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
    nested: z.object({ x: z.number() }),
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

test("names the field whose JSON is broken", () => {
  expect(() => filled(z.object({ plan: z.object({}) }), [["plan", "{"]])).toThrow(/^plan is not JSON/);
});

test("any JSON at all gives a bounded form", () => {
  const keys = fc.constantFrom("type", "properties", "enum", "items", "oneOf", "required", "const", "__proto__");
  fc.assert(
    fc.property(fc.dictionary(keys, fc.oneof(fc.jsonValue(), fc.constantFrom("array", "boolean"))), (schema) => {
      const fields = fieldsOf(schema);
      expect(fields.length).toBeGreaterThan(0);
      expect(new Set(fields.map(({ name }) => name)).size).toBe(fields.length);
    }),
  );
});
