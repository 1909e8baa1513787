import pg from "pg";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { hubOver } from "../gateway/caller.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { mockAgent } from "../support/mock-agent.ts";

const mock = await mockAgent();

async function shed(pending) {
  const reply = await pending;
  expect(reply.status).toBe(503);
  expect(reply.headers.get("retry-after")).toMatch(/^[123]$/);
  return reply.json?.() ?? reply.body;
}

test("a node whose event loop falls behind sheds requests unread, but not its health, a login or an ending", async () => {
  const hub = await hubOver({ mock }, { limits: { overload: { loopDelay: "10ms" } } });
  const user = hub.to("mock");
  // With so low a limit, a busy machine may shed these too.
  const opened = await vi.waitUntil(async () => (await hub.delegate(user.token, "mock")).body.delegation_id, 10_000);
  const send = async () => (await user.send(mock.job().message(), { returnImmediately: true })).result?.task;
  const task = await vi.waitUntil(send, 10_000);
  const hog = setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 125), 1);
  onTestFinished(() => clearInterval(hog));
  await expect.poll(async () => (await hub.api("bad", "GET", "me")).status).toBe(503);

  const rule = "overloaded";
  const body = JSON.stringify(toolCall("find_agents"));
  expect(
    await Promise.all([
      shed(hub.api("bad", "GET", "me")),
      shed(hub.delegate("bad", "mock")),
      shed(user.post("{", { authorization: "Bearer bad" })),
      shed(fetch(`${hub.url}/agents/mock/.well-known/agent-card.json`)),
      shed(fetch(`${hub.url}/mesh/agents`)),
      shed(fetch(`${hub.url}/mcp`, { method: "POST", headers: rpcHeaders(user.token), body })),
      shed(fetch(`${hub.url}/mcp`, { method: "POST", body: body.padEnd(20_000) })),
    ]),
  ).toMatchObject([
    { rule },
    { error: "temporarily_unavailable", rule },
    { error: { data: [{ metadata: { rule } }] } },
    { error: { status: "UNAVAILABLE" } },
    { rule },
    { error: { data: { rule } } },
    { error: { data: { rule } } },
  ]);
  const [health, keys, login, revoked, canceled] = await Promise.all([
    fetch(`${hub.url}/healthz`),
    fetch(`${hub.url}/.well-known/jwks.json`),
    hub.login("other"),
    hub.api(user.token, "POST", `delegations/${opened}/revoke`),
    user.rpc("CancelTask", { id: task.id }),
  ]);
  expect([health.status, keys.status, typeof login, revoked.body.status]).toEqual([200, 200, "string", "revoked"]);
  expect(canceled.result.id).toBe(task.id);
  clearInterval(hog);
  await expect.poll(async () => (await hub.api(user.token, "GET", "me")).status).toBe(200);
});

test.skipIf(!inject("postgres"))("a node whose writes pile up sheds new ones, and still serves reads", async () => {
  const hub = await hubOver({ mock }, { engine: "postgres", limits: { overload: { writes: 20 } } });
  const { token } = hub.to("mock");
  const other = new pg.Client(hub.database);
  await other.connect();
  onTestFinished(() => other.end());
  await other.query("begin; select * from journal_head for update");
  const post = (shown) => hub.api(shown, "POST", "rooms", { title: "A room" });
  const posted = [];
  const probe = async () => {
    posted.push(post(token), post(token), post(token));
    return (await post("bad")).status;
  };
  await expect.poll(probe).toBe(503);
  expect((await shed(post(token))).detail).toBe("the hub is overloaded: too many writes are waiting");
  expect((await hub.api(token, "GET", "rooms")).status).toBe(200);
  await other.query("commit");

  const made = (await Promise.all(posted)).filter(({ status }) => status !== 503);
  expect(made.every(({ status }) => status === 201)).toBe(true);
  expect((await hub.api(token, "GET", "rooms?limit=500")).body.items).toHaveLength(made.length);
  expect((await post(token)).status).toBe(201);
});
