import { createClient } from "legate/client";
import { beforeAll, expect, test, vi } from "vitest";
import { CALLBACK, clientOf, codeRequest, PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { stopped } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { onAgent } from "../support/policies.ts";
import { shop } from "./scene.ts";

const DAYS_90 = 90 * 86_400;
const refund = (amount) => (run) =>
  run.resource("billing").fetch("/refund", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ amount }),
  });

onEachDatabase("standing grants", (engine) => {
  let hub: Awaited<ReturnType<typeof shop>>;
  let client: ReturnType<typeof createClient>;
  let browser: ReturnType<typeof visitor>;
  const agent = (id, more?) => ({ id, scope: ["*"], delegatesTo: ["*"], redirectUris: [CALLBACK], ...more });
  const user = { id: "user", scope: ["*"], password: PASSWORD };
  const lead = { id: "lead", groups: ["admin", "finance"] };
  const agents = [agent("orchestrator"), agent("specialist")];
  beforeAll(async () => {
    const limits = { tree: 3, fanOut: 3 };
    hub = await shop({ engine, limits, delegations: { maxTtl: "90d" }, users: [user, lead], agents });
    client = createClient(hub.as("orchestrator"));
    browser = visitor(hub);
    await browser.signIn();
  });

  async function consent(options = {}) {
    const request = client.requestGrant({ scope: "billing:* read", ttl: DAYS_90, intent: "Refunds", ...options });
    return JSON.parse(JSON.stringify(await client.redeemGrant(request, await browser.answer(request.url))));
  }
  const start = async ({ refreshToken }, fields = {}, as = "orchestrator") =>
    (await hub.form("/token", { grant_type: "run", refresh_token: refreshToken, ...fields }, { client: as })).body;
  const listed = async () => (await hub.apiAs("user", "GET", "grants")).body.items[0];
  const view = async (id) => (await hub.apiAs("lead", "GET", `delegations/${id}`)).body;

  test("each run has its own room and tree, and is closed with its outcome", async () => {
    const grant = await consent();
    expect(grant).toMatchObject({ user: "user", scope: ["billing:*", "read"] });
    const later = createClient(hub.as("orchestrator"));
    const runs = [];
    for (let nth = 0; nth < 6; nth++)
      await later.run(grant, async (run) => {
        runs.push(run);
        for (const _ of [1, 2]) expect((await hub.delegate(await run.token(), "specialist")).status).toBe(200);
        expect((await hub.delegate(await run.token(), "specialist")).body.rule).toBe("tree_too_large");
      });
    expect(new Set(runs.map(({ room }) => room)).size).toBe(6);
    const done = { parent: null, chain: ["user", "orchestrator"], intent: "Refunds", status: "closed" };
    expect(await view(runs[0].delegation)).toMatchObject({ ...done, outcome: "completed" });
    await expect(refund(1)(runs[0])).rejects.toThrow("the run is over");

    const failing = (run) => Promise.reject(new Error(`no luck in run ${runs.push(run)}`));
    await expect(later.run(grant, failing, { intent: "Monday", scope: "read" })).rejects.toThrow("no luck");
    expect(await view(runs[6].delegation)).toMatchObject({ outcome: "failed", intent: "Monday", scope: ["read"] });
    expect(JSON.stringify(await hub.entries(runs[6].room))).toContain("no luck in run 7");
  });

  test("a mistyped unit in a grant's budgets is refused", async () => {
    await expect(consent({ budgets: [{ unit: "uds", limit: 10, per: "1d" }] })).rejects.toThrow("charges usd");
  });

  test("runs and the grant's own delegation share its budgets", async () => {
    const budgets = [
      { unit: "usd", limit: 10, per: "request" },
      { unit: "usd", limit: "25.5", per: "366d" },
    ];
    const grant = await consent({ scope: "*", budgets });
    await client.run(grant, async (run) => {
      await refund(10)(run);
      await expect(refund(1)(run)).rejects.toThrow("the grant's budget per request has 0 usd left");
    });
    await expect(client.run(grant, refund(3), { budget: { usd: 2 } })).rejects.toThrow("its limit of 2");
    expect((await start(grant, { budget: '{"usd":11}' })).rule).toBe("budget_exceeded");
    const renewal = { grant_type: "refresh_token", refresh_token: grant.refreshToken };
    const long = (await hub.form("/token", renewal, { client: "orchestrator" })).body;
    const [child, before] = [await hub.delegate(long.access_token, "specialist"), hub.billing.requests.length];
    const held = (await hub.exchange(child.body.access_token, { client: "specialist" })).body.access_token;
    const headers = { authorization: `Bearer ${held}`, "content-type": "application/json" };
    const pay = () => fetch(`${hub.url}/resources/billing/refund`, { method: "POST", headers, body: '{"amount":4}' });
    expect((await pay()).status).toBe(200);
    await Promise.allSettled([1, 2, 3].map(() => client.run(grant, refund(5))));
    expect([(await pay()).status, hub.billing.requests.length - before]).toEqual([403, 3]);
    expect((await listed()).budgets).toEqual([
      { unit: "usd", limit: 10, per: "request" },
      { unit: "usd", limit: 25.5, per: "366d", spent: 24, resetsAt: expect.any(String) },
    ]);
    expect((await view(long.delegation_id)).budget).toEqual({ usd: { limit: 10, spent: 4 } });
  });

  test("no run resets a budget for the whole grant, and each run is one handoff", async () => {
    const budgets = [
      { unit: "usd", limit: 5, per: "request" },
      { unit: "handoffs", limit: 3, per: "366d" },
    ];
    const grant = await consent({ scope: "*", budget: { usd: 12 }, budgets });
    for (const _ of [1, 2]) await client.run(grant, refund(5));
    await expect(client.run(grant, refund(5))).rejects.toThrow("2 usd left of its limit of 12");
    expect((await listed()).budgets.at(-1)).toEqual({ unit: "usd", limit: 12, per: "grant", spent: 10 });
    expect(await start(grant)).toMatchObject({ rule: "budget_exceeded", unit: "handoffs" });
  });

  test("the page shows the budgets, and an answer counts only for those that it showed", async () => {
    const budgets = ["request", "1d", "month", "90m"].map((per) => ({ unit: "usd", limit: 7.5, per }));
    const page = await browser.open(client.requestGrant({ budgets, budget: { calls: 9 } }).url);
    for (const words of ["in each run", "every day", "in each calendar month", "every 1 hour 30 minutes"])
      expect(page.text).toContain(`At most 7.5 usd ${words}`);
    expect(page.text).toContain("At most 9 calls in all");
    for (const name of ["budget", "budgets"]) {
      const query = new URLSearchParams(page.forms[0].hidden.query);
      query.delete(name);
      expect(await page.submit({ decision: "allow", query: String(query) })).toMatchObject({ location: null });
    }
  });

  test("a consent that is malformed, denied or not the one asked for gives no grant", async () => {
    const bad = client.requestGrant({ budgets: [{ unit: "usd", limit: -1, per: "1d" }] });
    const refused = client.redeemGrant(bad, (await browser.open(bad.url)).location);
    await expect(refused).rejects.toThrow("budgets.0.limit: must not be negative");
    const login = await codeRequest(await clientOf(hub), { budgets: "[]" });
    expect((await browser.open(login.url)).location).toContain("error=invalid_request");
    const request = client.requestGrant();
    const denied = client.redeemGrant(request, await browser.answer(request.url, "deny"));
    await expect(denied).rejects.toMatchObject({ code: "access_denied" });
    const callback = await browser.answer(request.url);
    await expect(client.redeemGrant(client.requestGrant(), callback)).rejects.toThrow("does not answer");
    await expect(client.redeemGrant(request, callback.replace("iss=", "iss=x"))).rejects.toThrow("does not answer");
  });

  test("a budget that would be lost on the way starts no run and asks for no consent", async () => {
    const grant = await consent();
    for (const budget of [{ usd: undefined }, new Map([["usd", 1]])]) {
      await expect(client.run(grant, () => "ran", { budget })).rejects.toThrow(/^budget (has|must)/);
      expect(() => client.requestGrant({ budget })).toThrow(/^budget (has|must)/);
    }
  });

  test("a run is within its grant, and needs that grant's refresh token and agent", async () => {
    const grant = await consent({ ttl: 600 });
    const run = await start(grant);
    expect((await view(run.delegation_id)).expiresAt).toBe((await listed()).expiresAt);
    expect((await start(grant, { scope: "other" })).rule).toBe("scope_too_wide");
    expect((await start(grant, { delegation_ttl: 601 })).rule).toBe("ttl_too_long");
    expect((await start(grant, {}, "specialist")).rule).toBe("wrong_client");
    expect((await start(grant, {}, "")).error).toBe("invalid_client");
    for (const fields of [{ room: run.room }, { lease: 5 }, { task: "a", lease: 0 }, { task: "a b" }])
      expect((await start(grant, fields)).error).toBe("invalid_request");
    const renewal = { grant_type: "refresh_token", refresh_token: grant.refreshToken, scope: "read" };
    const narrow = (await hub.form("/token", renewal, { client: "orchestrator" })).body;
    expect((await start({ refreshToken: narrow.refresh_token })).scope).toBe("read");
    const access = await hub.exchange(narrow.access_token, { client: "orchestrator", audience: "billing" });
    for (const refreshToken of [run.refresh_token, access.body.refresh_token, "nonsense"])
      expect((await start({ refreshToken })).error).toBe("invalid_grant");
  });

  test("a repeated start gets the same run, and runs that nobody closes end by themselves", async () => {
    const grant = await consent();
    const repeats = await Promise.all([1, 2, 3, 4].map(() => start(grant, { task: "monday", lease: 60 })));
    expect(new Set(repeats.map(({ delegation_id }) => delegation_id)).size).toBe(1);
    const ids = [repeats[0].delegation_id];
    const renewed = await hub.apiAs("orchestrator", "POST", "leases", { delegations: ids, lease: 60 });
    expect(renewed.body.renewed).toEqual(ids);
    const { createdAt, expiresAt } = await view((await start(grant)).delegation_id);
    expect(Date.parse(expiresAt) - Date.parse(createdAt)).toBe(3_600_000);
    await start(grant, { delegation_ttl: 1 });
    expect((await start(grant)).rule).toBe("fan_out");
    await vi.waitUntil(async () => (await start(grant)).access_token, { timeout: 10_000, interval: 200 });
  });

  test("a run whose lease lapses fails with all below it, and its grant goes on", async () => {
    const grant = await consent();
    const [dead, live] = [await start(grant, { task: "a", lease: 1 }), await start(grant, { task: "b", lease: 600 })];
    const child = (await hub.delegate(dead.access_token, "specialist")).body;
    // The hub lets no lease lapse in its first seconds.
    await vi.waitUntil(async () => (await view(dead.delegation_id)).endedAt, { timeout: 20_000, interval: 200 });
    expect(await view(dead.delegation_id)).toMatchObject({ status: "closed", outcome: "failed" });
    expect((await view(child.delegation_id)).status).toBe("closed");
    expect((await view(live.delegation_id)).status).toBe("active");
    expect(await client.run(grant, () => "ran")).toBe("ran");
  });

  test("revoking the grant aborts the signal of a run", async () => {
    async function job(run) {
      await hub.apiAs("user", "POST", `grants/${(await listed()).id}/revoke`);
      await stopped(run);
      throw run.signal.reason;
    }
    await expect(client.run(await consent(), job, { leaseSeconds: 1 })).rejects.toMatchObject({
      code: "parent_ended",
      message: "the run has ended: it is revoked",
    });
  });

  test("a grant that was bound to a key starts runs only with a key, which may be another process's", async () => {
    const bound = () => createClient({ ...hub.as("orchestrator"), binding: "dpop" });
    const request = client.requestGrant();
    const grant = await bound().redeemGrant(request, await browser.answer(request.url));
    expect((await bound().run(grant, refund(1))).status).toBe(200);
    expect((await start(grant)).rule).toBe("not_proved");
  });

  test("an approved consent covers its runs, and a later gate or forbid stops them", async () => {
    const gate = onAgent("orchestrator", '@id("gate") @approval("finance")');
    await hub.use(gate);
    const asking = consent({ intent: "gated" });
    await hub.decide((await hub.pending("gated")).id, "lead");
    const grant = await asking;
    expect(await client.run(grant, () => "ran")).toBe("ran");
    await hub.use(gate + onAgent("orchestrator", '@id("second") @approval("admin")'));
    expect((await start(grant)).rule).toBe("approval_needed");
    await hub.use(onAgent("orchestrator", '@id("never")'));
    expect((await start(grant)).rule).toBe("policy_forbids");
    await hub.use("");
  });

  test.each([
    ["revoking the grant", ({ id }) => hub.apiAs("user", "POST", `grants/${id}/revoke`)],
    [
      "closing its delegation",
      ({ delegation }) => hub.apiAs("orchestrator", "POST", `delegations/${delegation}/close`),
    ],
    ["narrowing the user", () => hub.restart({ users: [{ ...user, scope: ["read"] }, lead] })],
    ["disabling the user", () => hub.restart({ users: [{ ...user, disabled: true }, lead] })],
    ["disabling the agent", () => hub.restart({ agents: [agent("orchestrator", { disabled: true }), agents[1]] })],
  ])("%s ends every run, for good", async (name, end) => {
    const grant = await consent();
    const runs = [await start(grant, { scope: "read" }), await start(grant)];
    const child = (await hub.delegate(runs[0].access_token, "specialist")).body;
    await end(await listed());
    if (/^(narrowing|disabling)/.test(name)) {
      await hub.restart({ users: [user, lead], agents }, { reload: true });
      if (!(await browser.isSignedIn())) await browser.signIn();
    }
    for (const { delegation_id } of [...runs, child]) expect((await view(delegation_id)).status).toBe("revoked");
    expect(await start(grant)).toMatchObject({ error: "invalid_grant", rule: "parent_ended" });
  });
});
