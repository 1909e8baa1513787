import { describe, expect, onTestFinished, test, vi } from "vitest";
import { messageOn, rpc, serve, stopped, testAgents } from "../support/agents.ts";
import { freePort } from "../support/ports.ts";

/** What one token may do, at a library agent, to a task that another token of the same owner opened. */

const world = await testAgents();
const { hub, job } = world;
const ALL = "security-scan:*";
const HOOK = { id: "hook", url: await serve((_, response) => response.end()), token: "for-the-opener" };

const port = await freePort();
const url = `http://127.0.0.1:${port}`;
await world.start("specialist", { port, outbound: { allow: ["127.0.0.1"] } });
const call = async (token, method, params) => (await rpc(url, token, method, params)).body;
const send = (token, message, configuration?) =>
  call(token, "SendMessage", { message, configuration: { returnImmediately: true, ...configuration } });
const stateOf = async (token, id) => (await call(token, "GetTask", { id })).result.status.state;
const ruleOf = ({ error }) => error?.data[0].metadata?.rule ?? error?.message;

/** A new task of the user's at the orchestrator, as a function that opens handoffs to the specialist under it. */
async function parent(scope = ALL) {
  const root = await hub.delegate(await hub.login("user"), "orchestrator", { scope });
  const held = (await hub.exchange(root.body.access_token, { client: "orchestrator" })).body.access_token;
  return async (scope?) => (await hub.delegate(held, "specialist", { scope })).body;
}

/** A task that waits for an answer. */
async function asking(handoff) {
  const { target } = job({ specialist: (task) => task.ask("Pay?") });
  const message = messageOn(target);
  const { id } = (await send(handoff.access_token, message)).result.task;
  await expect.poll(() => stateOf(handoff.access_token, id)).toBe("TASK_STATE_INPUT_REQUIRED");
  return { id, message };
}

const answerTo = (id) => ({ message: messageOn("", { taskId: id, parts: [{ text: "yes" }] }) });
const changes = (id) => [
  ["SendMessage", answerTo(id)],
  ["SendStreamingMessage", answerTo(id)],
  ["CancelTask", { id }],
  ["CreateTaskPushNotificationConfig", { ...HOOK, taskId: id }],
  ["GetTaskPushNotificationConfig", { id: HOOK.id, taskId: id }],
  ["ListTaskPushNotificationConfigs", { taskId: id }],
  ["DeleteTaskPushNotificationConfig", { id: HOOK.id, taskId: id }],
];

test.for([
  ["Java-http-client/17.0.15", true],
  ["python-httpx/0.28.1", true],
  ["node", false],
])("whether the first push config that %s creates with no id gets its task's: %s", async ([client, isTasks]) => {
  const handoff = await (await parent())();
  const { id: taskId } = await asking(handoff);
  async function create() {
    const params = { taskId, url: HOOK.url };
    const headers = { authorization: `Bearer ${handoff.access_token}`, "content-type": "application/json" };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "CreateTaskPushNotificationConfig", params });
    const reply = await fetch(url, { method: "POST", headers: { ...headers, "user-agent": client }, body });
    return (await reply.json()).result.id === taskId;
  }
  expect([await create(), await create()]).toEqual([isTasks, false]);
});

test.each([
  ["another task's, with another scope", async () => (await parent("security-scan:other"))()],
  ["a narrower sibling", (handOff) => handOff("security-scan:other")],
  [
    "its own delegation's, narrowed",
    async (_, { refresh_token }) => {
      const fields = { grant_type: "refresh_token", refresh_token, scope: "security-scan:other" };
      return (await hub.form("/token", fields, { client: "orchestrator" })).body;
    },
  ],
])("a token whose scope does not cover a task finds no such task: %s", async (_, other) => {
  const handOff = await parent();
  const own = await handOff();
  const { id } = await asking(own);
  const token = (await other(handOff, own)).access_token;
  for (const [method, params] of [["GetTask", { id }], ...changes(id), ["SubscribeToTask", { id }]])
    expect([method, (await call(token, method, params)).error?.code]).toEqual([method, -32001]);
  expect((await call(token, "ListTasks", {})).result.tasks ?? []).toEqual([]);
  expect(await stateOf(own.access_token, id)).toBe("TASK_STATE_INPUT_REQUIRED");
});

test.each([
  ["a sibling", (handOff) => handOff()],
  ["another task's", async () => (await parent())()],
])("a token of another delegation that covers a task reads it, and changes nothing: %s", async (_, other) => {
  const handOff = await parent();
  const own = await handOff();
  const { id } = await asking(own);
  const token = (await other(handOff)).access_token;
  for (const [method, params] of changes(id))
    expect([method, ruleOf(await call(token, method, params))]).toEqual([method, "other_delegation"]);
  expect(await stateOf(token, id)).toBe("TASK_STATE_INPUT_REQUIRED");
  expect((await call(token, "ListTasks", {})).result.tasks.map((task) => task.id)).toContain(id);
  const { task } = (await call(own.access_token, "SendMessage", answerTo(id))).result;
  expect(task.artifacts[0].parts).toMatchObject([{ text: "yes" }]);
});

test.each([
  ["subscribes", (id) => ["SubscribeToTask", { id }]],
  ["streams a repeat", (_, message) => ["SendStreamingMessage", { message }]],
  ["waits for a repeat", (_, message) => ["SendMessage", { message }]],
])("another delegation that %s learns nothing after it has ended", async (_, request) => {
  let finish;
  const { target, runs } = job({ specialist: () => new Promise((resolve) => (finish = resolve)) });
  const [handOff, message] = [await parent(), messageOn(target)];
  const { id } = (await send((await handOff()).access_token, message)).result.task;
  const reader = await handOff();
  const [method, params] = request(id, message);
  const reply = fetch(url, {
    method: "POST",
    headers: {
      authorization: `Bearer ${reader.access_token}`,
      "a2a-version": "1.0",
      "content-type": "application/json",
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
  }).then((response) => response.text());
  await expect.poll(() => stateOf(reader.access_token, id)).toBe("TASK_STATE_WORKING");
  await world.revoke(reader.delegation_id);
  await expect.poll(async () => (await call(reader.access_token, "GetTask", { id })).error?.code).toBe(-32001);
  finish("the findings");
  expect(await reply).not.toContain("the findings");
  expect(await reply).toContain("parent_ended");
  expect(runs).toHaveLength(1);
});

describe("a webhook that is set by the handoff that opened the task", () => {
  const setBothWays = async (token, taskId, message) => [
    ruleOf(await call(token, "CreateTaskPushNotificationConfig", { ...HOOK, taskId })),
    ruleOf(await send(token, message, { taskPushNotificationConfig: { url: `${HOOK.url}/second` } })),
  ];
  const untilEnded = (token) =>
    expect.poll(async () => ruleOf(await call(token, "GetExtendedAgentCard", {}))).toBe("parent_ended");
  const configsOf = async (token, taskId) =>
    (await call(token, "ListTaskPushNotificationConfigs", { taskId })).result.configs ?? [];

  test("is taken after the task has completed and closed its delegation", async () => {
    const { access_token: token } = await (await parent())();
    const message = messageOn(job().target);
    const { id } = (await call(token, "SendMessage", { message })).result.task;
    await untilEnded(token);
    expect(await setBothWays(token, id, message)).toEqual([undefined, undefined]);
    expect(await configsOf(token, id)).toHaveLength(2);
  });

  test("is refused after the delegation has been revoked", async () => {
    const handoff = await (await parent())();
    const { id, message } = await asking(handoff);
    await world.revoke(handoff.delegation_id);
    await untilEnded(handoff.access_token);
    expect(await setBothWays(handoff.access_token, id, message)).toEqual(["parent_ended", "parent_ended"]);
    expect(await configsOf(handoff.access_token, id)).toEqual([]);
  });
});

describe("a repeated message", () => {
  test("under another parent is judged as new work", async () => {
    const { target, runs } = job();
    const message = messageOn(target);
    const first = (await send((await (await parent())()).access_token, message)).result.task;
    const refused = await send((await (await parent("security-scan:other"))()).access_token, message);
    expect(refused.error?.message).toMatch("lacks the scope");
    const second = (await send((await (await parent())()).access_token, message)).result.task;
    expect(second.id).not.toBe(first.id);
    await expect.poll(() => runs).toHaveLength(2);
  });

  test("under the same parent gets the same task, if its scope covers that task's", async () => {
    const { target, runs, scope } = job({ specialist: stopped });
    const [handOff, message] = [await parent(), messageOn(target)];
    const { id } = (await send((await handOff()).access_token, message)).result.task;
    expect(ruleOf(await send((await handOff(scope)).access_token, message))).toBe("insufficient_scope");
    const { access_token: token } = await handOff();
    expect((await send(token, message)).result.task.id).toBe(id);
    expect(ruleOf(await send(token, message, { taskPushNotificationConfig: HOOK }))).toBe("other_delegation");
    expect(runs).toHaveLength(1);
  });

  test("with a narrowed token of the same delegation gets no result", async () => {
    const { target } = job({ specialist: stopped });
    const { access_token, refresh_token } = await (await parent())();
    const message = messageOn(target);
    await send(access_token, message);
    const fields = { grant_type: "refresh_token", refresh_token, scope: "security-scan:other" };
    const narrowed = (await hub.form("/token", fields, { client: "orchestrator" })).body.access_token;
    expect(ruleOf(await send(narrowed, message))).toBe("insufficient_scope");
  });

  test("is new work an hour after its task has ended", async () => {
    const [handOff, message] = [await parent(), messageOn(job().target)];
    const first = (await call((await handOff()).access_token, "SendMessage", { message })).result.task;
    const { access_token: token } = await handOff();
    const now = performance.now.bind(performance);
    const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + 3_601_000);
    onTestFinished(() => clock.mockRestore());
    // The agent refuses everything until the feed's next heartbeat.
    const { id } = await vi.waitFor(async () => (await send(token, message)).result.task, 10_000);
    expect(id).not.toBe(first.id);
  });
});
