import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/hub/platform/config/file.ts";
import { checkConfig } from "../../src/hub/platform/config/schema.ts";
import { tempFolder } from "../support/databases.ts";

function load(limit, price, more = "") {
  const file = join(tempFolder(), "legate.yaml");
  writeFileSync(
    file,
    `url: http://127.0.0.1:7400
users:
  - id: user
    apiKey: user-key-0123456789abcdef
    budgets:
      - unit: usd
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
