import { randomUUID } from "node:crypto";
import { createGuard } from "legate/guard";
import { describe, expect, test, vi } from "vitest";
import { mcpClient } from "../mcp/client.ts";
import { messageOn, rpc, serve, stopped, testAgents } from "../support/agents.ts";
import { legate, signedIn } from "../support/cli.ts";
import { CAST, closeAfter } from "../support/hub.ts";
import { mockApi } from "../tools/support.ts";

const LONG = "12345678901234567890.000000001";

const api = await mockApi();
const refund = {
  route: "POST /refund",
  query: ["target", "amount"],
  scope: "security-scan:{target}",
  charge: { usd: "{amount}" },
};
const shop = { id: "shop", protocol: "http", url: api.url, scope: ["security-scan:*"], operations: { refund } };
const world = await testAgents({ resources: [...CAST.resources, shop] });
const { hub, job, urls } = world;
const [client, login] = [world.client(), await hub.login("user")];
const cli = (...args) => legate(args, { env: signedIn(hub.as("user")) });
const gateway = `${hub.url}/agents/specialist/`;

const pay = (task, target, amount) =>
  task.resource("shop").fetch(`/refund?target=${target}&amount=${amount}`, { method: "POST" });
const figures = ({ code, unit, limit, left }) => ({ code, unit, limit, left });
const over = (limit, left) => ({ code: "budget_exceeded", unit: "usd", limit, left });
/** Pays 30 twice, and returns the refusal of the second. */
const payTwice = async (task, target) => {
  await pay(task, target, 30);
  return pay(task, target, 30).then(() => "paid", figures);
};
const opened = async (room) => (await hub.entries(room)).filter(({ type }) => type === "delegation.opened");

describe.each(["direct", "gateway"])("the library, %s", (via) => {
  test("a client's budget stops a call, whose error has the figures", async () => {
    const { target } = job({ specialist: payTwice });
    const result = await client.delegate("security-scan", { target }, { via, budget: { usd: 50.5 } });
    expect(result).toEqual(over(50.5, 20.5));
  });

  test("a task gives less than it has, and is told the figures when it would give more", async () => {
    const give = (task, target, usd) => task.delegate("security-scan", { target }, { via, budget: { usd } });
    const { target } = job({
      orchestrator: async (task) => ({
        less: await give(task, target, "40"),
        more: await give(task, target, 71).catch(figures),
      }),
      specialist: payTwice,
    });
    expect(await client.delegate("review", { target }, { budget: { usd: 100 } })).toEqual({
      less: over(40, 10),
      more: over(100, 70),
    });
  });

  test("a budget that would be lost on the way is refused", async () => {
    for (const budget of [{ usd: undefined }, { usd: Number.NaN }, new Map([["usd", 1]]), "usd=1", null])
      await expect(client.handoff("specialist", { via, budget })).rejects.toThrow(/^budget (has|must)/);
    const handoff = await client.handoff("specialist", { via, budget: { usd: 1 } });
    await expect(handoff.send({ text: "x", metadata: { "legate/budget": { usd: 9 } } })).rejects.toMatchObject({
      code: "invalid_request",
    });
  });

  test("the same message with another budget is not taken for a retry", async () => {
    const [{ target, scope }, messageId] = [job(), randomUUID()];
    const send = async (budget) =>
      (await client.handoff("specialist", { via, scope, budget })).send({ input: { target }, messageId }).then(
        ({ task }) => task.id,
        ({ message }) => message,
      );
    const first = await send({ usd: 50 });
    expect(await send({ usd: "50.0" })).toBe(first);
    for (const other of [{ usd: 5 }, undefined]) {
      const second = await send(other);
      expect(second).not.toBe(first);
      expect(second).toMatch(via === "direct" ? /another budget/ : /^[\da-f-]{36}$/);
    }
  });
});

test("a direct retry gets its task after the user has raised the budget", async () => {
  const { target, scope, runs } = job({ specialist: (task) => task.requestBudget({ usd: 20 }, "One more refund") });
  const work = { input: { target }, messageId: randomUUID() };
  const send = async (usd) =>
    (await client.handoff("specialist", { via: "direct", scope, budget: { usd } })).send(work);
  const first = send(10);
  const asked = async () =>
    runs[0] && (await hub.api(login, "GET", `approvals?room=${runs[0].task.room}`)).body.items[0];
  await hub.api(login, "POST", `approvals/${(await vi.waitUntil(asked, 10_000)).id}/decision`, { decision: "approve" });
  const { task } = await first;
  expect((await runs[0].task.budget()).budget.usd.limit).toBe(20);
  expect([(await send(10)).task.id, runs.length]).toEqual([task.id, 1]);
  await expect(send(15)).rejects.toThrow("another budget");
});

describe("a budget that cannot apply is refused", () => {
  const metadata = { "legate/budget": { usd: 1 } };

  test("in a follow-up, and beside the message", async () => {
    const { target } = job({ specialist: stopped });
    const configuration = { returnImmediately: true };
    const { task } = (await rpc(gateway, login, "SendMessage", { message: messageOn(target), configuration })).body
      .result;
    const again = await rpc(gateway, login, "SendMessage", {
      message: messageOn(target, { taskId: task.id, metadata }),
    });
    expect(again.body.error.message).toContain("only in a task's first message");
    const beside = await rpc(gateway, login, "SendMessage", { message: messageOn(target), metadata, configuration });
    expect(beside.body.error.message).toContain("put the budget in the metadata of the message");
  });

  test("in a message that goes directly to a library agent, or to a guarded one", async () => {
    const { target, runs } = job();
    const token = (await hub.delegate(login, "specialist")).body.access_token;
    const guarded = closeAfter(createGuard(hub.as("specialist"))).a2a(`security-scan:${target}`);
    const stock = await serve((request, response) => guarded(request, response, () => response.end("{}")));
    for (const url of [urls.specialist, stock]) {
      const { body } = await rpc(url, token, "SendMessage", { message: messageOn(target, { metadata }) });
      expect(JSON.stringify(body)).toContain("give the budget when you ask for the token");
    }
    expect(runs).toEqual([]);
  });

  test("in a token request that opens no delegation", async () => {
    const { access_token, refresh_token, delegation_id } = (await hub.delegate(login, "specialist")).body;
    const budget = '{"usd":1}';
    for (const { status, body } of [
      await hub.form("/token", { grant_type: "client_credentials", budget }, { client: "user" }),
      await hub.form("/token", { grant_type: "refresh_token", refresh_token, budget }, { client: "user" }),
      await hub.form("/device_authorization", { client_id: "legate:cli", budget }),
      await hub.exchange(access_token, { client: "specialist", budget }),
      await hub.exchange(access_token, { client: "specialist", audience: "vault", budget }),
      await hub.exchange(access_token, { client: "specialist", delegation_id, budget }),
    ])
      expect([status, body.error_description]).toEqual([400, expect.stringContaining("this request opens none")]);
  });
});

test("the API and the MCP tool take a budget, and their refusals have the figures", async () => {
  const { target } = job({ specialist: payTwice });
  const work = { agent: "specialist", text: "Pay", data: { target }, budget: { usd: LONG } };
  const { room } = (await hub.api(login, "POST", "tasks", work)).body;
  expect((await opened(room))[0].data.budget).toEqual({ usd: LONG });
  expect((await hub.api(login, "POST", "tasks", { ...work, budget: { USD: 1 } })).body.detail).toContain("lower-case");

  const asked = { agent: "specialist", input: { target }, budget: { usd: 50 } };
  const user = await mcpClient(`${hub.url}/mcp`, login);
  expect(await user.call("delegate", asked)).toMatchObject({
    state: "completed",
    budget: { usd: { limit: 50, spent: 30 } },
    budgetLeft: { usd: 20 },
  });
  expect(await user.refused("delegate", { ...asked, budget: { usd: "$5" } })).toContain("no sign, currency");

  const handed = (await hub.delegate(login, "orchestrator", { budget: '{"usd":7}' })).body.access_token;
  const held = (await hub.exchange(handed, { client: "orchestrator" })).body.access_token;
  const refusal = { rule: "budget_exceeded", unit: "usd", limit: 7, left: 7 };
  expect(await (await mcpClient(`${hub.url}/mcp`, held)).refused("delegate", asked)).toMatchObject(refusal);
  expect((await hub.api(held, "POST", "tasks", work)).body).toMatchObject(refusal);
});

test.each(["uds=50", "us=50", "call=5"])("legate send refuses the slip %s, and starts nothing", async (budget) => {
  const { target, runs } = job({ specialist: payTwice });
  const args = ["send", "specialist", "--data", JSON.stringify({ target }), "--budget", budget];
  const { code, stderr } = await legate(args, { env: signedIn(hub.as("user")) });
  expect([code, stderr, runs]).toEqual([1, expect.stringMatching(/(usd|calls), which has no limit here/), []]);
});

test("legate send takes a budget and warns of an unknown unit, and legate delegations shows what was spent", async () => {
  const data = JSON.stringify({ target: job({ specialist: payTwice }).target });
  const sent = await cli(
    "send",
    "specialist",
    "--data",
    data,
    "--budget",
    "usd=50, calls=9",
    "--budget",
    `uds=${LONG}`,
  );
  expect(JSON.parse(sent.stdout)).toEqual(over(50, 20));
  expect(sent.stderr.match(/warning: No operation charges \w+/g)).toEqual(["warning: No operation charges uds"]);
  const [, id, room] = /delegation (\S+), in room (\S+),/.exec(sent.stderr);
  const spent = `30 of 50 usd, 1 of 9 calls, 0 of ${LONG} uds`;
  expect((await cli("delegations", "show", id)).stdout).toContain(`spent: ${spent}`);
  expect((await cli("delegations", "list", "--room", room)).stdout).toContain(spent);
});

test.each([
  [["Pay", "--budget", "usd=1,000"], "no comma or space"],
  [["Pay", "--budget", "usd=1", "--budget", "usd=2"], "given twice"],
  [["Pay", "--budget", "usd=1", "--budget", ""], "needs a unit"],
  [["--budget", "usd=1", "calls=2"], "would be sent as the message"],
])("legate send %j is wrong usage", async (args, why) => {
  expect(await cli("send", "specialist", ...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(why) });
});
