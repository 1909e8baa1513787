import { beforeAll, expect, test, vi } from "vitest";
import { caller } from "../gateway/caller.ts";
import { mcpClient } from "../mcp/client.ts";
import { onEachDatabase } from "../support/databases.ts";
import { eventually } from "../support/eventually.ts";
import { completes } from "../support/mock-agent.ts";
import { onAgent } from "../support/policies.ts";
import { asks, GATE, scene } from "./scene.ts";

onEachDatabase("tasks beside one's own", (engine) => {
  let hub, user, pay, read;
  const worker = (token) => caller(hub, "worker", token);
  const sentAgain = async (token, message) => (await worker(token).send(message)).result.task.id;
  beforeAll(async () => {
    hub = await scene(engine);
    user = await hub.login("user");
    pay = await hub.start(user, "orchestrator", { scope: "s:pay" });
    read = await hub.start(user, "orchestrator", { scope: "s:read" });
  });

  test("the same message under another delegation is decided anew, and each retry finds its own task", async () => {
    const first = await hub.start(pay.held, "worker", { script: completes });
    const twin = await hub.start(user, "orchestrator", { scope: "s:pay" });
    const ids = [first.id, await sentAgain(read.held, first.message), await sentAgain(twin.held, first.message)];
    expect(new Set(ids).size).toBe(3);
    for (const [index, { held }] of [pay, read, twin].entries())
      expect(await sentAgain(held, first.message)).toBe(ids[index]);
    expect(first.job.callsOf("Send")).toHaveLength(3);
  });

  test("a narrowed login does not get a wider task's result by repeating its message", async () => {
    const first = await hub.start(user, "worker", { script: completes });
    const { task } = (await worker(await hub.loginWith("user", "s:read")).send(first.message)).result;
    expect(task.metadata["legate/scope"]).toEqual(["s:read"]);
    expect(await sentAgain(user, first.message)).toBe(first.id);
  });

  test("a context that holds a task which the caller may not read is another context at the agent", async () => {
    const contextAtAgent = async ({ held }) =>
      (await hub.start(held, "worker", { script: completes, contextId: "shared" })).job.task.snapshot.contextId;
    const [wide, narrow] = [await contextAtAgent(pay), await contextAtAgent(read)];
    expect(narrow).not.toBe(wide);
    expect([await contextAtAgent(pay), await contextAtAgent(read)]).toEqual([wide, narrow]);
  });

  test("a task that the caller may not read cannot be referred to or subscribed to", async () => {
    const { id, job } = await hub.start(pay.held, "worker");
    expect((await worker(read.held).send(job.message({ referenceTaskIds: [id] }))).error.code).toBe(-32001);
    expect(await (await worker(read.held).post({ method: "SubscribeToTask", params: { id } })).text()).toContain(
      "-32001",
    );
  });

  test("a list is paged and counted over the tasks that the token may read", async () => {
    const [other, mine] = [await hub.login("other"), []];
    for (let nth = 0; nth < 9; nth++) {
      const { id } = await hub.start(other, "worker", { scope: nth % 2 ? `s:pay:${nth}` : `s:read:${nth}` });
      if (nth % 2 === 0) mine.push(id);
    }
    const [narrow, seen] = [worker(await hub.loginWith("other", "s:read:*")), []];
    let pageToken;
    do {
      const page = (await narrow.rpc("ListTasks", { pageSize: 2, pageToken })).result;
      expect(page.totalSize).toBe(5);
      seen.push(...page.tasks.map(({ id }) => id));
      pageToken = page.nextPageToken;
    } while (pageToken);
    expect(seen.toSorted()).toEqual(mine.toSorted());
  });

  test("a sibling's attempt to cancel is on record", async () => {
    const twin = await hub.start(user, "orchestrator", { scope: "s:pay" });
    const { id } = await hub.start(pay.held, "worker");
    await worker(twin.held).rpc("CancelTask", { id });
    expect((await hub.entries(twin.room)).at(-1)).toMatchObject({
      type: "request.refused",
      data: { rule: "forbidden" },
    });
  });
});

test("a message is known for a retry until a day after its task has ended", async () => {
  const hub = await scene();
  const first = await hub.start(await hub.login("user"), "worker", { script: completes });
  await eventually(async () => expect(await hub.statusOf(first)).toBe("closed"));
  const ended = Date.now();
  async function sentAfter(hours) {
    await hub.close();
    vi.useFakeTimers({ toFake: ["Date"], now: ended + hours * 3_600_000, shouldAdvanceTime: true });
    await hub.restart();
    return (await caller(hub, "worker", await hub.login("user")).send(first.message)).result.task.id;
  }
  try {
    expect(await sentAfter(23.9)).toBe(first.id);
    expect(await sentAfter(24.1)).not.toBe(first.id);
  } finally {
    await hub.close();
    vi.useRealTimers();
  }
});

onEachDatabase("an answer is put to policy", (engine) => {
  let hub, user;
  const FORBID = onAgent("worker", '@id("frozen")');
  const NEW_GATE = onAgent("worker", '@id("watched") @approval("security")');
  const answer = ({ question }) => hub.api(user, "POST", `questions/${question}/answer`, { answer: "That one" });
  const stateOf = async ({ question }) => (await hub.api(user, "GET", `questions/${question}`)).body.status;
  async function askedDirectly() {
    const { delegation_id, room } = (await hub.delegate(user, "worker")).body;
    const asked = await hub.apiAs("worker", "POST", `delegations/${delegation_id}/questions`, { text: "Which?" });
    return { question: asked.body.id, room };
  }
  beforeAll(async () => {
    hub = await scene(engine);
    user = await hub.login("user");
  });

  test("after a new forbid it is refused at every endpoint, once on record, and the question stays open", async () => {
    await hub.use(GATE);
    const [task, direct] = [await hub.asking(user, "worker"), await askedDirectly()];
    await hub.use(GATE + FORBID);
    const { refused } = await mcpClient(`${hub.url}/mcp`, user);
    const overA2A = await caller(hub, "worker", user).send(task.job.message({ taskId: task.id }));
    expect(JSON.stringify(overA2A.error)).toContain("policy_forbids");
    for (const asked of [task, direct]) {
      expect((await answer(asked)).body).toMatchObject({ status: 403, rule: "policy_forbids" });
      expect((await refused("answer", { question: asked.question, answer: "That one" })).rule).toBe("policy_forbids");
      expect(await stateOf(asked)).toBe("open");
    }
    const received = await hub.apiAs("worker", "POST", `questions/${direct.question}/received`, { answer: "That" });
    expect(received.body.rule).toBe("policy_forbids");
    expect(task.job.callsOf("Send")).toHaveLength(1);
    for (const { room } of [task, direct]) {
      const refusals = (await hub.entries(room)).filter(({ type }) => type.endsWith(".refused"));
      expect(refusals.map(({ type }) => type)).toEqual(Array(3).fill("delegation.refused"));
    }
    await hub.use(GATE);
    expect((await answer(task)).status).toBe(200);
  });

  test("a new gate holds it for approval, or refuses it where the hub cannot hold it", async () => {
    await hub.use(GATE);
    const [task, denied, direct] = [
      await hub.asking(user, "worker"),
      await hub.asking(user, "worker"),
      await askedDirectly(),
    ];
    await hub.use(GATE + NEW_GATE);
    expect((await answer(direct)).body.rule).toBe("approval_needed");
    await Promise.all([answer(task), answer(denied)]);
    const approval = await hub.pending(task.delegation);
    expect(task.job.callsOf("Send")).toHaveLength(1);
    await hub.decide(approval.id, "lead");
    await caller(hub, "worker", user).until(task.id, "completed");

    await hub.decide((await hub.pending(denied.delegation)).id, "lead", "deny");
    await caller(hub, "worker", user).until(denied.id, "input-required");
    expect(denied.job.callsOf("Send")).toHaveLength(1);
    expect((await hub.api(user, "GET", `questions?status=open&room=${denied.room}`)).body.items).toHaveLength(1);
  });

  test("the gate that its handoff passed does not hold it again", async () => {
    await hub.use(GATE);
    const [task, deployer] = [await hub.start(user, "deployer", { script: asks }), caller(hub, "deployer", user)];
    await hub.decide((await hub.pending(task.delegation)).id, "lead");
    await deployer.until(task.id, "input-required");
    const { result } = await deployer.send(task.job.message({ taskId: task.id }));
    expect(result.task.status.state).toBe("TASK_STATE_COMPLETED");
  });
});

test("an MCP client that signed in through the browser can use every task tool", async () => {
  const hub = await scene();
  const { token } = await hub.app("user", { resource: `${hub.url}/mcp` });
  const { call } = await mcpClient(`${hub.url}/mcp`, token);
  hub.mock.next = hub.mock.job(asks);
  const { task, state } = await call("delegate", { agent: "worker", text: "Please" });
  expect(state).toBe("input-required");
  expect((await call("follow_task", { agent: "worker", task })).questions).toHaveLength(1);
  expect((await call("continue_task", { agent: "worker", task, text: "That one" })).state).toBe("completed");
  const second = await call("delegate", { agent: "worker", text: "Again" });
  expect((await call("cancel_task", { agent: "worker", task: second.task })).state).toBe("canceled");
  expect(JSON.stringify(await caller(hub, "worker", token).rpc("GetTask", { id: task }))).toContain("wrong_audience");
});
