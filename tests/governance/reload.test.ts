import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadConfig, startHub } from "legate/hub";
import { beforeAll, expect, test } from "vitest";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { tempFolder } from "../support/databases.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { onAgent } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";

const lead = { id: "lead", groups: ["admin"], scope: ["*"], apiKey: secretOf("lead") };
const agent = (id, more = {}) => ({ id, scope: ["notes:*"], ...more });

async function served(adjust = (settings) => settings) {
  const [folder, url] = [tempFolder(), `http://127.0.0.1:${await freePort()}`];
  mkdirSync(join(folder, "policies"));
  function write(settings, policy = "") {
    const config = { url, log: "silent", policies: "policies", users: [lead], ...settings };
    writeFileSync(join(folder, "legate.yaml"), JSON.stringify(config));
    writeFileSync(join(folder, "policies/rules.cedar"), policy);
  }
  write({ agents: [agent("kept"), agent("narrowed"), agent("dropped")] });
  const hub = closeAfter(await startHub(adjust(loadConfig(join(folder, "legate.yaml")))));
  const admin = new HubLink({ hub: url, id: "lead", secret: lead.apiKey });
  const state = async () => [
    (await admin.api("GET", "agents")).items.map(({ id, scope, disabled }) => [id, scope, disabled]),
    (await admin.api("GET", "policies")).digest,
  ];
  return { hub, admin, write, state, url };
}

let scene;
beforeAll(async () => {
  scene = await served();
});

test("a reload applies the file's principals with the policies, and says what it did", async () => {
  const { hub, admin, write } = scene;
  await admin.api("PATCH", "agents/kept", { disabled: true });
  const agents = [agent("kept"), agent("narrowed", { scope: ["notes:read"] }), agent("new")];
  write({ agents, tokens: { ttl: "1m" } }, onAgent("new"));
  expect(await admin.api("POST", "policies/reload")).toMatchObject({
    policiesChanged: true,
    principals: { added: ["new"], changed: ["narrowed"], removed: ["dropped"], keptDisabled: ["kept"] },
    needsRestart: ["tokens"],
  });
  const { hops } = await admin.api("POST", "policies/explain", { chain: ["lead", "new"] });
  expect(hops[0].rule).toBe("policy_forbids");
  write({ agents }, onAgent("new"));
  expect(await hub.reload()).toMatchObject({ policiesChanged: false, principals: { changed: [] }, needsRestart: [] });
});

test.each([
  ["a bad policy", { agents: [agent("more")] }, "forbid (;", "policy_error", "rules.cedar:1"],
  ["a bad config", { agents: [agent("more", { scopes: [] })] }, "", "config_error", "legate.yaml:1: agents[0].scopes"],
  [
    "a clash with the store",
    { agents: [agent("more")], resources: [{ id: "dropped" }] },
    "",
    "config_error",
    "kind agent",
  ],
  [
    "a workload whose issuer needs a restart",
    {
      workloadIssuers: [{ id: "cluster", issuer: "https://cluster.example", jwks: "keys.json" }],
      agents: [agent("more", { workload: { issuer: "cluster", subject: "system:serviceaccount:agents:more" } })],
    },
    "",
    "config_error",
    "agents[0].workload: this node was started without the issuer cluster",
  ],
])("%s changes nothing", async (_, settings, policy, code, message) => {
  const { hub, admin, write, state } = scene;
  const before = await state();
  write(settings, policy);
  await expect(admin.api("POST", "policies/reload")).rejects.toMatchObject({ code });
  await expect(hub.reload()).rejects.toThrow(message);
  expect(await state()).toEqual(before);
});

test("a changed or removed workload issuer is said to need a restart", async () => {
  const cluster = { id: "cluster", issuer: "https://cluster.example", jwks: "/no/such/keys.json" };
  const { hub, url } = await served((settings) => Object.assign(settings, { workloadIssuers: [cluster] }));
  const needsRestart = async (workloadIssuers) =>
    (await hub.reload({ url, users: [lead], workloadIssuers })).needsRestart;
  expect(await needsRestart([cluster])).not.toContain("workloadIssuers");
  expect(await needsRestart([{ ...cluster, issuer: "https://other.example" }])).toContain("workloadIssuers");
  expect(await needsRestart([])).toContain("workloadIssuers");
});

test("a file that leaves no admin is warned of, and the file is the way back", async () => {
  const { hub, write, url } = scene;
  write({ users: [{ ...lead, disabled: true }] });
  expect((await hub.reload()).warnings).toEqual([expect.stringMatching("no enabled admin")]);
  write({});
  await hub.reload();
  const admin = new HubLink({ hub: url, id: "lead", secret: lead.apiKey });
  expect((await admin.api("GET", "users/lead")).disabled).toBe(false);
});

test("settings that a program has changed are not replaced by the file's, but by those that it passes", async () => {
  const { hub, state, url } = await served((settings) => Object.assign(settings, { agents: [agent("own")] }));
  expect((await hub.reload()).principals).toBeNull();
  expect((await state())[0]).toEqual([["own", ["notes:*"], false]]);
  expect((await hub.reload({ url, users: [lead] })).principals).toMatchObject({ removed: ["own"] });
});

test("the watch follows the policy folder that a reload names", async () => {
  const watchPolicies = { interval: "10ms", settle: "1h" };
  const { hub, admin, url } = await served((settings) => ({ ...settings, watchPolicies }));
  const policies = tempFolder();
  await hub.reload({ url, users: [lead], agents: [agent("kept")], policies, watchPolicies });
  writeFileSync(join(policies, "rules.cedar"), onAgent("kept"));
  await expect.poll(async () => (await admin.api("GET", "policies")).items).toHaveLength(1);
});

test("a reload refuses a mistyped unit, and warns of one that nothing charges", async () => {
  const { admin, write } = await served();
  const limited = (unit) => write({ agents: [agent("kept", { budgets: [{ unit, limit: 5, per: "1d" }] })] });
  limited("cals");
  await expect(admin.api("POST", "policies/reload")).rejects.toThrow("but the hub counts calls");
  limited("dollars");
  const { warnings } = await admin.api("POST", "policies/reload");
  expect(warnings).toEqual([expect.stringContaining("No operation charges dollars")]);
});
