import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeJwt } from "jose";
import { describe, test, vi } from "vitest";
import { Forwarder } from "../../src/sdk/connector/forward.ts";
import { stayConnected } from "../../src/sdk/connector/index.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { chunksOf, wordsOf } from "../gateway/caller.ts";
import { cluster } from "../nodes/cluster.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { RESULT_PARTS, stockAgent } from "../support/stock-agents.ts";
import { connector, hubFor, wireTo } from "./parties.ts";

/** Sends that are cut off between the hub and a connector, before the agent has answered. */

const BLOCKS = { capabilities: { streaming: false } };
const saying = (text, ...more) => ({ messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }, ...more] });
const soon = (check) => vi.waitFor(check, { timeout: 20_000, interval: 20 });

const ids = Array.from({ length: 50 }, (_, at) => `agent-${at}`);
const hub = await hubFor(Object.fromEntries(ids.map((id) => [id, {}])));

/** An agent on an official SDK that holds each message but "ask" until `release`, and throws at "throw". */
async function heldAgent(kind) {
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  async function onMessage({ parts: [{ text }] }) {
    if (text !== "ask") await released;
    if (text === "throw") throw new Error("it broke");
  }
  return Object.assign(closeAfter(await stockAgent({ card: BLOCKS, ...kind, onMessage })), { release });
}

async function behindWire(agent, at = hub, id = ids.pop(), options = {}) {
  const wire = await wireTo(at.url);
  const dial = (url = wire.url) => connector({ ...at.as(id), hub: url }, agent.url, options);
  return { id, wire, dial, link: await dial(), user: at.to(id) };
}

/** The task of a message that the agent has, which its caller no longer waits for. */
async function begin(user, agent, message) {
  const count = agent.messages.length;
  const stream = await user.stream("SendStreamingMessage", { message });
  const { id } = (await stream.next()).task;
  await soon(() => agent.messages[count].parts);
  stream.hangUp();
  return id;
}

describe.concurrent("when the connection is lost during a send", () => {
  test.for([
    ["0.2", "JSONRPC"],
    ["0.3", "JSONRPC"],
    ["0.3", "HTTP+JSON"],
    ["1.0", "JSONRPC"],
    ["1.0", "HTTP+JSON"],
  ])("the caller gets the task of an agent in %s over %s", async ([version, binding], { expect }) => {
    const agent = await heldAgent({ version, binding });
    const { wire, link, user } = await behindWire(agent);
    const answer = user.send(saying("work"));
    await soon(() => agent.messages[0].parts);
    for (const events of [3, 5]) {
      wire.cut();
      await soon(() => expect(link.events).toHaveLength(events));
    }
    agent.release();
    const { task } = (await answer).result;
    expect([task.status.state, task.artifacts[0].parts]).toEqual([state("completed"), RESULT_PARTS]);
    expect([agent.messages.length, task.metadata["legate/mayBeIncomplete"]]).toEqual([1, undefined]);
  });

  test.for([
    ["message", false, "hello"],
    ["message", true, "hello"],
    ["throw", false, "it broke"],
    ["chunks 3", true, '"2"'],
  ])("the answer to %j (streamed: %s) is the same as with no loss", async ([text, streaming, words], { expect }) => {
    const agent = await heldAgent({ version: "0.3", card: { capabilities: { streaming } } });
    const { wire, user } = await behindWire(agent);
    const answer = user.send(saying(text));
    await soon(() => agent.messages[0].parts);
    wire.cut();
    agent.release();
    const said = ({ result: { message, task } }) =>
      JSON.stringify([message?.parts, task?.status.state, task?.status.message?.parts, task?.artifacts]);
    const [cut, whole] = [said(await answer), said(await user.send(saying(text)))];
    expect([cut, agent.messages.length]).toEqual([whole, 2]);
    expect(cut).toContain(words);
  });

  test("a follow-up is answered", async ({ expect }) => {
    const agent = await heldAgent({ version: "0.3" });
    const { wire, user } = await behindWire(agent);
    const { id } = (await user.send(saying("ask"))).result.task;
    const answer = user.send({ ...saying("this one"), taskId: id });
    await soon(() => agent.messages[1].parts);
    wire.cut();
    agent.release();
    expect([(await answer).result.task.status.state, agent.messages.length]).toEqual([state("completed"), 2]);
  });

  test("an answer of many windows, to a large message, arrives whole after its first part was lost", async ({
    expect,
  }) => {
    const [agent, raw] = [await mockAgent(BLOCKS), randomBytes(1_500_000).toString("base64")];
    const { wire, user } = await behindWire(agent);
    const job = agent.job((task, { parts }) => {
      wire.silence();
      setTimeout(wire.cut, 300);
      task.chunk(parts[0]);
      completes(task);
    });
    const { task } = (await user.send(job.message({ parts: [{ raw }] }))).result;
    expect([task.artifacts[0].parts[0].raw === raw, job.calls.length]).toEqual([true, 1]);
  });

  test("the agent's refusal is still a refusal", async ({ expect }) => {
    const agent = await mockAgent(BLOCKS);
    const { wire, user } = await behindWire(agent);
    const job = agent.job(undefined, { any: (call) => wire.cut() ?? call.refuse(-32602, "no such repository") });
    expect((await user.send(job.message())).error).toMatchObject({ code: -32602, message: "no such repository" });
    expect(job.calls).toHaveLength(1);
  });

  test("the agent's 429 still leads to another try", async ({ expect }) => {
    const agent = await mockAgent(BLOCKS);
    const { wire, user } = await behindWire(agent);
    const busy = (call) => wire.cut() ?? call.response.writeHead(429).end();
    const job = agent.job(completes, { any: (call) => (job.calls.length === 1 ? busy(call) : call.proceed()) });
    expect([(await user.send(job.message())).result.task.status.state, job.calls.length]).toEqual([
      state("completed"),
      2,
    ]);
  });

  test("a cancel ends a task whose connector stays away", async ({ expect }) => {
    const agent = await mockAgent(BLOCKS);
    const { wire, user } = await behindWire(agent);
    const job = agent.job(undefined, { any: () => wire.close() });
    const { id } = (await (await user.stream("SendStreamingMessage", { message: job.message() })).next()).task;
    await user.rpc("CancelTask", { id });
    expect(wordsOf(await user.get(id))).toMatch(/^outcome unknown/);
  });

  test("a connector that keeps no replies is not asked for one", async ({ expect }) => {
    const [agent, id, wire] = [await mockAgent(BLOCKS), ids.pop(), await wireTo(hub.url)];
    const [forwarder, requests, stop] = [new Forwarder({ url: agent.url }), [], new AbortController()];
    const backend = {
      ready: (signal) => forwarder.ready(signal),
      serve: (request, call) => requests.push(request) && forwarder.serve({ ...request, keep: undefined }, call),
      close: () => forwarder.close(),
    };
    const link = new HubLink({ ...hub.as(id), hub: wire.url });
    const ended = stayConnected({ link, backend, replica: "one", signal: stop.signal, report() {} });
    closeAfter({ close: () => stop.abort() ?? ended });
    await soon(async () => expect((await hub.listing(id)).health.status).toBe("healthy"));
    const job = agent.job(undefined, { any: wire.cut });
    expect((await hub.to(id).send(job.message())).error.message).toMatch(/^outcome unknown/);
    expect([job.calls.length, requests.filter(({ collect }) => collect)]).toEqual([1, []]);
  });

  test.for(["SendStreamingMessage", "SendMessage"])(
    "in %s, a stream that the card only promises is no harm",
    async (cutIn, { expect }) => {
      const agent = await mockAgent();
      const { wire, user } = await behindWire(agent);
      const job = agent.job((task) => task.chunk("a") ?? completes(task), {
        any(call) {
          if (call.method === cutIn && job.callsOf(cutIn).length === 1) wire.cut();
          if (call.method === "SendMessage") call.proceed();
          else call.refuse(-32004, "Streaming is not supported.");
        },
      });
      expect([chunksOf((await user.send(job.message())).result.task), job.callsOf("SendMessage").length]).toEqual([
        ["a"],
        1,
      ]);
    },
  );

  test("and the connector is started anew, the outcome is unknown and nothing runs twice", async ({ expect }) => {
    const agent = await mockAgent(BLOCKS);
    const { wire, link, dial, user } = await behindWire(agent);
    const job = agent.job(undefined, { any() {} });
    const answer = user.send(job.message());
    await soon(() => job.calls[0].params);
    const stopped = link.close();
    wire.cut();
    await stopped;
    await dial();
    expect([(await answer).error.message, job.calls.length]).toEqual([expect.stringMatching(/^outcome unknown/), 1]);
  });

  test("and the connector stays away, the outcome is unknown after gateway.absence", async ({ expect }) => {
    const [agent, brief] = [await mockAgent(BLOCKS), await hubFor({ agent: {} }, { gateway: { absence: "300ms" } })];
    const { wire, user } = await behindWire(agent, brief, "agent");
    const job = agent.job(undefined, { any: () => wire.close() });
    expect((await user.send(job.message())).error.message).toMatch(/^outcome unknown: .*its connection closed/);
  });

  test("a blocking send outlasts an absence longer than gateway.patience", async ({ expect }) => {
    const agent = await mockAgent(BLOCKS);
    const hasty = await hubFor({ agent: {} }, { gateway: { patience: "100ms" } });
    const { wire, user } = await behindWire(agent, hasty, "agent");
    const job = agent.job(completes, { any: (call) => wire.refuseFor(1_000) ?? call.proceed() });
    expect((await user.send(job.message())).result.task.status.state).toBe(state("completed"));
  });

  test.for([500, 7_000])("a cancel hangs up on the agent once it is back, after %i ms", async (away, { expect }) => {
    const agent = await mockAgent(BLOCKS);
    const { wire, user } = await behindWire(agent);
    const job = agent.job(undefined, { SendMessage() {} });
    const { id } = (await (await user.stream("SendStreamingMessage", { message: job.message() })).next()).task;
    const hungUp = once(await soon(() => job.calls[0].response), "close");
    wire.refuseFor(away);
    await user.rpc("CancelTask", { id });
    await hungUp;
    expect(wordsOf(await user.until(id, "failed"))).toMatch(/^outcome unknown/);
  });

  test("a stream whose first event is stored is not kept", async ({ expect }) => {
    const agent = await mockAgent();
    const { wire, user } = await behindWire(agent);
    const job = agent.job();
    await user.start(job.message());
    // Its answer has passed the release on the wire.
    await user.send(agent.job(completes).message());
    const hungUp = once(job.calls[0].response, "close");
    wire.cut();
    await expect(hungUp).resolves.toEqual([]);
  });
});

describe.concurrent("a blocking send to a 0.3 agent outlasts", () => {
  test("a hub that stops without draining", async ({ expect }) => {
    const [agent, hasty] = [
      await heldAgent({ version: "0.3" }),
      await hubFor({ agent: {} }, { shutdown: { timeout: "0s" } }),
    ];
    await connector(hasty.as("agent"), agent.url);
    const id = await begin(hasty.to("agent"), agent, saying("work"));
    await hasty.restart();
    agent.release();
    const task = await hasty.to("agent").until(id, "completed");
    expect([task.artifacts[0].parts, agent.messages.length]).toEqual([RESULT_PARTS, 1]);
  });

  test("a stop after which the agent answers 429, and is sent again", async ({ expect }) => {
    const [agent, hasty] = [await mockAgent(BLOCKS), await hubFor({ agent: {} }, { shutdown: { timeout: "0s" } })];
    await connector(hasty.as("agent"), agent.url);
    const job = agent.job(completes, { any() {} });
    const { id } = (await hasty.to("agent").send(job.message(), { returnImmediately: true })).result.task;
    await hasty.restart();
    job.on = {};
    job.calls[0].response.writeHead(429).end();
    await hasty.to("agent").until(id, "completed");
    expect(job.calls).toHaveLength(2);
  });

  test("a stop after the agent has asked for a DPoP nonce, and runs once", async ({ expect }) => {
    const hasty = await hubFor({ agent: { binding: "dpop" } }, { shutdown: { timeout: "0s" } });
    const [agent, user, heard] = [await mockAgent(BLOCKS), hasty.to("agent"), []];
    await connector({ ...hasty.as("agent"), binding: "dpop" }, agent.url);
    const challenge = { "dpop-nonce": "n1", "www-authenticate": 'DPoP error="use_dpop_nonce"' };
    const job = agent.job(completes, {
      any: (call) =>
        decodeJwt(call.headers.dpop).nonce ? heard.push(call) : call.response.writeHead(401, challenge).end(),
    });
    const stream = await user.stream("SendStreamingMessage", { message: job.message() });
    const { id } = (await stream.next()).task;
    stream.hangUp();
    await hasty.restart();
    heard[0].proceed();
    await user.until(id, "completed");
    expect(heard).toHaveLength(1);
  });

  test("a node that is killed", { timeout: 90_000 }, async ({ expect }) => {
    const nodes = await cluster({ agents: [{ id: "agent", connect: true, scope: ["security-scan:*"] }] });
    const [agent, lives] = [await heldAgent({ version: "0.3" }), await nodes.node()];
    const dies = await nodes.process(await lives.login("user"));
    const wire = await wireTo(dies.url);
    await connector({ ...lives.as("agent"), hub: wire.url }, agent.url);
    await soon(async () =>
      expect((await lives.apiAs("lead", "GET", "agents/agent")).body.health.status).toBe("healthy"),
    );
    const [task, reply] = [await begin(dies.to("agent"), agent, saying("work")), saying("message")];
    await begin(dies.to("agent"), agent, reply);
    dies.child.kill("SIGKILL");
    await dies.done;
    wire.leadTo(lives.url);
    agent.release();
    // The caller's retry waits for the dead node's lease.
    expect((await lives.to("agent").send(reply)).result.message.parts).toEqual([{ text: "hello" }]);
    const { artifacts } = await lives.to("agent").until(task, "completed");
    expect([artifacts[0].parts, agent.messages.length]).toEqual([RESULT_PARTS, 2]);
  });

  test("the time that a stopped connector gives other calls", async ({ expect }) => {
    const agent = await heldAgent({ version: "0.3" });
    const { link, user } = await behindWire(agent);
    const id = await begin(user, agent, saying("work"));
    const stopped = link.close();
    await sleep(3_500);
    agent.release();
    await stopped;
    expect((await user.until(id, "completed")).artifacts[0].parts).toEqual(RESULT_PARTS);
  });
});

describe.concurrent("a connector that is stopped", () => {
  const PATIENT = { unaskedMs: 60_000 };

  /** With a blocking send under way. */
  async function atWork(options = PATIENT, at = hub, id = ids.pop()) {
    const agent = await heldAgent({ version: "0.3" });
    const parties = await behindWire(agent, at, id, options);
    return { ...parties, agent, task: await begin(parties.user, agent, saying("work")) };
  }

  async function expectResult({ agent, user, task }, expect, messages = 1) {
    const { artifacts } = await user.until(task, "completed");
    expect([artifacts[0].parts, agent.messages.length]).toEqual([RESULT_PARTS, messages]);
  }

  test.for([
    ["before", "before"],
    ["before", "after"],
    ["after", "before"],
    ["after", "after"],
  ])("%s it loses the hub hands over an answer that comes %s it is back", async ([stops, answers], { expect }) => {
    const work = await atWork();
    const { agent, wire, link, id } = work;
    if (stops === "before") void link.close();
    wire.refuseFor(1_000);
    await hub.untilReplicas(id, 0);
    const stopped = link.close();
    if (answers === "after") await soon(async () => expect((await hub.listing(id)).presence.connected).toBe(true));
    agent.release();
    await expectResult(work, expect);
    expect(await stopped).toBeUndefined();
  });

  test("hands its answer to the hub's next process", async ({ expect }) => {
    const hasty = await hubFor({ agent: {} }, { shutdown: { timeout: "0s" } });
    const work = await atWork(PATIENT, hasty, "agent");
    const stopped = work.link.close();
    await hasty.restart();
    work.agent.release();
    await expectResult(work, expect);
    await stopped;
  });

  test("takes no new work once it is back", async ({ expect }) => {
    const work = await atWork();
    const { agent, wire, link, id, user, dial } = work;
    const stopped = link.close();
    wire.cut();
    await soon(async () => expect(await hub.entriesAbout(id, "agent.connected")).toHaveLength(2));
    const next = user.send(saying("work"));
    agent.release();
    await stopped;
    await expectResult(work, expect);
    await dial();
    expect((await next).result.task.status.state).toBe(state("completed"));
  });

  test.for(["first", "later", "never"])("(%s) gives its answer beside its successor", async (stops, { expect }) => {
    const work = await atWork();
    const { agent, link, user, dial, id } = work;
    if (stops === "first") void link.close();
    const successor = await dial();
    if (stops === "later") void link.close();
    expect((await user.send(saying("ask"))).result.task.status.state).toBe(state("input-required"));
    agent.release();
    await expectResult(work, expect, 2);
    expect((await link.ended)?.code).toBe(stops === "never" ? "replaced" : undefined);
    expect([link.events.length, successor.events.length]).toEqual([1, 1]);
    expect(await hub.entriesAbout(id, "agent.connected")).toHaveLength(2);
  });

  test("is waited for if its successor is there before it is back, and leaves that one its place", async ({
    expect,
  }) => {
    const work = await atWork();
    const stopped = work.link.close();
    work.wire.refuseFor(1_000);
    const successor = await work.dial(hub.url);
    work.agent.release();
    await expectResult(work, expect);
    await stopped;
    expect(await successor.close()).toBeUndefined();
    expect(successor.events).toEqual([{ event: "connected" }]);
  });

  test("has its answer released only when the hub stops asking its successor", async ({ expect }) => {
    const { agent, wire, id } = await atWork({ unaskedMs: 0 });
    wire.close();
    const [backend, stop] = [new Forwarder({ url: agent.url }), new AbortController()];
    const [taken, released] = [vi.spyOn(backend.kept, "take"), vi.spyOn(backend.kept, "release")];
    const link = new HubLink(hub.as(id));
    const ended = stayConnected({ link, backend, replica: "one", signal: stop.signal, report() {} });
    closeAfter({ close: () => stop.abort() ?? ended });
    await soon(() => expect(released).toHaveBeenCalled());
    const asked = taken.mock.invocationCallOrder.filter((_, at) => taken.mock.calls[at][0].collect);
    expect(asked[1]).toBeLessThan(released.mock.invocationCallOrder[0]);
  });

  test("is not asked for its successor's answer", async ({ expect }) => {
    const work = await atWork();
    const { agent, link, user, dial } = work;
    void link.close();
    const other = await wireTo(hub.url);
    await dial(other.url);
    const task = await begin(user, agent, saying("work"));
    other.refuseFor(5_000);
    await sleep(4_500);
    agent.release();
    for (const each of [work, { ...work, task }]) await expectResult(each, expect, 2);
  });

  test("does not wait with an answer that the hub has given up", async ({ expect }) => {
    const brief = await hubFor({ agent: {} }, { gateway: { absence: "300ms" } });
    const { wire, link, user, task } = await atWork(PATIENT, brief, "agent");
    wire.refuseFor(600_000);
    await user.until(task, "failed");
    await brief.restart();
    wire.refuseFor(0);
    const onEnd = vi.fn();
    void link.close().then(onEnd);
    await soon(() => expect(onEnd).toHaveBeenCalledWith(undefined));
  });

  test("hands its answer to another node than its successor's", async ({ expect }) => {
    const nodes = await cluster({ agents: [{ id: "agent", connect: true, scope: ["security-scan:*"] }] });
    const [first, second] = [await nodes.node(), await nodes.node()];
    const work = await atWork(PATIENT, first, "agent");
    const blocked = work.user.send(saying("work"));
    await soon(() => work.agent.messages[1].parts);
    const stopped = work.link.close();
    await work.dial(second.url);
    work.wire.refuseFor(500);
    work.agent.release();
    await expectResult(work, expect, 2);
    expect((await blocked).result.task.artifacts[0].parts).toEqual(RESULT_PARTS);
    await stopped;
  });

  test("does not take its name back from a successor, though it loses the hub", async ({ expect }) => {
    const work = await atWork();
    const successor = await work.dial(hub.url);
    await work.user.send(saying("ask"));
    work.wire.cut();
    await soon(async () => expect(await hub.entriesAbout(work.id, "agent.connected")).toHaveLength(3));
    work.agent.release();
    await expectResult(work, expect, 2);
    expect(await Promise.race([work.link.ended, successor.ended.then(() => "the successor ended")])).toMatchObject({
      code: "replaced",
    });
  });

  test("gives up on a hub that stays away", async ({ expect }) => {
    const { wire, link } = await atWork({ unaskedMs: 500 });
    wire.close();
    expect(await link.close()).toBeUndefined();
    expect(link.events.at(-1)).toEqual({ event: "waiting", cause: "the hub has yet to collect the agent's answers" });
  });

  test("gives up at once when the hub refuses it", async ({ expect }) => {
    const own = await hubFor({});
    const agent = { id: "agent", connect: true, secret: secretOf("agent"), scope: ["security-scan:*"] };
    await own.admin("POST", "agents", agent);
    const { link } = await atWork({ unaskedMs: 600_000 }, own, "agent");
    const stopped = link.close();
    await own.admin("PATCH", "agents/agent", { secret: "another-secret-0123456789" });
    expect(await stopped).toBeUndefined();
  });
});
