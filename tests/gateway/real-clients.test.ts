import { defineAgent } from "legate/agent";
import { beforeAll, expect, test } from "vitest";
import { checkCard } from "../../src/a2a/card/check.ts";
import { closeAfter } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";
import { hubOver } from "./caller.ts";

/** The forms that the official Go, Java and .NET clients, the 0.3 SDK and browsers send and need. */

const HOOK = "http://127.0.0.1:9/hook";
const GO = { "user-agent": "Go-http-client/1.1" };
const JAVA = { "user-agent": "Java-http-client/17.0.15" };
const CARD = "/.well-known/agent-card.json";
let [hub, agent, user, replicas] = [];
beforeAll(async () => {
  agent = await mockAgent({ capabilities: { extendedAgentCard: true } });
  hub = await hubOver({ mock: agent, library: {}, sibling: {} }, { outbound: { allow: ["127.0.0.1"] } });
  user = hub.to("mock");
  const library = defineAgent({ name: "Library", skills: { echo: { description: "Echoes", run: () => "" } } });
  replicas = [];
  for (const options of [
    hub.as("library"),
    hub.as("library"),
    hub.as("sibling"),
    { ...hub.as("library"), secret: "another-secret-0123" },
  ])
    replicas.push(closeAfter(await library.listen({ ...options, port: await freePort() })).url);
});

const json = async (url, headers = {}) => (await fetch(url, { headers })).json();

test.for([
  ["SubscribeToTask", { id: "none" }, { "user-agent": "Go-http-client/2.0" }, -32001],
  ["SubscribeToTask", { id: "none" }, { "user-agent": "" }, -32001],
  ["SendStreamingMessage", { message: {} }, {}, -32602],
  ["SubscribeToTask", { id: "none" }, { "a2a-version": "9.0" }, -32009],
])("a stream that is refused gets its error as an event: %s %j %j", async ([method, params, headers, code]) => {
  const reply = await user.post({ method, params }, { accept: "text/event-stream", ...headers });
  expect([reply.status, reply.headers.get("content-type")]).toEqual([200, "text/event-stream"]);
  expect(JSON.parse(/^data: (.*)\n\n/m.exec(await reply.text())[1])).toMatchObject({ id: 1, error: { code } });
});

test("the error is JSON for a caller that asked for no stream, and for other clients' subscriptions", async () => {
  expect((await user.rpc("SendStreamingMessage", { message: {} })).error.code).toBe(-32602);
  expect((await user.rpc("SubscribeToTask", { id: "none" }, { accept: "text/event-stream" })).error.code).toBe(-32001);
});

test("Go's client gets signed cards without securityRequirements, and other clients get them whole", async () => {
  for (const base of [`${hub.url}/agents/mock`, replicas[0]]) {
    expect((await json(base + CARD)).securityRequirements[0].schemes.legate.list).toHaveLength(1);
    const card = await json(base + CARD, GO);
    expect(JSON.stringify(card)).not.toContain("securityRequirements");
    expect(card.security[0].legate).toHaveLength(1);
    const { keys } = await json(`${base === replicas[0] ? base : hub.url}/.well-known/jwks.json`);
    expect((await checkCard(Buffer.from(JSON.stringify(card)), { keys })).signature).toBe("valid");
  }
  const { result } = await user.rpc("GetExtendedAgentCard", {}, GO);
  expect([result.description, result.securityRequirements]).toEqual(["The extended card", undefined]);
});

test("Go's client of 0.3 gets an error's data as an object, and other clients as a list", async () => {
  const dataFor = async (headers) =>
    (await user.rpc("tasks/get", { id: "none" }, { "a2a-version": "0.3", ...headers })).error.data;
  const details = [{ reason: "TASK_NOT_FOUND" }];
  expect([await dataFor(GO), await dataFor({})]).toMatchObject([{ details }, details]);
});

test("Go's REST client cancels with the body null, and gets errors as application/json", async () => {
  const cancel = (id, more) =>
    fetch(`${hub.url}/agents/mock/tasks/${id}:cancel`, {
      method: "POST",
      headers: { authorization: `Bearer ${user.token}`, "content-type": "application/json", ...more },
      body: "null",
    });
  const { id } = await user.start(agent.job().message());
  expect((await (await cancel(id, GO)).json()).status.state).toBe("TASK_STATE_CANCELED");
  const typeFor = async (headers) => (await cancel("none", headers)).headers.get("content-type");
  expect([await typeFor(GO), await typeFor({})]).toEqual(["application/json", "application/a2a+json"]);
});

test.for([
  ["Go", "history", 2_200_000],
  ["Go", "artifacts", 2_200_000],
  ["Java", "history", 16_000],
  ["Java", "artifacts", 20_000],
])("%s's client gets no opening task too large for it, from its %s", async ([client, where, groups]) => {
  const file = { raw: "AAAA".repeat(groups) };
  const job = agent.job((task, { taskId }) => {
    if (!taskId && where === "artifacts") task.chunk(file);
    task.status(taskId ? "completed" : "input-required");
  });
  async function opening(headers) {
    const first = job.message(where === "history" ? { parts: [file] } : {});
    const { id: taskId } = (await user.send(first, { historyLength: 0 })).result.task;
    const [{ task }] = await (
      await user.stream("SendStreamingMessage", { message: job.message({ taskId }) }, headers)
    ).rest();
    return [JSON.stringify(task).length > file.raw.length, task.history.at(-1).parts];
  }
  expect([await opening({ Go: GO, Java: JAVA }[client]), await opening({})]).toEqual(
    [false, true].map((isLarge) => [isLarge, [{ text: "Please" }]]),
  );
});

test("push configs are taken, and answered, as the .NET SDK writes them", async () => {
  const { id: taskId } = await user.start(agent.job().message(), { pushNotificationConfig: { id: "a", url: HOOK } });
  const created = await user.rpc("CreateTaskPushNotificationConfig", { taskId, configId: "b", config: { url: HOOK } });
  const wrapped = (id) => ({ id, taskId, pushNotificationConfig: { url: HOOK } });
  expect(created.result).toMatchObject(wrapped("b"));
  const listed = await user.rpc("ListTaskPushNotificationConfig", { taskId });
  expect(listed.result.configs).toMatchObject([wrapped("a"), wrapped("b")]);
  const standard = await user.rpc("ListTaskPushNotificationConfigs", { taskId });
  expect(standard.result.configs).toEqual(["a", "b"].map((id) => ({ id, taskId, url: HOOK })));
});

test("an empty authentication is none, but credentials need a scheme", async () => {
  const { id } = await user.start(agent.job().message());
  const post = (prefix, body) =>
    fetch(`${hub.url}/agents/mock${prefix}/tasks/${id}/pushNotificationConfigs`, {
      method: "POST",
      headers: { authorization: `Bearer ${user.token}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
  const statuses = async (authentication) => [
    (await post("/v1", { pushNotificationConfig: { url: HOOK, authentication } })).status,
    (await post("", { url: HOOK, authentication })).status,
  ];
  for (const empty of [{}, { schemes: [], credentials: "" }, { scheme: "", credentials: null }])
    expect(await statuses(empty)).toEqual([200, 200]);
  expect(await statuses({ credentials: "secret" })).toEqual([400, 400]);
});

test("a page on another origin may read cards, key sets and metadata, and nothing else", async () => {
  const documents = ["jwks.json", "oauth-authorization-server", "oauth-protected-resource/mcp"];
  const urls = [
    ...documents.map((name) => `${hub.url}/.well-known/${name}`),
    ...[`${hub.url}/agents/mock${CARD}`, replicas[0] + CARD, `${replicas[0]}/.well-known/jwks.json`],
  ];
  for (const url of urls)
    for (const [method, status] of [
      ["GET", 200],
      ["OPTIONS", 204],
    ]) {
      const reply = await fetch(url, { method });
      expect([url, reply.status, reply.headers.get("access-control-allow-origin")]).toEqual([url, status, "*"]);
      expect(reply.headers.get("access-control-allow-headers")).toContain("*");
    }
  for (const path of ["/api/v1/me", "/agents/mock/tasks", "/agents/mock/.well-known/tasks"])
    expect((await fetch(hub.url + path)).headers.has("access-control-allow-origin")).toBe(false);
});

test("one replica's keys verify another's card, and no other credential gives those keys", async () => {
  const card = Buffer.from(await (await fetch(replicas[0] + CARD)).arrayBuffer());
  const states = [];
  for (const url of replicas.slice(1))
    states.push((await checkCard(card, await json(`${url}/.well-known/jwks.json`))).signature);
  expect(states).toEqual(["valid", "unverified", "unverified"]);
});

test.for([JAVA, { "user-agent": "Vert.x-WebClient/4.5.22" }])(
  "%j is offered streams only by an agent that has them",
  async (java) => {
    const plain = await hubOver({ plain: await mockAgent({ capabilities: { streaming: false } }) });
    const offers = async (at, id, headers?) =>
      (await json(`${at.url}/agents/${id}${CARD}`, headers)).capabilities.streaming;
    expect([await offers(plain, "plain", java), await offers(plain, "plain"), await offers(hub, "mock", java)]).toEqual(
      [false, true, true],
    );
  },
);

test("Java's client gets a page whose size is the number of its tasks", async () => {
  const { contextId } = (await user.send(agent.job(completes).message())).result.task;
  const sizeFor = async (headers?) => (await user.rpc("ListTasks", { contextId }, headers)).result.pageSize;
  expect([await sizeFor(JAVA), await sizeFor()]).toEqual([1, 50]);
});

test("Java's client of 0.3 gets the whole history for the length 0, which it writes for none", async () => {
  const { id } = (await user.send(agent.job(completes).message())).result.task;
  const historyFor = async (headers?) =>
    (await user.rpc("tasks/get", { id, historyLength: 0 }, { "a2a-version": "0.3", ...headers })).result.history
      ?.length;
  expect([await historyFor(JAVA), await historyFor()]).toEqual([1, undefined]);
});

test("Java's push config with no id gets its task's, by which that client finds it, and a further one replaces none", async () => {
  const { id: taskId } = await user.start(agent.job().message());
  const create = async () =>
    (await user.rpc("CreateTaskPushNotificationConfig", { taskId, id: "", url: HOOK }, JAVA)).result.id;
  const ids = [await create(), await create()];
  expect(ids.map((id) => id === taskId)).toEqual([true, false]);
  const found = await json(`${hub.url}/agents/mock/v1/tasks/${taskId}/pushNotificationConfigs/null`, {
    ...JAVA,
    authorization: `Bearer ${user.token}`,
  });
  expect(found.pushNotificationConfig.id).toBe(taskId);
});

test("a webhook that was created with no id is replaced neither by a follow-up's nor by one set in 0.3", async () => {
  const job = agent.job((task) => task.status("input-required"));
  const { id: taskId } = (await user.send(job.message())).result.task;
  const urls = async () =>
    (await user.rpc("ListTaskPushNotificationConfigs", { taskId })).result.configs.map(({ url }) => url).sort();
  await user.rpc("CreateTaskPushNotificationConfig", { taskId, url: `${HOOK}/a` });
  await user.send(job.message({ taskId }), { taskPushNotificationConfig: { url: `${HOOK}/b` } });
  expect(await urls()).toEqual([`${HOOK}/a`, `${HOOK}/b`]);
  const set = { taskId, pushNotificationConfig: { url: `${HOOK}/c` } };
  await user.rpc("tasks/pushNotificationConfig/set", set, { "a2a-version": "0.3" });
  expect(await urls()).toEqual([`${HOOK}/a`, `${HOOK}/c`]);
});

test("Java's client gets no history if it asks for none in 1.0, and as much as it asks for in 0.3", async () => {
  const job = agent.job((task, { taskId }) => task.status(taskId ? "completed" : "input-required"));
  const { id } = (await user.send(job.message())).result.task;
  await user.send(job.message({ taskId: id }));
  const current = await user.rpc("GetTask", { id, historyLength: 0 }, JAVA);
  const legacy = await user.rpc("tasks/get", { id, historyLength: 1 }, { ...JAVA, "a2a-version": "0.3" });
  expect([current, legacy].map(({ result }) => result.history?.length)).toEqual([undefined, 1]);
});

test("Java's client gets the usual errors outside REST in 0.3, and there a missing task's status", async () => {
  for (const [method, version] of [
    ["GetTask", "1.0"],
    ["tasks/get", "0.3"],
  ])
    expect((await user.rpc(method, { id: "none" }, { ...JAVA, "a2a-version": version })).error.code).toBe(-32001);
  const headers = { ...JAVA, authorization: `Bearer ${user.token}` };
  expect((await json(`${hub.url}/agents/mock/tasks/none`, headers)).error.code).toBe(404);
  expect((await fetch(`${hub.url}/agents/mock/v1/tasks/none`, { headers })).status).toBe(404);
});

test("Java's stream over REST in 0.3 is refused for its scope with the HTTP status", async () => {
  const metadata = { "legate/scope": "payments:all" };
  const message = { messageId: "too-wide", role: "ROLE_USER", content: [{ text: "Please" }], metadata };
  const reply = await fetch(`${hub.url}/agents/mock/v1/message:stream`, {
    method: "POST",
    headers: { ...JAVA, authorization: `Bearer ${user.token}`, "content-type": "application/json" },
    body: JSON.stringify({ message, metadata }),
  });
  expect([reply.status, (await reply.json()).error]).toEqual([403, "io.a2a.spec.JSONRPCError"]);
});

test("Java's client of 0.3 gets its opening task whole", async () => {
  const parts = [{ kind: "text", text: "a".repeat(60_000) }];
  const message = { ...agent.job(completes).message(), role: "user", parts };
  const stream = await user.stream("message/stream", { message }, { ...JAVA, "a2a-version": "0.3" });
  expect((await stream.rest())[0].history).toHaveLength(1);
});

test("Java's extended card offers streams only if the agent has them", async () => {
  const plain = await mockAgent({ capabilities: { streaming: false, extendedAgentCard: true } });
  const { rpc } = (await hubOver({ plain })).to("plain");
  const offers = async (headers?) => (await rpc("GetExtendedAgentCard", {}, headers)).result.capabilities.streaming;
  expect([await offers(JAVA), await offers()]).toEqual([false, true]);
});

test("Java's opening task keeps the artifacts that fit", async () => {
  const job = agent.job((task, { taskId }) =>
    taskId ? completes(task) : [task.chunk("a"), task.status("input-required")],
  );
  const { id: taskId } = (await user.send(job.message())).result.task;
  const stream = await user.stream("SendStreamingMessage", { message: job.message({ taskId }) }, JAVA);
  expect((await stream.rest())[0].task.artifacts).toHaveLength(1);
});
