// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the config file's own syntax
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { decodeJwt, exportJWK, generateKeyPair } from "jose";
import { loadConfig, startHub } from "legate/hub";
import { beforeAll, describe, expect, test } from "vitest";
import { LEGATE_EXTENSION } from "../../src/a2a/extension.ts";
import { loadPolicies } from "../../src/hub/maintenance/policy-check.ts";
import { caller } from "../gateway/caller.ts";
import { renew } from "../hub/flow.ts";
import { legate } from "../support/cli.ts";
import { onEachDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { example, governed, onAgent, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";

const ALL = "forbid (principal, action, resource)";
const load = (text) => loadPolicies(policyFolder(text));

describe("validation", () => {
  // biome-ignore format: a table
  test.each([
    [`${ALL} when {\n  1 +\n};`, "5: "],
    [`${ALL}\nwhen { context.dept > 2 };`, "4: .*dept"],
    [`${ALL}\nwhen { context.depth == "2" };`, "4: "],
    ['forbid (principal, action == Action::"deploy", resource);', "3: .*deploy"],
    [`@approval("a") permit (principal, action, resource);`, "3: @approval belongs on a forbid"],
    [`@approval ${ALL};`, "3: write @approval"],
    [`@approval("a") @quorum("0") ${ALL};`, "3: @quorum must be"],
    [`@approval("a") @deadline("soon") ${ALL};`, "3: @deadline must be"],
    [`@quorum("2") ${ALL};`, "3: @quorum and @deadline need @approval"],
    [`@id("a") ${ALL};\n@id("a") ${ALL};`, "4: the id a is taken"],
    [`@id("base") ${ALL};`, "3: the id base is taken"],
    [`\u001b[32m${ALL};`, "3: take out the terminal's colour codes"],
    ["```cedar\n```", "3: take out the Markdown fence"],
    [`@id("#“1”") ${ALL}; // # “2”\n# why`, "4: a comment starts with //"],
    ["forbid (principal, action, resource == Agent::“a”);", "3: use straight double quotes"],
    ["forbid (principal == ?principal, action, resource);", "3: .*template"],
    [`${ALL} when { ${"(".repeat(5000)}true${")".repeat(5000)} };`, "3: a policy nests"],
    [`${ALL} when { context${'["a"]'.repeat(20_000)} };`, "3: a policy nests"],
    [`${ALL}${" when{true}".repeat(20_000)};`, "3: a policy nests"],
    [`${ALL} unless { context.skills.contains("read") };`, "3: a caller could pass this"],
    [`${ALL} when { context.depth > 1 && !["a"].containsAny(context.scope) };`, "3: a caller could pass this"],
  ])("fault %# names its file and line", async (text, fault) => {
    expect((await load(`// é…é…é…é…é…é…é…é…é…é…é…é…é…é…;\n\n${text}`)).faults[0]).toMatch(new RegExp(`^rules.cedar:${fault}`));
  });

  const text = example("deploys") + example("eu");
  test.each([
    ["a byte order mark", `\ufeff${text}`],
    ["CRLF", text.replaceAll("\n", "\r\n")],
    ["CR", text.replaceAll("\n", "\r")],
    ["UTF-16LE", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["UTF-16BE", Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
  ])("%s makes no difference", async (_, saved) =>
    expect((await load(saved)).set.policies).toEqual((await load(text)).set.policies),
  );

  test("comments and text in quotes hide no policy, and hold none", async () => {
    const { set } = await load(`// a\u2028 ${ALL}; "\n@id("a;//") ${ALL};\n@id("b") ${ALL}; // "`);
    expect(set.policies.map(({ id, line }) => [id, line])).toEqual([
      ["a;//", 2],
      ["b", 3],
    ]);
  });

  test("what would be missed in silence is named", async () => {
    expect((await load(`permit (principal, action, resource);\n@owner("a") ${ALL};`)).set.warnings).toEqual([
      expect.stringMatching("rules.cedar:1: a permit changes nothing"),
      expect.stringMatching("rules.cedar:2: @owner means nothing"),
    ]);
    const folder = policyFolder();
    expect((await loadPolicies(join(folder, "none"))).faults[0]).toMatch("no such folder");
    writeFileSync(join(folder, "more.cedar.txt"), "");
    expect((await loadPolicies(folder)).faults[0]).toMatch("must end in .cedar");
  });

  test("a bad file stops the start", async () => {
    await expect(testHub({ policies: policyFolder("\nforbid (;") })).rejects.toThrow("rules.cedar:2: ");
  });

  test("the sample config starts, with its policy in force", async () => {
    const [folder, port] = [tempFolder(), await freePort()];
    const sample = readFileSync(new URL("../hub/sample.yaml", import.meta.url), "utf8");
    writeFileSync(
      join(folder, "legate.yaml"),
      `${sample.replaceAll("7420", `${port}`).replace(/742[1-3]/g, `${await freePort()}`)}log: silent\n`,
    );
    mkdirSync(join(folder, "policies"));
    writeFileSync(
      join(folder, "policies/a.cedar"),
      onAgent("orchestrator", '@id("deploys-need-security") @approval("security")\n'),
    );
    const env = {
      REQUESTER_KEY: "q-secret-0123456789",
      LEAD_KEY: "l-secret-0123456789",
      ORCHESTRATOR_SECRET: "o-secret-0123456789",
      SPECIALIST_SECRET: "s-secret-0123456789",
      REPOS_SECRET: "r-secret-0123456789",
    };
    const { url } = closeAfter(await startHub(loadConfig(join(folder, "legate.yaml"), env)));
    const post = async (fields, headers?) =>
      (await fetch(`${url}/token`, { method: "POST", headers, body: new URLSearchParams(fields) })).json();
    const login = await post({
      grant_type: "client_credentials",
      client_id: "requester",
      client_secret: "q-secret-0123456789",
    });
    const asked = await post(
      { grant_type: "delegation", delegate_to: "orchestrator" },
      { authorization: `Bearer ${login.access_token}` },
    );
    expect(asked.error).toBe("authorization_pending");
  });
});

const SCOPE = ["payments:*", "docs:*"];
const skills = ["read", "wipe"].map((id) => ({ id, name: id, description: id, tags: [id] }));

async function policyHub(settings = {}) {
  const folder = policyFolder();
  const mock = await mockAgent({ card: { skills } });
  const extensions = [{ uri: LEGATE_EXTENSION, params: { hub: "", skills: { read: {}, wipe: {} } } }];
  const agent = (id, more = {}) => ({ id, scope: ["*"], delegatesTo: ["*"], card: mock.card, ...more });
  const { agents: more = () => [], ...rest } = settings;
  const hub = await testHub({
    policies: folder,
    users: [
      { id: "user", scope: ["*"] },
      { id: "european", scope: SCOPE, groups: ["eu"] },
      { id: "lead", groups: ["admin", "leads", "security"] },
      { id: "second", groups: ["security"] },
    ],
    agents: [
      ...["a", "b", "planner", "implementer", "deployer"].map((id) => agent(id)),
      agent("c", { scope: ["docs:*"], labels: ["eu"], delegatesTo: ["a"] }),
      agent("own", { ownScope: ["docs:*"] }),
      agent("cardless", { card: undefined }),
      agent("library", { card: { ...mock.card, capabilities: { extensions } } }),
      ...(await more(agent, mock)),
    ],
    resources: [
      { id: "repos", scope: [...SCOPE, "code:*", "deploy:*"], acceptsHandoff: true },
      { id: "archive", scope: ["docs:*"], labels: ["eu"] },
      { id: "vault", scope: ["docs:*"] },
    ],
    ...rest,
  });
  // Listing adopts the cards.
  await hub.api(await hub.login("lead"), "GET", "agents");
  return Object.assign(governed(hub, folder), { mock });
}

onEachDatabase("policy", (engine) => {
  let hub;
  beforeAll(async () => {
    hub = await policyHub({ engine });
  });
  const ruleOf = async (...walk) => (await hub.walk(...walk)).rule;

  test("a forbid denies at both doors, and each decision records its policies", async () => {
    await hub.use(onAgent("b", '@id("no-b")'));
    const { digest } = (await hub.apiAs("user", "GET", "policies")).body;
    const { held, room } = await hub.walk(["user", "a"]);
    expect((await hub.delegate(held, "b")).body).toMatchObject({ error: "access_denied", rule: "policy_forbids" });
    expect((await hub.exchange(held, { audience: "b" })).body.error_description).toMatch("no-b");
    const job = hub.mock.job(completes);
    expect((await caller(hub, "b", held).send(job.message())).error.message).toMatch("no-b");
    expect(job.calls).toEqual([]);
    const decisions = (await hub.entries(room)).filter(({ type }) => type.startsWith("delegation."));
    expect(decisions.map(({ data }) => [data.policies, data.policySet])).toEqual(
      [["base"], ["no-b"], ["no-b"], ["no-b"]].map((policies) => [policies, digest]),
    );
  });

  test("a bad reload names the line and leaves the old set in force, and only an admin reloads", async () => {
    await hub.use(onAgent("b"));
    expect(await hub.reload("\n\nforbid (;")).toMatchObject({
      status: 422,
      body: { detail: expect.stringMatching("rules.cedar:3: ") },
    });
    expect(await ruleOf(["user", "b"])).toBe("policy_forbids");
    expect((await hub.entries()).map(({ type }) => type)).toContain("policies.refused");
    expect((await hub.apiAs("user", "POST", "policies/reload")).status).toBe(403);
    expect((await hub.apiAs("a", "GET", "policies")).status).toBe(403);
    await hub.use("");
    expect(await ruleOf(["user", "b"])).toBeUndefined();
  });

  test("a policy that errors refuses, even beside a gate", async () => {
    await hub.use(
      `@id("overflow") ${ALL} when { context.depth + 9223372036854775807 < 0 };${onAgent("a", '@approval("leads")')}`,
    );
    expect(await hub.walk(["user", "a"])).toMatchObject({
      rule: "policy_error",
      error_description: expect.stringMatching("overflow"),
    });
  });

  test("a resource's policy holds for held tokens, their renewal and handoff tokens", async () => {
    await hub.use("");
    const opened = await hub.walk(["user", "a", "b"]);
    await hub.apiAs("b", "POST", `delegations/${opened.delegation_id}/reports`, { event: "started", task: "t" });
    const access = (await hub.exchange(opened.held, { client: "b", audience: "repos" })).body;
    expect(decodeJwt(opened.access_token).aud).toEqual(["b", "repos"]);
    for (const rule of [
      'forbid (principal == Agent::"a",',
      '@approval("leads") forbid (principal == Agent::"b",',
      "forbid (principal,",
    ]) {
      await hub.use(`${rule} action == Action::"access", resource == Resource::"repos");`);
      expect(decodeJwt((await hub.walk(["user", "a", "b"])).access_token).aud).toBe("b");
      expect(decodeJwt((await renew(hub, opened, { client: "a" })).body.access_token).aud).toBe("b");
    }
    expect((await hub.exchange(opened.held, { client: "b", audience: "repos" })).body.rule).toBe("policy_forbids");
    expect((await renew(hub, access, { client: "b" })).body.rule).toBe("policy_forbids");
  });

  test("an unused handoff is judged again at each renewal", async () => {
    await hub.use("");
    const [unused, used] = [await hub.walk(["user", "a"]), await hub.walk(["user", "a"])];
    await hub.apiAs("a", "POST", `delegations/${used.delegation_id}/reports`, { event: "started", task: "t" });
    for (const [annotation, rule] of [
      ["", "policy_forbids"],
      ['@approval("leads")', "approval_needed"],
    ]) {
      await hub.use(onAgent("a", annotation));
      expect((await renew(hub, unused, { client: "user" })).body.rule).toBe(rule);
      expect((await renew(hub, used, { client: "user" })).status).toBe(200);
    }
  });

  test.each(['when { context.skills.contains("wipe") }', 'unless { ["read"].containsAll(context.skills) }'])(
    "a named skill counts only where it is enforced: %s",
    async (condition) => {
      await hub.use(`${ALL} ${condition};`);
      for (const id of ["a", "cardless"]) expect(await ruleOf(["user", id], { skill: "read" })).toBe("policy_forbids");
      for (const skill of [undefined, "wipe"])
        expect(await ruleOf(["user", "library"], { skill })).toBe("policy_forbids");
      expect(decodeJwt((await hub.walk(["user", "library"], { skill: "read" })).access_token).skill).toBe("read");
    },
  );

  test("payments.cedar: no wildcard gets a third hop", async () => {
    await hub.use(example("payments"));
    for (const scope of ["payments:send", "payments:*", "*", "*:send", "docs:a payments:a:b", undefined])
      expect(await ruleOf(["user", "a", "b", "planner"], { scope })).toBe("policy_forbids");
    expect(await ruleOf(["user", "a", "b", "planner"], { scope: "docs:*" })).toBeUndefined();
    expect(await ruleOf(["user", "a", "b"], { scope: "payments:send" })).toBeUndefined();
  });

  test("plan-first.cedar: only the planner's approved plan, and only for the request that it was made for", async () => {
    await hub.use(example("plan-first"));
    const { held, room } = await hub.walk(["user", "a"]);
    const implement = async (token = held, fields = {}) => (await hub.delegate(token, "implementer", fields)).body.rule;
    async function plan(by, group, decision) {
      const { delegation_id } = (await hub.delegate(held, by)).body;
      const { id } = (await hub.apiAs(by, "POST", `delegations/${delegation_id}/approvals`, { action: "plan", group }))
        .body;
      expect(await implement()).toBe("policy_forbids");
      expect((await hub.decide(id, "lead", decision)).status).toBe(200);
    }
    const write = async (token) =>
      (await hub.exchange(token, { client: "a", audience: "repos", scope: "code:*" })).body.rule;
    expect(await write(held)).toBe("policy_forbids");
    await plan("own", "leads", "approve");
    await plan("planner", "security", "approve");
    await plan("planner", "leads", "deny");
    await plan("planner", "leads", "approve");
    expect([await implement(), await write(held)]).toEqual([undefined, undefined]);
    const later = (await hub.walk(["user", "a"], { room })).held;
    expect([await implement(later), await write(later)]).toEqual(["policy_forbids", "policy_forbids"]);
    expect(await implement(await hub.login("user"), { room })).toBe("policy_forbids");
    expect(await implement((await hub.walk(["user", "a"])).held, { room })).toBe("unknown_room");
    expect(await implement(await hub.login("european"), { room })).toBe("unknown_room");
    // A delegate that sheds its user has no place in the room to start work from.
    expect(await implement(await hub.login("own"), { room })).toBe("unknown_room");
    expect(await implement(await hub.login("a"), { room })).toBe("no_common_scope");
  });

  test("history counts completed tasks, by room or by tree", async () => {
    await hub.use(
      onAgent("b", "", 'unless { context.room.completed.contains("planner") }') +
        onAgent("c", "", 'unless { context.tree.completed.contains("planner") }'),
    );
    const { held, room } = await hub.walk(["user", "a"]);
    const rules = (token, fields?) =>
      Promise.all(["b", "c"].map(async (id) => (await hub.delegate(token, id, fields)).body.rule));
    await caller(hub, "planner", held).send(hub.mock.job((task) => task.status("failed")).message());
    expect(await rules(held)).toEqual(["policy_forbids", "policy_forbids"]);
    await caller(hub, "planner", held).send(hub.mock.job(completes).message());
    expect(await rules(held)).toEqual([undefined, undefined]);
    expect(await rules(await hub.login("user"), { room })).toEqual([undefined, "policy_forbids"]);
  });

  test("deploys.cedar: two of security, within four hours", async () => {
    await hub.use(example("deploys"));
    const { approval_id, expires_in } = await hub.walk(["user", "deployer"]);
    expect(Math.round(expires_in / 3600)).toBe(4);
    expect((await hub.decide(approval_id, "lead")).body.status).toBe("pending");
    expect((await hub.decide(approval_id, "second")).body.status).toBe("approved");
    const deploy = async (client, { held }, scope) =>
      (await hub.exchange(held, { client, audience: "repos", scope })).body.rule;
    const approved = await hub.walk(["user", "deployer"]);
    expect(await deploy("deployer", approved, "deploy:prod")).toBeUndefined();
    expect((await hub.walk(["user", "deployer"])).error).toBe("authorization_pending");
    // Nobody goes round the gate, with a token of their own or with a handoff's.
    const other = await hub.walk(["user", "a"]);
    for (const scope of ["deploy:prod", "deploy:*", undefined])
      expect(await deploy("a", other, scope)).toBe("policy_forbids");
    expect(await deploy("a", other, "docs:a")).toBeUndefined();
    expect(decodeJwt((await hub.walk(["user", "a", "b"])).access_token).aud).toBe("b");
  });
});

test("eu.cedar: both the label and a valid signature", async () => {
  const hub = await policyHub({
    async agents(agent, mock) {
      const cwd = tempFolder();
      const key = {
        ...(await exportJWK((await generateKeyPair("ES256", { extractable: true })).privateKey)),
        kid: "k",
      };
      writeFileSync(join(cwd, "key.json"), JSON.stringify(key));
      writeFileSync(join(cwd, "card.json"), JSON.stringify(mock.card));
      const card = JSON.parse((await legate(["card", "sign", "card.json", "--key", "key.json"], { cwd })).stdout);
      const { d: _, ...publicKey } = key;
      const signed = { card, cardKeys: [publicKey] };
      return [agent("signed", signed), agent("signed-eu", { ...signed, labels: ["eu"] })];
    },
  });
  await hub.use(example("eu"));
  for (const chain of [["c"], ["signed"], ["signed-eu", "a"]])
    expect((await hub.walk(["european", ...chain])).rule).toBe("policy_forbids");
  for (const chain of [
    ["european", "signed-eu"],
    ["user", "a"],
  ])
    expect((await hub.walk(chain)).held).toBeDefined();
  const { held } = await hub.walk(["european", "signed-eu"]);
  const reach = async (audience) => (await hub.exchange(held, { client: "signed-eu", audience })).body.rule;
  expect([await reach("vault"), await reach("archive")]).toEqual(["policy_forbids", undefined]);
});

test("each shipped example has a test above", () => {
  expect(readdirSync(new URL("../../examples/policies", import.meta.url)).sort()).toEqual([
    "deploys.cedar",
    "eu.cedar",
    "large-refunds.cedar", // In tests/tools/input.test.ts.
    "payments.cedar",
    "plan-first.cedar",
  ]);
});

onEachDatabase("a runaway agent", (engine) => {
  test("is stopped by the limits on fan-out and on a tree, pending handoffs included", async () => {
    const hub = await policyHub({ engine, limits: { fanOut: 2, tree: 4 } });
    await hub.use(onAgent("c", '@approval("leads")'));
    const { held } = await hub.walk(["user", "a"]);
    const open = async (id = "b") => (await hub.delegate(held, id)).body;
    const close = ({ delegation_id }) => hub.api(held, "POST", `delegations/${delegation_id}/close`);
    const waiting = await open("c");
    const burst = await Promise.all([open(), open(), open()]);
    expect(burst.map(({ rule }) => rule).sort()).toEqual(["fan_out", "fan_out", undefined]);
    expect((await open("c")).approval_id).toBe(waiting.approval_id);
    await close(waiting);
    await close(await open());
    expect((await open()).rule).toBe("tree_too_large");
  });
});

test("explain agrees with the real decision, and changes nothing", async () => {
  const hub = await policyHub({ limits: { depth: 3 } });
  await hub.use(
    example("payments") +
      onAgent("planner", '@approval("leads")', 'when { context.chain.contains("a") }') +
      onAgent("b", "", 'when { principal in Group::"eu" }') +
      `@approval("leads") forbid (principal, action == Action::"access", resource == Resource::"vault") when { context.skills.contains("wipe") };`,
  );
  const explain = async (body, by = "lead") => hub.apiAs(by, "POST", "policies/explain", body);
  const suppositions = fc.record({
    root: fc.constantFrom("user", "european", "own"),
    agents: fc.array(fc.constantFrom("a", "b", "c", "planner", "library", "library"), { minLength: 1, maxLength: 4 }),
    resource: fc.constantFrom(undefined, "repos", "vault"),
    scope: fc.constantFrom(undefined, "docs:a", "payments:send", "*"),
    skill: fc.constantFrom(undefined, "read", "wipe"),
  });
  const seen = new Set();
  const agree = async ({ root, agents, resource, scope, skill }) => {
    const chain = [root, ...agents, ...(resource ? [resource] : [])];
    const { hops } = (await explain({ chain, scope, skill })).body;
    const said = hops.find(({ outcome }) => outcome !== "allow") ?? hops.at(-1);
    let real = await hub.walk([root, ...agents], { skill }, {}, { scope });
    if (resource && real.held)
      real = (await hub.exchange(real.held, { client: agents.at(-1), audience: resource, scope })).body;
    seen.add(said.outcome);
    expect(real).toMatchObject(
      { allow: { scope: said.scope.join(" ") }, wait: { error: "authorization_pending" }, deny: { rule: said.rule } }[
        said.outcome
      ],
    );
  };
  const examples = ["read", "wipe"].map((skill) => [
    { root: "user", agents: ["library"], resource: "vault", scope: undefined, skill },
  ]);
  await fc.assert(fc.asyncProperty(suppositions, agree), { numRuns: 50, examples });
  expect(seen.size).toBe(3);
  const before = (await hub.entries()).length;
  expect((await explain({ chain: ["user", "a", "planner"] }, "user")).body.outcome).toBe("wait");
  expect((await hub.entries()).slice(before).filter(({ type }) => !type.startsWith("card."))).toEqual([]);
  expect((await explain({ chain: ["european", "a"] }, "user")).status).toBe(403);
});
