import { request } from "node:http";
import { beforeAll, expect, test } from "vitest";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { chunksOf, hubOver, wordsOf } from "./caller.ts";

let [hub, agent, away, user, bystander, bystanding] = [];
beforeAll(async () => {
  [agent, away] = [await mockAgent(), await mockAgent()];
  hub = await hubOver(
    { agent, away, safe: [agent, { idempotent: true }] },
    { gateway: { patience: "700ms", silence: "700ms" } },
  );
  user = hub.to("agent");
  bystander = agent.job();
  bystanding = (await user.send(bystander.message(), { returnImmediately: true })).result.task;
});

const nested = (depth) => `${"[".repeat(depth)}${"]".repeat(depth)}`;
const sending = (fields) => ({
  method: "SendMessage",
  params: { message: { messageId: "m", role: "ROLE_USER", parts: [{ text: "a" }], ...fields } },
});

test.each([
  ['{"jsonrpc": ', -32700, "not valid JSON"],
  [nested(100_000), -32700, "more than 64 levels"],
  ["[]", -32600, "one JSON-RPC request"],
  [{ method: 5 }, -32600, "method"],
  [{ method: "Nothing" }, -32601, "Nothing"],
  [{ method: "GetTask", params: { id: 5 } }, -32602, "id"],
  [{ method: "GetTask", params: { id: "a\0b" } }, -32602, "control characters"],
  [{ method: "ListTasks", params: { pageSize: 101 } }, -32602, "pageSize"],
  [sending({ parts: "text" }), -32602, "message.parts"],
  [sending({ parts: [{ raw: "not base64!" }] }), -32602, "message.parts[0].raw"],
  [sending({ role: "boss" }), -32602, "message.role"],
  [sending({ metadata: { "legate/room": "a\0" } }), -32602, "legate/room"],
])("a caller's bad request is refused with its cause (%#)", async (body, code, cause) => {
  expect((await (await user.post(body)).json()).error).toMatchObject({ code, message: expect.stringContaining(cause) });
  expect(agent.calls).toEqual([]);
});

test("an oversized body is refused unread", async () => {
  const headers = {
    authorization: `Bearer ${user.token}`,
    "content-type": "application/json",
    "content-length": 37 * 1024 * 1024,
  };
  const reply = await new Promise((resolve, reject) =>
    request(`${hub.url}/agents/agent/`, { method: "POST", headers }, resolve).on("error", reject).flushHeaders(),
  );
  expect(reply.resume().statusCode).toBe(413);
});

const raw =
  (type, body, status = 200) =>
  (call) =>
    call.response.writeHead(status, { "content-type": type }).end(body);

test.each([
  ["HTML", raw("text/html", "<html>Oops</html>", 500), "text/html"],
  ["garbage", raw("application/json", Buffer.from([0, 255, 254])), "not valid JSON"],
  ["an empty body", raw("application/json", ""), "empty body"],
  ["other JSON", raw("application/json", "{}"), "not a JSON-RPC response"],
  ["deep JSON", raw("application/json", nested(100_000)), "levels deep"],
  ["too much", (call) => raw("application/json", Buffer.alloc(73 * 1024 * 1024))(call), "larger than"],
  ["a wrong type", (call) => call.answer({ task: { id: 5, status: {} } }), "task.id"],
  ["NUL in an id", (call) => call.answer({ task: { id: "a\0", status: {} } }), "control characters"],
  ["an empty stream", raw("text/event-stream", ""), "without an event"],
  ["a stream of garbage", raw("text/event-stream", "data: <>\n\n"), "not valid JSON"],
  ["a closed socket", (call) => call.response.destroy(), "no reply"],
  ["nothing", () => {}, "no reply"],
])("an agent that answers with %s fails its task as unknown, and is not called again", async (_, any, cause) => {
  const job = agent.job(undefined, { any });
  const message = job.message();
  const { error } = await user.send(message);
  expect(error).toMatchObject({ code: -32006, message: expect.stringContaining(cause) });
  expect(wordsOf(await user.until(error.data[0].metadata.taskId, "failed"))).toMatch(/^outcome unknown/);
  expect((await user.send(message)).error).toEqual(error);
  expect(job.calls).toHaveLength(1);
});

test.each([
  ["garbage", { nonsense: true }],
  ["news of another task", { statusUpdate: { taskId: "another", status: { state: state("failed") } } }],
])("%s within a stream is a gap, and the task goes on", async (_, event) => {
  const job = agent.job((task) => [task.chunk("a"), task.emit(event), task.chunk("b"), task.status("completed")]);
  const { task } = (await user.send(job.message())).result;
  expect([task.status.state, chunksOf(task)]).toEqual([state("completed"), ["a", "b"]]);
  expect(await hub.entriesOf(task, "task.gap")).toHaveLength(2);
  expect(task.metadata["legate/mayBeIncomplete"]).toBe(true);
});

test("an agent's refusal rejects the task, and the same message may be sent again", async () => {
  const job = agent.job(completes, { any: (call) => call.refuse(-32005, "No \0 PDFs") });
  const message = job.message();
  const { error } = await user.send(message);
  expect(error).toMatchObject({ code: -32005, message: "No \0 PDFs" });
  await user.until(error.data[0].metadata.taskId, "rejected");
  job.on = {};
  expect((await user.send(message)).result.task.status.state).toBe(state("completed"));
});

test("an agent that is down is tried for a while, and the caller learns that nothing was sent", async () => {
  const job = away.job(completes);
  await hub.to("away").send(job.message());
  await away.close();
  await expect
    .poll(async () => (await hub.to("away").send(job.message())).error.message)
    .toContain("was not delivered");
  expect(job.calls).toHaveLength(1);
});

test("an idempotent agent is sent a lost message again", async () => {
  const job = agent.job(completes, {
    any: (call) => (job.calls.length > 1 ? call.proceed() : call.response.destroy()),
  });
  expect((await hub.to("safe").send(job.message())).result.task.status.state).toBe(state("completed"));
  expect(job.calls[1].params).toEqual(job.calls[0].params);
});

test("a message that may have arrived is never reported as not delivered", async () => {
  const job = agent.job(completes, {
    any: ({ response }) => (job.calls.length > 1 ? response.writeHead(429).end() : response.destroy()),
  });
  expect((await hub.to("safe").send(job.message())).error.message).toMatch(/^outcome unknown/);
});

test("a task that outgrows the limit fails, and its agent is told to stop", async () => {
  const job = agent.job();
  const patient = await hubOver({ agent }, { gateway: { maxTaskBytes: 6 << 20, maxAnswerBytes: 2 << 20 } });
  const task = await patient.to("agent").start(job.message());
  // Each replaces the one before, so the task itself stays small.
  const artifact = { artifactId: "out", parts: [{ text: "a".repeat(1024 * 1024) }] };
  for (let count = 0; count < 8; count++) job.task.emit({ artifactUpdate: { taskId: job.task.snapshot.id, artifact } });
  const cancelsAfterMore = () => {
    job.task.chunk("more");
    return job.callsOf("CancelTask");
  };
  await expect.poll(cancelsAfterMore, { timeout: 25_000 }).toHaveLength(1);
  expect(wordsOf(await patient.to("agent").until(task.id, "failed"))).toContain("larger than the hub keeps");
});

test("a task that was at work all the while is unharmed", async () => {
  bystander.task.status("completed");
  await user.until(bystanding.id, "completed");
  expect(bystander.callsOf("Send")).toHaveLength(1);
});
