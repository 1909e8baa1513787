import { randomBytes, randomUUID } from "node:crypto";
import { brotliCompressSync, constants, createGzip, deflateRawSync, deflateSync, gzipSync } from "node:zlib";
import { DefaultRequestHandler, InMemoryTaskStore } from "a2a-sdk-0.3/server";
import { jsonRpcHandler, UserBuilder } from "a2a-sdk-0.3/server/express";
import express from "express";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { createClient } from "../../src/sdk/client/index.ts";
import { connector } from "../connect/parties.ts";
import { serve } from "../support/agents.ts";
import { closeAfter } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { stockAgent } from "../support/stock-agents.ts";
import { chunksIn, chunksOf, hubOver, wordsOf } from "./caller.ts";

/** An agent on the official 0.3 SDK, whose first word says how it ends its turn. */
async function officialAgent() {
  const app = express();
  const url = await serve(app);
  const card = { name: "Official", url: `${url}/rpc`, protocolVersion: "0.3.0", capabilities: { streaming: true } };
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
    async execute({ taskId: id, contextId, task, userMessage }, bus) {
      const word = userMessage.parts[0].text;
      const said = (text) => ({
        kind: "message",
        messageId: randomUUID(),
        role: "agent",
        parts: [{ kind: "text", text }],
      });
      const status = word === "ask" ? { state: "input-required", message: said("Which?") } : { state: "working" };
      if (!task) bus.publish({ kind: "task", id, contextId, status });
      if (word === "throw") throw new Error("out of tokens");
      if (word === "close") bus.publish(said("Goodbye"));
      bus.finished();
    },
    async cancelTask() {},
  });
  app.get("/.well-known/agent-card.json", (_, response) => response.json(card));
  app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  return { url };
}

let [hub, agent, polled, sdk, stock, user] = [];
beforeAll(async () => {
  [agent, polled] = [await mockAgent(), await mockAgent({ capabilities: { streaming: false } })];
  sdk = await officialAgent();
  stock = closeAfter(await stockAgent({ card: { capabilities: { streaming: false } } }));
  hub = await hubOver(
    {
      agent,
      polled,
      official: sdk,
      blocks: [polled, { pin: { blocking: true } }],
      polls: [polled, { pin: { blocking: false } }],
      holds: [agent, { pin: { blocking: true } }],
      stock,
      dials: [{}, { connect: true }],
    },
    { gateway: { patience: "2s" } },
  );
  user = hub.to("agent");
  await connector(hub.as("dials"), agent.url);
});

const saying = (text, fields?) => ({ messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...fields });
const reply = (...texts) => ({
  message: { messageId: randomUUID(), role: "ROLE_AGENT", parts: texts.map((text) => ({ text })) },
});
const framed = (body) => `data: ${JSON.stringify({ jsonrpc: "2.0", id: 1, ...body })}\n\n`;
const EVENTS = { "content-type": "text/event-stream" };
const endings = (task) => hub.entriesOf(task, "delegation.ended");

describe("the official 0.3 SDK", () => {
  test("fails a task under a new id when its executor throws", async () => {
    const logged = vi.spyOn(console, "error").mockImplementation(() => {});
    const { task } = (await hub.to("official").send(saying("throw"))).result;
    logged.mockRestore();
    expect([task.status.state, wordsOf(task)]).toEqual([state("failed"), "Agent execution error: out of tokens"]);
    expect(await endings(task)).toHaveLength(1);
  });

  test("closes a task with a message", async () => {
    const official = hub.to("official");
    const { message } = (await official.send(saying("close"))).result;
    expect(message.parts).toEqual([{ text: "Goodbye" }]);
    expect(await endings(await official.until(message.taskId, "completed"))).toHaveLength(1);
    const events = await (await official.stream("SendStreamingMessage", { message: saying("close") })).rest();
    expect(events.at(-1).statusUpdate.status).toMatchObject({
      state: state("completed"),
      message: { parts: message.parts },
    });
  });

  test("answers a follow-up with a message, and takes another", async () => {
    const official = hub.to("official");
    const { id: taskId } = (await official.send(saying("ask"))).result.task;
    for (const _ of [1, 2])
      expect((await official.send(saying("close", { taskId }))).result.message.parts).toEqual([{ text: "Goodbye" }]);
    expect(wordsOf(await official.until(taskId, "input-required"))).toBe("Goodbye");
  });

  test("ends its stream with the task at work", async () => {
    const official = hub.to("official");
    const stream = await official.stream("SendStreamingMessage", { message: saying("leave") });
    const [{ result }, events] = await Promise.all([official.send(saying("leave")), stream.rest()]);
    expect([result.task, events.at(-1).statusUpdate].map(({ status }) => status.state)).toEqual(
      Array(2).fill(state("working")),
    );
    for (const { id } of [result.task, events[0].task])
      expect((await official.rpc("CancelTask", { id })).result.status.state).toBe(state("canceled"));
  });

  test("is read alike by the library in a direct call", async () => {
    const supportedInterfaces = [{ url: `${sdk.url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "0.3" }];
    const client = createClient(hub.as("user"));
    const found = await client.discover("official");
    const direct = { ...found, card: { ...found.card, supportedInterfaces }, via: "direct" };
    const handoff = await client.handoff(direct, { scope: "security-scan:x" });
    const { task } = await handoff.send("close");
    expect([task.status.state, wordsOf(task)]).toEqual([state("completed"), "Goodbye"]);
  });
});

test("a reply in several messages arrives whole, past keep-alives and an end marker", async () => {
  const body = [[], ["Hel"], ["lo"], []]
    .map((texts) => framed({ result: reply(...texts) }))
    .join("event: ping\ndata: .\n\n");
  const job = agent.job(undefined, {
    any: ({ response }) => response.writeHead(200, EVENTS).end(`${body}data: [DONE]\n\n`),
  });
  expect((await user.send(job.message())).result.message.parts).toEqual([{ text: "Hello" }]);
  const events = await (await user.stream("SendStreamingMessage", { message: job.message() })).rest();
  expect(events).toMatchObject([{ message: { parts: [{ text: "Hello" }] } }]);
});

describe("a reply that has begun", () => {
  const begun = (then) =>
    agent.job(completes, {
      SendStreamingMessage: ({ response }) =>
        response.writeHead(200, EVENTS).write(framed({ result: reply("Paid. ") }), () => then?.(response)),
    });

  test.each([
    [-32004, []],
    [-32601, []],
    [-32602, []],
    [-32603, [{ reason: "RATE_LIMITED" }]],
  ])("is not run again, or called refused, after the error %i", async (code, data) => {
    const job = begun((response) => response.end(framed({ error: { code, message: "no model", data } })));
    const message = job.message();
    for (const _ of [1, 2]) expect((await user.send(message)).error?.message).toMatch(/^outcome unknown.*no model/);
    expect(job.calls).toHaveLength(1);
  });

  test("is not completed by a cancel", async () => {
    const job = begun();
    const { id } = (await user.send(job.message(), { returnImmediately: true })).result.task;
    await user.rpc("CancelTask", { id });
    expect(wordsOf(await user.until(id, "failed"))).toMatch(/^outcome unknown/);
  });

  test("leaves a gap on record if its stream breaks", async () => {
    const job = begun();
    const { id } = (await user.send(job.message(), { returnImmediately: true })).result.task;
    await expect.poll(() => job.calls).toHaveLength(1);
    job.calls[0].response.socket.end();
    const task = await user.until(id, "completed");
    expect(task.metadata["legate/mayBeIncomplete"]).toBe(true);
    expect(await hub.entriesOf(task, "task.gap")).toHaveLength(2);
  });

  test("need not be waited for, if its agent is pinned to a blocking send", async () => {
    const job = agent.job(completes);
    await hub.to("holds").send(job.message());
    expect(job.calls.map(({ method }) => method)).toEqual(["SendMessage"]);
  });
});

test("chunks that name no artifact are appended in their order", async () => {
  const texts = ["ha", " ", "ha", " ", "ho"];
  const job = agent.job((task) => {
    for (const [index, text] of texts.entries())
      task.emit({ artifactUpdate: { taskId: task.snapshot.id, artifact: { parts: [{ text }] }, append: index > 0 } });
    task.status("completed");
  });
  const { artifacts } = (await user.send(job.message())).result.task;
  expect(artifacts.map(({ parts }) => parts.map(({ text }) => text))).toEqual([texts]);
});

test("a stream keeps the artifacts that came before a closing message", async () => {
  const job = agent.job((task) => [task.chunk("a"), task.emit(reply("Done")), job.calls[0].response.end()]);
  const events = await (await user.stream("SendStreamingMessage", { message: job.message() })).rest();
  expect([chunksIn(events), wordsOf(events.at(-1).statusUpdate)]).toEqual([["a"], "Done"]);
});

test.each(["working", "failed"])(
  "an error in a stream fails a task that is stored as %s, with its text",
  async (name) => {
    const job = agent.job((task) => {
      task.chunk("a");
      task.snapshot.status = { state: state(name) };
      job.calls[0].response.end(framed({ error: { code: -32603, message: "out of tokens" } }));
    });
    const { task } = (await user.send(job.message())).result;
    expect([task.status.state, wordsOf(task), chunksOf(task)]).toEqual([
      state("failed"),
      "the agent failed: out of tokens",
      ["a"],
    ]);
  },
);

describe.each(["agent", "dials"])("the HTTP of %s", (id) => {
  test.each([307, 308])("redirects with %i, and the message runs once", async (status) => {
    const script = vi.fn(completes);
    const job = agent.job(script, {
      any: (call) =>
        call.request.url === "/rpc/"
          ? call.proceed()
          : call.response.writeHead(status, { location: `${agent.url}/rpc/` }).end("Moved"),
    });
    expect((await hub.to(id).send(job.message())).result.task.status.state).toBe(state("completed"));
    expect(script).toHaveBeenCalledOnce();
    expect(job.calls[1].headers.authorization).toBe(job.calls[0].headers.authorization);
  });

  test("is not followed to another origin, round a loop, or after a 303", async () => {
    for (const [status, location, calls, start] of [
      [307, `${polled.url}/rpc`, 1, /not within its origin/],
      [307, "/rpc", id === "agent" ? 4 : 1, /serves no A2A/],
      [303, "/rpc/", 1, /^outcome unknown/],
    ]) {
      const job = agent.job(completes, { any: ({ response }) => response.writeHead(status, { location }).end() });
      expect((await hub.to(id).send(job.message())).error.message).toMatch(start);
      expect([job.calls.length, polled.calls.length]).toEqual([calls, 0]);
    }
  });

  test.each([
    ["gzip", gzipSync],
    ["deflate", deflateSync],
    ["deflate", deflateRawSync],
    ["br", (text) => brotliCompressSync(text, { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } })],
  ])("is compressed with %s", async (coding, compress) => {
    const text = randomBytes(150_000).toString("hex");
    const body = compress(`\uFEFF${JSON.stringify({ result: reply(text) })}`);
    const job = agent.job(undefined, {
      any: ({ response }) => response.writeHead(200, { "content-encoding": coding }).end(body),
    });
    expect((await hub.to(id).send(job.message())).result.message.parts).toEqual([{ text }]);
  });

  test("answers 503 with Retry-After during a deploy", async () => {
    const job = agent.job(completes, {
      any: (call) =>
        job.calls.length > 1 ? call.proceed() : call.response.writeHead(503, { "retry-after": "0" }).end("<html>"),
    });
    expect((await hub.to(id).send(job.message())).result.task.status.state).toBe(state("completed"));
  });
});

test("a compressed stream is read as it comes", async () => {
  const zip = createGzip();
  const write = (name) =>
    zip.write(framed({ result: { task: { id: "t", status: { state: state(name) } } } }), () => zip.flush());
  const job = agent.job(undefined, {
    any: ({ response }) => [
      zip.pipe(response.writeHead(200, { ...EVENTS, "content-encoding": "gzip" })),
      write("working"),
    ],
  });
  const { id } = await user.start(job.message());
  write("completed");
  await user.until(id, "completed");
  await expect.poll(() => job.calls[0].response.destroyed).toBe(true);
});

test.each([
  ["gzip", () => gzipSync(Buffer.alloc(80 << 20), { level: 1 }), "larger than"],
  ["gzip", () => "plain", "not valid gzip"],
  ["br", () => "plain text", "not valid br"],
  ["gzip", () => gzipSync("{}").subarray(0, 12), "not valid gzip"],
  ["zstd", () => "plain", "Content-Encoding is zstd"],
])("a body in %s that cannot be read says why (%#)", async (coding, body, cause) => {
  const job = agent.job(undefined, {
    any: ({ response }) => response.writeHead(200, { "content-encoding": coding }).end(body()),
  });
  expect((await user.send(job.message())).error.message).toContain(cause);
});

test.each([
  [503, {}, ""],
  [502, { "retry-after": "0" }, ""],
  [503, { "retry-after": "0" }, JSON.stringify({ jsonrpc: "2.0", id: 1, error: { code: -32603, message: "busy" } })],
])("a %i that may follow some work is not sent again (%#)", async (status, headers, body) => {
  const job = agent.job(completes, { any: ({ response }) => response.writeHead(status, headers).end(body) });
  expect((await user.send(job.message())).error.message).toMatch(/^outcome unknown/);
  expect(job.calls).toHaveLength(1);
});

test.each([
  ["Not Found", "wrong_endpoint"],
  ['{"detail":"Not Found"}', "wrong_endpoint"],
  ['{"jsonrpc":"2.0","error":{"code":-32601,"message":"no method"}}', "version_mismatch"],
])("a 404 with %s to every call is %s", async (body, rule) => {
  const job = agent.job(completes, { any: ({ response }) => response.writeHead(404).end(body) });
  agent.next = job;
  onTestFinished(() => {
    agent.next = undefined;
  });
  expect((await user.send(job.message())).error.data[0].metadata.rule).toBe(rule);
});

describe("an agent that cannot stream", () => {
  const unknown = (call) => call.refuse(-32001, "Task not found");
  const storeless = () => {
    const job = polled.job(
      (task) => job.calls.at(-1).params.configuration.returnImmediately || [task.chunk("a"), task.status("completed")],
      { GetTask: unknown },
    );
    return job;
  };

  test("needs no task store, for a caller that blocks or streams", async () => {
    expect(chunksOf((await hub.to("polled").send(storeless().message())).result.task)).toEqual(["a"]);
    const stream = await hub.to("polled").stream("SendStreamingMessage", { message: storeless().message() });
    expect(chunksIn(await stream.rest())).toEqual(["a"]);
  });

  test("is called as it is pinned", async () => {
    const { task } = (await hub.to("blocks").send(storeless().message(), { returnImmediately: true })).result;
    await hub.to("blocks").until(task.id, "completed");
    expect(wordsOf((await hub.to("polls").send(storeless().message())).result.task)).toContain("no longer knows");
  });

  test("is told to cancel though its blocking send has named no task", async () => {
    const message = saying("wait");
    await hub.to("stock", "other").start(message);
    const stream = await hub.to("stock").stream("SendStreamingMessage", { message });
    const { id } = (await stream.next()).task;
    expect((await hub.to("stock").rpc("CancelTask", { id })).result.status.state).toBe(state("canceled"));
    expect(stock.cancelled).toEqual([stock.messages[1].taskId]);
  });

  test("is followed after a proxy has cut off its blocking send", async () => {
    const job = polled.job(undefined, { SendMessage: ({ response }) => response.writeHead(504).end() });
    const task = (name) => ({ id: "t", status: { state: state(name) }, history: [job.calls[0].params.message] });
    polled.next = polled.job(undefined, {
      ListTasks: (call) => call.answer({ tasks: [task("working")] }),
      GetTask: (call) => call.answer(task("completed")),
    });
    expect((await hub.to("polled").send(job.message())).result.task.status.state).toBe(state("completed"));
    polled.next = undefined;
    expect(job.calls).toHaveLength(1);
  });

  test("ends its task when its answer to a cancel is too large", async () => {
    const job = polled.job(undefined, { CancelTask: ({ response }) => response.end(Buffer.alloc(73 << 20)) });
    const { id } = await hub.to("polled").start(job.message());
    await hub.to("polled").rpc("CancelTask", { id });
    expect(wordsOf(await hub.to("polled").until(id, "failed"))).toContain("larger than");
    expect(job.callsOf("CancelTask")).toHaveLength(1);
  });

  test("is polled and cancelled at the one replica in three that has the task", async () => {
    const inTurn = (call) => (job.calls.length % 3 === 1 ? call.proceed() : unknown(call));
    const job = polled.job(undefined, { any: inTurn });
    const { id } = await hub.to("polled").start(job.message());
    job.task.chunk("a");
    await expect.poll(async () => chunksOf(await hub.to("polled").get(id))).toEqual(["a"]);
    expect((await hub.to("polled").rpc("CancelTask", { id })).result.status.state).toBe(state("canceled"));
  });

  test("fails its task with an answer that is too large, which is fetched once", async () => {
    const job = polled.job(undefined, { GetTask: ({ response }) => response.end(Buffer.alloc(73 << 20)) });
    const { task } = (await hub.to("polled").send(job.message())).result;
    expect([task.status.state, wordsOf(task)]).toEqual([state("failed"), expect.stringContaining("larger than")]);
    await expect.poll(() => job.calls.map(({ method }) => method)).toEqual(["SendMessage", "GetTask", "CancelTask"]);
    expect(await endings(task)).toHaveLength(1);
  });

  test("fails its task with answers that cannot be understood, and the field is named", async () => {
    const job = polled.job(undefined, { GetTask: (call) => call.answer({ id: "t", status: { state: "paused" } }) });
    const { task } = (await hub.to("polled").send(job.message())).result;
    expect(wordsOf(task)).toMatch(/^outcome unknown.*status\.state/);
    expect(await endings(task)).toHaveLength(1);
  });
});

test.each([
  ["completed", "Done"],
  ["input-required", "And which?"],
  [undefined, undefined],
])("the retry of a follow-up whose answer was lost follows the task to %s", async (name, words) => {
  const job = agent.job((task) => task.status("input-required", "Which?"));
  const { id: taskId } = (await user.send(job.message())).result.task;
  job.on = { SendStreamingMessage: ({ response }) => response.destroy(), SubscribeToTask() {} };
  const message = job.message({ taskId });
  expect((await user.send(message)).error.message).toMatch(/^outcome unknown/);
  if (name) job.task.status(name, words);
  await expect.poll(() => job.callsOf("Subscribe")).toHaveLength(1);
  job.callsOf("Subscribe")[0].proceed();
  await user.until(taskId, name ?? "input-required");
  const { result, error } = await user.send(message);
  expect(name ? wordsOf(result.task) : error.message).toMatch(words ?? /^outcome unknown/);
  expect(job.callsOf("Send")).toHaveLength(2);
});
