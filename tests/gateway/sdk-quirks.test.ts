import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, test } from "vitest";
import { quirksOf } from "../../src/a2a/card/quirks.ts";
import { LEGATE_EXTENSION } from "../../src/a2a/extension.ts";
import { createClient } from "../../src/sdk/client/index.ts";
import { connector, wireTo } from "../connect/parties.ts";
import { serve } from "../support/agents.ts";
import { eventually } from "../support/eventually.ts";
import { legacyAgent, text } from "../support/legacy-agent.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { chunksIn, chunksOf, hubOver, wordsOf } from "./caller.ts";

/** Agents that answer as the official Python (0.3.26, 1.1.0), Go (0.3.15, 2.3.1), Java (0.3.3) and .NET (0.3.4, 1.0.0) SDKs were seen to. */

let restAnswer;
const rest = await serve((request, response) => {
  const card = { name: "Rest", url: rest, preferredTransport: "HTTP+JSON", protocolVersion: "0.3.0", skills: [] };
  const [status, body] = request.method === "GET" ? [200, card] : restAnswer;
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});
const [python, express] = [await legacyAgent("\r\n"), await legacyAgent("\n")];
const dotnet = await legacyAgent("\n", {
  capabilities: { streaming: true, pushNotifications: false, stateTransitionHistory: false, extensions: [] },
  supportsAuthenticatedExtendedCard: false,
  additionalInterfaces: [],
});
const [agent, plain] = [await mockAgent(), await mockAgent({ capabilities: { streaming: false } })];
const hub = await hubOver({
  python,
  express,
  dotnet,
  agent,
  plain,
  rest: { url: rest },
  dials: [{}, { connect: true, idempotent: true }],
});

/** The events of a send's stream in 0.3. */
async function legacyStream(id, { messageId }) {
  const message = { kind: "message", messageId, role: "user", parts: [text("Please")] };
  const reply = await hub.to(id).post({ method: "message/stream", params: { message } }, { "a2a-version": "0.3" });
  return [...(await reply.text()).matchAll(/^data: (.*)$/gm)].map(([, data]) => JSON.parse(data).result);
}

describe.concurrent("a stream in 0.3 that breaks", () => {
  const breaks = ({ open, artifact, breakOff }) => [open(), artifact("a"), breakOff()];

  test("fails its callers if the Python SDK's task then stands still, until the task has news", async ({ expect }) => {
    const [user, turn, streamed] = [hub.to("python"), python.play(breaks), python.play(breaks)];
    const stream = await user.stream("SendStreamingMessage", { message: streamed.message });
    const [{ error }, events] = await Promise.all([user.send(turn.message), stream.rest()]);
    expect([error.message, events.at(-1).error.message]).toEqual(
      Array(2).fill(expect.stringMatching(/^outcome unknown: the call to the agent broke off.*see the agent's log$/)),
    );
    const looks = turn.methods.length;
    await eventually(() => expect(turn.methods.length).toBeGreaterThan(looks + 1));
    expect((await user.send(turn.message)).error.message).toBe(error.message);
    turn.task.status = { state: "completed" };
    await user.until(error.data[0].metadata.taskId, "completed");
    expect(chunksOf((await user.send(turn.message)).result.task)).toEqual(["a"]);
  });

  test("does not make the library give up on a task that goes on", async ({ expect }) => {
    const { message, task } = python.play(breaks);
    const client = createClient(hub.as("user"));
    const handoff = await client.handoff("python", { scope: "security-scan:x" });
    const sending = handoff.send(message);
    await sleep(6_500);
    task.status = { state: "completed" };
    expect((await sending).task.status.state).toBe(state("completed"));
  });

  test("is polled if it is the Python SDK's, and only what is new is stored", async ({ expect }) => {
    const [user, turn] = [hub.to("python"), python.play(breaks)];
    const stream = await user.stream("SendStreamingMessage", { message: turn.message });
    await eventually(() => expect(turn.methods.length).toBeGreaterThan(3));
    turn.task.artifacts[0].parts.push(text("b"));
    // Longer than a task may stand still before its first news.
    await sleep(5_500);
    turn.task.status = { state: "completed" };
    const events = await stream.rest();
    expect([chunksIn(events), events.at(-1).statusUpdate.status.state]).toEqual([["a", "b"], state("completed")]);
    expect(new Set(turn.methods)).toEqual(new Set(["message/stream", "tasks/get"]));
  });

  test("is subscribed to again if it is another SDK's", async ({ expect }) => {
    const turn = express.play(breaks);
    await hub.to("express").start(turn.message);
    await eventually(() => expect(turn.methods).toContain("tasks/resubscribe"));
  });

  test("is no sign of an exception if it was the connector's connection that broke", async ({ expect }) => {
    const wire = await wireTo(hub.url);
    await connector({ ...hub.as("dials"), hub: wire.url }, python.url);
    const turn = python.play(({ open }) => open());
    const { id } = await hub.to("dials").start(turn.message);
    wire.cut();
    const answer = hub.to("dials").send(turn.message);
    await sleep(6_500);
    turn.task.status = { state: "completed" };
    expect((await answer).result.task).toMatchObject({ id, status: { state: state("completed") } });
  });

  test("before any event says where to look", async ({ expect }) => {
    const { error } = await hub.to("python").send(python.play(({ breakOff }) => breakOff()).message);
    expect(error.message).toMatch(/^outcome unknown: .*see the agent's log$/);
  });
});

describe.concurrent("an agent's own auth-required", () => {
  const finals = (events) =>
    events.filter(({ kind }) => kind === "status-update").map((it) => [it.status.state, it.final]);

  test("that is not final leaves a stream in 0.3 open for the result", async ({ expect }) => {
    const { message } = python.play(async ({ open, status, artifact }) => {
      [open(), status("auth-required", "Sign in")];
      await sleep(300);
      [artifact("a"), status("completed", undefined, true)];
    });
    expect(finals(await legacyStream("python", message)).slice(-2)).toEqual([
      ["auth-required", false],
      ["completed", true],
    ]);
  });

  test.for([true, false])("ends a stream in 0.3 when the agent's ends (final: %s)", async (final, { expect }) => {
    const { message } = python.play(({ open, status, end }) => [
      open(),
      status("auth-required", "Sign in", final),
      end(),
    ]);
    expect(finals(await legacyStream("python", message)).at(-1)).toEqual(["auth-required", final]);
  });

  test("ends a stream in 1.0 when the agent's ends, and its answer's result is whole", async ({ expect }) => {
    const job = agent.job((task) => {
      task.status("auth-required", "Sign in");
      for (const { response } of task.streams) response.end();
    });
    const events = await (await hub.to("agent").stream("SendStreamingMessage", { message: job.message() })).rest();
    const { taskId, status } = events.at(-1).statusUpdate;
    job.script = completes;
    const { task } = (await hub.to("agent").send(job.message({ taskId }))).result;
    expect([status.state, task.status.state, task.metadata["legate/mayBeIncomplete"]]).toEqual([
      state("auth-required"),
      state("completed"),
      undefined,
    ]);
  });
});

describe.concurrent("what follows a question in its stream", () => {
  async function answerTo(then) {
    const turn = python.play((to) => [to.open(), to.status("input-required", "Which?"), then(to)]);
    const { task } = (await hub.to("python").send(turn.message)).result;
    return [task.status.state, task.status.message?.parts[0].text, chunksOf(task)];
  }

  test.for([
    ["an artifact", ({ artifact, end }) => [artifact("form"), end()], ["input-required", "Which?", ["form"]]],
    ["an artifact, and no end", ({ artifact }) => artifact("form"), ["input-required", "Which?", ["form"]]],
    [
      "a bare final status",
      ({ status }) => status("input-required", undefined, true),
      ["input-required", "Which?", []],
    ],
    ["another question", ({ status }) => status("input-required", "Or?", true), ["input-required", "Or?", []]],
    ["a result", ({ status }) => status("completed", "Done", true), ["completed", "Done", []]],
  ])("is in the caller's answer: %s", async ([, then, [name, ...others]], { expect }) => {
    expect(await answerTo(then)).toEqual([state(name), ...others]);
  });
});

describe.concurrent("a turn that ends with its task at work", () => {
  test("returns a blocking send's task if it has a result, and else waits on", async ({ expect }) => {
    const [user, made, bare] = [hub.to("plain"), plain.job((task) => task.chunk("a")), plain.job()];
    const waiting = user.send(bare.message());
    const { task } = (await user.send(made.message())).result;
    await sleep(2_500);
    completes(bare.task);
    expect([task.status.state, chunksOf(task), (await waiting).result.task.status.state]).toEqual([
      state("working"),
      ["a"],
      state("completed"),
    ]);
  });

  test("returns it although a subscription would stay open", async ({ expect }) => {
    const job = agent.job((task) => {
      for (const { response } of task.streams) response.end();
      task.streams.clear();
    });
    expect((await hub.to("agent").send(job.message())).result.task.status.state).toBe(state("working"));
  });
});

describe.concurrent("an agent on the .NET SDK of 0.3", () => {
  const WORDS = ["yes", "no", "yes"];
  const textsOf = ({ artifacts }) => artifacts.map(({ parts }) => parts[0].text);
  const ends = ({ task }) => Object.assign(task, { status: { state: "completed" } });

  test.for(["", "a"])("keeps every artifact that it gives the id %j, streamed or not", async (id, { expect }) => {
    const streamed = dotnet.play(({ open, add, status }) => {
      open();
      for (const words of WORDS) add(id, words);
      status("completed", undefined, true);
    });
    const artifacts = WORDS.map((words) => ({ artifactId: id, parts: [text(words)] }));
    const blocked = dotnet.play(({ task }) => ends({ task: Object.assign(task, { artifacts }) }));
    const events = await (await hub.to("dotnet").stream("SendStreamingMessage", { message: streamed.message })).rest();
    const tasks = [
      await hub.to("dotnet").get(events[0].task.id),
      (await hub.to("dotnet").send(blocked.message)).result.task,
    ];
    expect([chunksIn(events), ...tasks.map(textsOf)]).toEqual([WORDS, WORDS, WORDS]);
  });

  test("keeps an artifact with no id that an earlier turn had too", async ({ expect }) => {
    const turn = express.play(({ open, add, status }) => [open(), add("", "yes"), status("input-required", "?", true)]);
    const { id } = (await hub.to("express").send(turn.message)).result.task;
    turn.script = ({ open, add, status }) => [open(), add("", "yes"), add("", "no"), status("completed", "", true)];
    const { task } = (await hub.to("express").send({ ...turn.message, messageId: randomUUID(), taskId: id })).result;
    expect(textsOf(task)).toEqual(["yes", "yes", "no"]);
  });

  test("is streamed from only if its caller streams", async ({ expect }) => {
    const [blocked, streamed] = [dotnet.play(ends), dotnet.play(({ open, task }) => ends({ task }) && open())];
    await hub.to("dotnet").send(blocked.message);
    await legacyStream("dotnet", streamed.message);
    expect([blocked.methods, streamed.methods]).toEqual([["message/send"], ["message/stream"]]);
  });

  test.for([
    ["", "completed"],
    ["another client", "submitted"],
  ])("blocks for its own client, which writes blocking: false (User-Agent %j)", async ([client, name], { expect }) => {
    const { messageId } = dotnet.play((to) => sleep(1_500).then(() => ends(to))).message;
    const params = {
      message: { messageId, role: "user", parts: [text("Please")] },
      configuration: { blocking: false },
    };
    const { result } = await hub
      .to("dotnet")
      .rpc("message/send", params, { "a2a-version": "0.3", "user-agent": client });
    expect(result.status.state).toBe(name);
  });

  test("is waited for after a stop of the hub if its send had returned", async ({ expect }) => {
    const [hasty, { message, task, methods }] = [await hubOver({ dotnet }), dotnet.play(() => {})];
    await hasty.to("dotnet").start(message);
    await hasty.restart();
    const answer = hasty.to("dotnet").send(message);
    await sleep(6_500);
    task.status = { state: "completed" };
    expect([(await answer).result.task.status.state, methods[0]]).toEqual([state("completed"), "message/send"]);
  });

  test("is not taken for one on the Java SDK", async ({ expect }) => {
    const common = { capabilities: { stateTransitionHistory: false, extensions: [] } };
    const rest = { supportsAuthenticatedExtendedCard: false, additionalInterfaces: [] };
    const version = { protocolVersion: "0.3.0", documentationUrl: null };
    const cards = [
      { ...version, ...common, ...rest },
      { ...common, ...rest, ...version },
    ];
    expect(cards.map((card) => quirksOf(card, JSON.stringify(card)).alwaysBlocks)).toEqual([true, undefined]);
  });

  test("leaves no caller waiting for a task that a stop of the hub has aborted", async ({ expect }) => {
    const hasty = await hubOver({ dotnet }, { shutdown: { timeout: "0s" } });
    const { message } = dotnet.play(({ open }) => open());
    (await hasty.to("dotnet").stream("SendStreamingMessage", { message })).hangUp();
    await hasty.restart();
    expect((await hasty.to("dotnet").send(message)).error.message).toMatch(
      /^outcome unknown: the call to the agent broke/,
    );
  });
});

describe.concurrent("an agent on the .NET SDK of 1.0, whose work ends with a blocking send", () => {
  const STALLED = /^outcome unknown: the call to the agent broke off/;

  /** Its task takes each message in, and then stays as `script` leaves it. `cut` is given the call. */
  async function setUp(script, cut = (_) => {}, streaming = false) {
    const mock = await mockAgent({ capabilities: { streaming } });
    const { url, protocolBinding } = mock.card.supportedInterfaces[0];
    const supportedInterfaces = [{ url, protocolBinding, tenant: null, protocolVersion: "1.0" }];
    mock.card = Object.assign({ iconUrl: null, supportedInterfaces }, mock.card, { supportedInterfaces });
    const hasty = await hubOver({ mock }, { shutdown: { timeout: "0s" }, gateway: { patience: "1s" } });
    const [user, job] = [hasty.to("mock"), mock.job((task) => task.status("input-required", "Which?"))];
    const { id } = (await user.send(job.message())).result.task;
    job.on.any = (call) => {
      if (!call.method.startsWith("Send")) return call.proceed();
      job.task.snapshot.history = [call.params.message];
      script(job.task);
      cut(call);
    };
    mock.next = mock.job(undefined, {
      ListTasks: (call) => call.answer({ tasks: [job.task.snapshot] }),
      GetTask: (call) => call.answer(job.task.snapshot),
    });
    return { hasty, user, job, id };
  }
  const works = (task) => task.status("working");

  async function restartDuring({ hasty, user, job }, message, expect) {
    (await user.stream("SendStreamingMessage", { message })).hangUp();
    await eventually(() => expect(job.callsOf("Send")).toHaveLength(2));
    await hasty.restart();
  }

  test.for([
    ["had begun", works, STALLED],
    ["had yet to show", () => {}, /^outcome unknown: the hub stopped/],
  ])("leaves no caller waiting if the hub stops when the work %s", async ([, script, error], { expect }) => {
    const scene = await setUp(script);
    const message = scene.job.message({ taskId: scene.id });
    await restartDuring(scene, message, expect);
    expect((await scene.user.send(message)).error.message).toMatch(error);
  });

  test("leaves no caller waiting if the connection breaks", async ({ expect }) => {
    const opens = (task) => Object.assign(task.snapshot, { id: randomUUID() }) && works(task);
    const { user, job } = await setUp(opens, (call) => call.response.destroy());
    expect((await user.send(job.message())).error.message).toMatch(STALLED);
  });

  test("is waited for if the call was a stream", async ({ expect }) => {
    const scene = await setUp(works, undefined, true);
    const message = scene.job.message({ taskId: scene.id });
    await restartDuring(scene, message, expect);
    const answer = scene.user.send(message);
    await sleep(6_500);
    completes(scene.job.task);
    expect((await answer).result.task.status.state).toBe(state("completed"));
  });
});

test.for([
  [400, { status: 400, detail: "my words" }, "my words"],
  [422, { status: 422, detail: "my words" }, "my words"],
  [404, "my words", "HTTP 404: my words"],
])("a REST error of the .NET SDK with the status %i keeps its words", async ([status, body, words], { expect }) => {
  const url = await serve((request, response) => {
    const supportedInterfaces = [{ url, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" }];
    const [code, sent] = request.method === "GET" ? [200, { name: "Rest", supportedInterfaces }] : [status, body];
    response.writeHead(code, { "content-type": "application/json" }).end(JSON.stringify(sent));
  });
  const { error } = await (await hubOver({ agent: { url } })).to("agent").send(plain.job().message());
  expect(error.message).toContain(words);
  expect(error.message).not.toContain("outcome unknown");
});

test("a polled artifact gets its new name and metadata, once", async ({ expect }) => {
  const [user, job] = [hub.to("plain"), plain.job((task) => task.chunk({ text: "a", filename: "", metadata: {} }))];
  const { id } = await user.start(job.message());
  const stream = await user.stream("SubscribeToTask", { id });
  Object.assign(job.task.snapshot.artifacts[0], { name: "final", metadata: { v: 2 }, parts: [{ text: "a" }] });
  const looks = job.calls.length;
  await eventually(() => expect(job.calls.length).toBeGreaterThan(looks + 2));
  completes(job.task);
  expect((await stream.rest()).filter(({ artifactUpdate }) => artifactUpdate)).toHaveLength(1);
  expect((await user.get(id)).artifacts).toEqual([
    { artifactId: "out", name: "final", metadata: { v: 2 }, parts: [{ text: "a" }] },
  ]);
});

test("an empty file that the Go SDK writes as null is an empty file", async ({ expect }) => {
  const job = plain.job((task) => task.chunk({ raw: null, filename: "empty.txt" }) ?? completes(task));
  const { task } = (await hub.to("plain").send(job.message())).result;
  expect(task.artifacts[0].parts).toEqual([{ raw: "", filename: "empty.txt" }]);
});

describe("an agent's error", () => {
  const refusing = (error) => ({
    any: ({ id, response }) =>
      response
        .writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ jsonrpc: "2.0", id, error })),
  });

  test.for([
    [
      { code: -32602, message: "invalid params", data: { error: "no city: invalid params" } },
      "no city: invalid params",
    ],
    [{ code: -32602, message: "invalid params", data: "no city" }, "invalid params: no city"],
    [{ code: -32602, message: "no city", data: { error: "no city" } }, "no city"],
    [{ code: -31403, message: "not yours" }, "not yours"],
    [{ code: 403, message: "not yours", data: [{ reason: "UNAUTHORIZED" }] }, "not yours"],
    [{ code: -31401, message: "sign in" }, "plain refused the hub's credentials: sign in"],
  ])("%j is a refusal with its cause", async ([error, words], { expect }) => {
    const refusal = (await hub.to("plain").send(plain.job(undefined, refusing(error)).message())).error;
    expect(refusal.message).toBe(words);
    await hub.to("plain").until(refusal.data[0].metadata.taskId, "rejected");
  });

  test.for([
    [422, -32602],
    [415, -32005],
    [501, -32004],
  ])("over REST in 0.3, with only a message and the status %i, keeps its kind", async ([status, code], { expect }) => {
    restAnswer = [status, { message: "my words" }];
    expect((await hub.to("rest").send(plain.job().message())).error).toMatchObject({ code, message: "my words" });
  });

  test("does not set off a search of all its tasks", async ({ expect }) => {
    plain.next = plain.job(undefined, { ListTasks: (call) => call.answer({ tasks: [], nextPageToken: "more" }) });
    const { error } = await hub
      .to("plain")
      .send(plain.job(undefined, refusing({ code: -32603, message: "boom" })).message());
    expect([error.message, plain.next.calls.length]).toEqual(["outcome unknown: boom", 2]);
  });

  test("that says its own answer is invalid ends its task with those words", async ({ expect }) => {
    const turn = python.play(({ open, fail, end }) => [open(), fail({ code: -32006, message: "my words" }), end()]);
    expect(wordsOf((await hub.to("python").send(turn.message)).result.task)).toBe("the agent failed: my words");
  });

  test.for([
    ["has streams", -32001, 0],
    ["has none", -32004, 1],
  ])("that could mean no streams leads to a plain send only if it %s: %i", async ([, code, sends], { expect }) => {
    const job = agent.job(completes, {
      SendStreamingMessage: (call) => call.refuse(-32004, "upstream payment method not supported"),
    });
    agent.next = agent.job(undefined, { SubscribeToTask: (call) => call.refuse(code, "no") });
    await hub.to("agent").send(job.message());
    expect(job.callsOf("SendMessage")).toHaveLength(sends);
  });

  const FORMS = {
    "an event": (error) => (call) =>
      call.response
        .writeHead(200, { "content-type": "text/event-stream" })
        .end(`data: ${JSON.stringify({ jsonrpc: "2.0", id: call.id, error })}\n\n`),
    "an ErrorInfo": (error) => (call) => {
      const reason = { "-32001": "TASK_NOT_FOUND", "-32004": "UNSUPPORTED_OPERATION" }[error.code];
      const data = [{ reason: reason ?? "METHOD_NOT_FOUND" }];
      call.response.end(JSON.stringify({ jsonrpc: "2.0", id: call.id, error: { ...error, data } }));
    },
    "plain JSON": (error) => (call) => call.refuse(error.code, error.message),
  };
  const WORDS = {
    "-32601": "Method not found",
    "-32004": "Streaming is not supported.",
    "-32001": "Task not found",
    "-32600": "Streaming is not supported by the agent",
    "-32603": "Streaming is not supported by the agent",
  };

  test.for([
    [-32601, "an event", -32001, "an event", 0],
    [-32004, "an event", -32001, "plain JSON", 0],
    [-32601, "an ErrorInfo", -32001, "an ErrorInfo", 0],
    [-32004, "an ErrorInfo", -32001, "an ErrorInfo", 0],
    [-32601, "an event", -32601, "plain JSON", 0],
    [-32601, "an event", -32004, "an event", 0],
    [-32004, "an event", -32004, "an event", 1],
    [-32004, "an ErrorInfo", -32004, "an ErrorInfo", 1],
    [-32601, "plain JSON", -32001, "plain JSON", 1],
    [-32600, "an event", -32600, "an event", 1],
    [-32603, "plain JSON", -32001, "an event", 1],
    [-32603, "an event", -32001, "an event", 0],
    [-32603, "an event", -1, "an event", 0],
  ])(
    "that is %i in %s, where a subscription gets %i in %s, leads to %i more sends",
    async ([code, form, probed, probedForm, sends], { expect }) => {
      const own = await mockAgent();
      const job = own.job(completes, { SendStreamingMessage: FORMS[form]({ code, message: WORDS[code] }) });
      own.next = own.job(undefined, { SubscribeToTask: FORMS[probedForm]({ code: probed, message: WORDS[probed] }) });
      const { error } = await (await hubOver({ own })).to("own").send(job.message());
      expect(job.callsOf("SendMessage")).toHaveLength(sends);
      expect(error?.message.replace("outcome unknown: ", "")).toBe(sends ? undefined : WORDS[code]);
    },
  );
});

test("a blocking send returns a task at work that its agent has returned after a long wait", async ({ expect }) => {
  const user = (await hubOver({ plain }, { gateway: { patience: "1s" } })).to("plain");
  const job = plain.job(undefined, { SendMessage: (call) => setTimeout(call.proceed, 1_100) });
  const { id, status } = (await user.send(job.message())).result.task;
  expect(status.state).toBe(state("working"));
  completes(job.task);
  await user.until(id, "completed");
});

test("a stream stays open for a task at work that its agent has returned after a long wait", async ({ expect }) => {
  const user = (await hubOver({ plain }, { gateway: { patience: "1s" } })).to("plain");
  const late = () => plain.job(undefined, { SendMessage: (call) => setTimeout(call.proceed, 1_100) });
  const job = late();
  const stream = await user.stream("SendStreamingMessage", { message: job.message() });
  // A blocking send that begins later returns when the stream would have ended.
  await user.send(late().message());
  completes(job.task);
  expect((await stream.rest()).at(-1).statusUpdate.status.state).toBe(state("completed"));
});

test("a library agent's error that speaks of no streams leads to no second send", async ({ expect }) => {
  const library = await mockAgent({
    capabilities: { extensions: [{ uri: LEGATE_EXTENSION, params: { hub: hub.url } }] },
  });
  const job = library.job(completes, { SendStreamingMessage: (call) => call.refuse(-32004, "No streaming of videos") });
  const { error } = await (await hubOver({ library })).to("library").send(job.message());
  expect([error.message, job.calls.length]).toEqual(["No streaming of videos", 1]);
});
