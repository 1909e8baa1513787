import { once } from "node:events";
import { request } from "node:http";
import { createClient } from "legate/client";
import { expect, test } from "vitest";
import { hubOver } from "../gateway/caller.ts";
import { twoHubs } from "../mesh/hubs.ts";
import { serve } from "../support/agents.ts";
import { whileLocked } from "../support/lock.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { repeat } from "./clock.ts";

const [slow, quick] = [await mockAgent({ capabilities: { pushNotifications: true } }), await mockAgent()];
const ruleOf = ({ error }) => error?.data[0].metadata.rule;
const at = (user, job = slow.job(), message = job.message()) => user.send(message, { returnImmediately: true });

test("a slow agent's tasks are bounded for each owner and in all, and other agents go on", async () => {
  const limits = { tasksPerOwner: 2, principals: { slow: { tasks: 3 } } };
  const hub = await hubOver({ slow: [slow, { deduplicate: true }], quick }, { limits });
  const [user, other] = [hub.to("slow"), hub.to("slow", "other")];
  const job = slow.job();
  const message = job.message();
  const { task } = (await at(user, job, message)).result;
  expect((await Promise.all([at(user), at(user), at(user)])).map(ruleOf).sort()).toEqual([
    "too_many_tasks",
    "too_many_tasks",
    undefined,
  ]);
  expect((await repeat(2, () => at(other))).map(ruleOf)).toEqual([undefined, "agent_busy"]);
  const refused = await hub.api(other.token, "POST", "tasks", { agent: "slow", text: "Please" });
  expect([refused.status, refused.headers.get("retry-after")]).toEqual([429, "1"]);

  expect((await at(user, job, message)).result.task.id).toBe(task.id);
  const done = await hub.to("quick").send(quick.job(completes).message());
  expect(done.result.task.status.state).toBe("TASK_STATE_COMPLETED");
  await user.until(task.id, "working");
  completes(job.task);
  await expect.poll(async () => (await at(other)).result).toBeDefined();
});

test("open streams have a bound of their own, over all doors, and a place is free once one closes", async () => {
  const hub = await hubOver({ slow }, { limits: { principals: { user: { streams: 2, concurrency: 1 } } } });
  const user = hub.to("slow");
  const { id, metadata } = await user.start(slow.job().message());
  const feed = () =>
    fetch(`${hub.url}/api/v1/rooms/${metadata["legate/room"]}/feed`, {
      headers: { authorization: `Bearer ${user.token}` },
    });
  const [stream, room] = [await user.stream("SubscribeToTask", { id }), await feed()];
  expect(room.status).toBe(200);
  expect(ruleOf(await user.rpc("SubscribeToTask", { id }))).toBe("too_many_streams");
  const unsent = slow.job();
  expect(ruleOf(await user.send(unsent.message()))).toBe("too_many_streams");
  expect((await (await feed()).json()).rule).toBe("too_many_streams");
  await expect.poll(async () => (await user.get(id))?.id).toBe(id);
  expect(unsent.calls).toEqual([]);

  stream.hangUp();
  await expect.poll(async () => (await feed()).status).toBe(200);
  await room.body.cancel();
});

test("requests under way are bounded for each principal", async () => {
  const hub = await hubOver({ quick }, { limits: { principals: { user: { concurrency: 1 } } } });
  const [user, other] = [hub.to("quick"), hub.to("quick", "other")];
  const headers = { authorization: `Bearer ${user.token}`, "content-type": "application/json", expect: "100-continue" };
  const unfinished = request(`${hub.url}/api/v1/rooms`, { method: "POST", headers }).on("error", () => {});
  unfinished.flushHeaders();
  await once(unfinished, "continue");
  await expect.poll(async () => ruleOf(await user.rpc("ListTasks"))).toBe("too_many_requests");
  expect((await other.rpc("ListTasks")).result).toBeDefined();
  unfinished.destroy();
  await expect.poll(async () => (await user.rpc("ListTasks")).result).toBeDefined();
});

test("endings have no rate, but one principal's cannot fill the queue of writes", async () => {
  const hub = await hubOver({ quick }, { limits: { principals: { user: { concurrency: 1 } } } });
  const [user, other] = [hub.to("quick").token, hub.to("quick", "other").token];
  const handoffs = [(await hub.delegate(user, "quick")).body, (await hub.delegate(other, "quick")).body];
  const close = (token, { delegation_id }) => hub.api(token, "POST", `delegations/${delegation_id}/close`);
  const revoke = () => hub.form("/revoke", { token: handoffs[0].access_token }, { client: "user" });
  let endings = [];
  await whileLocked(hub.database, async () => {
    endings = [close(user, handoffs[0]), close(user, handoffs[0])];
    expect((await Promise.race(endings)).body.rule).toBe("too_many_requests");
    expect((await revoke()).body.rule).toBe("too_many_requests");
    endings.push(close(other, handoffs[1]));
  });
  expect((await Promise.all(endings)).map(({ status }) => status).sort()).toEqual([200, 200, 429]);
  expect((await revoke()).status).toBe(200);
});

test("one owner's silent push receiver holds up no other's", async () => {
  const [held, heard] = [[], []];
  const url = await serve((incoming, response) =>
    incoming.url === "/silent" ? held.push(response) : heard.push(response.end()),
  );
  const hub = await hubOver({ slow }, { outbound: { allow: ["127.0.0.1"] } });
  const pushing = (path, id) => ({ id, url: url + path });
  const user = hub.to("slow");
  const jobs = Array.from({ length: 8 }, () => slow.job());
  for (const job of jobs) {
    const { id: taskId } = await user.start(job.message());
    for (let n = 0; n < 10; n++)
      await user.rpc("CreateTaskPushNotificationConfig", { taskId, ...pushing("/silent", `c${n}`) });
  }
  for (const job of jobs) completes(job.task);
  await expect.poll(() => held.length).toBe(64);
  await hub.to("slow", "other").send(slow.job(completes).message(), { taskPushNotificationConfig: pushing("/prompt") });
  await expect.poll(() => heard.length).toBeGreaterThan(0);
  expect(held.filter((response) => !response.destroyed)).toHaveLength(64);
});

test("agents that leave their cards unanswered hold up no other's", async () => {
  const held = [];
  const url = await serve((_, response) => held.push(response));
  const silent = Object.fromEntries(Array.from({ length: 40 }, (_, n) => [`silent-${n}`, { url: `${url}/${n}` }]));
  await hubOver(silent);
  await expect.poll(() => held.length).toBeGreaterThanOrEqual(40);
  expect(held.filter((response) => response.destroyed)).toEqual([]);
});

test("a peer's 429 is not sent: the message waits at home, and arrives once", async () => {
  const { globex, mock, orchestrator } = await twoHubs({ globex: { limits: { tasksPerAgent: 1 } } });
  const user = await orchestrator();
  const [first, second] = [mock.job(), mock.job(completes)];
  await user.start(first.message());
  const { id } = (await at(user, second)).result.task;
  await globex.recorded("request.refused", "agent_busy");
  expect([(await user.get(id)).status.state, second.calls]).toEqual(["TASK_STATE_SUBMITTED", []]);
  completes(first.task);
  await user.until(id, "completed");
  expect(second.callsOf("Send")).toHaveLength(1);
});

test("the library sends again to an agent that was busy", async () => {
  const hub = await hubOver({ slow }, { limits: { tasksPerAgent: 1 } });
  const [first, second] = [slow.job(), slow.job(completes)];
  await hub.to("slow", "other").start(first.message());
  const handoff = await createClient(hub.as("user")).handoff("slow", { via: "gateway" });
  const sending = handoff.send(second.message());
  await expect.poll(async () => (await hub.entries()).some(({ data }) => data.rule === "agent_busy")).toBe(true);
  completes(first.task);
  expect((await sending).task.status.state).toBe("TASK_STATE_COMPLETED");
  expect(second.callsOf("Send")).toHaveLength(1);
});
