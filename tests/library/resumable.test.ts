import { once } from "node:events";
import Database from "better-sqlite3";
import { defineAgent, LegateError } from "legate/agent";
import { createClient } from "legate/client";
import { beforeAll, expect, test, vi } from "vitest";
import { run } from "../data/parts.ts";
import { ENGINE } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";

let hub;
let user;
let lead;
let mock;
const running = {};
let behaviour: (task) => unknown;
const PATIENCE = { timeout: 20_000 };

async function deploy(id = "worker", { resumable = true, ...options } = {}) {
  await running[id]?.close();
  const work = { description: "Works", scope: "work", resumable, run: (_, task) => behaviour(task) };
  const listening = { ...hub.as(id), connect: id === "dialer", leaseSeconds: 2, ...options };
  running[id] = await defineAgent({ name: id, skills: { work } }).listen(listening);
}

beforeAll(async () => {
  const scope = ["work", "more"];
  mock = await mockAgent();
  hub = await testHub({
    users: [
      { id: "user", scope },
      { id: "lead", groups: ["admin"] },
    ],
    agents: [
      { id: "worker", scope, url: `http://127.0.0.1:${await freePort()}` },
      { id: "dialer", scope, connect: true },
      { id: "mock", scope, url: mock.url },
    ],
    resources: [],
    gateway: { patience: "500ms", absence: "500ms" },
  });
  closeAfter({ close: () => Promise.all(Object.values(running).map((agent) => agent.close())) });
  for (const id of ["worker", "dialer"]) await deploy(id);
  [user, lead] = [await hub.login("user"), await hub.login("lead")];
  for (const id of ["worker", "dialer"])
    await vi.waitUntil(async () => (await hub.api(lead, "GET", `agents/${id}`)).body.card, PATIENCE);
});

const call = (options = {}) => createClient(hub.as("user")).delegate("work", {}, { to: "worker", ...options });
/** Answers a question only after the agent has been replaced. */
const afterDeploy = (between?, id = "worker", options?) => ({
  to: id,
  async onQuestion() {
    await running[id].close();
    await between?.();
    await deploy(id, options);
    return "yes";
  },
});
const open = async (more = {}) =>
  (await hub.api(user, "POST", "tasks", { agent: "worker", text: "Work", scope: ["work"], ...more })).body;
const waiting = (what, room) =>
  vi.waitUntil(async () => {
    const path = `${what}?room=${room}&status=${what === "questions" ? "open" : "pending"}`;
    return (await hub.api(user, "GET", path)).body.items[0];
  }, PATIENCE);
const ending = (room) =>
  vi.waitUntil(async () => (await hub.entries(room)).find(({ type }) => type === "task.ended"), PATIENCE);

test("results, errors and the order of parallel steps are the same on a replay", async () => {
  const [seen, ran] = [[], []];
  behaviour = async (task) => {
    const order = [];
    let letGo = () => {};
    const gate = new Promise<void>((resolve) => (letGo = resolve));
    const branch = async (name, before?) => {
      await task.step(name, () => ran.push(name) && before);
      order.push([name, await task.step("next", () => ran.push("next") && name)]);
      letGo();
    };
    await Promise.all([branch("slow", gate), branch("quick")]);
    const date = await task.step("date", () => ({ at: new Date(0), gone: undefined }));
    const refuse = () => Promise.reject(new LegateError("declined", "no funds", 402));
    const error = await task
      .step("charge", refuse)
      .catch((e) => [e instanceof LegateError, e.code, e.status, e.message]);
    await task.reportUsage({ tokens: 5 });
    seen.push({ order, date, error, room: task.room });
    return task.ask("Go on?");
  };
  expect(await call(afterDeploy())).toBe("yes");
  const order = [
    ["quick", "quick"],
    ["slow", "slow"],
  ];
  const { room } = seen[0];
  const expected = {
    order,
    date: { at: "1970-01-01T00:00:00.000Z" },
    error: [true, "declined", 402, "no funds"],
    room,
  };
  expect(seen).toEqual([expected, expected]);
  expect(ran).toHaveLength(4);
  const entries = await hub.entries(room);
  expect(entries.filter(({ type }) => type === "usage.reported")).toHaveLength(1);
  expect(JSON.stringify(entries)).toContain('"name":"charge"');
  expect(JSON.stringify(entries)).not.toContain("no funds");
});

test.each(["worker", "dialer"])("%s may stay away for longer than the gateway's patience", async (id) => {
  behaviour = (task) => task.ask("Go on?");
  const { room } = await open({ agent: id });
  const question = await waiting("questions", room);
  await running[id].close();
  await hub.api(user, "POST", `questions/${question.id}/answer`, { answer: "late" });
  await new Promise((resolve) => setTimeout(resolve, 1_200));
  await deploy(id);
  expect((await ending(room)).content.artifacts[0].parts).toEqual([{ text: "late" }]);
});

test.each(["worker", "dialer"])("%s joins a pending step-up and budget request", async (id) => {
  behaviour = async (task) => {
    const more = await task.stepUp("more", "needed");
    const { budget } = await task.requestBudget({ usd: 9 }, "needed");
    return [typeof (await more.token()), budget.usd.limit];
  };
  const { room } = await open({ agent: id, budget: { usd: 1 } });
  for (const pause of [1_200, 0]) {
    const approval = await waiting("approvals", room);
    await running[id].close();
    await new Promise((resolve) => setTimeout(resolve, pause));
    await deploy(id);
    await hub.api(user, "POST", `approvals/${approval.id}/decision`, { decision: "approve" });
  }
  expect((await ending(room)).content).toMatchObject({ artifacts: [{ parts: [{ data: ["string", 9] }] }] });
  expect((await hub.entries(room)).filter(({ type }) => type === "approval.requested")).toHaveLength(2);
});

test("an approval with no group is the root user's, and is asked for once", async () => {
  behaviour = async (task) => {
    const { votes } = await task.approval("refund", { content: { amount: 5 } });
    return [votes.map(({ by }) => by), await task.ask("Go on?")];
  };
  const { room } = await open();
  const approval = await waiting("approvals", room);
  expect(approval).toMatchObject({ target: "user", gates: [] });
  await deploy();
  await hub.api(user, "POST", `approvals/${approval.id}/decision`, { decision: "approve" });
  const question = await waiting("questions", room);
  await deploy();
  await hub.api(user, "POST", `questions/${question.id}/answer`, { answer: "yes" });
  expect((await ending(room)).content).toMatchObject({ artifacts: [{ parts: [{ data: [["user"], "yes"] }] }] });
  expect((await hub.entries(room)).filter(({ type }) => type === "approval.requested")).toHaveLength(1);
});

test("an approval that is taken back stays so on a replay, and a step-up cannot be taken back", async () => {
  behaviour = async (task) => {
    const code = await task.approval("refund", { signal: AbortSignal.abort() }).catch(({ code }) => code);
    await task.ask("Go on?");
    return [code, await task.stepUp("more", "needed").then(() => "granted")];
  };
  const { room } = await open();
  const question = await waiting("questions", room);
  await deploy();
  await hub.api(user, "POST", `questions/${question.id}/answer`, { answer: "yes" });
  const { id } = await waiting("approvals", room);
  expect((await hub.api(await hub.login("worker"), "POST", `approvals/${id}/withdraw`)).status).toBe(403);
  await hub.api(user, "POST", `approvals/${id}/decision`, { decision: "approve" });
  expect((await ending(room)).content.artifacts[0].parts[0].data).toEqual(["approval_withdrawn", "granted"]);
});

test("close lets a running step finish, and starts no other", async () => {
  const ran = [];
  let finish: () => void;
  behaviour = async (task) => {
    await task.step("first", () => ran.push("first") && new Promise<void>((resolve) => (finish = resolve)));
    return task.step("second", () => ran.push("second"));
  };
  const result = call();
  await vi.waitUntil(() => finish, PATIENCE);
  const closed = running.worker.close();
  finish();
  await closed;
  expect(ran).toEqual(["first"]);
  await deploy();
  expect(await result).toBe(2);
});

test("a step that outlasts the grace has an unknown outcome, which the skill cannot catch", async () => {
  await deploy("worker", { graceSeconds: 0 });
  let started = 0;
  behaviour = (task) => task.step("pay", () => ++started && once(task.signal, "abort")).catch(() => "caught");
  const result = call().catch((error) => error.message);
  await vi.waitUntil(() => started, PATIENCE);
  await deploy();
  expect(await result).toMatch(/outcome unknown: .*step "pay"/);
  expect(started).toBe(1);
});

test.each([
  ["a renamed step", (task, pay) => task.step("charge", pay), /came to step "charge" without coming to step "pay"/, {}],
  ["an early return", () => "done", /returned without coming to step "pay"/, {}],
  [
    "a skill that no longer opts in",
    (task, pay) => task.step("pay", pay),
    /no resumable skill work/,
    { resumable: false },
  ],
])("%s fails the task, and runs nothing", async (_, changed, message, options) => {
  const pay = vi.fn();
  behaviour = (task) => task.step("pay", pay).then(() => task.ask("Go on?"));
  const change = () => (behaviour = (task) => changed(task, pay));
  await expect(call(afterDeploy(change, "worker", options))).rejects.toThrow(message);
  expect(pay).toHaveBeenCalledOnce();
  await deploy();
});

test("what a replay would repeat or lose is refused", async () => {
  behaviour = (task) =>
    Promise.all(
      [
        task.resource("x").callTool("pay"),
        task.resource("x").fetch("/", { method: "post" }),
        task.handoff("dialer"),
        task.step("outer", () => task.ask("?")),
        task.step("sender", () => task.artifact("x")),
        task.step("large", () => "x".repeat(300_000)),
        task.step("bigint", () => 1n),
        task.step("", () => 1),
        task.delegate("work", {}, { via: "direct" }),
      ].map((refused) => refused.catch(({ code }) => code)),
    );
  const codes = { step_required: 3, nested_step: 2, invalid_step_result: 2, invalid_request: 2 };
  expect(await call()).toEqual(Object.entries(codes).flatMap(([code, times]) => Array(times).fill(code)));
});

test("a direct call works, and is not recorded", async () => {
  behaviour = (task) => task.step("once", () => ({ room: task.room, at: new Date(0) }));
  const { room, at } = await call({ via: "direct" });
  expect(at).toBe("1970-01-01T00:00:00.000Z");
  const entries = await hub.entries(room);
  expect(entries.map(({ type }) => type)).not.toContain("task.step");
  const { body } = await hub.delegate(user, "worker");
  const claim = { holder: "a", lease: 1, opening: { skill: "work", contextId: "c", extensions: [] } };
  const refused = await hub.api(await hub.login("worker"), "POST", `delegations/${body.delegation_id}/attempts`, claim);
  expect(refused.body.rule).toBe("not_resumable");
});

/** A gateway task that no library runs, so that a test can make its agent's requests itself. */
async function bareTask() {
  mock.next = mock.job();
  const [opened, agent] = [await open({ agent: "mock" }), await hub.login("mock")];
  await vi.waitUntil(() => mock.next.task, PATIENCE);
  const post = (route, body) => hub.api(agent, "POST", `delegations/${opened.delegation}/${route}`, body);
  const claim = (opening?) => post("attempts", { holder: "a", lease: 60, opening });
  return { ...opened, post, claim, begin: () => claim({ skill: "mock", contextId: "c", extensions: [] }) };
}

test("a task that no resumable skill has begun cannot be taken over", async () => {
  const { claim, begin } = await bareTask();
  expect((await claim()).body).toMatchObject({
    status: 409,
    rule: "not_resumable",
    detail: "no resumable skill has begun this task",
  });
  expect((await begin()).body.attempt).toBe(1);
});

test("a task's thousandth step is its last, and may still finish", async () => {
  const { task, post, begin } = await bareTask();
  await begin();
  await run(hub.database, `update task_attempts set steps = 999 where task_id = '${task}'`);
  const save = (key, outcome?) =>
    post("steps", { attempt: 1, key, kind: "step", name: key, repeatable: false, outcome });
  expect((await save("last")).status).toBe(200);
  expect((await save("more")).body).toMatchObject({
    status: 413,
    rule: "steps_too_large",
    detail: "a task records at most 1000 steps",
  });
  expect((await save("last", "{}")).status).toBe(200);
  expect((await begin()).body.steps).toMatchObject([{ key: "last", outcome: "{}" }]);
});

test("a task is cancelled by a process that never ran it", async () => {
  const runs = vi.fn((task) => task.ask("Go on?"));
  behaviour = runs;
  const { room, delegation } = await open();
  await waiting("questions", room);
  await running.worker.close();
  await hub.api(user, "POST", `delegations/${delegation}/revoke`);
  await deploy();
  expect((await ending(room)).data.state).toBe("canceled");
  expect(runs).toHaveBeenCalledOnce();
});

test("only the delegate's login claims, not while a lease holds, and a claim fences the attempt before", async () => {
  const tasks = [];
  behaviour = (task) => tasks.push(task) && task.ask("Go on?");
  const { room, delegation } = await open();
  const question = await waiting("questions", room);
  const agent = await hub.login("worker");
  const post = async (token, route, body) =>
    (await hub.api(token, "POST", `delegations/${delegation}/${route}`, body)).body;
  const claim = { holder: "other", lease: 60 };
  const step = { key: "k", kind: "step", name: "n", repeatable: false };
  for (const token of [user, lead, await tasks[0].token()]) {
    expect((await post(token, "attempts", claim)).rule).toBe("forbidden");
    expect((await post(token, "steps", { ...step, attempt: 1 })).rule).toBe("forbidden");
  }
  const renewal = { delegations: [], attempts: [{ delegation, attempt: 1 }], lease: 1 };
  expect((await hub.api(await hub.login("dialer"), "POST", "leases", renewal)).body.renewed).toEqual([]);
  expect((await post(agent, "attempts", claim)).rule).toBe("task_held");
  const large = { ...step, attempt: 1, outcome: "1".repeat(300_000) };
  expect((await post(agent, "steps", large)).rule).toBe("steps_too_large");

  await post(agent, "release", { attempt: 1 });
  const { attempt } = await post(agent, "attempts", claim);
  expect((await post(agent, "steps", { ...step, attempt: 1 })).rule).toBe("attempt_superseded");
  await vi.waitUntil(() => tasks[0].signal.aborted, PATIENCE);
  expect(tasks[0].signal.reason.code).toBe("task_moved");
  await post(agent, "release", { attempt });
  await hub.api(user, "POST", `questions/${question.id}/answer`, { answer: "yes" });
  expect((await ending(room)).data.state).toBe("completed");
});

test.runIf(ENGINE === "sqlite")("erasing a room erases its steps' results", async () => {
  behaviour = (task) => task.step("look up", () => "a private fact").then(() => "done");
  const { room, task } = await open();
  await ending(room);
  const database = closeAfter(new Database(hub.database, { readonly: true }));
  const kept = () => database.prepare("select outcome from task_steps where task_id = ?").pluck().all(task);
  expect(kept()).toEqual(['{"value":"a private fact"}']);
  expect((await hub.api(lead, "POST", "audit/erasures", { room, reason: "asked" })).status).toBe(200);
  expect(kept()).toEqual([]);
});

test("a task that records too much fails, whatever the skill catches", async () => {
  behaviour = async (task) => {
    for (let n = 0; n < 70; n++) await task.step(`page ${n}`, () => "x".repeat(260_000)).catch(() => {});
  };
  await expect(call()).rejects.toThrow(/step "page 64" cannot be recorded/);
});
