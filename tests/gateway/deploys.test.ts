import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "legate/client";
import { describe, test } from "vitest";
import { configOf } from "../../src/hub/platform/config/schema.ts";
import { Forwarder } from "../../src/sdk/connector/forward.ts";
import { stayConnected } from "../../src/sdk/connector/index.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { readiness } from "../nodes/cluster.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { mockApi } from "../tools/support.ts";
import { caller, chunksIn, chunksOf, hubOver, tokenOf, wordsOf } from "./caller.ts";

/** Longer than a message and a request get once the hub has stopped listening. */
const SLOW_MS = 6_000;
const GATE = onAgent("agent", '@id("gate") @approval("security")');
const NOW = { returnImmediately: true };
const silent = () => ({ SendStreamingMessage() {} });
const approvalOf = (task) => task.status.message.metadata["legate/approval"];

async function setUp(settings = {}, capabilities = {}) {
  const [mock, policies] = [await mockAgent({ capabilities }), policyFolder()];
  const over = await hubOver({ agent: mock, next: mock }, { policies, shutdown: {}, ...settings });
  const hub = governed(over, policies);
  return { mock, hub, user: hub.to("agent") };
}

describe.concurrent("a hub that is told to stop", () => {
  test("refuses new chains, serves those under way, and gives blocked callers their answers", async ({ expect }) => {
    const api = await mockApi();
    const operations = { scan: { route: "GET /scan", scope: "security-scan:read" } };
    const resources = [{ id: "scanner", protocol: "http", url: api.url, scope: ["security-scan:*"], operations }];
    const { mock, hub, user } = await setUp({ resources });
    const [blocking, streamed, unwatched] = [mock.job(completes, silent()), mock.job(), mock.job(completes, silent())];
    const blocked = user.send(blocking.message());
    const stream = await user.stream("SendStreamingMessage", { message: streamed.message() });
    const message = unwatched.message();
    const { id } = (await user.send(message, NOW)).result.task;
    await expect.poll(() => blocking.calls).toHaveLength(1);
    const restarted = hub.restart();

    expect((await readiness(hub)).code).toBe(503);
    const late = mock.job();
    const refused = await user.post({ method: "SendMessage", params: { message: late.message() } });
    expect([refused.headers.get("retry-after"), await refused.text()]).toEqual([
      "2",
      expect.stringContaining("draining"),
    ]);
    for (const direct of [hub.delegate(user.token, "agent"), hub.exchange(user.token, { audience: "agent" })])
      expect(await direct).toMatchObject({ status: 503, body: { error: "temporarily_unavailable" } });
    expect((await user.send(message, NOW)).result.task.id).toBe(id);
    mock.next = mock.job(completes);
    const patient = createClient(hub.as("user")).delegate("mock", "Please", { to: "agent", via: "gateway" });

    await sleep(SLOW_MS);
    const token = tokenOf(blocking.calls[0]);
    const onward = await caller(hub, "next", token).send(mock.job(completes).message());
    expect(onward.result.task.status.state).toBe(state("completed"));
    expect((await hub.delegate(token, "next")).status).toBe(200);
    const held = (await hub.exchange(token, { client: "agent" })).body.access_token;
    const scan = await fetch(`${hub.url}/resources/scanner/scan`, { headers: { authorization: `Bearer ${held}` } });
    expect([scan.status, mock.next.calls]).toEqual([200, []]);

    for (const job of [blocking, unwatched]) job.calls[0].proceed();
    expect((await blocked).result.task.status.state).toBe(state("completed"));
    await sleep(300);
    streamed.task.chunk("last");
    completes(streamed.task);
    expect(chunksIn(await stream.rest())).toEqual(["last"]);
    await restarted;
    await user.until(id, "completed");
    await patient;
    expect([late.calls.length, mock.next.callsOf("Send").length]).toEqual([0, 1]);
  });

  test("waits for a message that no caller is blocked on", async ({ expect }) => {
    const { mock, hub, user } = await setUp();
    const job = mock.job(completes, silent());
    const { id } = (await user.send(job.message(), NOW)).result.task;
    const restarted = hub.restart();
    await sleep(SLOW_MS);
    job.calls[0].proceed();
    await restarted;
    await user.until(id, "completed");
    expect(job.callsOf("Send")).toHaveLength(1);
  });

  test.for([true, false])(
    "keeps an answer that only the agent's stream has (in a task: %s)",
    async (inTask, { expect }) => {
      const { mock, hub, user } = await setUp();
      const job = mock.job(undefined, inTask ? {} : silent());
      const { id } = (await user.send(job.message(), NOW)).result.task;
      await expect.poll(() => job.calls).toHaveLength(1);
      const { response, id: call } = job.calls[0];
      const say = (text) => {
        const result = { message: { messageId: text, role: "ROLE_AGENT", parts: [{ text }] } };
        response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", id: call, result })}\n\n`);
      };
      if (inTask) await user.until(id, "working");
      else response.writeHead(200, { "content-type": "text/event-stream" });
      if (!inTask) say("Hel");
      const restarted = hub.restart();
      await sleep(1_000);
      say(inTask ? "Hello" : "lo");
      response.end();
      await restarted;
      const parts = (await user.get(id)).status.message?.parts ?? [];
      expect(parts.map(({ text }) => text).join("")).toBe("Hello");
    },
  );

  test("keeps a connected agent's tasks, whether they end during the drain or after it", async ({
    expect,
    onTestFinished,
  }) => {
    const [mock, stop, events] = [await mockAgent(), new AbortController(), []];
    const hub = await hubOver({ agent: [{}, { connect: true }] }, { shutdown: { timeout: "2s" } });
    onTestFinished(() => stop.abort());
    const [link, backend] = [new HubLink(hub.as("agent")), new Forwarder({ url: mock.url })];
    void stayConnected({ link, backend, replica: "a", signal: stop.signal, report: ({ event }) => events.push(event) });
    await expect.poll(() => events, { timeout: 10_000 }).toContain("connected");
    const [user, quick, slow] = [hub.to("agent"), mock.job(completes, silent()), mock.job()];
    const { id } = await user.start(slow.message());
    const blocked = user.send(quick.message());
    await expect.poll(() => quick.calls).toHaveLength(1);
    const restarted = hub.restart();
    await sleep(300);
    quick.calls[0].proceed();
    expect((await blocked).result.task.status.state).toBe(state("completed"));
    await restarted;
    slow.task.chunk("late");
    completes(slow.task);
    expect(chunksOf(await user.until(id, "completed"))).toEqual(["late"]);
    expect([quick.callsOf("Send").length, slow.callsOf("Send").length]).toEqual([1, 1]);
  });

  test("waits for a tool call", async ({ expect }) => {
    const api = await mockApi();
    api.answer = (_, response) => sleep(SLOW_MS).then(() => response.end("clean"));
    const operations = { scan: { route: "GET /scan", scope: "security-scan:read" } };
    const resources = [{ id: "scanner", protocol: "http", url: api.url, scope: ["security-scan:*"], operations }];
    const { hub } = await setUp({ resources });
    const headers = { authorization: `Bearer ${(await hub.walk(["user", "agent"])).held}` };
    const scan = fetch(`${hub.url}/resources/scanner/scan`, { headers }).then((reply) => reply.text());
    await expect.poll(() => api.requests).toHaveLength(1);
    await hub.close();
    expect(await scan).toBe("clean");
  });

  test("does not wait for a polled task, a subscriber, or a caller who has hung up", async ({ expect }) => {
    const { mock, hub, user } = await setUp({ shutdown: { timeout: "1h" } }, { streaming: false });
    const [job, leaving] = [mock.job(), new AbortController()];
    const left = user.post({ method: "SendMessage", params: { message: job.message() } }, {}, leaving.signal);
    await expect.poll(() => job.callsOf("Send")).toHaveLength(1);
    leaving.abort();
    await left.catch(() => {});
    const stream = await user.stream("SubscribeToTask", { id: (await user.start(mock.job().message())).id });
    await hub.close();
    expect((await stream.rest()).at(-1).error.message).toContain("shutting down");
  });

  test("lets a caller go after shutdown.callerTimeout, but not an answer that would be lost", async ({ expect }) => {
    const settings = { shutdown: { callerTimeout: "0s" } };
    const { mock, hub, user } = await setUp(settings, { streaming: false });
    const [named, unnamed] = [mock.job(), mock.job(completes, { SendMessage() {} })];
    const cutOff = user.send(named.message());
    const answered = user.send(unnamed.message());
    await expect.poll(() => [named.callsOf("GetTask").length > 0, unnamed.calls.length]).toEqual([true, 1]);
    const restarted = hub.restart();
    await sleep(SLOW_MS);
    unnamed.calls[0].proceed();
    expect((await answered).result.task.status.state).toBe(state("completed"));
    expect(JSON.stringify((await cutOff).error)).toContain("shutting_down");
    await restarted;
  });

  test("waits no longer than shutdown.timeout", async ({ expect }) => {
    const { mock, hub, user } = await setUp({ shutdown: { timeout: "300ms" } });
    const job = mock.job();
    const blocked = user.send(job.message());
    await expect.poll(() => job.calls).toHaveLength(1);
    await hub.close();
    expect((await blocked).error.message).toContain("goes on, so ask again");
  });

  test("leaves a chain that is approved meanwhile to its successor", async ({ expect }) => {
    const { mock, hub, user } = await setUp();
    await hub.use(GATE);
    const [gated, slow] = [mock.job(completes), mock.job(completes, silent())];
    const { task } = (await user.send(gated.message(), NOW)).result;
    await hub.to("next").send(slow.message(), NOW);
    const restarted = hub.restart();
    await hub.decide(approvalOf(task), "lead");
    await user.until(task.id, "submitted");
    await sleep(300);
    expect(gated.calls).toEqual([]);
    slow.calls[0].proceed();
    await restarted;
    await user.until(task.id, "completed");
  });
});

test.for([
  [{}, [600, 60, 600, 86_400]],
  [{ shutdown: { timeout: "5s" }, gateway: { silence: "7s" } }, [5, 5, 7, 7]],
  [{ shutdown: { callerTimeout: "5s" }, gateway: { blockingTimeout: "7s" } }, [600, 5, 600, 7]],
])("with %j, the drain and an agent get %j seconds", ([settings, seconds], { expect }) => {
  const { shutdown, gateway } = configOf({ url: "http://127.0.0.1:7420", ...settings });
  const waits = [shutdown.timeout, shutdown.callerTimeout, gateway.silence, gateway.blockingTimeout];
  expect(waits.map((ms) => ms / 1000)).toEqual(seconds);
});

describe.concurrent("an agent that is being deployed", () => {
  test("fails only a caller who is blocked, and gets the other messages when it is back", async ({ expect }) => {
    const { mock, hub, user } = await setUp({ gateway: { patience: "200ms" } });
    await user.send(mock.job(completes).message());
    await hub.to("next").send(mock.job(completes).message());
    await hub.use(GATE);
    const approved = (await user.send(mock.job(completes).message(), NOW)).result.task;
    await mock.close();
    await hub.decide(approvalOf(approved), "lead");
    const unwatched = (await hub.to("next").send(mock.job(completes).message(), NOW)).result.task;
    expect((await hub.to("next").send(mock.job().message())).error.message).toContain("not delivered");
    await sleep(1_000);
    await mock.reopen();
    await user.until(approved.id, "completed");
    await hub.to("next").until(unwatched.id, "completed");
  });

  test("is given up after gateway.absence", async ({ expect }) => {
    const { mock, user } = await setUp({ gateway: { patience: "100ms", absence: "500ms" } });
    await user.send(mock.job(completes).message());
    await mock.close();
    const { id } = (await user.send(mock.job().message(), NOW)).result.task;
    expect(wordsOf(await user.until(id, "failed"))).toContain("not delivered");
  });
});

describe.concurrent("while a follow-up awaits approval", () => {
  async function waiting() {
    const { mock, hub, user } = await setUp({ shutdown: { timeout: "0s" } });
    const job = mock.job();
    const task = await user.start(job.message());
    await hub.use(GATE);
    const followUp = job.message({ taskId: task.id });
    const approval = approvalOf((await user.send(followUp, NOW)).result.task);
    return { hub, user, job, task, followUp, approval };
  }

  test.for([false, true])("the agent's end is noticed (after a restart: %s)", async (restart, { expect }) => {
    const { hub, user, job, task, followUp, approval } = await waiting();
    if (restart) await hub.restart();
    job.task.status("working", "Nearly");
    job.task.chunk("a");
    await expect.poll(async () => chunksOf(await user.get(task.id))).toEqual(["a"]);
    expect(approvalOf(await user.until(task.id, "auth-required"))).toBe(approval);
    const stream = await user.stream("SubscribeToTask", { id: task.id });
    job.task.status("completed", "Done");
    expect(wordsOf((await stream.rest()).at(-2).statusUpdate)).toContain("the message was not sent");
    expect(wordsOf(await user.until(task.id, "completed"))).toBe("Done");
    expect([(await hub.approval(approval)).status, job.callsOf("Send").length]).toEqual(["withdrawn", 1]);
    expect(await hub.entriesOf(task, "task.not_sent")).toHaveLength(1);
    expect(await hub.entriesOf(task, "delegation.ended")).toHaveLength(1);
    expect((await user.send(followUp)).error.message).toContain("the message was not sent");
  });

  test("the agent's question is shown once the follow-up is denied", async ({ expect }) => {
    const { hub, user, job, task, approval } = await waiting();
    job.task.status("input-required", "Which?");
    await sleep(300);
    await user.until(task.id, "auth-required");
    await hub.decide(approval, "lead", "deny");
    expect(wordsOf(await user.until(task.id, "input-required"))).toBe("Which?");
  });

  test("a cancel reaches the agent once", async ({ expect }) => {
    const { user, job, task } = await waiting();
    expect((await user.rpc("CancelTask", { id: task.id })).result.status.state).toBe(state("canceled"));
    expect(job.callsOf("CancelTask")).toHaveLength(1);
  });
});
