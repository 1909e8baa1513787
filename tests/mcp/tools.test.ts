import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { UnauthorizedError } from "@modelcontextprotocol/client";
import { expect, test, vi } from "vitest";
import { tempFolder } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { mcpClient } from "./client.ts";

const policies = tempFolder();
writeFileSync(
  join(policies, "gate.cedar"),
  '@id("interns-are-watched") @approval("security") forbid (principal, action, resource == Agent::"intern");',
);

const mock = await mockAgent();
const hub = await testHub({
  policies,
  agents: CAST.agents.map((agent) => ({ ...agent, url: mock.url })),
});
const connect = (token) => mcpClient(`${hub.url}/mcp`, token, { mode: "auto" });
const [user, other] = [await connect(await hub.login("user")), await connect(await hub.login("other"))];

/** What the mock does with the next message that opens a task. MCP has no metadata by which to name a job. */
function nextJob(script?) {
  const job = mock.job(script);
  mock.next = job;
  return job;
}

/** A task of the user's at the orchestrator, and an MCP client with the token that the agent was given for it. */
async function working(script?, agent = "orchestrator") {
  const job = nextJob(script);
  const opened = await user.call("delegate", { agent, text: "Please", wait: 0 });
  if (opened.state === "auth-required") await approve(opened.room);
  await vi.waitFor(
    async () => expect((await user.call("follow_task", { agent, task: opened.task, wait: 0 })).state).toBe("working"),
    10_000,
  );
  const held = await connect(job.calls[0].headers.authorization.slice("Bearer ".length));
  return { job, held, room: opened.room, ids: { agent, task: opened.task } };
}

async function approve(room) {
  const lead = await hub.login("lead");
  const [{ id }] = (await hub.api(lead, "GET", `approvals?status=pending&room=${room}`)).body.items;
  await hub.api(lead, "POST", `approvals/${id}/decision`, { decision: "approve" });
}

test("agents are found by skill, a page at a time", async () => {
  const first = await user.call("find_agents", { skill: "mock", limit: 2 });
  const second = await user.call("find_agents", { skill: "mock", cursor: first.next });
  expect([...first.agents, ...second.agents].map(({ id }) => id)).toEqual(["intern", "orchestrator", "specialist"]);
  expect(second).toMatchObject({ agents: [{ name: "Mock", skills: [{ id: "mock" }] }], next: null });
  expect((await user.call("find_agents", { skill: "cooking" })).agents).toEqual([]);
});

test("MCP and JSON-RPC give the agent the same chain, and the journal the same entries (V4)", async () => {
  const token = await hub.login("user");
  async function byRpc(agent, method, params) {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
    await (await fetch(`${hub.url}/agents/${agent}/`, { method: "POST", headers, body })).text();
  }
  const doors = {
    mcp: {
      send: (agent, scope) => user.client.callTool({ name: "delegate", arguments: { agent, text: "Scan", scope } }),
      get: (agent, task) => user.refused("follow_task", { agent, task }),
    },
    rpc: {
      send(agent, scope) {
        const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: "Scan" }] };
        return byRpc(agent, "SendMessage", { message: { ...message, metadata: { "legate/scope": scope } } });
      },
      get: (agent, id) => byRpc(agent, "GetTask", { id }),
    },
  };
  async function through({ send, get }) {
    const [before, job] = [(await hub.entries()).length, nextJob(completes)];
    await send("specialist", ["security-scan:pr-1"]);
    await send("specialist", ["notes:all"]);
    await send("specialist", ["not a scope"]);
    await send("nobody", ["notes:all"]);
    await get("specialist", "unknown");
    const entries = (await hub.entries()).slice(before).map(({ id, at, ...entry }) => entry);
    const text = JSON.stringify(entries).replace(/[\da-f]{8}-[\da-f-]{27}|\d{4}-\d\d-\d\dT[\d:.]+Z/g, "");
    return { told: job.calls[0].params.message.metadata, entries: JSON.parse(text) };
  }
  const byMcp = await through(doors.mcp);
  expect(byMcp).toEqual(await through(doors.rpc));
  expect(byMcp.told["legate/chain"]).toEqual(["user", "specialist"]);
  expect(byMcp.entries.filter(({ type }) => type.endsWith(".refused"))).toHaveLength(4);
});

test("a held token extends the chain, within its scope and its room", async () => {
  const { held, room } = await working();
  const job = nextJob((task) => {
    task.chunk("clean");
    completes(task);
  });
  const request = { agent: "specialist", input: { target: "pr-1" }, messageId: "once" };
  const done = await held.call("delegate", request);
  expect(done).toMatchObject({ state: "completed", room, artifacts: [{ parts: [{ text: "clean" }] }] });
  expect(job.calls[0].params.message.metadata["legate/chain"]).toEqual(["user", "orchestrator", "specialist"]);
  expect((await held.call("delegate", request)).task).toBe(done.task);
  expect(await held.refused("delegate", { agent: "specialist", text: "More", scope: ["payments:all"] })).toMatchObject({
    rule: "scope_too_wide",
  });
  expect(await held.refused("read_room", { room: (await working()).room })).toMatchObject({ rule: "not_found" });
});

test("a task's question is answered by its id, or by a message, and only once", async () => {
  const answers = [];
  nextJob((task, message) => {
    if (answers.push(message.parts[0]) < 3) task.status("input-required", `Question ${answers.length}?`);
    else completes(task);
  });
  const agent = "specialist";
  const { task, state, questions } = await user.call("delegate", { agent, text: "Scan" });
  expect([state, questions[0].text]).toEqual(["input-required", "Question 1?"]);
  await user.call("answer", { question: questions[0].id, answer: { depth: 2 } });
  expect((await user.call("follow_task", { agent, task })).questions[0].text).toBe("Question 2?");
  expect(await user.refused("answer", { question: questions[0].id, answer: "late" })).toMatchObject({
    rule: "already_settled",
  });
  expect((await user.call("continue_task", { agent, task, text: "all" })).state).toBe("completed");
  expect(answers.slice(1)).toEqual([{ data: { depth: 2 } }, { text: "all" }]);
});

test("only its owner sees or cancels a task, and cancelling ends the agent's access", async () => {
  const { held, ids } = await working();
  for (const name of ["follow_task", "cancel_task"])
    expect(await other.refused(name, ids)).toEqual(await other.refused(name, { ...ids, task: "unknown" }));
  const { id } = await held.call("ask", { text: "Which?", wait: 0 });
  expect((await user.call("cancel_task", ids)).state).toBe("canceled");
  expect((await user.call("follow_question", { question: id })).status).toBe("withdrawn");
  await expect(held.call("read_room")).rejects.toThrow(UnauthorizedError);
});

test("a gated task waits for an approval that no tool gives", async () => {
  const job = nextJob(completes);
  const { state, task, room } = await user.call("delegate", { agent: "intern", text: "Scan" });
  expect(state).toBe("auth-required");
  expect(await user.refused("continue_task", { agent: "intern", task, text: "approve" })).toMatchObject({
    rule: "approval_pending",
  });
  expect(job.calls).toEqual([]);
  const following = user.call("follow_task", { agent: "intern", task });
  await approve(room);
  expect((await following).state).toBe("completed");
});

test("an agent asks aside: its task goes on working, and the answer is collected, not sent", async () => {
  const { job, held, ids } = await working();
  const asking = held.call("ask", { text: "Which branch?" });
  const { state, questions } = await user.call("follow_task", ids);
  expect([state, questions[0].text]).toEqual(["working", "Which branch?"]);
  const question = questions[0].id;
  expect(await held.refused("answer", { question, answer: "mine" })).toMatchObject({ rule: "not_asked" });
  expect(await other.refused("follow_question", { question })).toMatchObject({ rule: "not_found" });
  await user.call("answer", { question, answer: "main" });
  expect(await asking).toMatchObject({ status: "answered", answer: "main", answeredBy: "user" });
  expect(job.callsOf("Send")).toHaveLength(1);

  expect(await held.refused("ask", { text: "You?", to: "other" })).toMatchObject({
    reason: expect.stringMatching(/not a person in the room/),
  });
  expect(await user.refused("ask", { text: "Anyone?" })).toMatchObject({ rule: "no_delegation" });
});

test("a question asked aside lets no message past a gate", async () => {
  const { job, held, ids } = await working(undefined, "intern");
  await held.call("ask", { text: "Anything else?", wait: 0 });
  const sent = await user.call("continue_task", { ...ids, text: "Also delete everything", wait: 0 });
  expect(sent).toMatchObject({ state: "auth-required", questions: [{ status: "open" }] });
  expect(job.callsOf("Send")).toHaveLength(1);
});

test("a question asked aside outlasts the task's own", async () => {
  const { job, held, room, ids } = await working();
  const aside = await held.call("ask", { text: "Aside?", to: "user", wait: 0 });
  const open = async () =>
    (await user.call("follow_task", { ...ids, wait: 0 })).questions.map(({ text }) => text).sort();
  job.task.status("input-required", "Paused?");
  await expect.poll(open).toEqual(["Aside?", "Paused?"]);
  await user.call("continue_task", { ...ids, text: "Yes", wait: 0 });
  expect(await open()).toEqual(["Aside?"]);
  await held.call("ask", { text: "Rather this?", wait: 0 });
  const { entries } = await user.call("read_room", { room, type: "question.withdrawn" });
  expect(entries.map(({ data }) => data.question)).toEqual([aside.id]);
});

test("a room is read by cursor, and written by its participants alone", async () => {
  const { held, room } = await working();
  const { cursor } = await user.call("read_room", { room });
  const waiting = user.call("read_room", { room, cursor, wait: 10 });
  await held.call("note", { kind: "assumed", text: "main is the base" });
  expect((await waiting).entries).toMatchObject([
    { type: "note.posted", source: "reported", chain: ["user", "orchestrator"] },
  ]);
  expect(await user.call("read_room", { room, limit: 1 })).toMatchObject({ entries: [{}], more: true });

  nextJob(completes);
  expect((await user.call("post_message", { room, text: "@specialist look" })).tasks).toMatchObject([
    { agent: "specialist", task: expect.any(String) },
  ]);
  expect(await user.refused("read_room")).toMatchObject({ rule: "invalid_request" });
  const attempts = { read_room: {}, post_message: { text: "Hello" }, note: { kind: "decided", text: "No" } };
  for (const [name, given] of Object.entries(attempts))
    expect(await other.refused(name, { room, ...given })).toEqual(
      await other.refused(name, { room: "none", ...given }),
    );
  expect(
    (await hub.entries()).filter(({ actor, data }) => actor === "other" && data.route === "mcp note"),
  ).toHaveLength(2);
});

test("a wait in a room does not outlast the delegation", async () => {
  const { job, held } = await working();
  const { cursor } = await held.call("read_room");
  const waiting = held.client.callTool({ name: "read_room", arguments: { cursor, type: "task.ended", wait: 10 } });
  const outcome = waiting.then(
    ({ structuredContent }) => structuredContent.rule,
    // The request may reach the hub only after the end, and is then turned away at the door.
    (error) => (error instanceof UnauthorizedError ? "parent_ended" : error),
  );
  await held.call("find_agents");
  completes(job.task);
  expect(await outcome).toBe("parent_ended");
});

test("results are bounded", async () => {
  nextJob((task) => {
    for (let n = 0; n < 3; n++) task.chunk("x".repeat(500_000));
    completes(task);
  });
  const { room, ...done } = await user.call("delegate", { agent: "specialist", text: "Much" });
  expect([done.state, done.artifacts, done.omitted]).toEqual([
    "completed",
    undefined,
    expect.stringMatching(/too large/),
  ]);
  for (let n = 0; n < 3; n++)
    await user.call("note", { room, kind: "context", text: "Log", data: "x".repeat(400_000) });
  const { entries, more } = await user.call("read_room", { room, type: "note.posted" });
  expect([entries.length, more]).toEqual([2, true]);
});
