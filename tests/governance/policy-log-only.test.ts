import { beforeAll, expect, test } from "vitest";
import { scene } from "../access/scene.ts";
import { caller } from "../gateway/caller.ts";
import { legate, signedIn } from "../support/cli.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { mockApi, toolHub } from "../tools/support.ts";

let hub, policies;
beforeAll(async () => {
  const input = { type: "object", properties: { amount: { type: "number" } } };
  const billing = { id: "billing", protocol: "http", url: (await mockApi()).url, scope: ["billing:*"] };
  policies = policyFolder();
  const resources = [
    { ...billing, operations: { pay: { route: "POST /pay", input } } },
    { id: "repos", scope: ["repos:*"], acceptsHandoff: true },
  ];
  hub = governed(await toolHub(resources, { policies, calls: { hold: "0s" } }), policies);
});

const trial = (id, more = "", condition = "") => onAgent("specialist", `@id("${id}") @logOnly ${more}`, condition);
const OVERFLOWS = "when { context.depth + 9223372036854775807 > 0 }";
const hand = async (fields = {}) => hub.delegate(await hub.login("user"), "specialist", { scope: "x:y", ...fields });
const last = async (type) => (await hub.entries()).findLast((entry) => entry.type === type).data;
const search = async (id) => (await hub.apiAs("lead", "GET", `entries?logOnly=${id}`)).body.items;

test("a forbid, a gate, a permit and a policy that fails change nothing, and are on the entry", async () => {
  const permit = "@logOnly permit (principal, action, resource);";
  await hub.use(
    trial("f", "", OVERFLOWS) +
      trial("d") +
      trial("g", '@approval("finance")') +
      trial("no", "", "when { false }") +
      permit,
  );
  // The second is answered from memory.
  for (const _ of [1, 2]) {
    expect((await hand()).status).toBe(200);
    expect(await last("delegation.opened")).toMatchObject({
      status: "active",
      policies: ["base"],
      logOnly: [
        { policy: "f", would: "fail" },
        { policy: "d", would: "deny" },
        { policy: "g", would: "wait" },
      ],
    });
  }
  expect((await Promise.all(["g", "*", "no", "G"].map(search))).map(({ length }) => length)).toEqual([2, 2, 0, 0]);
  expect(await (await fetch(`${hub.url}/metrics`)).text()).toContain('legate_log_only_total{would="wait"} 2\n');

  const env = signedIn(hub.as("lead"));
  const [checked, listed, explained, queried] = await Promise.all(
    [
      ["policy", "check", policies],
      ["policy", "list"],
      ["policy", "explain", "user", "specialist"],
      ["audit", "query", "--log-only", "d"],
    ].map((args) => legate(args, { env })),
  );
  for (const { stdout } of [checked, listed])
    expect(stdout).toMatch(/log only: would forbid\ng .*log only: would need/);
  expect(explained).toMatchObject({ code: 0, stdout: expect.stringMatching(/allow.*log only +d would forbid it/s) });
  expect(JSON.parse(queried.stdout)).toHaveLength(2);
});

test("no remembered answer outlasts the annotation, and a start enforces a policy under its own id", async () => {
  const enforced = onAgent("specialist", '@id("d")');
  for (const [text, status] of [
    [enforced, 400],
    [trial("d"), 200],
    [enforced, 400],
    [trial("d"), 200],
  ]) {
    await hub.use(text);
    expect((await hand()).status === 200).toBe(status === 200);
  }
  await hub.restart({ policies: policyFolder(enforced) });
  expect((await hub.apiAs("lead", "GET", "policies")).body.items.map(({ id, logOnly }) => [id, logOnly])).toEqual([
    ["d", undefined],
  ]);
  await hub.restart({ policies }, { reload: true });
});

test("the texts that a log-only policy names do not reach an enforced one, and a refusal records both", async () => {
  const exact = onAgent("specialist", '@id("exact")', "unless { context.scope == context.exactScope }");
  await hub.use(exact + trial("named", "", 'when { context.scope.contains("x:y") }'));
  expect((await hand({ scope: "x:*" })).status).toBe(200);
  expect((await last("delegation.opened")).logOnly).toEqual([{ policy: "named", would: "deny" }]);
  await hub.use(onAgent("specialist", '@id("real")') + trial("tried"));
  await hand();
  expect(await last("delegation.refused")).toMatchObject({ policies: ["real"], logOnly: [{ policy: "tried" }] });
});

test("a call runs whatever a log-only policy makes of its arguments", async () => {
  const onPay = (annotations, limit) =>
    `${annotations} forbid (principal, action == Action::"billing/pay", resource) when { context.input.amount > ${limit} };`;
  await hub.use(onPay('@id("large") @logOnly', 100));
  const { token } = await hub.task("billing:*");
  async function pay(input) {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    return (await fetch(`${hub.url}/resources/billing/pay`, { method: "POST", headers, body: JSON.stringify(input) }))
      .ok;
  }
  for (const [input, would] of [[{ amount: 500 }, "deny"], [{ amount: 5 }], [{ amount: 101 }, "deny"], [{}, "fail"]]) {
    expect(await pay(input)).toBe(true);
    expect((await last("call.started")).logOnly).toEqual(would && [{ policy: "large", would }]);
  }
  await hub.use(onPay('@id("large") @logOnly', 100) + onPay('@id("gate") @approval("finance")', 200));
  expect(await pay({ amount: 500 })).toBe(false);
  expect(await last("approval.requested")).toMatchObject({
    gates: [{ policy: "gate" }],
    logOnly: [{ policy: "large" }],
  });
});

test("a resource stays in a token's audience, and is named", async () => {
  await hub.use('@id("r") @logOnly forbid (principal, action == Action::"access", resource == Resource::"repos");');
  const { body } = await hand({ scope: "repos:read" });
  expect(await last("delegation.opened")).toMatchObject({
    resources: ["repos"],
    logOnly: [{ policy: "r", resource: "repos" }],
  });
  expect((await hub.exchange(body.access_token, { client: "specialist", audience: "repos" })).status).toBe(200);
  expect((await last("token.issued")).logOnly).toEqual([{ policy: "r", would: "deny" }]);
});

test("a further message is sent, and what would have stopped it is journaled", async () => {
  const gateway = await scene();
  const user = await gateway.login("user");
  const task = await gateway.asking(user, "worker");
  await gateway.use(onAgent("worker", '@id("w") @logOnly'));
  const message = { messageId: "second", role: "ROLE_USER", taskId: task.id, parts: [{ text: "That" }] };
  expect((await caller(gateway, "worker", user).send(message)).error).toBeUndefined();
  expect((await gateway.apiAs("lead", "GET", "entries?logOnly=w")).body.items).toMatchObject([
    { type: "policy.logged", delegation: task.delegation },
  ]);
});

test.each(["@logonly", "@log_only", "@logOnyl", "@dryRun", '@logOnly("false")', '@aproval("finance")'])(
  "%s is refused",
  async (slip) => {
    const { status, body } = await hub.reload(onAgent("specialist", slip));
    expect([status, body.detail]).toEqual([422, expect.stringMatching(/rules.cedar:1: .*(write @|takes no value)/)]);
  },
);

test("too many log-only policies are refused", async () => {
  const many = Array.from({ length: 33 }, (_, n) => trial(`t${n}`)).join("");
  expect((await hub.reload(many)).body.detail).toContain("more than 32 policies are marked @logOnly");
});
