import { text } from "node:stream/consumers";
import { beforeAll, describe, expect, test } from "vitest";
import { caller, hubOver, tokenOf } from "../gateway/caller.ts";
import { serve } from "../support/agents.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

let [hub, mock] = [];
beforeAll(async () => {
  const folder = policyFolder(onAgent("gated", '@id("gate") @approval("security")'));
  mock = await mockAgent();
  const settings = { policies: folder, outbound: { allow: ["127.0.0.1"] } };
  hub = governed(await hubOver({ top: mock, middle: mock, gated: mock, open: mock }, settings), folder);
});

/** A task of the user's at `middle`, whose agent calls on with the token that it was given. */
async function atMiddle(from = hub.to("middle"), to = "gated") {
  const [job, words] = [mock.job(), crypto.randomUUID()];
  const task = await from.start(job.message({ parts: [{ text: words }] }));
  const held = (await hub.exchange(tokenOf(job.calls[0]), { client: "middle" })).body.access_token;
  return { job, task, words, below: caller(hub, to, held) };
}

const statesIn = (events) => events.map((event) => (event.task ?? event.statusUpdate)?.status.state);

test.each([
  ["approve", "completed"],
  ["deny", "rejected"],
])("an agent's blocking send stays open until someone says %s, while people see auth-required", async (vote, end) => {
  const { task, words, below } = await atMiddle();
  const sending = below.send(mock.job(completes).message());
  const approval = await hub.pending(words);
  await hub.to("middle").until(task.id, "auth-required");
  await hub.decide(approval.id, "lead", vote);
  expect((await sending).result.task.status.state).toBe(state(end));
});

describe.concurrent("a caller on httpx, which gives up after 5 s of silence, hears from the hub while it waits", () => {
  const HTTPX = { "user-agent": "python-httpx/0.28.1" };
  const refuses = { any: (call) => call.refuse(-32602, "no such city") };

  /** The reply's first bytes, which come before anyone has decided, and then all of it. */
  async function heard(job, send) {
    const { words, below } = await atMiddle();
    const reply = await send(below, { message: job.message() });
    const [early, whole] = reply.body.pipeThrough(new TextDecoderStream()).tee();
    const chunks = early.values({ preventCancel: true });
    let sign;
    do sign = (await chunks.next()).value;
    while (sign.includes("data:"));
    await hub.decide((await hub.pending(words)).id, "lead");
    return { sign, body: text(whole) };
  }
  const overRpc = (method) => (below, params) => below.post({ method, params }, HTTPX);
  const overRest = ({ token }, params) =>
    fetch(`${hub.url}/agents/gated/message:send`, {
      method: "POST",
      headers: { ...HTTPX, authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify(params),
    });

  test("in a stream", { timeout: 14_000 }, async ({ expect }) => {
    const { sign, body } = await heard(mock.job(completes), overRpc("SendStreamingMessage"));
    expect([sign, await body]).toEqual([":\n\n", expect.stringContaining(state("completed"))]);
  });

  test.for([
    ["JSON-RPC", overRpc("SendMessage")],
    ["REST", overRest],
  ])("in a blocking send over %s, whose large result is still JSON", async ([, send], { expect }) => {
    const large = "é".repeat(100_000);
    const { sign, body } = await heard(
      mock.job((task) => task.chunk(large) ?? completes(task)),
      send,
    );
    const parsed = JSON.parse(await body);
    expect([sign, (parsed.result ?? parsed).task.artifacts[0].parts[0].text === large]).toEqual([" ", true]);
  });

  test("and then gets an error as JSON-RPC has it, or a broken reply over REST", async ({ expect }) => {
    const [rpc, rest] = await Promise.all(
      [overRpc("SendMessage"), overRest].map(async (send) => {
        const { body } = await heard(mock.job(undefined, refuses), send);
        return body.then(JSON.parse, ({ message }) => message);
      }),
    );
    expect([rpc.error, rest]).toMatchObject([{ code: -32602, message: "no such city" }, "terminated"]);
  });
});

test("an orchestrator whose stream ends while its handoff waits does not leave its own caller waiting", async () => {
  const { job, task, words, below } = await atMiddle();
  const [{ params }] = job.calls;
  await below.send(mock.job(completes).message(), { returnImmediately: true });
  await hub.to("middle").until(task.id, "auth-required");
  for (const { response } of job.task.streams) response.end();
  job.task.streams.clear();
  await expect.poll(() => job.callsOf("GetTask")).not.toEqual([]);
  await hub.decide((await hub.pending(words)).id, "lead");
  await hub.to("middle").until(task.id, "working");
  const again = job.message({ messageId: params.message.messageId, parts: [{ text: words }] });
  expect((await hub.to("middle").send(again)).result.task).toMatchObject({
    id: task.id,
    status: { state: state("working") },
  });
});

test("a stream in 0.3 stays open, and has one final event", async () => {
  const { words, below } = await atMiddle();
  const { messageId, metadata } = mock.job(completes).message();
  const message = { kind: "message", messageId, metadata, role: "user", parts: [{ kind: "text", text: "Go" }] };
  const stream = await below.stream("message/stream", { message }, { "a2a-version": "0.3" });
  expect((await stream.next()).status.state).toMatch(/submitted|working/);
  await hub.decide((await hub.pending(words)).id, "lead");
  const events = await stream.rest();
  expect(events.map(({ status }) => status.state)).not.toContain("auth-required");
  expect(JSON.stringify(events.map(({ status }) => status))).not.toContain("approval");
  expect(events.filter(({ final }) => final).map(({ status }) => status.state)).toEqual(["completed"]);
});

test("polls, lists, streams and webhooks show working, unless the agent asks for auth-required", async () => {
  const pushed = [];
  const hook = await serve(async (request, response) => {
    pushed.push(JSON.parse(await text(request)));
    response.end();
  });
  const { words, below } = await atMiddle();
  const configuration = { returnImmediately: true, taskPushNotificationConfig: { url: hook } };
  const { task } = (await below.send(mock.job(completes).message(), configuration)).result;
  const stream = await below.stream("SubscribeToTask", { id: task.id });
  const [listed] = (await below.rpc("ListTasks", {})).result.tasks;
  const seen = [task, await below.get(task.id), listed, (await stream.next()).task];
  expect(seen.map(({ status }) => status.state)).toEqual(Array(4).fill(state("working")));
  const asked = await below.rpc("GetTask", { id: task.id }, { "legate-approval": "auth-required" });
  expect(asked.result.status.state).toBe(state("auth-required"));
  await hub.decide((await hub.pending(words)).id, "lead");
  await expect.poll(() => statesIn(pushed)).toContain(state("completed"));
  expect(statesIn([...pushed, ...(await stream.rest())])).not.toContain(state("auth-required"));
});

test("a list's filter, pages and total agree with the states that its caller is shown", async () => {
  const { below } = await atMiddle(undefined, "open");
  const ids = { working: [], "auth-required": [] };
  for (const kind of ["gate", "credentials", "work", "gate", "credentials"]) {
    const job = mock.job();
    const { id } = await below.start(job.message());
    ids[kind === "credentials" ? "auth-required" : "working"].unshift(id);
    if (kind === "work") continue;
    if (kind === "credentials") job.task.status("auth-required", "Sign in");
    else {
      const held = (await hub.exchange(tokenOf(job.calls[0]), { client: "open" })).body.access_token;
      await caller(hub, "gated", held).send(mock.job().message(), { returnImmediately: true });
    }
    const stored = async () => (await below.rpc("GetTask", { id }, { "legate-approval": "auth-required" })).result;
    await expect.poll(stored).toMatchObject({ status: { state: state("auth-required") } });
  }
  for (const [name, expected] of Object.entries(ids)) {
    let pageToken = "";
    for (const id of expected) {
      const page = (await below.rpc("ListTasks", { status: state(name), pageSize: 1, pageToken })).result;
      expect(page).toMatchObject({ totalSize: expected.length, tasks: [{ id, status: { state: state(name) } }] });
      pageToken = page.nextPageToken;
    }
    expect(pageToken).toBe("");
  }
  const knowing = await below.rpc(
    "ListTasks",
    { status: state("auth-required") },
    { "legate-approval": "auth-required" },
  );
  expect(knowing.result.totalSize).toBe(4);
});

test("a gate two hops down is work too, whatever the agent between says meanwhile", async () => {
  const top = mock.job();
  await hub.to("top").start(top.message());
  const held = (await hub.exchange(tokenOf(top.calls[0]), { client: "top" })).body.access_token;
  const fromTop = caller(hub, "middle", held);
  const { job, task, below } = await atMiddle(fromTop);
  await below.send(mock.job().message(), { returnImmediately: true });
  const stored = async () => (await fromTop.rpc("GetTask", task, { "legate-approval": "auth-required" })).result.status;
  await expect.poll(stored).toMatchObject({ state: state("auth-required") });
  job.task.status("working", "still at it");
  await expect.poll(stored).toMatchObject({ message: { parts: [{ text: "still at it" }] } });
  expect((await fromTop.get(task.id)).status.state).toBe(state("working"));
});

test("a stock agent's own request for credentials reaches the calling agent", async () => {
  const { below } = await atMiddle(undefined, "open");
  const { result } = await below.send(mock.job((task) => task.status("auth-required", "Sign in")).message());
  expect(result.task.status.state).toBe(state("auth-required"));
});

test.each(["withdrawn", "denied"])("a result says that a handoff whose approval is %s never ran", async (status) => {
  const { job, task, words, below } = await atMiddle();
  await below.send(mock.job(completes).message(), { returnImmediately: true });
  const approval = await hub.pending(words);
  if (status === "denied") await hub.decide(approval.id, "lead", "deny");
  job.task.status("completed");
  const notRun = [{ agent: "gated", delegation: approval.delegation, approval: approval.id, status }];
  expect((await hub.to("middle").until(task.id, "completed")).metadata["legate/notRun"]).toEqual(notRun);
  expect((await hub.entriesOf(task, "task.ended")).map(({ data }) => data.notRun)).toEqual([notRun]);
  expect((await hub.approval(approval.id)).status).toBe(status);
});

test("a direct reply says so too, and a result whose handoffs ran does not", async () => {
  const words = crypto.randomUUID();
  const job = mock.job(undefined, {
    async any(call) {
      const held = (await hub.exchange(tokenOf(call), { client: "middle" })).body.access_token;
      await caller(hub, "gated", held).send(mock.job().message(), { returnImmediately: true });
      call.answer({ message: { messageId: words, role: "ROLE_AGENT", parts: [{ text: "Done" }] } });
    },
  });
  const { message } = (await hub.to("middle").send(job.message())).result;
  expect(message.metadata["legate/notRun"]).toMatchObject([{ agent: "gated", status: "withdrawn" }]);

  const ran = await atMiddle();
  const sending = ran.below.send(mock.job(completes).message());
  await hub.decide((await hub.pending(ran.words)).id, "lead");
  await sending;
  ran.job.task.status("completed");
  expect((await hub.to("middle").until(ran.task.id, "completed")).metadata).not.toHaveProperty("legate/notRun");
});
