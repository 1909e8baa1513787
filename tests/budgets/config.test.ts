import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/hub/platform/config/file.ts";
import { checkConfig } from "../../src/hub/platform/config/schema.ts";
import { tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";

function load(limit, price, more = "", unit = "usd") {
  const file = join(tempFolder(), "legate.yaml");
  writeFileSync(
    file,
    `url: http://127.0.0.1:7400
users:
  - id: user
    apiKey: user-key-0123456789abcdef
    budgets:
      - unit: ${unit}
        per: month
        limit: ${limit}
resources:
  - id: billing
    protocol: http
    url: http://127.0.0.1:7401
    scope: ["billing:*"]
    operations:
      refund:
        route: POST /refund
        ${more}
        charge:
          usd: ${price}
`,
  );
  const { users, resources } = checkConfig(loadConfig(file, {})).config;
  return { limit: users[0].budgets[0].limit, ...resources[0].operations.refund };
}

test.each([
  ["9007199254740993", "9007199254740993"],
  ["+1234567890123456.78", "1234567890123456.78"],
  ["0.10000000000000000001", "0.10000000000000000001"],
  ["0x20000000000001", "9007199254740993"],
  ["12.50", "12.5"],
  [".5", "0.5"],
  ["1e6", "1000000"],
])("the amount %s is read exactly, also through an alias", (typed, exact) => {
  expect(load(`&most ${typed}`, "*most")).toMatchObject({ limit: exact, charge: { usd: exact } });
});

test.each(["1,000", "1_000", "$5", "5 usd", "-1", ".inf", "1e-400", "1e400", ""])(
  "the amount '%s' is refused",
  (typed) => {
    expect(() => load(typed, 1)).toThrow(/:8: .*limit: must/);
    expect(() => load(1, typed)).toThrow(/:19: .*usd: must/);
  },
);

test("other long numbers stay numbers", () => {
  expect(load(1, 1, "input: { maximum: 9223372036854775807 }").input).toEqual({ maximum: 2 ** 63 });
});

test.each([
  ["{amount}", "", 'in quotes, as in "{amount}"'],
  ['"{ amount }"', "", 'such as "{amount}"'],
  ['"{amount}"', "rawBody: true", "an unread body could override"],
  ["1", "idempotentFor: forever", "such as 12h"],
])("the price %s is refused beside '%s'", (price, more, cause) => {
  expect(() => load(1, price, more)).toThrow(cause);
});

test.each([
  ["uds", "usd"],
  ["us", "usd"],
  ["call", "calls"],
  ["handofs", "handoffs"],
])("the unit %s is refused as a typo for %s", (typed, meant) => {
  expect(() => load(1, 1, "", typed)).toThrow(new RegExp(`:6: .*unit: no operation .* did you mean ${meant}\\?`));
});

test.each(["tokens", "eur"])("the unit %s is left for agents to report", (unit) => {
  expect(load(5, 1, "", unit).limit).toBe("5");
});

test("the API refuses a mistyped unit, unless the one that it is like has a limit too, or it was there before", async () => {
  const hub = await testHub();
  const admin = await hub.login("lead");
  const limits = (...units) => ({ budgets: units.map((unit) => ({ unit, limit: 5, per: "1d" })) });
  expect((await hub.api(admin, "POST", "users", { id: "early", ...limits("aud") })).status).toBe(201);
  const operations = { refund: { route: "POST /refund", charge: { usd: 1 } } };
  const pay = { id: "pay", protocol: "http", url: "http://127.0.0.1:7401", scope: ["pay:*"], operations };
  expect((await hub.api(admin, "POST", "resources", pay)).status).toBe(201);

  const refused = await hub.api(admin, "POST", "users", { id: "late", ...limits("aud") });
  expect([refused.status, refused.body.detail]).toEqual([400, expect.stringContaining("did you mean usd?")]);
  expect((await hub.api(admin, "POST", "users", { id: "late", ...limits("aud", "usd") })).status).toBe(201);
  expect((await hub.api(admin, "PATCH", "users/early", { name: "Early" })).status).toBe(200);
});
