import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { decodeJwt } from "jose";
import { beforeAll, expect, test, vi } from "vitest";
import { callerWith } from "../../src/hub/domain/access/caller.ts";
import { explain as explainChain } from "../../src/hub/domain/delegation/explain.ts";
import { findPrincipal } from "../../src/hub/domain/directory/principals.ts";
import { evaluateCall, mayCall } from "../../src/hub/domain/policy/call.ts";
import { compile } from "../../src/hub/domain/policy/compile.ts";
import { withCedar } from "../../src/hub/domain/policy/engine.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { mcpClient } from "../mcp/client.ts";
import { legate, signedIn } from "../support/cli.ts";
import { closeAfter } from "../support/closing.ts";
import { tempFolder } from "../support/databases.ts";
import { example, governed, policyFolder } from "../support/policies.ts";
import { scriptedServer } from "./mcp-servers.ts";
import { mockApi, toolHub } from "./support.ts";

const on = (operation, condition, annotations = '@id("rule")') =>
  `${annotations} forbid (principal, action == Action::"billing/${operation}", resource) when { ${condition} };\n`;

const input = {
  type: "object",
  properties: { amount: { type: "number" }, currency: { type: "string" }, count: { type: "integer", default: 1 } },
};
const operations = {
  refund: { route: "POST /refunds" },
  quote: { route: "GET /quotes" },
  pay: { route: "POST /payments", input },
  file: { route: "GET /files/{path*}", scope: "billing:files:{path*}" },
  move: { route: "POST /moves", scope: ["billing:files:{from*}", "billing:files:{to*}"] },
};
let [api, hub, task, resources] = [];

beforeAll(async () => {
  api = await mockApi();
  const policies = policyFolder(example("large-refunds"));
  resources = [
    { id: "billing", protocol: "http", url: api.url, scope: ["billing:*"], operations },
    { id: "later", protocol: "mcp", connect: true, scope: ["later:*"], operations: { run: {} } },
  ];
  hub = governed(await toolHub(resources, { policies, calls: { hold: "100ms" } }), policies);
  task = await hub.task("billing:*");
});

async function call(path, body?, { token } = task) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(`${hub.url}/resources/billing${path}`, request);
  const answer = await response.json();
  return response.ok ? { rule: "allowed", sent: answer.body || answer.url } : answer;
}
const CHAIN = ["user", "specialist", "billing"];
const explain = async (more) => (await hub.apiAs("lead", "POST", "policies/explain", { chain: CHAIN, ...more })).body;

test.each([
  [{ amount: 500 }, "allowed"],
  [{ amount: "499.99", note: null, ratio: 0.5, who: { __entity: { type: "User", id: "lead" } } }, "allowed"],
  [{ amount: 500.01 }, "approval_pending"],
  [{ amount: "900" }, "approval_pending"],
  [{ amount: 1e300 }, "approval_pending"],
  [{}, "invalid_input", "large-refunds reads the argument amount, which the call does not give"],
  [{ amount: null }, "invalid_input", "is null"],
  [{ amount: "9e2" }, "invalid_input", "must be a number"],
  [{ amount: [900] }, "invalid_input", "must be a number"],
  [{ amount: { __extn: { fn: "decimal", arg: "1.0" } } }, "invalid_input", "must be a number"],
  [{ amount: 1, Amount: 900 }, "invalid_input", "only by case"],
  [{ amount: 1, "amount[]": 900 }, "invalid_input", "spells"],
])("the example, with no schema: %j is %s, and explain agrees", async (body, rule, detail?) => {
  const reply = await call("/refunds", body);
  expect(reply).toMatchObject({ rule, ...(detail && { detail: expect.stringContaining(detail) }) });
  const { outcome, hops } = await explain({ operation: "refund", input: body });
  expect(outcome).toBe({ allowed: "allow", approval_pending: "wait" }[rule] ?? "deny");
  if (detail) expect(hops.at(-1).reason).toBe(reply.detail);
});

test("explain checks a call's arguments before it takes the journal's lock", async () => {
  const store = closeAfter(await openStore(hub.database));
  const caller = callerWith(await findPrincipal(store, "user"), decodeJwt(await hub.login("user")));
  const read = vi.fn(() => 5);
  const given = Object.defineProperty({}, "amount", { enumerable: true, get: read });
  vi.spyOn(store, "write").mockRejectedValue(new Error("the lock is not given"));
  const asked = { chain: CHAIN, operation: "pay", input: given };
  await expect(explainChain({ store }, caller, asked)).rejects.toThrow("the lock is not given");
  expect(read).toHaveBeenCalled();
});

test("the converted value is judged, approved and sent; the gates of both actions add up, each once", async () => {
  await hub.use(`@id("any") @approval("admin") forbid (principal, action, resource == Resource::"billing");
    @id("both") @approval("finance") forbid (principal, action in [Action::"access", Action::"billing/pay"], resource);
    ${on("pay", "context.input.amount > 500", '@id("large") @approval("finance")')}`);
  const own = await hub.task("billing:*");
  expect((await call("/payments", { amount: "900" }, own)).rule).toBe("approval_pending");
  const [approval] = (await hub.apiAs("lead", "GET", `approvals?status=pending&room=${own.room}`)).body.items;
  expect(approval.gates.map(({ policy }) => policy)).toEqual(["any", "both", "large"]);
  await hub.decide(approval.id, "lead");
  expect(await call("/payments", { amount: "900" }, own)).toEqual({ rule: "allowed", sent: '{"amount":900}' });
});

test("a query's text is compared as a number, and a default that is not sent is not assumed", async () => {
  await hub.use(
    on("quote", "context.input.n > 9") + on("pay", "context.input has count && context.input.count > 9", ""),
  );
  expect([(await call("/quotes?n=9")).rule, (await call("/quotes?n=10")).rule]).toEqual(["allowed", "policy_forbids"]);
  expect((await call("/payments", { amount: 1 })).detail).toContain("its default");
});

test("a user grants a folder with a long Japanese name, and a move needs both of its paths", async () => {
  const folder = encodeURIComponent("議".repeat(30));
  await hub.use(
    `forbid (principal, action, resource is Resource) when { context.scope.contains("billing:files:${folder}:secret:*") };`,
  );
  const own = await hub.task(`billing:files:${folder}:*`);
  const move = async (from, to) => (await call("/moves", { from: decodeURI(from), to: decodeURI(to) }, own)).rule;
  expect((await call(`/files/${folder}//${folder}.md`, undefined, own)).sent).toBe(`/files/${folder}/${folder}.md`);
  expect((await call(`/files/${folder}`, undefined, own)).rule).toBe("allowed");
  expect(await move(`${folder}/a`, `${folder}/b`)).toBe("allowed");
  expect(await move(`${folder}/a`, "b")).toBe("insufficient_scope");
  expect(await move(`${folder}/secret`, `${folder}/open`)).toBe("policy_forbids");
  const asked = { scope: [`billing:files:${folder}:*`], operation: "file", input: { path: "b" } };
  expect((await explain(asked)).hops.at(-1)).toMatchObject({ rule: "insufficient_scope", scope: ["billing:files:b"] });
  expect((await explain({ operation: "none" })).hops.at(-1).rule).toBe("unknown_operation");
});

test.each([
  [on("refnud", "true"), 'billing has no operation "refnud"; choose from refund'],
  [on("pay", "true").replace("billing", "Billing"), "write billing"],
  [on("pay", "context.input.amuont > 1"), "there is no argument amuont; choose from amount"],
  [on("pay", 'context.input.amount == "900"'), "reads amount as string, but the schema says number"],
  [on("pay", "context.input.currency.code > 1"), "currency is string"],
  [on("pay", "context.input == {amount: 1}"), "cannot be used whole"],
  [on("pay", "{c: context}.c.input.amount > 1"), "cannot be used whole"],
  [on("pay", "context.input.amount > 9007199254740993"), "at most"],
  ["forbid (principal, action, resource) when { context.input.amount > 1 };", "only an operation has"],
  ["forbid (principal, action, resource) when { context has input && context.input.a > 1 };", "only an operation has"],
  ['forbid (principal, action, resource) unless { action == Action::"billing/pay" };', "in the policy's head"],
])("fault %# is refused at load, with advice", async (text, advice) =>
  expect((await hub.reload(text)).body.detail).toContain(advice),
);

test("the schema lists the operations for admins, and Cedar itself accepts it", async () => {
  const { schema } = (await hub.apiAs("lead", "GET", "policies")).body;
  const staticPolicies = on("pay", "context.input has amount && context.input.amount > context.depth");
  expect(withCedar((cedar) => cedar.validate({ schema, policies: { staticPolicies } }))).toMatchObject({
    type: "success",
    validationErrors: [],
    validationWarnings: [],
  });
  expect((await hub.apiAs("user", "GET", "policies")).body.schema).not.toContain("billing");
});

test("the command line checks, prints and explains operations", async () => {
  await hub.use(example("large-refunds"));
  const cwd = tempFolder();
  writeFileSync(join(cwd, "legate.yaml"), JSON.stringify({ url: hub.url, resources }));
  writeFileSync(join(cwd, "bad.cedar"), on("pay", "context.input.sum > 1"));
  const asked = ["policy", "explain", ...CHAIN, "--operation", "refund", "--input", '{"amount":900}'];
  const [check, schema, explained] = await Promise.all([
    legate(["policy", "check", "bad.cedar"], { cwd }),
    legate(["policy", "schema"], { cwd }),
    legate(asked, { env: signedIn(hub.as("lead")) }),
  ]);
  expect(check).toMatchObject({ code: 1, stderr: expect.stringContaining("there is no argument sum") });
  expect(schema.stdout).toMatch(/action "billing\/pay".*"amount"\?: Long/s);
  expect(explained.stdout).toMatch(/specialist -> billing +wait +needs 1 of finance/);
}, 60_000);

test("when a schema changes under a policy, the hub starts, and only that operation fails closed", async () => {
  const unknown = on("run", "context.input.n > 1", "").replace("billing", "later");
  const { body } = await hub.reload(on("pay", "context.input has amount && context.input.amount > 500") + unknown);
  expect(body.warnings).toEqual([expect.stringContaining("later/run is not known yet")]);
  const pay = { ...operations.pay, input: { properties: { cents: { type: "integer" } } } };
  await hub.restart({ resources: [{ ...resources[0], operations: { ...operations, pay } }, resources[1]] });
  expect(await call("/payments", { cents: 90_000 })).toMatchObject({
    rule: "policy_error",
    detail: expect.stringContaining("there is no argument amount"),
  });
  expect((await call("/refunds", { amount: 900 })).rule).toBe("allowed");
});

test("a pinned schema that arrives later is held against the policy, by calls and by the command line", async () => {
  const server = await scriptedServer();
  const tools = [
    { id: "later", protocol: "mcp", url: server.url, scope: ["later:*"], operations: { work: {}, spare: {} } },
  ];
  const rule = (condition) => on("work", condition).replace("billing", "later");
  const policies = policyFolder(rule("context.input has m && context.input.m > 5"));
  const database = join(tempFolder(), "legate.db");
  const own = governed(await toolHub(tools, { policies, database }), policies);
  const { token } = await own.task("later:*");
  const { client } = await mcpClient(`${own.url}/resources/later/mcp`, token, { mode: "legacy" });
  async function use(name, given) {
    const { isError, content, structuredContent } = await client.callTool({ name, arguments: given });
    return isError ? JSON.parse(content[0].text).rule : structuredContent.arguments;
  }
  expect([await use("work", { n: 9 }), await use("spare", {})]).toEqual(["policy_error", {}]);

  const cwd = tempFolder();
  writeFileSync(join(cwd, "legate.yaml"), JSON.stringify({ url: own.url, resources: tools, policies, database }));
  expect(await legate(["policy", "check"], { cwd })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("there is no argument m; choose from n"),
  });
  await own.use(rule("context.input.n > 5"));
  expect([await use("work", { n: "9" }), await use("work", { n: "5" })]).toEqual(["policy_forbids", { n: 5 }]);

  server.tools[0].description = "Changed";
  server.tellAll({ method: "notifications/tools/list_changed" });
  await expect.poll(() => use("work", { n: 1 })).toBe("definition_changed");
  const asked = { chain: ["user", "specialist", "later"], operation: "work", input: { n: 1 } };
  expect((await own.apiAs("lead", "POST", "policies/explain", asked)).body.hops[1].rule).toBe("definition_changed");
}, 60_000);

/** Real policies and the real engine, with an empty directory. */
function judge(text) {
  const set = compile([{ name: "rules.cedar", text }]);
  expect(set.faults).toBeUndefined();
  const sql = { shared: async (table) => (table === "policies" ? set : undefined), one: async () => undefined };
  const [by, target] = [
    ["agent", "a"],
    ["resource", "billing"],
  ].map(([kind, id]) => ({ kind, id, labels: [] }));
  const access = { by, target, chain: ["user", "a"], depth: 1, scope: ["billing:refund"] };
  const operation = (name, scope = `billing:${name}`) => ({ resource: "billing", name, scope });
  return {
    set,
    may: (...named) => mayCall(sql, access, operation(...named)),
    rule: async (given, name = "refund") => (await evaluateCall(sql, access, operation(name), given)).rule ?? "allowed",
  };
}

test.each(["<", "<=", ">", ">=", "==", "!="])("%s agrees with the real numbers", async (operator) => {
  const holds = new Function("a", "b", `return a ${operator} b`);
  const [plain, sum] = ["context.input.a OP 500", 'context.input.a * 3 - context.input.b OP decimal("-0.3")'].map(
    (text) => judge(on("refund", text.replace("OP", operator))),
  );
  const near = fc.oneof(
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    fc.double({ min: 499, max: 501, noNaN: true }),
  );
  const tenths = fc.integer({ min: -4, max: 4 });
  await fc.assert(
    fc.asyncProperty(fc.oneof(near, fc.constantFrom(500, 500.00000000000006)), tenths, tenths, async (x, a, b) => {
      expect(await plain.rule({ a: x })).toBe(holds(x, 500) ? "policy_forbids" : "allowed");
      expect(await sum.rule({ a: a / 10, b: `${b / 10}` })).toBe(holds(a * 3 - b, -3) ? "policy_forbids" : "allowed");
    }),
    { seed: 17, numRuns: 300 },
  );
});

test.each([
  ['context.input.id == "A b"', { id: "A b" }, { id: "c" }, { id: ["A b"] }],
  ["context.input.dryRun != true", { dryRun: "false" }, { dryRun: true }, { dryRun: 1 }],
  ["context.input has dryRun", { dryRun: false }, {}, { dry_run: true }],
  ["context has input.to.bank", { to: { bank: 1 } }, {}, { to: null }],
  ['context.input.to["e-mail"] like "*@x"', { to: { "e-mail": "a@x" } }, { to: { "e-mail": "\ud800" } }, { to: "a@x" }],
  ['context.input.scope.contains("a")', { scope: "a" }, { scope: ["b"] }, { scope: "b,a" }],
  ['!["a"].containsAll(context.input.tags)', { tags: ["a", "b"] }, { tags: [] }, { tags: [null] }],
  ["[1, 2].contains(context.input.n)", { n: "2" }, { n: 3 }, { n: 1.5 }],
  ["context.input.n > context.depth", { n: 2 }, { n: 1 }, { n: 1.5 }],
  ["context.input.tags.isEmpty()", { tags: [] }, { tags: [{}] }, { tags: {} }],
  ["context.input.from == context.input.to", { from: 7, to: "7" }, { from: "a", to: "b" }, { from: "a", to: ["a"] }],
  ["context.input.owner != context.root.id", { owner: "x" }, { owner: "user" }, { owner: "x".repeat(1_100_000) }],
  ['context.input.n.greaterThan(decimal("99.99"))', { n: 99.990001 }, { n: 99.99 }, { n: true }],
  ["if context.input.all then true else context.input.n > 1", { all: true }, { all: false, n: 1 }, { all: false }],
])("%s forbids, allows, and refuses what it cannot read", async (condition, ...inputs) => {
  const { rule } = judge(on("refund", condition));
  expect(await Promise.all(inputs.map((given) => rule(given)))).toEqual(["policy_forbids", "allowed", "invalid_input"]);
});

test("only what policies read reaches the engine, and an operation that none names is evaluated once", async () => {
  const { set, rule } = judge(on("refund", "context.input.cost > 7"));
  const [asked, { evaluate }] = [[], set];
  set.evaluate = (request) => asked.push(request.action.id) && evaluate(request);
  await rule({ cost: 9 }, "quote");
  for (const cost of [1, 2, 3]) await rule({ cost, note: `${cost}` });
  expect(asked).toEqual(["access", "billing/refund"]);
});

test("an operation may be called unless policy forbids it whatever its input", async () => {
  const { may } = judge(`${on("never", "context.depth > 0 || context.input.a > 1", "")}
    ${on("some", "context.input.a > 1", "")} ${on("gated", "true", '@approval("finance")')}
    forbid (principal, action, resource) when { context.scope.contains("billing:files:secret") };`);
  const answers = [
    may("never"),
    may("some"),
    may("gated"),
    may("file", "billing:files:{p*}"),
    may("one", "billing:files:secret"),
  ];
  expect(await Promise.all(answers)).toEqual([false, true, true, true, false]);
});
