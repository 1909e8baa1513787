import { createHash, randomUUID } from "node:crypto";
import { request as httpRequest } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, test, vi } from "vitest";
import { overLegacyRest } from "../../src/a2a/bindings/legacy-rest-client.ts";
import { createClient } from "../../src/sdk/client/index.ts";
import { serve } from "../support/agents.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { hubOver } from "./caller.ts";

/** REST in 0.3, as the Python (0.3.26, 1.1.0), Java (0.3.3) and .NET (0.3.4) SDKs were seen to speak it. */

const base64 = (bytes) => Buffer.from(bytes).toString("base64");
const encoded = (bytes, times) => (times === 2 ? base64(base64(bytes)) : base64(bytes));
const bytesOf = (length) => createHash("shake256", { outputLength: length }).update("seed").digest();
/** A failure shows these, and not megabytes. */
const digestsOf = (texts) => texts.map((text) => createHash("sha256").update(text).digest("hex"));

/** The large ones are stored in pieces, and end at each place in a group of three. One holds base64 itself. */
const FILES = [1, 2, 770, 60_000, 600_000, 600_003, 600_006].map(bytesOf).concat(Buffer.from("aGk="), Buffer.of());

const info = (metadata) => ({ error: { code: 404, details: [{ reason: "TASK_NOT_FOUND", metadata }] } });
/** Each SDK's answer about a task that does not exist, and how often it encodes a file. */
const SDKS = {
  python: [{ message: "Task not found" }, 2],
  "python-1": [info({}), 2],
  java: [{ error: "io.a2a.spec.TaskNotFoundError", message: "Task not found" }, 2],
  javascript: [{ code: -32001, message: "Task not found" }, 1],
  go: [info({ timestamp: "2027-01-01T00:00:00Z" }), 1],
  unknown: ["", 1],
};

/** Answers each message with `agent.files`. `onQuestion` may answer in its place when it is asked for a task. */
async function restAgent([notFound, times], streaming = false, cardAt = (_) => ({})) {
  const agent = { files: FILES, messages: new Map(), questions: [], onQuestion: (_) => false, onMessage() {} };
  agent.url = await serve(async (request, response) => {
    const send = (status, body) => response.writeHead(status).end(body && JSON.stringify(body));
    const card = { name: "Rest", url: agent.url, preferredTransport: "HTTP+JSON", protocolVersion: "0.3.0" };
    if (!request.url.startsWith("/v1/"))
      return send(200, { ...card, capabilities: { streaming }, ...cardAt(agent.url) });
    if (request.method === "GET") {
      agent.questions.push(request.headers.authorization);
      return agent.onQuestion(send) || send(404, notFound);
    }
    const { messageId, taskId, content } = (await json(request)).message;
    agent.messages.set(messageId, { content, files: filesIn(content), token: request.headers.authorization });
    await agent.onMessage();
    const parts = agent.files.map((bytes) => ({ file: { fileWithBytes: encoded(bytes, times) } }));
    const state = taskId || !agent.asks ? "TASK_STATE_COMPLETED" : "TASK_STATE_INPUT_REQUIRED";
    const task = { id: taskId ?? messageId, status: { state }, artifacts: [{ artifactId: "a", parts }] };
    if (!streaming) return send(200, { task });
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end((agent.events ?? [{ task }]).map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  return agent;
}

const filesIn = (parts) => parts.flatMap(({ file, raw }) => file?.fileWithBytes ?? raw ?? []);
const saying = (parts) => ({ messageId: randomUUID(), role: "ROLE_USER", parts });
const withFiles = () => saying(FILES.map((bytes) => ({ raw: base64(bytes) })));
const allFiles = (times) => digestsOf(FILES.map((bytes) => encoded(bytes, times)));

const agents = { streaming: await restAgent(SDKS.python, true), current: await mockAgent() };
for (const [name, sdk] of Object.entries(SDKS)) agents[name] = await restAgent(sdk);
agents.asking = Object.assign(await restAgent(SDKS.python), { asks: true, files: [] });
for (const status of [403, 404])
  for (const times of [1, 2])
    agents[`${status}-${times}`] = Object.assign(await restAgent(["", times]), {
      onQuestion: (send) => send(status, { detail: "no" }),
    });
/** It prefers JSON-RPC in 1.0, and serves REST in 0.3 as the Python SDK does. */
const both = await restAgent(SDKS.python, false, (url) => ({
  supportedInterfaces: [
    agents.current.card.supportedInterfaces[0],
    { url, protocolBinding: "HTTP+JSON", protocolVersion: "0.3" },
  ],
}));
const hub = await hubOver({ ...agents, both, pinned: [both, { pin: { binding: "JSONRPC" } }] });

async function overRest(agent, client, path, body?) {
  const headers = { authorization: `Bearer ${hub.to(agent).token}`, "content-type": "application/json" };
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body) };
  const reply = await fetch(`${hub.url}/agents/${agent}/v1/${path}`, {
    ...request,
    headers: { ...headers, "user-agent": client },
  });
  return reply.text();
}

function restSend(files, metadata?) {
  const content = files.map((fileWithBytes) => ({ file: { fileWithBytes } }));
  return {
    message: { messageId: randomUUID(), role: "ROLE_USER", content, metadata },
    configuration: { blocking: true },
  };
}

describe("files", () => {
  test.for([...Object.keys(SDKS), "streaming"])("reach and leave an agent on %s whole", async (name, { expect }) => {
    const message = withFiles();
    const { task } = (await hub.to(name).send(message)).result;
    expect(digestsOf(agents[name].messages.get(message.messageId).files)).toEqual(allFiles(SDKS[name]?.[1] ?? 2));
    expect(digestsOf(filesIn(task.artifacts[0].parts))).toEqual(allFiles(1));
  });

  const CLIENTS = [
    ["python-httpx/0.28.1", 2],
    ["Java-http-client/17.0.15", 2],
    ["node", 1],
    ["curl/8.5.0", 1],
  ];

  test.for(CLIENTS)("pass between %s and an agent in 1.0", async ([client, times], { expect }) => {
    const job = agents.current.job((task) => {
      for (const bytes of FILES) task.chunk({ raw: base64(bytes) });
      task.status("completed");
    });
    const request = () =>
      restSend(
        FILES.map((bytes) => encoded(bytes, times)),
        job.message().metadata,
      );
    const { task } = JSON.parse(await overRest("current", client, "message:send", request()));
    const read = JSON.parse(await overRest("current", client, `tasks/${task.id}`));
    const events = [...(await overRest("current", client, "message:stream", request())).matchAll(/^data: (.*)$/gm)];
    const streamed = events.flatMap(([, data]) => JSON.parse(data).artifactUpdate?.artifact.parts ?? []);
    expect(digestsOf(filesIn(job.calls[0].params.message.parts))).toEqual(allFiles(1));
    for (const parts of [task.artifacts[0].parts, read.artifacts[0].parts, read.history[0].content, streamed])
      expect(digestsOf(filesIn(parts))).toEqual(allFiles(times));
  });

  test.for([...CLIENTS.slice(0, 3), ["the Python SDK by another name", 2]])(
    "pass between %s and an agent on the Python SDK",
    async ([client, times], { expect }) => {
      const request = restSend(FILES.map((bytes) => encoded(bytes, times)));
      const { task } = JSON.parse(await overRest("python", client, "message:send", request));
      expect(digestsOf(agents.python.messages.get(request.message.messageId).files)).toEqual(allFiles(2));
      expect(digestsOf(filesIn(task.artifacts[0].parts))).toEqual(allFiles(times));
    },
  );

  test.for([
    ["curl/8.5.0", "node", 1],
    ["node", "the Python SDK by another name", 2],
  ])("reach the agent whole if %s opens the task and %s answers", async ([first, second, times], { expect }) => {
    const { task } = JSON.parse(await overRest("asking", first, "message:send", restSend([""])));
    const request = restSend(FILES.map((bytes) => encoded(bytes, times)));
    request.message.taskId = task.id;
    await overRest("asking", second, "message:send", request);
    expect(digestsOf(agents.asking.messages.get(request.message.messageId).files)).toEqual(allFiles(2));
  });

  test.for([
    [403, "python-httpx/0.28.1", 2],
    [404, "python-httpx/0.28.1", 2],
    [403, "Java-http-client/17.0.15", 2],
    [403, "node", 1],
    [404, "node", 1],
  ])(
    "pass as in a direct call if a proxy answers the question with %i, for %s",
    async ([status, client, times], { expect }) => {
      const name = `${status}-${times}`;
      const request = restSend(FILES.map((bytes) => encoded(bytes, times)));
      const { task } = JSON.parse(await overRest(name, client, "message:send", request));
      expect(digestsOf(agents[name].messages.get(request.message.messageId).files)).toEqual(allFiles(times));
      expect(digestsOf(filesIn(task.artifacts[0].parts))).toEqual(allFiles(times));
    },
  );

  test.for(["javascript", "go"])("pass between the Python SDK and an agent on %s", async (name, { expect }) => {
    const request = restSend(FILES.map((bytes) => encoded(bytes, 2)));
    const { task } = JSON.parse(await overRest(name, "python-httpx/0.28.1", "message:send", request));
    expect(digestsOf(agents[name].messages.get(request.message.messageId).files)).toEqual(allFiles(1));
    expect(digestsOf(filesIn(task.artifacts[0].parts))).toEqual(allFiles(2));
  });

  const HTTPX = { accept: "*/*", "accept-encoding": "gzip, deflate", "user-agent": "acme/1.0" };
  const REQUESTS = { "user-agent": "acme/1.0", "accept-encoding": "gzip, deflate", accept: "*/*" };

  test.for([
    ["both", HTTPX, 2],
    ["both", REQUESTS, 1],
    ["both", { ...HTTPX, "accept-encoding": "gzip" }, 1],
    ["pinned", HTTPX, 1],
    ["current", HTTPX, 1],
  ])("pass between the agent %j and a client with the headers %j", async ([name, given, times], { expect }) => {
    const job = agents.current.job((task, { parts }) => [parts.map(task.chunk), task.status("completed")]);
    const request = restSend(
      FILES.map((bytes) => encoded(bytes, times)),
      job.message().metadata,
    );
    const headers = { ...given, authorization: `Bearer ${hub.to(name).token}`, "content-type": "application/json" };
    const { task } = await new Promise((resolve) =>
      httpRequest(`${hub.url}/agents/${name}/v1/message:send`, { method: "POST", headers }, (reply) =>
        resolve(json(reply)),
      ).end(JSON.stringify(request)),
    );
    const got =
      times === 2 ? both.messages.get(request.message.messageId).files : filesIn(job.calls[0].params.message.parts);
    for (const files of [got, filesIn(task.artifacts[0].parts)]) expect(digestsOf(files)).toEqual(allFiles(times));
  });

  async function fromHttpx(texts) {
    const job = agents.current.job((task) => task.status("completed"));
    await overRest(
      "current",
      "python-httpx/0.28.1",
      "message:send",
      restSend(texts.map(base64), job.message().metadata),
    );
    return filesIn(job.calls[0].params.message.parts);
  }

  test("that a program on httpx has encoded once are taken as they are", async ({ expect }) => {
    const texts = ["hello, world", "hello", "hi", "id\n1001\n1002\n10\n", "\n"];
    expect(await fromHttpx(texts)).toEqual(texts.map(base64));
  });

  test("that are encoded twice may have lines, the URL alphabet or no padding", async ({ expect }) => {
    const texts = [770, 769, 3].flatMap((length) => [base64(bytesOf(length)), bytesOf(length).toString("base64url")]);
    expect(await fromHttpx([...texts, ...texts.map((text) => text.replace(/.{1,76}/g, "$&\r\n"))])).toEqual([
      ...texts,
      ...texts,
    ]);
  });
});

describe("the question by which the hub knows an agent's SDK", () => {
  async function setUp(sdk, files) {
    const agent = Object.assign(await restAgent(sdk), { files });
    return [agent, (await hubOver({ agent })).to("agent")];
  }

  test("is asked once for a task, and only if a file may be encoded twice", async ({ expect }) => {
    const [agent, user] = await setUp(SDKS.javascript, [bytesOf(770)]);
    await user.send(saying([{ text: "Please" }]));
    expect(agent.questions).toEqual([]);
    agent.files = FILES;
    await user.send(withFiles());
    expect(agent.questions).toHaveLength(1);
  });

  test("has new credentials after the answer, which may have been long in coming", async ({ expect }) => {
    const [agent, user] = await setUp(SDKS.python, [bytesOf(770)]);
    const message = saying([{ text: "Please" }]);
    const { task } = (await user.send(message)).result;
    expect(filesIn(task.artifacts[0].parts)).toEqual([base64(bytesOf(770))]);
    expect(agent.questions).toEqual([expect.stringMatching(/^Bearer /)]);
    expect(agent.questions).not.toEqual([agent.messages.get(message.messageId).token]);
  });

  test("has new credentials when the library asks it too", async ({ expect }) => {
    const agent = Object.assign(await restAgent(SDKS.python), { files: [bytesOf(770)], onMessage: () => sleep(1_000) });
    const client = createClient((await hubOver({ agent }, { tokens: { ttl: "1s" } })).as("user"));
    const handoff = await client.handoff("agent", { scope: "security-scan:x", via: "direct" });
    const { task } = await handoff.send("Please");
    expect(filesIn(task.artifacts[0].parts)).toEqual([base64(bytesOf(770))]);
    expect(agent.questions).not.toContain([...agent.messages.values()][0].token);
  });

  test.for([false, true])("is asked before a slow agent stops (streamed: %s)", async (streaming, { expect }) => {
    const agent = Object.assign(await restAgent(SDKS.python, streaming), { files: [bytesOf(770)] });
    agent.onMessage = async () => {
      await vi.waitFor(() => expect(agent.questions).toHaveLength(1), 10_000);
      agent.onQuestion = (send) => send(503, "");
    };
    const { task } = (await (await hubOver({ agent })).to("agent").send(saying([{ text: "Please" }]))).result;
    expect(filesIn(task.artifacts[0].parts)).toEqual([base64(bytesOf(770))]);
  });

  test("is not asked after a quick answer, nor for a slow call with no message or with untouched files", async ({
    expect,
  }) => {
    const [quick, streaming, slow] = await Promise.all(
      [false, true, false].map((streams) => restAgent(SDKS.python, streams)),
    );
    for (const agent of [quick, streaming, slow]) agent.files = [];
    const at = ({ url }) => ({ url, protocolBinding: "HTTP+JSON", protocolVersion: "0.3" });
    const request = { message: saying([{ text: "Please" }]) };
    await overLegacyRest.call(at(quick), "SendMessage", request, {});
    for await (const _ of overLegacyRest.stream(at(streaming), "SendStreamingMessage", request, {})) break;
    slow.onMessage = () => sleep(2_300);
    slow.onQuestion = (send) => setTimeout(send, 2_300, 200, { id: "t", status: { state: "TASK_STATE_WORKING" } });
    await Promise.all([
      overLegacyRest.call(at(slow), "SendMessage", request, { readerForm: "unknown" }),
      overLegacyRest.call(at(slow), "GetTask", { id: "t" }, {}),
    ]);
    expect([quick, streaming, slow].map(({ questions }) => questions.length)).toEqual([0, 0, 1]);
  });

  test("holds no message back that has only metadata at stake", async ({ expect }) => {
    const [agent, user] = await setUp(SDKS.javascript, []);
    const message = saying([{ text: "Please", metadata: { a: 1 } }]);
    agent.onQuestion = (send) => send(503, "");
    await user.send(message);
    expect(agent.messages.get(message.messageId).content).toEqual(message.parts);
  });

  test("holds a message with a file back until it is answered", async ({ expect }) => {
    const [agent, user] = await setUp(SDKS.python, []);
    const message = withFiles();
    agent.onQuestion = (send) => agent.questions.length < 3 && send(502, "");
    await user.send(message);
    expect([digestsOf(agent.messages.get(message.messageId).files), agent.questions.length]).toEqual([allFiles(2), 3]);
  });

  test.for([
    { message: "unknown exception" },
    { error: { code: 500, status: "INTERNAL", message: "unknown exception" } },
  ])("tells the Python SDK by an exception in its task store too", async (body, { expect }) => {
    const [agent, user] = await setUp(SDKS.python, []);
    const message = withFiles();
    agent.onQuestion = (send) => send(500, body);
    await user.send(message);
    expect(digestsOf(agent.messages.get(message.messageId).files)).toEqual(allFiles(2));
  });

  test("lets no message go whose task was cancelled while it was open", async ({ expect }) => {
    const agent = await restAgent(SDKS.python);
    const own = await hubOver({ agent });
    const user = own.to("agent");
    const asked = new Promise((resolve) => Object.assign(agent, { onQuestion: (send) => resolve(send) ?? true }));
    const { task } = (await user.send(withFiles(), { returnImmediately: true })).result;
    const answer = await asked;
    const cancelled = user.rpc("CancelTask", { id: task.id });
    await expect.poll(() => own.entriesOf(task, "delegation.ended")).toHaveLength(1);
    answer(404, SDKS.python[0]);
    expect([(await cancelled).result?.status.state, agent.messages.size]).toEqual(["TASK_STATE_CANCELED", 0]);
  });

  test("is asked again if it is not heard after the answer", async ({ expect }) => {
    const [agent, user] = await setUp(SDKS.python, [bytesOf(770)]);
    agent.onQuestion = (send) => agent.questions.length < 3 && send(502, "");
    const { result, error } = await user.send(saying([{ text: "Please" }]));
    expect(error ?? filesIn(result.task.artifacts[0].parts)).toEqual([base64(bytesOf(770))]);
  });

  test.for([401, 429])(
    "leads to no guess and no second send if it gets %i after the answer",
    async (status, { expect }) => {
      const [agent, user] = await setUp(SDKS.python, [bytesOf(770)]);
      let sends = 0;
      Object.assign(agent, { onQuestion: (send) => send(status, ""), onMessage: () => sends++ });
      const { error } = await user.send(saying([{ text: "Please" }]));
      expect(error.message).toMatch(/^outcome unknown: the agent could not be asked how it encodes files/);
      expect(sends).toBe(1);
    },
  );
});

test.for([
  [200, { kind: "message", messageId: "m", role: "agent", parts: [{ kind: "text", text: "my words" }] }],
  [400, { status: 400, detail: "my words" }],
])(
  "an agent on the .NET SDK is written to as over JSON-RPC, and its %i is read",
  async ([status, body], { expect }) => {
    let sent;
    const url = await serve(async (request, response) => {
      const card = {
        ...{
          name: "Net",
          url,
          protocolVersion: "0.3.0",
          capabilities: { stateTransitionHistory: false, extensions: [] },
        },
        ...{ supportsAuthenticatedExtendedCard: false, additionalInterfaces: [], preferredTransport: "HTTP+JSON" },
      };
      if (request.method === "GET") return response.end(JSON.stringify(card));
      sent = { path: request.url, ...(await json(request)) };
      response.writeHead(status).end(JSON.stringify(body));
    });
    const { result, error } = await (await hubOver({ agent: { url } })).to("agent").send(saying([{ raw: "aGk=" }]));
    const message = { kind: "message", role: "user", parts: [{ kind: "file", file: { bytes: "aGk=" } }] };
    expect(sent).toMatchObject({ path: "/v1/message:send", message });
    expect(result?.message.parts[0].text ?? error.message).toBe("my words");
  },
);

describe("the Java SDK", () => {
  const JAVA = "Java-http-client/17.0.15";
  const LABELLED = [
    { text: "hi", metadata: {} },
    { url: "http://127.0.0.1/a", filename: "a.png", mediaType: "image/png" },
    { data: [1] },
    { data: { a: 1 }, metadata: { b: 2 } },
  ];
  const BARE = [
    { text: "hi" },
    { file: { fileWithUri: "http://127.0.0.1/a", mimeType: "image/png" } },
    { data: { data: { value: [1] } } },
    { data: { data: { a: 1 } } },
  ];

  test.for([...LABELLED.keys()])("is sent part %i without the fields that it refuses", async (at, { expect }) => {
    const [toJava, toPython] = [saying([LABELLED[at]]), saying([LABELLED[at]])];
    await Promise.all([hub.to("java").send(toJava), hub.to("python").send(toPython)]);
    expect(agents.java.messages.get(toJava.messageId).content).toEqual([BARE[at]]);
    expect(agents.python.messages.get(toPython.messageId).content).not.toEqual([BARE[at]]);
  });

  test("is answered without them", async ({ expect }) => {
    const job = agents.current.job((task) => [LABELLED.map(task.chunk), task.status("completed")]);
    const { task } = JSON.parse(
      await overRest("current", JAVA, "message:send", restSend([""], job.message().metadata)),
    );
    expect(task.artifacts[0].parts).toEqual(BARE);
  });

  test("gets each error under the name of its class, and a stream's as an event", async ({ expect }) => {
    const refused = [await overRest("current", JAVA, "tasks/none"), await overRest("current", "node", "tasks/none")];
    expect(refused.map((body) => JSON.parse(body).error)).toEqual(["io.a2a.spec.TaskNotFoundError", undefined]);
    expect(await overRest("current", JAVA, "tasks/none:subscribe")).toMatch(
      /^data: .*"io.a2a.spec.TaskNotFoundError"/m,
    );
  });

  const opened = { task: { id: "t", status: { state: "TASK_STATE_WORKING" } } };
  test.for([
    [[], "java.lang.IllegalStateException: boom", "-32603 outcome unknown: java.lang.IllegalStateException: boom"],
    [[], "io.a2a.spec.InvalidParamsError: no such city", "-32602 no such city"],
    [[opened], "java.lang.IllegalStateException: boom", "the agent failed: java.lang.IllegalStateException: boom"],
  ])("that streams %j and then the error %j is understood", async ([events, message, told], { expect }) => {
    const agent = await restAgent(SDKS.java, true);
    agent.events = [...events, { error: "io.a2a.spec.InternalError", message }];
    const { result, error } = await (await hubOver({ agent })).to("agent").send(saying([{ text: "Please" }]));
    expect(result?.task.status.message.parts[0].text ?? `${error.code} ${error.message}`).toBe(told);
  });
});

test.for([
  { error: "io.a2a.spec.InternalError", message: "io.a2a.spec.MethodNotFoundError: Method not found" },
  { error: "io.a2a.spec.InternalError", message: "io.a2a.spec.UnsupportedOperationError: No streaming of video" },
  { error: "io.a2a.spec.MethodNotFoundError", message: "Method not found" },
])("a Java agent whose code has thrown %j into its stream gets the message once", async (event, { expect }) => {
  let sends = 0;
  const agent = Object.assign(await restAgent(SDKS.java, true), { events: [event], onMessage: () => sends++ });
  const { error } = await (await hubOver({ agent })).to("agent").send(saying([{ text: "Please" }]));
  expect(sends).toBe(1);
  expect(error.message).not.toContain("pin.version");
});
