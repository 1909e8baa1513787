import { expect, test, vi } from "vitest";
import { callAgent } from "../../src/a2a/remote.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { caller, hubOver } from "../gateway/caller.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { addresses, fakeHub, peerHub, redeem } from "../mesh/hubs.ts";
import { testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { governed, policyFolder } from "../support/policies.ts";
import { freePort } from "../support/ports.ts";
import { repeat, statuses, stillClock } from "./clock.ts";

const TIGHT = { rate: 1, burst: 3 };
const limits = { principals: { user: TIGHT, orchestrator: TIGHT } };
const mock = await mockAgent();

const mcp = (hub, token, body) =>
  fetch(`${hub.url}/mcp`, { method: "POST", headers: rpcHeaders(token), body: JSON.stringify(body) });
const exhaust = async (hub, token) =>
  expect(statuses(await repeat(4, () => hub.api(token, "GET", "me")))).toContain(429);
const limitEntries = async (hub) => (await hub.entries()).filter(({ data }) => data.route === "any");

test("one allowance holds at every door, each of which refuses in its own form", async () => {
  const clock = stillClock();
  const grpc = `127.0.0.1:${await freePort()}`;
  const hub = await hubOver({ mock }, { limits, grpc: { listen: grpc } });
  const { token, post } = hub.to("mock");
  const headers = { authorization: `Bearer ${token}` };
  expect(statuses(await repeat(4, () => hub.api(token, "GET", "me")))).toEqual([200, 200, 200, 429]);

  const refused = async (pending) => {
    const reply = await pending;
    expect([reply.status, reply.headers.get("retry-after")]).toEqual([429, "1"]);
    return reply.json?.() ?? reply.body;
  };
  const rule = "rate_limited";
  const details = [{ reason: "RATE_LIMITED", metadata: { rule } }];
  expect(await refused(hub.api(token, "GET", "rooms"))).toMatchObject({ status: 429, rule });
  expect(await refused(hub.delegate(token, "mock"))).toMatchObject({ error: "slow_down", rule });
  expect(await refused(hub.form("/introspect", { token }, { client: "user" }))).toMatchObject({ rule });
  expect(await refused(mcp(hub, token, toolCall("find_agents")))).toMatchObject({ error: { data: { rule } } });
  expect(await refused(post({ method: "ListTasks" }))).toMatchObject({ id: 1, error: { data: details } });
  expect(await refused(fetch(`${hub.url}/agents/mock/tasks`, { headers }))).toMatchObject({ error: { details } });
  const endpoint = { url: `http://${grpc}`, protocolBinding: "GRPC", protocolVersion: "1.0", tenant: "mock" };
  await expect(callAgent(endpoint, "ListTasks", {}, { headers })).rejects.toMatchObject({ reason: "RATE_LIMITED" });

  expect((await hub.to("mock", "other").post({ method: "ListTasks" })).status).toBe(200);
  await expect.poll(() => limitEntries(hub)).toMatchObject([{ actor: "user", data: { rule } }]);
  expect((await hub.entries()).filter(({ type }) => type.endsWith("refused"))).toHaveLength(1);
  clock.now += 1_000;
  expect(statuses(await repeat(2, () => hub.api(token, "GET", "me")))).toEqual([200, 429]);
});

test("a user's explains draw on the same allowance as their writes", async () => {
  stillClock();
  const hub = await testHub({ limits });
  const token = await hub.login("user");
  const explain = () => hub.api(token, "POST", "policies/explain", { chain: ["user", "orchestrator"] });
  expect((await hub.api(token, "POST", "rooms", {})).status).toBe(201);
  expect(statuses(await repeat(3, explain))).toEqual([200, 200, 429]);
});

test("whoever is limited can still sign in, revoke and cancel", async () => {
  stillClock();
  const hub = await hubOver({ mock }, { limits: { principals: { user: { rate: 1, burst: 5 } } } });
  const user = hub.to("mock");
  const [first, second] = await repeat(2, async () => (await hub.delegate(user.token, "mock")).body);
  const send = async () => (await user.send(mock.job().message(), { returnImmediately: true })).result.task.id;
  const tasks = await repeat(3, send);
  await exhaust(hub, user.token);

  const fresh = await hub.login("user");
  expect((await hub.api(fresh, "POST", `delegations/${first.delegation_id}/revoke`)).body.status).toBe("revoked");
  expect((await hub.form("/revoke", { token: second.access_token }, { client: "user" })).status).toBe(200);
  expect((await user.rpc("CancelTask", { id: tasks[0] })).result.status.state).toBe("TASK_STATE_CANCELED");
  const rest = { method: "POST", headers: { authorization: `Bearer ${fresh}` } };
  expect((await fetch(`${hub.url}/agents/mock/tasks/${tasks[1]}:cancel`, rest)).status).toBe(200);
  expect(await (await mcp(hub, fresh, toolCall("cancel_task", { agent: "mock", task: tasks[2] }))).text()).toContain(
    "canceled",
  );
  const { body } = await hub.api(await hub.login("lead"), "GET", "delegations?status=active");
  expect(body.items).toEqual([]);
});

test("whoever is limited cannot approve but can still deny, and an admin disable", async () => {
  stillClock();
  const policies = policyFolder('@id("gate") @approval("security") forbid (principal, action, resource);');
  const hub = governed(await testHub({ policies, limits: { principals: { lead: TIGHT } } }), policies);
  const { approval_id } = (await hub.delegate(await hub.login("user"), "orchestrator")).body;
  const lead = await hub.login("lead");
  expect((await hub.api(lead, "POST", "agents", { id: "rogue" })).status).toBe(201);
  await exhaust(hub, lead);
  const decide = (decision) => hub.api(lead, "POST", `approvals/${approval_id}/decision`, { decision });
  expect((await decide("approve")).status).toBe(429);
  expect((await decide("deny")).body.status).toBe("denied");
  expect((await hub.api(lead, "PATCH", "agents/rogue", { disabled: true })).body.disabled).toBe(true);
});

test("a limited agent's progress is refused, but not its start, its lease, its end or its revocation feed", async () => {
  stillClock();
  const hub = await testHub({ limits });
  const { delegation_id } = (await hub.delegate(await hub.login("other"), "orchestrator")).body;
  const token = await hub.login("orchestrator");
  const report = (event, more) =>
    hub.api(token, "POST", `delegations/${delegation_id}/reports`, { event, task: "t", ...more });
  await exhaust(hub, token);
  expect((await report("started")).status).toBe(200);
  const renew = () => hub.api(token, "POST", "leases", { delegations: [delegation_id], lease: 60 });
  // Leases have an allowance of their own.
  expect(statuses(await repeat(4, renew))).toEqual([200, 200, 200, 429]);
  // It counts against the share of the user whose work it is.
  expect(statuses(await repeat(4, () => report("progress", { text: "more" })))).toEqual([200, 200, 200, 429]);
  expect((await report("ended", { state: "completed" })).body.status).toBe("closed");
  const feed = await fetch(`${hub.url}/api/v1/revocations`, { headers: { authorization: `Bearer ${token}` } });
  expect(feed.status).toBe(200);
  await feed.body.cancel();
});

test("the routes that are never limited cannot flood the journal with refusals", async () => {
  stillClock();
  const hub = await testHub({ limits });
  const token = await hub.login("user");
  expect(new Set(statuses(await repeat(10, () => hub.api(token, "POST", "delegations/none/revoke"))))).toEqual(
    new Set([404]),
  );
  const rules = async () =>
    (await hub.entries()).flatMap(({ type, data }) => (type === "request.refused" ? data.rule : []));
  await expect.poll(rules).toEqual(["not_found", "not_found", "not_found", "too_many_refusals"]);
});

test("naming a principal, or showing a token made for another, uses up only the address's failures", async () => {
  stillClock();
  const failures = { rate: 1, burst: 6 };
  const hub = await hubOver({ mock }, { limits: { ...limits, failures } });
  const user = hub.to("mock");
  const handoff = (await hub.delegate(user.token, "mock")).body.access_token;
  const attempts = [
    () => hub.form("/token", { grant_type: "client_credentials", client_id: "user", client_secret: "wrong" }),
    () => hub.delegate(handoff, "mock"),
    () => hub.api(handoff, "GET", "me"),
    () => mcp(hub, handoff, toolCall("find_agents")),
    () => caller(hub, "mock", handoff).post({ method: "ListTasks" }),
    () => fetch(`${hub.url}/mesh/agents`, { headers: { authorization: `Bearer ${handoff}` } }),
  ];
  for (const attempt of attempts) expect((await attempt()).status).toBe(401);
  const recorded = (await hub.entries()).length;
  for (const attempt of attempts) {
    const { status, headers } = await attempt();
    expect([status, headers.get("retry-after")]).toEqual([429, "1"]);
  }
  expect(await hub.entries()).toHaveLength(recorded);
  const fresh = await hub.login("user");
  expect(statuses(await repeat(3, () => hub.api(fresh, "GET", "me")))).toEqual([200, 200, 429]);
});

test.each([
  [{ trusted: ["127.0.0.1"] }, [401, 429, 401]],
  [undefined, [401, 429, 429]],
])("with the proxies %o, failures from two forwarded addresses get %o", async (proxies, expected) => {
  stillClock();
  const hub = await testHub({ proxies, limits: { failures: { rate: 1, burst: 1 } } });
  const replies = [];
  for (const from of ["192.0.2.1", "192.0.2.1", "192.0.2.2"])
    replies.push(
      await fetch(`${hub.url}/api/v1/me`, { headers: { authorization: "Bearer x", "x-forwarded-for": from } }),
    );
  expect(statuses(replies)).toEqual(expected);
});

test("each user of an orchestrator has a share, and all of them together four", async () => {
  stillClock();
  const names = ["a", "b", "c", "d", "e"];
  const users = names.map((id) => ({ id, scope: ["security-scan:*"] }));
  const hub = await testHub({ users, limits });
  const served = [];
  for (const id of names) {
    const { access_token } = (await hub.delegate(await hub.login(id), "orchestrator")).body;
    const { status, body } = await hub.exchange(access_token, { client: "orchestrator" });
    const more = status === 200 ? await repeat(3, () => hub.api(body.access_token, "GET", "me")) : [];
    served.push([status, ...statuses(more)]);
  }
  expect(served).toEqual([...Array(4).fill([200, 200, 200, 429]), [429]]);
});

test("a peer has an allowance of its own, which does not hold up its receipts", async () => {
  stillClock();
  const [fake, { home }] = [await fakeHub(), await addresses("home")];
  const hub = await peerHub(home, {
    agents: [{ id: "specialist", url: mock.url, scope: ["scan:*"] }],
    peers: [{ id: "acme", issuer: fake.url, inbound: { agents: ["specialist"], scopes: { "review:*": "scan:*" } } }],
    limits: { peers: { acme: TIGHT } },
  });
  const mesh = async (route, init = {}) => {
    const authorization = `Bearer ${await fake.sign("peer", { aud: hub.url })}`;
    return fetch(`${hub.url}/mesh/${route}`, {
      ...init,
      headers: { authorization, "content-type": "application/json" },
    });
  };
  const replies = await repeat(4, () => mesh("agents"));
  expect(statuses(replies)).toEqual([200, 200, 200, 429]);
  expect(replies[3].headers.get("retry-after")).toBe("1");
  expect((await mesh("receipts", { method: "POST", body: '{"receipts":[]}' })).status).toBe(200);

  const used = await fake.grant(hub.url);
  expect(statuses(await repeat(5, () => redeem(hub, used)))).toEqual([200, 400, 400, 400, 400]);
  expect(statuses(await repeat(3, async () => redeem(hub, await fake.grant(hub.url))))).toEqual([200, 200, 429]);
});

test("the library waits as long as it is told, and tries again", async () => {
  const clock = stillClock();
  const hub = await testHub({ limits });
  const link = new HubLink(hub.as("user"));
  await exhaust(hub, await link.login.get());
  const requests = vi.spyOn(link, "request");
  const asking = Promise.all([
    link.api("GET", "me"),
    link.exchange(await link.login.get(), { audience: "orchestrator" }),
  ]);
  await expect
    .poll(() => requests.mock.settledResults.filter(({ type }) => type === "rejected").length)
    .toBeGreaterThan(1);
  expect(requests.mock.settledResults[0].value).toMatchObject({ code: "rate_limited", status: 429, retryAfter: 1 });
  clock.now += 2_000;
  expect(await asking).toMatchObject([{ id: "user" }, { token_type: "Bearer" }]);
});
