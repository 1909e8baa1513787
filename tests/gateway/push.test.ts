import { text } from "node:stream/consumers";
import { createPushReceiver } from "legate/client";
import { beforeAll, expect, test } from "vitest";
import { pushSender } from "../../src/hub/domain/tasks/push.ts";
import { backoffMs } from "../../src/net/backoff.ts";
import { serve } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { chunksIn, hubOver } from "./caller.ts";

async function webhook(status = 200, headers = {}) {
  const hook = {
    status,
    tries: [],
    taken: () => hook.tries.filter((one) => one.status === 200).map((one) => JSON.parse(one.body)),
  };
  const origin = await serve(async (request, response) => {
    const body = await text(request);
    hook.tries.push({ headers: request.headers, body, status: hook.status });
    response.writeHead(hook.status, headers).end();
  });
  const ended = () => expect.poll(() => hook.taken().at(-1)?.statusUpdate?.status.state).toBe(state("completed"));
  return Object.assign(hook, { url: `${origin}/hook-path-secret`, ended });
}

const writesAbc = (task) => {
  for (const chunk of "abc") task.chunk(chunk);
  task.status("completed");
};

onEachDatabase("push", (engine) => {
  let [hub, agent, polled, user] = [];
  beforeAll(async () => {
    [agent, polled] = [await mockAgent(), await mockAgent({ capabilities: { streaming: false } })];
    hub = await hubOver({ agent, polled }, { engine, outbound: { allow: ["127.0.0.1"] } });
    user = hub.to("agent");
  });
  const sendWith = async (config, job = agent.job(writesAbc)) =>
    (await user.send(job.message(), { taskPushNotificationConfig: config })).result.task;

  test.each([
    ["working", ["Reading"]],
    ["auth-required", []],
  ])("a webhook, a stream and a replay agree on what an agent adds to its history while %s", async (name, shown) => {
    const [hook, job, caller] = [await webhook(), polled.job((task) => task.status(name)), hub.to("polled")];
    const configuration = { returnImmediately: true, taskPushNotificationConfig: { url: hook.url } };
    const { id } = (await caller.send(job.message(), configuration)).result.task;
    await caller.until(id, name);
    const subscribe = (after) => caller.stream("SubscribeToTask", { id }, { "last-event-id": after });
    const live = await subscribe("1");
    job.task.snapshot.history.push({ messageId: "1", role: "ROLE_AGENT", parts: [{ text: "Reading" }] });
    await expect.poll(async () => (await caller.get(id)).history).toHaveLength(2);
    job.task.status("completed");
    await hook.ended();
    const pushed = hook.taken().slice(1);
    expect([await live.rest(), await (await subscribe("1")).rest()]).toMatchObject([pushed, pushed]);
    expect(pushed.flatMap(({ statusUpdate }) => statusUpdate.status.message?.parts[0].text ?? [])).toEqual(shown);
  });

  test("a webhook in 0.3 is told of such progress as work, and not as the wait that came before", async () => {
    const [hook, job, caller] = [await webhook(), polled.job((task) => task.status("auth-required")), hub.to("polled")];
    const { id } = (await caller.send(job.message(), { returnImmediately: true })).result.task;
    await caller.until(id, "auth-required");
    const config = { taskId: id, pushNotificationConfig: { url: hook.url } };
    await caller.rpc("tasks/pushNotificationConfig/set", config, { "a2a-version": "0.3" });
    job.task.snapshot.history.push({ messageId: "1", role: "ROLE_AGENT", parts: [{ text: "Reading" }] });
    job.task.status("completed");
    await expect.poll(() => hook.taken().at(-1)?.status.state).toBe("completed");
    expect(hook.taken().map(({ status }) => status.state)).toEqual(["working", "completed"]);
  });

  test("the receiver gets its credentials and a signature; the agent and the journal get neither", async () => {
    const [hook, job] = [await webhook(500), agent.job(writesAbc)];
    const authentication = { scheme: "Bearer", credentials: "bearer-secret" };
    const task = await sendWith({ url: hook.url, token: "token-secret", authentication }, job);
    await expect.poll(() => hub.entriesOf(task, "push.failed")).toHaveLength(1);
    hook.status = 200;
    await hook.ended();
    const receiver = createPushReceiver({ sender: hub.url, url: hook.url });
    const { headers, body } = hook.tries.at(-1);
    expect(headers).toMatchObject({
      authorization: "Bearer bearer-secret",
      "x-a2a-notification-token": "token-secret",
    });
    expect(await receiver.verify(headers, body)).toEqual({ task: task.id, id: 6, event: JSON.parse(body) });
    await expect(receiver.verify(headers, body.replace("COMPLETED", "FAILED"))).rejects.toThrow("body was changed");
    await expect(receiver.verify({}, body)).rejects.toThrow("no signature");
    await expect(receiver.verify({ "legate-signature": user.token }, body)).rejects.toThrow("typ");
    await expect(createPushReceiver({ sender: hub.url, url: agent.url }).verify(headers, body)).rejects.toThrow("aud");
    expect(JSON.stringify([await hub.entries(), job.calls[0].params])).not.toMatch(/(bearer|token|path)-secret/);
  });

  test("a large part is signed and delivered whole", async () => {
    const [hook, part] = [await webhook(), { text: '😀"\n'.repeat(100_000) }];
    const writes = (task) => {
      task.chunk(part);
      task.status("completed");
    };
    await sendWith({ url: hook.url }, agent.job(writes));
    await hook.ended();
    const { headers, body } = hook.tries.at(-2);
    const { event } = await createPushReceiver({ sender: hub.url, url: hook.url }).verify(headers, body);
    expect(event.artifactUpdate.artifact.parts).toEqual([part]);
  });

  test("after failures and a restart, every event arrives in order, the final state last", async () => {
    const hook = await webhook(503);
    const task = await sendWith({ url: hook.url });
    await expect.poll(() => hook.tries.length).toBeGreaterThan(1);
    await hub.restart();
    expect(new Set(hook.tries.map((one) => one.body)).size).toBe(1);
    hook.status = 200;
    await hook.ended();
    expect(hook.taken().flatMap(Object.keys)).toEqual([
      "task",
      "statusUpdate",
      ...Array(3).fill("artifactUpdate"),
      "statusUpdate",
    ]);
    expect(chunksIn(hook.taken())).toEqual([..."abc"]);
    expect(await hub.entriesOf(task, "push.failed")).toMatchObject([{ data: { event: 1, abandoned: false } }]);
  });

  test("a redirect is a failure, and is not followed", async () => {
    const target = await webhook();
    const task = await sendWith({ url: (await webhook(307, { location: target.url })).url });
    await expect
      .poll(() => hub.entriesOf(task, "push.failed"))
      .toMatchObject([{ data: { cause: "the receiver answered HTTP 307" } }]);
    expect(target.tries).toEqual([]);
  });

  test("configs are added, read, listed and deleted, up to ten a task", async () => {
    const [kept, dropped, job] = [await webhook(), await webhook(), agent.job()];
    const { id: taskId } = await user.start(job.message());
    const on = (verb, params) =>
      user.rpc(`${verb}TaskPushNotificationConfig${verb === "List" ? "s" : ""}`, { taskId, ...params });
    for (const id of "0123456789") await on("Create", { id, url: dropped.url });
    expect((await on("Create", { url: kept.url })).error.message).toContain("at most 10");
    await on("Create", { id: "0", url: kept.url });
    expect((await on("Get", { id: "0" })).result).toEqual({ taskId, id: "0", url: kept.url });
    expect((await on("List", { pageSize: 2, pageToken: "1" })).result).toMatchObject({
      configs: [{ id: "2" }, { id: "3" }],
      nextPageToken: "3",
    });
    for (const id of "1123456789") expect((await on("Delete", { id })).result).toEqual({});
    expect((await on("Get", { id: "1" })).error.code).toBe(-32001);
    job.task.status("completed");
    await kept.ended();
    expect([kept.tries.length, dropped.tries.length]).toEqual([1, 0]);
  });

  test("a config that is sent with every turn counts once", async () => {
    const hook = await webhook();
    const job = agent.job((task, { taskId }) => (taskId ? writesAbc(task) : task.status("input-required")));
    const { id } = await sendWith({ url: hook.url }, job);
    await user.send(job.message({ taskId: id }), { taskPushNotificationConfig: { url: hook.url } });
    await hook.ended();
    expect((await user.rpc("ListTaskPushNotificationConfigs", { taskId: id })).result.configs).toHaveLength(1);
    expect(chunksIn(hook.taken())).toEqual([..."abc"]);
  });
});

test.each([
  [{ allow: [] }, "is not a public address"],
  [{ allow: ["hooks.test"], allowOnly: true }, "is not on the outbound allow list"],
])(
  "with outbound %j, a loopback webhook is refused: when it is given, and when it is dialed",
  async (outbound, cause) => {
    const [agent, hook] = [await mockAgent(), await webhook()];
    const hub = await hubOver({ agent }, { outbound: { allow: ["127.0.0.1"] } });
    const [early, late] = [agent.job(), agent.job(completes)];
    const task = await hub.to("agent").start(early.message());
    await hub.to("agent").rpc("CreateTaskPushNotificationConfig", { taskId: task.id, url: hook.url });
    await hub.restart({ outbound });
    const { error } = await hub.to("agent").send(late.message(), { taskPushNotificationConfig: { url: hook.url } });
    expect(error).toMatchObject({ code: -32602, message: expect.stringContaining(cause) });
    expect((await hub.entries()).filter((entry) => entry.type === "delegation.opened")).toHaveLength(1);
    early.task.status("completed");
    await expect
      .poll(() => hub.entriesOf(task, "push.failed"))
      .toMatchObject([{ data: { cause: expect.stringContaining(cause) } }]);
    expect([hook.tries, late.calls]).toEqual([[], []]);
  },
);

test("the wait between tries doubles, up to five minutes", () => {
  const { backoff } = pushSender({ config: { outbound: { allow: [] } } });
  const longest = (failures) => backoffMs(backoff, failures, () => 0);
  expect([0, 1, 2, 11, 5_000].map(longest)).toEqual([250, 500, 1_000, 300_000, 300_000]);
});
