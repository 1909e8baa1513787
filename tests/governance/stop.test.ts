import { createClient } from "legate/client";
import { createGuard } from "legate/guard";
import { afterEach, beforeAll, expect, inject, onTestFinished, test } from "vitest";
import { caller } from "../gateway/caller.ts";
import { CALLBACK, PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { SPECIALIST, twoHubs } from "../mesh/hubs.ts";
import { cluster, readiness } from "../nodes/cluster.ts";
import { onEachDatabase } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { mockAgent, state } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { mockApi } from "../tools/support.ts";

const REASON = "a key has leaked";
const stop = (hub, reason = REASON) => hub.apiAs("lead", "POST", "stop", { reason });
const resume = (hub) => hub.apiAs("lead", "POST", "resume");
const statusOf = async (hub, id) => (await hub.apiAs("lead", "GET", `delegations/${id}`)).body.status;
const toolAt = ({ url }) => ({
  id: "tool",
  protocol: "http",
  url,
  scope: ["security-scan:*"],
  operations: { work: { route: "GET /{what}", scope: "security-scan:run" } },
});
const call = (hub, held, what = "quick") =>
  fetch(`${hub.url}/resources/tool/${what}`, { headers: { authorization: `Bearer ${held}` } }).then(async (reply) => ({
    ...(await reply.json()),
    status: reply.status,
  }));

async function slowTool() {
  const api = await mockApi();
  const echo = api.answer;
  api.answer = (request, response) => request.url === "/never" || echo(request, response);
  return api;
}

/** An agent calls the tool at `working` in several loops, and has one call hanging, while `admin` is told to stop. */
async function expectNoCallAfterStop(api, working, admin) {
  const { held } = await working.walk(["user", "specialist"]);
  const hanging = call(working, held, "never");
  let acknowledged = false;
  const loops = Array.from({ length: 4 }, async () => {
    // An answer that the stop cuts short breaks its connection.
    while (!acknowledged) await call(working, held).catch(() => {});
    return (await call(working, held)).rule;
  });
  await expect.poll(() => api.requests.length, { timeout: 20_000 }).toBeGreaterThan(20);
  const { body } = await stop(admin);
  const made = api.requests.length;
  acknowledged = true;
  expect(body).toMatchObject({ stopped: true, reason: REASON, by: "lead", openCalls: 0 });
  expect(await Promise.all(loops)).toEqual(Array(4).fill("parent_ended"));
  expect((await hanging).rule).toBe("parent_ended");
  expect(api.requests).toHaveLength(made);
  const types = (await admin.entries()).map(({ type }) => type);
  expect(types.lastIndexOf("call.started")).toBeLessThan(types.lastIndexOf("hub.stopped"));
}

onEachDatabase("stopping", (engine) => {
  let hub;
  let api;
  let mock;
  let agents;
  beforeAll(async () => {
    [api, mock] = [await slowTool(), await mockAgent()];
    const policies = policyFolder(onAgent("intern", '@approval("security")'));
    agents = [
      ...CAST.agents.map((agent) => ({ ...agent, redirectUris: [CALLBACK] })),
      { id: "worker", url: mock.url, scope: ["notes:*"] },
    ];
    const users = CAST.users.map((user) => (user.id === "user" ? { ...user, password: PASSWORD } : user));
    const resources = [...CAST.resources, toolAt(api)];
    hub = governed(await testHub({ engine, policies, users, agents, resources }), policies);
  });
  afterEach(() => resume(hub));
  const patch = (path, body, as = "lead") => hub.apiAs(as, "PATCH", path, body);

  test("an agent that calls a tool in a loop makes no call once the stop is acknowledged", async () => {
    await expectNoCallAfterStop(api, hub, hub);
  });

  test("a stop ends more work than one write records, at guards too, and a resume brings none back", async () => {
    const login = await hub.login("user");
    const many = await Promise.all(
      Array.from({ length: 230 }, async () => (await hub.delegate(login, "specialist")).body),
    );
    const guard = createGuard(hub.as("repos"));
    onTestFinished(() => guard.close());
    const request = { authorization: `Bearer ${many.at(-1).access_token}`, method: "GET", path: "/" };
    const isRefused = async () => (await guard.check(request, "security-scan:run")).refusal !== undefined;
    expect(await isRefused()).toBe(false);
    const pending = await hub.walk(["user", "intern"]);
    const job = mock.job();
    const asUser = caller(hub, "worker", login);
    const stream = await asUser.stream("SendStreamingMessage", { message: job.message() });
    await stream.next();
    await expect.poll(() => job.task).toBeDefined();

    await stop(hub);
    await resume(hub);
    const renewed = await Promise.all(
      many.map(({ access_token }) => hub.exchange(access_token, { client: "specialist" })),
    );
    expect(new Set(renewed.map(({ body }) => body.rule))).toEqual(new Set(["parent_ended"]));
    const fresh = await hub.walk(["user", "specialist"]);
    await expect.poll(isRefused).toBe(true);
    await expect.poll(() => job.task.snapshot.status.state, { timeout: 10_000 }).toBe(state("canceled"));
    await expect.poll(async () => (await hub.approval(pending.approval_id)).status).toBe("withdrawn");
    const ids = new Set(many.map(({ delegation_id }) => delegation_id));
    const recorded = async () =>
      (await hub.entries()).filter(({ type, delegation }) => type === "delegation.ended" && ids.has(delegation)).length;
    await expect.poll(recorded, { timeout: 10_000 }).toBe(ids.size);
    expect(await statusOf(hub, fresh.delegation_id)).toBe("active");
  });

  test("no chain is explained as allowed during a stop, and policies can still be tried", async () => {
    const explain = async (...chain) => (await hub.apiAs("lead", "POST", "policies/explain", { chain })).body;
    const stopped = (afterwards) => ({
      outcome: "deny",
      hops: [{ rule: "hub_stopped", reason: expect.stringMatching(`${REASON}.*would ${afterwards}`) }],
    });
    await stop(hub);
    expect(await explain("user", "specialist")).toMatchObject(stopped("be allowed"));
    expect(await explain("user", "intern")).toMatchObject(stopped("wait"));
    expect(await explain("user", "repos")).toMatchObject(stopped("be denied: a held token"));
    expect((await hub.apiAs("user", "GET", "stop")).body.stopped).toBe(true);
    await resume(hub);
    expect((await explain("user", "specialist")).outcome).toBe("allow");
  });

  test("only an admin stops or resumes, and has to say why", async () => {
    expect((await hub.apiAs("user", "POST", "stop", { reason: REASON })).status).toBe(403);
    expect((await hub.api(undefined, "GET", "stop")).status).toBe(401);
    for (const reason of ["", " \n", "x".repeat(501), 7]) expect((await stop(hub, reason)).status).toBe(400);
    expect((await hub.apiAs("user", "GET", "stop")).body).toEqual({
      stopped: false,
      reason: null,
      by: null,
      since: null,
    });
  });

  test("new work is refused with the reason, across a restart, and standing grants end", async () => {
    const [client, browser] = [createClient(hub.as("orchestrator")), visitor(hub)];
    await browser.signIn();
    async function consent() {
      const request = client.requestGrant({ scope: "notes:read", intent: "Nightly" });
      return client.redeemGrant(request, await browser.answer(request.url));
    }
    const grant = await consent();
    expect(await client.run(grant, async () => "ran")).toBe("ran");
    const { since } = (await stop(hub, "first")).body;
    await stop(hub);
    await expect(consent()).rejects.toThrow(REASON);
    await expect(client.run(grant, async () => "ran")).rejects.toThrow();
    await hub.restart();

    const refusal = { rule: "hub_stopped", error_description: expect.stringContaining(REASON) };
    expect(await hub.walk(["user", "specialist"])).toMatchObject(refusal);
    expect(JSON.stringify((await hub.entries()).map(({ data }) => data))).not.toContain(REASON);
    expect((await hub.apiAs("user", "GET", "stop")).body).toEqual({ stopped: true, reason: REASON, by: "lead", since });
    expect((await hub.apiAs("user", "POST", "resume")).status).toBe(403);
    expect((await readiness(hub)).code).toBe(200);
    expect(await (await fetch(`${hub.url}/metrics`)).text()).toMatch(/^legate_stopped 1$/m);
    await resume(hub);
    await expect(client.run(grant, async () => "ran")).rejects.toThrow();
    expect((await hub.apiAs("user", "GET", "grants")).body.items).toEqual([]);
    expect(await client.run(await consent(), async () => "ran")).toBe("ran");
  });

  test.each([
    ["users", "user"],
    ["agents", "specialist"],
    ["resources", "tool"],
  ])("one of the config's %s is disabled at once, until the API enables it", async (kind, id) => {
    const { held } = await hub.walk(["user", "specialist"]);
    api.requests.length = 0;
    const hanging = call(hub, held, "never");
    await expect.poll(() => api.requests.length).toBe(1);
    expect((await patch(`${kind}/${id}`, { disabled: true })).body).toMatchObject({ disabledBy: ["api"] });
    expect([(await hanging).status, (await call(hub, held)).status]).not.toContain(200);
    await hub.restart({}, { reload: true });
    expect(await hub.login(id)).toBeUndefined();
    expect((await patch(`${kind}/${id}`, { disabled: false })).body.disabled).toBe(false);
    expect((await call(hub, (await hub.walk(["user", "specialist"])).held)).status).toBe(200);
  });

  test("the file and the API each lift only their own disabling", async () => {
    const by = async () => (await hub.apiAs("lead", "GET", "agents/intern")).body.disabledBy;
    const off = agents.map((agent) => ({ ...agent, disabled: agent.id === "intern" }));
    expect((await patch("agents/intern", { disabled: true, scope: [] })).body.rule).toBe("in_config");
    expect((await patch("agents/intern", { disabled: "yes" })).status).toBe(400);
    await hub.restart({ agents: off });
    expect((await patch("agents/intern", { disabled: false })).body.rule).toBe("in_config");
    expect((await patch("agents/intern", { disabled: true })).body.disabledBy).toEqual(["config", "api"]);
    expect((await patch("agents/intern", { disabled: false })).body.disabledBy).toEqual(["config"]);
    await patch("agents/intern", { disabled: true });
    await hub.restart({ agents: agents.filter(({ id }) => id !== "intern") });
    await hub.restart({ agents }, { reload: true });
    expect(await by()).toEqual(["api"]);
    await patch("agents/intern", { disabled: false });
    expect(await by()).toBeUndefined();
  });

  test("the last admin cannot be disabled, demoted or removed", async () => {
    expect((await patch("users/lead", { disabled: true })).body.rule).toBe("last_admin");
    await hub.apiAs("lead", "POST", "users", { id: "second", groups: ["admin"], apiKey: hub.as("second").secret });
    expect((await patch("users/lead", { disabled: true })).status).toBe(200);
    for (const change of [{ disabled: true }, { groups: [] }])
      expect((await patch("users/second", change, "second")).body.rule).toBe("last_admin");
    expect((await hub.apiAs("second", "DELETE", "users/second")).body.rule).toBe("last_admin");
    expect((await patch("users/lead", { disabled: false }, "second")).status).toBe(200);
  });
});

test.skipIf(!inject("postgres"))("a stop at one node ends the calls at another [postgres]", async () => {
  const api = await slowTool();
  const { node } = await cluster({ resources: [toolAt(api)] });
  const [first, second] = [await node(), await node()];
  await expectNoCallAfterStop(api, second, first);
  expect((await second.walk(["user", "specialist"])).rule).toBe("hub_stopped");
  await resume(second);
  expect((await first.walk(["user", "specialist"])).held).toBeDefined();
});

test("a stop at either hub ends federated work, and a peer's agent stays disabled", async () => {
  const { acme, globex, mock } = await twoHubs();
  async function send() {
    const job = mock.job();
    const stream = await caller(acme, SPECIALIST, await acme.login("user")).stream("SendStreamingMessage", {
      message: job.message(),
    });
    return { job, id: (await stream.next()).task.metadata["legate/delegation"] };
  }
  for (const stopped of [acme, globex]) {
    const { job, id } = await send();
    await expect.poll(() => job.task, { timeout: 10_000 }).toBeDefined();
    await stop(stopped);
    await expect.poll(() => job.task.snapshot.status.state, { timeout: 10_000 }).toBe(state("canceled"));
    await expect.poll(() => statusOf(acme, id), { timeout: 10_000 }).not.toBe("active");
    await resume(acme);
  }
  const job = mock.job();
  const refused = JSON.stringify(await caller(acme, SPECIALIST, await acme.login("user")).send(job.message()));
  expect(refused).toContain("hub_stopped");
  expect(refused).not.toContain(REASON);
  expect(job.task).toBeUndefined();
  expect((await globex.entries()).filter(({ data }) => data.rule === "hub_stopped")).toHaveLength(1);
  expect(JSON.stringify((await acme.entries()).filter(({ type }) => type !== "hub.stopped"))).not.toContain(REASON);

  await acme.apiAs("lead", "PATCH", `agents/${SPECIALIST}`, { disabled: true });
  await acme.restart({}, { reload: true });
  expect((await acme.delegate(await acme.login("user"), SPECIALIST)).body.rule).toBe("unknown_delegate");
});
