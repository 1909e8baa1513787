import { randomUUID } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { caller } from "../gateway/caller.ts";
import { rpcHeaders, toolCall } from "../mcp/client.ts";
import { eventually } from "../support/eventually.ts";
import { scene } from "./scene.ts";

/** Token kind × action × endpoint. Each cell is tried on work of its own, and judged by what then happened. */

let hub, tokens, a;
beforeAll(async () => {
  hub = await scene();
  const user = await hub.login("user");
  const given = (scope) => hub.start(user, "orchestrator", { scope });
  a = await given(["s:pay", "s:read"]);
  tokens = {
    "the user's login": user,
    "the user's login, narrowed to the task's scope": await hub.loginWith("user", "s:pay"),
    "the user's login, narrowed to another scope": await hub.loginWith("user", "s:read"),
    "an app of the user's with the task's scope": (await hub.app("user", { scope: "s:pay" })).token,
    "an app of the user's with another scope": (await hub.app("user", { scope: "s:read" })).token,
    "another user's login": await hub.login("other"),
    "the parent's held token": a.held,
    "the parent's held token, narrowed": (await hub.exchange(a.held, { client: "orchestrator", scope: "s:read" })).body
      .access_token,
    "a sibling's held token with the task's scope": (await given("s:pay")).held,
    "a sibling's held token with another scope": (await given("s:read")).held,
    "the same agent's held token for another user": (await hub.start(await hub.login("other"), "orchestrator")).held,
    "an admin's login": await hub.login("lead"),
    "an admin's login, narrowed": await hub.loginWith("lead", "s:one"),
    "an admin's login, narrowed, with legate:admin": await hub.loginWith("lead", "s:one legate:admin"),
    "an admin's login with legate:approve alone": await hub.loginWith("lead", "legate:approve"),
    "an admin's app": (await hub.app("lead")).token,
    "an admin's app, narrowed": (await hub.app("lead", { scope: "s:one" })).token,
    "an admin's app with legate:admin": (await hub.app("lead", { scope: "legate:admin" })).token,
    "an admin's app with legate:approve": (await hub.app("lead", { scope: "s:one legate:approve" })).token,
    "an agent's held token for an admin": (await hub.start(await hub.login("lead"), "orchestrator")).held,
    "an agent's login": await hub.login("orchestrator"),
  };
});

const a2a = async (token, method, params) => (await caller(hub, "worker", token).rpc(method, params)).result;
async function mcp(token, name, given) {
  const body = JSON.stringify(toolCall(name, given));
  const text = await (await fetch(`${hub.url}/mcp`, { method: "POST", headers: rpcHeaders(token), body })).text();
  return !JSON.parse(/\{.*\}/s.exec(text)[0]).result.isError;
}
const api = async (token, ...request) => (await hub.api(token, ...request)).status < 300;
const reply = (taskId) => ({ messageId: randomUUID(), role: "ROLE_USER", taskId, parts: [{ text: "That one" }] });

const ENDPOINTS = {
  read: {
    "A2A GetTask": (token, { id }) => a2a(token, "GetTask", { id }),
    "A2A ListTasks": async (token, { id }) =>
      (await a2a(token, "ListTasks", { pageSize: 100 })).tasks?.some((task) => task.id === id),
    "MCP follow_task": (token, { id }) => mcp(token, "follow_task", { agent: "worker", task: id, wait: 0 }),
  },
  answer: {
    "A2A SendMessage": (token, { id }) => a2a(token, "SendMessage", { message: reply(id) }),
    "MCP continue_task": (token, { id }) => mcp(token, "continue_task", { agent: "worker", task: id, text: "That" }),
    "MCP answer": (token, { question }) => mcp(token, "answer", { question, answer: "That one" }),
    API: (token, { question }) => api(token, "POST", `questions/${question}/answer`, { answer: "That one" }),
  },
  cancel: {
    "A2A CancelTask": (token, { id }) => a2a(token, "CancelTask", { id }),
    "MCP cancel_task": (token, { id }) => mcp(token, "cancel_task", { agent: "worker", task: id }),
    "API revoke": (token, { delegation }) => api(token, "POST", `delegations/${delegation}/revoke`),
    "API close": (token, { delegation }) => api(token, "POST", `delegations/${delegation}/close`),
  },
  "read its webhooks": { A2A: (token, { id }) => a2a(token, "ListTaskPushNotificationConfigs", { taskId: id }) },
};

const ALL = Object.keys(ENDPOINTS);

describe.each([
  ["the user's login", "the user's login", ALL],
  ["the user's login", "the user's login, narrowed to the task's scope", ALL],
  ["the user's login", "the user's login, narrowed to another scope", []],
  ["the user's login", "an app of the user's with the task's scope", ALL],
  ["the user's login", "an app of the user's with another scope", []],
  ["the user's login", "another user's login", []],
  ["the user's login", "an admin's app", []],
  ["the user's login", "the parent's held token", []],
  ["the parent's held token", "the parent's held token", ALL],
  ["the parent's held token", "the parent's held token, narrowed", []],
  ["the parent's held token", "a sibling's held token with the task's scope", ["read"]],
  ["the parent's held token", "a sibling's held token with another scope", []],
  ["the parent's held token", "the same agent's held token for another user", []],
])("on a task with s:pay that was started with %s, %s", (starter, kind, allowed) => {
  test.each(ALL)(`may %s only if that is among [${allowed}], at every endpoint`, async (action) => {
    const may = allowed.includes(action);
    let task;
    for (const [endpoint, attempt] of Object.entries(ENDPOINTS[action])) {
      // In the parent's room, so that no refusal comes of the room alone.
      if (may || !task) task = await hub.asking(tokens[starter], "worker", { scope: "s:pay", room: a.room });
      expect(Boolean(await attempt(tokens[kind], task)), endpoint).toBe(may);
      if (may && action === "answer") await eventually(() => expect(task.job.callsOf("Send")).toHaveLength(2));
      else if (may && action === "cancel") expect(await hub.statusOf(task)).not.toBe("active");
      else expect([await hub.statusOf(task), task.job.callsOf("Send").length]).toEqual(["active", 1]);
      if (may) await hub.apiAs("lead", "POST", `delegations/${task.delegation}/revoke`);
    }
    await hub.apiAs("lead", "POST", `delegations/${task.delegation}/revoke`);
  });
});

test.each([
  ["the user's login", true],
  ["the user's login, narrowed to the task's scope", true],
  ["the user's login, narrowed to another scope", false],
  ["an app of the user's with the task's scope", true],
  ["an app of the user's with another scope", false],
  ["another user's login", false],
])("%s reads a task with s:pay and its room: %s, at every endpoint", async (kind, may) => {
  const token = tokens[kind];
  const { id, room, delegation, question } = await hub.asking(tokens["the user's login"], "worker", { scope: "s:pay" });
  const lists = async (path, wanted) => (await hub.api(token, "GET", path)).body.items.some(({ id }) => id === wanted);
  const exported = await fetch(`${hub.url}/api/v1/rooms/${room}/export`, {
    headers: { authorization: `Bearer ${token}` },
  });
  await exported.text();
  const did = {
    "A2A GetTask": Boolean(await a2a(token, "GetTask", { id })),
    "MCP read_room": await mcp(token, "read_room", { room }),
    room: await api(token, "GET", `rooms/${room}`),
    entries: await api(token, "GET", `rooms/${room}/entries`),
    search: await api(token, "GET", `entries?room=${room}`),
    export: exported.ok,
    delegation: await api(token, "GET", `delegations/${delegation}`),
    question: await api(token, "GET", `questions/${question}`),
    "list of rooms": await lists("rooms", room),
    "list of delegations": await lists("delegations", delegation),
    "list of questions": await lists("questions", question),
    post: await api(token, "POST", `rooms/${room}/messages`, { text: "Hello" }),
  };
  expect(did).toEqual(Object.fromEntries(Object.keys(did).map((deed) => [deed, may])));
});

test.each([
  ["an admin's login", true, true],
  ["an admin's login, narrowed", false, false],
  ["an admin's login, narrowed, with legate:admin", true, false],
  ["an admin's login with legate:approve alone", false, true],
  ["an admin's app", false, false],
  ["an admin's app, narrowed", false, false],
  ["an admin's app with legate:admin", true, false],
  ["an admin's app with legate:approve", false, true],
  ["an agent's held token for an admin", false, false],
  ["an agent's login", false, false],
  ["another user's login", false, false],
])("%s: administers %s, approves %s", async (kind, administers, approves) => {
  const token = tokens[kind];
  const user = await hub.login("user");
  const [work, revocable, gated] = [
    await hub.start(user, "worker"),
    await hub.start(user, "worker"),
    await hub.start(user, "deployer"),
  ];
  const key = (await hub.apiAs("lead", "POST", "api-keys", { principal: "third" })).body.id;
  await hub.form("/revoke", { token: revocable.held }, { bearer: token });
  const did = {
    "adds a user": await api(token, "POST", "users", { id: `u-${randomUUID()}`, scope: ["*"] }),
    "issues a key": await api(token, "POST", "api-keys", { principal: "lead" }),
    "revokes another's key": await api(token, "DELETE", `api-keys/${key}`),
    "reads the journal": await api(token, "GET", "entries"),
    "lists a user's work": await api(token, "GET", "grants/work?user=user"),
    "reads a stranger's room": await api(token, "GET", `rooms/${work.room}/entries`),
    "reads it over MCP": await mcp(token, "read_room", { room: work.room }),
    "lists it": (await hub.api(token, "GET", "rooms")).body.items.some(({ id }) => id === work.room),
    "lists its work": (await hub.api(token, "GET", `delegations?room=${work.room}`)).body.items.length > 0,
    "introspects its token":
      (await hub.form("/introspect", { token: work.held }, { bearer: token })).body.active === true,
    "revokes its token": (await hub.statusOf(revocable)) === "revoked",
    "revokes its work": await api(token, "POST", `delegations/${work.delegation}/revoke`),
    "tests notifications": await api(token, "POST", "notifications/test", {}),
    "reloads policies": await api(token, "POST", "policies/reload"),
    "lists the groups": await api(token, "GET", "groups"),
    "searches the users": await api(token, "GET", "users?q=user"),
    "previews a change to a user": await api(token, "POST", "users/user/preview", { disabled: true }),
    "finds someone for a stranger's room": await api(token, "GET", `rooms/${work.room}/candidates?name=user`),
    "previews a removal from it": await api(token, "GET", `rooms/${work.room}/participants/user/removal`),
    "lifts a stop": await api(token, "POST", "resume"),
  };
  expect(did).toEqual(Object.fromEntries(Object.keys(did).map((deed) => [deed, administers])));

  const { id } = await hub.pending(gated.delegation);
  const offered = (await hub.api(token, "GET", "approvals?mayDecide=true")).body.items.some((item) => item.id === id);
  const decided = await api(token, "POST", `approvals/${id}/decision`, { decision: "approve" });
  expect([offered, decided, (await hub.approval(id)).status]).toEqual([
    approves,
    approves,
    approves ? "approved" : "pending",
  ]);
});

test.each([
  ["another user's login", true],
  ["an app of the user's with another scope", true],
  ["an agent's held token for an admin", false],
  ["an agent's login", false],
])("%s reads people's names: %s", async (kind, may) => {
  expect((await hub.api(tokens[kind], "GET", "names?id=lead")).status).toBe(may ? 200 : 403);
});

test("every route of the API that an admin alone may use refuses an admin's app that did not ask for the power", async () => {
  const { paths } = (await hub.api(undefined, "GET", "openapi.json")).body;
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => [method, path]),
  );
  const bodies = {
    "api-keys": { principal: "lead" },
    "api-keys/x/rotate": {},
    "cards/preview": { url: hub.mock.url },
    "audit/erasures": { room: "x" },
    stop: { reason: "x" },
  };
  const refused = [];
  for (const [method, full] of routes) {
    const path = full.replace("/api/v1/", "").replace(/\{\w+}/g, "x");
    if (/^(revocations|session)|\.csv$/.test(path)) continue;
    const body =
      method === "get" || method === "delete" ? undefined : (bodies[path] ?? (path.includes("/") ? {} : { id: "x" }));
    const as = async (kind) => (await hub.api(tokens[kind], method.toUpperCase(), path, body)).body;
    if (!/group admin/.test((await as("another user's login"))?.detail)) continue;
    expect(await as("an admin's app"), `${method} ${path}`).toMatchObject({ status: 403, rule: "insufficient_scope" });
    refused.push(path);
  }
  expect(refused.length).toBeGreaterThan(20);
});
