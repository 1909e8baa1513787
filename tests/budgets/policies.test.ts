import fc from "fast-check";
import { expect, test } from "vitest";
import { amountOf, ONE } from "../../src/authority/budget.ts";
import { compile } from "../../src/hub/domain/policy/compile.ts";
import { caller } from "../gateway/caller.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { shop } from "./scene.ts";

const mock = await mockAgent();
const agents = ["orchestrator", "specialist", "payer"].map((id) => ({
  id,
  url: mock.url,
  scope: ["*"],
  delegatesTo: ["*"],
}));
const hub = await shop({ agents, budgets: { other: [{ unit: "usd", limit: 7, per: "1d" }] } });
const forbid = (action, condition) => `forbid (principal, action == Action::"${action}", resource) ${condition};`;
const low = (bound) => `when { context.budget has usd && context.budget.usd < ${bound} }`;
const explain = async (more) =>
  (await hub.apiAs("lead", "POST", "policies/explain", { chain: ["user", "orchestrator"], ...more })).body.outcome;

test("a handoff's policy reads what the delegate would have", async () => {
  await hub.use(forbid("delegate", "unless { context has budget.usd && context.budget.usd <= 100 }"));
  expect((await hub.start()).rule).toBe("policy_forbids");
  expect((await hub.start({ usd: "100.000000000000000000000000000001" })).rule).toBe("policy_forbids");
  expect(await (await hub.start({ usd: 100 })).hand("specialist")).toHaveProperty("id");
  expect(await hub.start(undefined, "orchestrator", "other")).toHaveProperty("id");
  const asked = [{}, { budget: { usd: 101 } }, { budget: { usd: 5 } }, { chain: ["other", "orchestrator"] }];
  expect(await Promise.all(asked.map(explain))).toEqual(["deny", "deny", "allow", "allow"]);
});

test("a handoff at a gate is judged by the same amounts when it is approved", async () => {
  const none = "when { context.budget has handoffs && context.budget.handoffs < 1 }";
  await hub.use(
    `${forbid("delegate", none)} @approval("finance") forbid (principal, action, resource == Agent::"payer");`,
  );
  const root = await hub.start({ handoffs: 2 });
  await root.hand("payer", undefined, { intent: "the last but one" });
  expect((await hub.decide((await hub.pending("the last but one")).id, "lead")).body.status).toBe("approved");
  expect((await root.hand("specialist")).rule).toBe("policy_forbids");
});

test("calls and tokens are judged anew as the budget shrinks", async () => {
  await hub.use(forbid("access", low('decimal("0.5")')));
  const root = await hub.start({ usd: 1 });
  const token = async () => (await hub.exchange(root.token, { audience: "billing", client: "orchestrator" })).body.rule;
  const rules = [await token()];
  for (const amount of [0.4, 0.1, 0.00001, 0]) rules.push((await root.call("refund", { amount })).rule);
  rules.push(await token());
  expect(rules).toEqual([undefined, undefined, undefined, undefined, "policy_forbids", "policy_forbids"]);
  expect((await (await hub.start()).call("read")).status).toBe(200);
});

test("an argument can be compared with what is left", async () => {
  await hub.use(forbid("billing/refund", low("context.input.amount * 2")));
  const root = await hub.start({ usd: 0.6 });
  const refund = async (task, amount) => (await task.call("refund", { amount })).status;
  expect([await refund(root, 0.31), await refund(root, 0.3), await refund(root, 0.3)]).toEqual([403, 200, 403]);
  expect(await refund(await hub.start(), 900)).toBe(200);
});

test("a unit may have the name of something that every object has", async () => {
  await hub.use(forbid("delegate", "when { context.budget has constructor }"));
  expect([await explain({}), await explain({ budget: { constructor: 1 } })]).toEqual(["allow", "deny"]);
});

test("remembered answers are those of exact arithmetic, at any size", async () => {
  const condition = `context.budget has usd && context.budget has fee && context.budget.usd * 3 - context.budget.fee`;
  await hub.use(forbid("delegate", `when { ${condition} != 1 && ${condition} > decimal("0.3") }`));
  const amount = fc.constantFrom("0", "0.1", "0.2", "0.3", "0.4", "1", "2", `0.1${"0".repeat(28)}1`, "9".repeat(30));
  const property = fc.asyncProperty(amount, amount, async (usd, fee) => {
    const value = amountOf(usd) * 3n - amountOf(fee);
    expect(await explain({ budget: { usd, fee } })).toBe(value !== ONE && value > amountOf("0.3") ? "deny" : "allow");
  });
  await fc.assert(property, { seed: 20, numRuns: 60 });
});

test.each([
  ["context.budget.usd < 5", "optional attribute"],
  ["context.budget has USD", "lower-case"],
  ["context.budget == {}", "cannot be used like this"],
  ["context.budget has usd && context.budget.usd < context.depth", "cannot be used like this"],
  ["context.budget has usd && [1].contains(context.budget.usd)", "cannot be used like this"],
  ["context.budget has usd && context.budget.usd < 9007199254740993", "at most"],
  ["{ all: context }.all.budget has usd", "nothing in between"],
])("%s does not validate", (condition, cause) => {
  const { faults } = compile([{ name: "a.cedar", text: forbid("delegate", `when { ${condition} }`) }]);
  expect(faults).toEqual([expect.stringContaining(cause)]);
});

test("only the requests that such a policy applies to read the budget", () => {
  const set = compile([{ name: "a.cedar", text: forbid("access", low(1)) + forbid("delegate", "") }]);
  const party = (type) => ({ uid: { type, id: "a" }, parents: [] });
  expect(set.select("delegate", party("User"), party("Agent")).budget).toBeUndefined();
  expect(set.select("access", party("Agent"), party("Resource"))).toMatchObject({
    budget: { units: new Set(["usd"]) },
    readsHistory: false,
  });
});

test("a further message is judged by what its task has left", async () => {
  await hub.use(forbid("delegate", low(1)));
  const [job, gateway] = [
    mock.job((task) => task.status("input-required", "Which?")),
    caller(hub, "payer", await hub.login("user")),
  ];
  const { task } = (await gateway.send(job.message({ metadata: { "legate/budget": { usd: 1 } } }))).result;
  const path = `delegations/${task.metadata["legate/delegation"]}/usage`;
  await hub.apiAs("payer", "POST", path, { usage: { usd: 0.01 } });
  const refused = await gateway.send(job.message({ taskId: task.id }));
  expect(JSON.stringify(refused)).toContain("policy_forbids");
});
