import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { Numeral, parseExact } from "../../src/authority/exact-json.ts";
import { lacking } from "../../src/authority/scope-template.ts";
import { checkInput } from "../../src/hub/domain/calls/input.ts";
import { policySchema } from "../../src/hub/domain/policy/schema.ts";
import { tempFolder } from "../support/databases.ts";

const check = (input, given, textual?, more = {}) =>
  checkInput({ resource: "r", name: "op", scope: "r:op", input, ...more }, given, textual);
const of = (a, rest = {}) => ({ type: "object", properties: { a }, ...rest });
const DRAFT_7 = { $schema: "http://json-schema.org/draft-07/schema#" };

test.each([
  [of({ type: "number" }), "900", 900],
  [of({ type: "number" }), 6.02e23, 6.02e23],
  [of({ type: "integer" }), "9007199254740993", new Numeral("9007199254740993")],
  [of({ type: "integer", maximum: 2 ** 63 }), "9223372036854775807", new Numeral("9223372036854775807")],
  [of({ type: "number", maximum: 100 }), "99.999999999999999999", new Numeral("99.999999999999999999")],
  [of({ type: "string" }), new Numeral("9007199254740993"), "9007199254740993"],
  [of({ type: "boolean" }), "false", false],
  [of({ type: "string" }), 7, "7"],
  [of({ type: ["string", "number"] }), "7", "7"],
  [of({ anyOf: [{ type: "integer" }, { type: "null" }] }), "7", 7],
  [of({ anyOf: [{ type: "integer" }, { type: "null" }] }), null, null],
  [of({ enum: [1, 2] }), "2", 2],
  [
    of({ type: "array", items: { $ref: "#/$defs/n" } }, { $defs: { n: of({ type: "number" }) } }),
    [{ a: "1.5" }],
    [{ a: 1.5 }],
  ],
  [of({ anyOf: [{ $ref: "#" }, { type: "number" }] }), { a: { a: "1" } }, { a: { a: 1 } }],
  [of({ items: [{ type: "string" }] }, DRAFT_7), ["x", 1], ["x", 1]],
  [of({ type: "object" }), { Makefile: 1, makefile: 2 }, { Makefile: 1, makefile: 2 }],
  [z.toJSONSchema(z.object({ a: z.email() })), "a@example.com", "a@example.com"],
  [of({ type: "string", pattern: "^\\p{L}+\\-$" }), "日本-", "日本-"],
  [undefined, { __entity: { type: "User", id: "x" } }, { __entity: { type: "User", id: "x" } }],
])("conversion %#", (schema, a, sent) => expect(check(schema, { a }).input).toEqual({ a: sent }));

test("text from a URL or a form also gives lists of one, and 1 for true", () => {
  const list = of({ type: "array", items: { type: "integer" } });
  expect(check(list, { a: "7" }, ["a"]).input).toEqual({ a: [7] });
  expect(check(of({ type: "boolean" }), { a: "1" }, ["a"]).input).toEqual({ a: true });
  expect(check(list, { a: "7" }).rule).toBe("invalid_input");
});

test("a tool is sent its defaults, unless its own schema refuses them; an HTTP API is not", () => {
  const schema = of({ type: "number", default: 5 });
  expect(check(schema, {}).input).toEqual({ a: 5 });
  expect(check(schema, {}, [], { route: "POST /" }).input).toEqual({});
  const long = new Numeral("9007199254740993");
  expect(check(of({ type: "integer", default: long }), {}).input).toStrictEqual({ a: long });
  for (const bad of [null, "x", new Numeral("1e9999")])
    expect(check(of({ type: "number", default: bad }), {}).input).toEqual({});
});

test.each([
  ['{"maximum":9223372036854775807}', "9223372036854775807", "9223372036854775808", "<= 9223372036854775807"],
  ['{"minimum":-9223372036854775808}', "-9223372036854775808", "-9223372036854775809", ">= -9223372036854775808"],
  ['{"minimum":9007199254740993}', "9007199254740993", "9007199254740992", ">= 9007199254740993"],
  ['{"maximum":9007199254740992}', "9007199254740992", "9007199254740993", "<= 9007199254740992"],
  ['{"exclusiveMaximum":0.10000000000000000001}', "0.1", "0.100000000000000000010", "< 0.10000000000000000001"],
  ['{"exclusiveMinimum":1e999}', "2e999", "10e998", "> 1e999"],
  ['{"const":9007199254740993}', "9007199254740993.0", "9007199254740992", "constant"],
  ['{"enum":[9007199254740993,"x"]}', "9007199254740993", "9007199254740992", '[9007199254740993,"x"]'],
  ['{"const":{"b":[9007199254740993],"c":1}}', '{"c":1,"b":[9007199254740993]}', '{"b":[1],"c":1}', "constant"],
  ['{"multipleOf":3}', "9007199254740993", "9007199254740995", "multiple of 3"],
  ['{"multipleOf":0.01}', "19.99", "19.991", "multiple of 0.01"],
  ['{"uniqueItems":true}', "[9007199254740993,9007199254740992]", "[1e999,10e998]", "duplicate"],
  ['{"items":{"$ref":"#/properties/a"},"maximum":1e30}', "[[1e30]]", `[[1${"0".repeat(29)}1]]`, "<= 1e+30"],
])("%s is checked digit for digit", (schema, fits, unfit, cause) => {
  const checked = (a) => check(of(parseExact(schema)), { a: parseExact(a) });
  expect(checked(fits).input).toEqual({ a: parseExact(fits) });
  expect(checked(unfit).reason).toContain(cause);
});

const doubling = Object.fromEntries(
  Array.from({ length: 60 }, (_, n) => [
    n,
    n ? { allOf: Array(2).fill({ $ref: `#/$defs/${n - 1}` }) } : { type: "string" },
  ]),
);

test.each([
  ...[null, true, "", "0x10", " 9", "010", [9]].map((a) => [of({ type: "number" }), { a }, "a must be number"]),
  [of({ type: "integer" }), { a: "1.5" }, "a must be integer"],
  [of({ type: "number" }), { a: "1e9999" }, "a has over 1000 digits"],
  [undefined, parseExact(`{"a":[{"b":${"7".repeat(1001)}}]}`), "a.0.b has over 1000 digits"],
  [of({ type: "integer" }), { a: "9007199254740993.5" }, "a must be integer"],
  [of({ type: "number", maximum: 100 }), { a: "100.000000000000000001" }, "a must be <= 100"],
  [of({ type: "number", minimum: 100 }), { a: "99.999999999999999999" }, "a must be >= 100"],
  [of({ type: "number", maximum: 0 }), { a: "1e-999" }, "a must be <= 0"],
  [of({ type: "object" }), parseExact('{"a":9007199254740993}'), "a must be object"],
  [undefined, JSON.parse('{"a":1e999}'), "too large"],
  [undefined, JSON.parse('{"a":{"__proto__":{}}}'), "__proto__"],
  [undefined, { a: 1, A: 2 }, "only by case"],
  [undefined, { a: { sku: 1, "ſ\u212au": 2 } }, "only by case"],
  [of({ type: "number" }), { A: 900 }, "only by case"],
  [undefined, JSON.parse(`${'{"a":'.repeat(70)}1${"}".repeat(70)}`), "nested"],
  [of({}, { required: ["toString"] }), {}, "toString"],
  [of({}, { additionalProperties: false }), { b: 1 }, '"b"'],
  [of({ prefixItems: [{ type: "string" }] }), { a: [true] }, "a.0 must be string"],
  [of({ type: "number" }, { $async: true }), { a: "x" }, "must be number"],
  [of({ $ref: "http://127.0.0.1:1/schema" }), {}, "cannot be used"],
  [of({ description: "x".repeat(300_000) }), {}, "longer than"],
  [{ $ref: "#" }, {}, "without end"],
  [of({ pattern: "^(a+)+$" }), { a: `${"a".repeat(5_000)}!` }, "must match pattern"],
  [of({ pattern: "^(?=a)(a+)+$" }), { a: `${"a".repeat(99)}!` }, "within 500 ms"],
  [of({ $ref: "#/$defs/59" }, { $defs: doubling }), { a: "x" }, "within 500 ms"],
])("refusal %#", (schema, given, cause) =>
  expect(check(schema, given)).toMatchObject({ rule: "invalid_input", reason: expect.stringContaining(cause) }),
);

test("a hostile schema can still be printed, and its names stay text", () => {
  const chain = Object.fromEntries(Array.from({ length: 9_000 }, (_, n) => [n, { $ref: `#/d/${n + 1}` }]));
  const input = { properties: { a: { $ref: "#/d/0" }, b: { type: {} }, '\x1b"': { type: "string" } }, d: chain };
  expect(policySchema([{ resource: "r", name: "op", input }])).toContain('input: { "\\u{1b}\\u{22}"?: String }');
});

test("at the official filesystem server, fs:docs:* reads and lists docs, and nothing else", async () => {
  const root = realpathSync(tempFolder());
  const deep = `docs/${"日本語のフォルダ/".repeat(20)}`;
  const long = `${deep}${"議".repeat(30)}.md`;
  mkdirSync(join(root, deep), { recursive: true });
  for (const name of ["docs/a.md", long]) writeFileSync(join(root, name), "open");
  writeFileSync(join(root, "secret.md"), "hidden");
  const client = new Client({ name: "test", version: "1" });
  const args = ["node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", root];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }));
  onTestFinished(() => client.close());
  const { tools } = await client.listTools();
  const scopes = { read_multiple_files: "fs:{paths*}", move_file: ["fs:{source*}", "fs:{destination*}"] };
  async function call(name, given) {
    const { inputSchema } = tools.find((tool) => tool.name === name);
    const checked = check(inputSchema, given, [], { scope: scopes[name] ?? "fs:{path*}" });
    if (checked.rule || lacking(["fs:docs:*"], checked).length > 0) return "refused";
    return (await client.callTool({ name, arguments: checked.input })).content[0].text;
  }

  for (const { inputSchema } of tools) expect(check(inputSchema, {}).reason ?? "").not.toContain("cannot be used");
  expect(await call("list_directory", { path: "./docs/" })).toContain("a.md");
  expect(await call("read_text_file", { path: long, head: "1" })).toBe("open");
  expect(await call("read_multiple_files", { paths: ["docs/a.md", long] })).toMatch(/open.*open/s);
  expect(await call("move_file", { source: "docs/a.md", destination: "docs/b.md" })).toContain("Successfully");
  for (const path of ["secret.md", "docs/../secret.md", join(root, "secret.md"), "docs2/a", ".", "", "~"])
    expect(await call("read_text_file", { path })).toBe("refused");
  expect(await call("read_multiple_files", { paths: ["docs/b.md", "secret.md"] })).toBe("refused");
  expect(await call("move_file", { source: "secret.md", destination: "docs/c.md" })).toBe("refused");
});
