import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, test } from "vitest";
import { serve } from "../support/agents.ts";
import { eventually } from "../support/eventually.ts";
import { closeAfter } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { RESULT_PARTS, stockAgent } from "../support/stock-agents.ts";
import { chunksOf, hubOver, wordsOf } from "./caller.ts";

/** Sends that a stop of the hub or a cancel cuts off before the agent has answered in full. */

const INCOMPLETE = "legate/mayBeIncomplete";
const NOW = { returnImmediately: true };
const saying = (text, fields = {}) => ({ messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...fields });

/** An agent on an official SDK that holds each message but "ask" until `release`. */
async function setUp(streaming, kind = {}) {
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  const onMessage = ({ parts }) => parts[0].text === "ask" || released;
  const agent = closeAfter(await stockAgent({ ...kind, card: { capabilities: { streaming } }, onMessage }));
  const hub = await hubOver({ agent }, { shutdown: { timeout: "0s" } });
  const user = hub.to("agent");
  async function begin(message) {
    const count = agent.messages.length;
    const stream = await user.stream("SendStreamingMessage", { message });
    const { id } = (await stream.next()).task;
    await eventually(() => agent.messages[count].parts);
    return { id, stream };
  }
  return { agent, hub, user, release, begin };
}

describe.concurrent("a send that outlasts the drain", () => {
  test.for([false, true])("is found at its agent (which streams: %s)", async (streaming, { expect }) => {
    const { agent, hub, user, release, begin } = await setUp(streaming);
    const { id } = await begin(saying("work"));
    await hub.restart();
    release();
    const task = await user.until(id, "completed");
    expect([task.artifacts[0].parts, agent.messages.length]).toEqual([RESULT_PARTS, 1]);
    expect(task.metadata[INCOMPLETE]).toBe(streaming || undefined);
  });

  test("is not mistaken for an earlier task with the same message", async ({ expect }) => {
    const mock = await mockAgent({ capabilities: { streaming: false } });
    const settings = { shutdown: { timeout: "0s" }, gateway: { patience: "300ms" } };
    const hub = await hubOver({ agent: [mock, { deduplicate: false }] }, settings);
    const [user, job] = [hub.to("agent"), mock.job(completes)];
    const message = job.message();
    await user.send(message);
    const tasks = [{ ...job.task.snapshot, history: [job.calls[0].params.message] }];
    mock.next = mock.job(undefined, { ListTasks: (call) => call.answer({ tasks }) });
    job.on = { SendMessage() {} };
    const { id } = (await user.send(message, NOW)).result.task;
    await eventually(() => expect(job.callsOf("Send")).toHaveLength(2));
    await hub.restart();
    expect(wordsOf(await user.until(id, "failed"))).toMatch(/^outcome unknown/);
    expect(mock.next.callsOf("ListTasks")).not.toEqual([]);
  });

  test("is given up after gateway.patience if the list is refused as unauthenticated", async ({ expect }) => {
    const mock = await mockAgent({ capabilities: { streaming: false } });
    const hub = await hubOver({ agent: mock }, { shutdown: { timeout: "0s" }, gateway: { patience: "300ms" } });
    const [user, job] = [hub.to("agent"), mock.job(undefined, { SendMessage() {} })];
    mock.next = mock.job(undefined, { ListTasks: (call) => call.refuse(-31401, "unauthenticated") });
    const { id } = (await user.send(job.message(), NOW)).result.task;
    await hub.restart();
    expect(wordsOf(await user.until(id, "failed"))).toMatch(/^outcome unknown/);
    expect(mock.next.calls.length).toBeGreaterThan(1);
  });

  test.for(["1.0", "0.3"])("is followed to its end if it is a follow-up in %s", async (version, { expect }) => {
    const { agent, hub, user, release, begin } = await setUp(false, { version });
    const { id } = (await user.send(saying("ask"))).result.task;
    await begin(saying("this one", { taskId: id }));
    await hub.restart();
    await sleep(500);
    release();
    await user.until(id, "completed");
    expect(agent.messages).toHaveLength(2);
  });

  test("says that a result may be incomplete if only the stream had it", async ({ expect }) => {
    const mock = await mockAgent();
    const hub = await hubOver({ agent: mock }, { shutdown: { timeout: "0s" } });
    const [user, job] = [hub.to("agent"), mock.job((task) => task.chunk("a"))];
    const whole = (await user.send(mock.job(completes).message())).result.task;
    const { id } = await user.start(job.message());
    await eventually(async () => expect(chunksOf(await user.get(id))).toEqual(["a"]));
    await hub.restart();
    job.task.snapshot.artifacts = [];
    completes(job.task);
    const task = await user.until(id, "completed");
    expect([chunksOf(task), task.metadata[INCOMPLETE], whole.metadata[INCOMPLETE]]).toEqual([["a"], true, undefined]);
    expect((await hub.entriesOf(task, "task.gap")).at(-1).content.text).toContain("may be incomplete");
  });
});

test.for([
  ["20s", "completed"],
  ["200ms", undefined],
])("a slow 0.3 agent has gateway.blockingTimeout (%s) to answer", async ([blockingTimeout, ending], { expect }) => {
  const card = { capabilities: { streaming: false } };
  const agent = closeAfter(await stockAgent({ version: "0.3", card, onMessage: () => sleep(2_500) }));
  const hub = await hubOver({ agent }, { gateway: { silence: "200ms", blockingTimeout } });
  const { result, error } = await hub.to("agent").send(saying("work"));
  expect(result?.task.status.state ?? error.message).toMatch(ending ? state(ending) : /^outcome unknown/);
});

test("a 0.3 agent that lists its tasks over REST is found after a proxy's timeout", async ({ expect }) => {
  let task;
  const url = await serve(async (request, response) => {
    if (request.method === "POST") {
      const { message } = await json(request);
      task = { id: "t", contextId: "c", status: { state: state("completed") }, history: [message] };
      return response.writeHead(504).end();
    }
    const card = { name: "Lists", url, preferredTransport: "HTTP+JSON", protocolVersion: "0.3.0", skills: [] };
    const artifacts = [{ artifactId: "out", parts: [{ text: "a" }] }];
    const body = { "/v1/tasks": [task], "/v1/tasks/t": { ...task, artifacts } }[request.url] ?? card;
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  const hub = await hubOver({ agent: { url } });
  const { result, error } = await hub.to("agent").send(saying("work"));
  expect(error ?? chunksOf(result.task)).toEqual(["a"]);
});

describe.concurrent("after a proxy's timeout, a send is found among many tasks", () => {
  const [HOUR, DONE] = [3_600_000, { state: state("completed") }];
  const other = (status, parts = [{ text: "other" }]) => ({
    id: randomUUID(),
    contextId: "c",
    status,
    history: [saying("", { parts })],
  });
  const at = (ago) => ({ ...DONE, timestamp: new Date(Date.now() - ago).toISOString() });

  /** Lists `before` and then the message's task, as the official SDKs filter and page. */
  async function found(before, status, { refuses = (_) => false, settings = {} } = {}) {
    const mock = await mockAgent({ capabilities: { streaming: false } });
    const user = (await hubOver({ agent: mock }, settings)).to("agent");
    const own = { id: "own", contextId: "c", status, history: [] };
    const job = mock.job(undefined, {
      SendMessage({ params: { message }, response }) {
        // As the Python SDK lists it: with its empty fields, and with each number as a double.
        own.history.push({
          ...message,
          parts: message.parts.map((part) => ({ filename: "", mediaType: "", ...part })),
        });
        response.writeHead(504).end();
      },
    });
    mock.next = mock.job(undefined, {
      GetTask: (call) => call.answer({ ...own, artifacts: [{ artifactId: "out", parts: [{ text: "a" }] }] }),
      ListTasks({ params, answer, refuse }) {
        if (refuses(params)) return refuse(-32602, "unknown field");
        const { statusTimestampAfter: after, pageSize, pageToken = "0" } = params;
        const all = [...before, own].filter((task) => !after || task.status.timestamp >= after);
        const end = Number(pageToken) + pageSize;
        answer({ tasks: all.slice(Number(pageToken), end), nextPageToken: end < all.length ? String(end) : "" });
      },
    });
    const params = { message: job.message({ parts: [{ text: "a" }, { data: { id: "ID" } }] }) };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params });
    const { result, error } = await (await user.post(body.replace('"ID"', "1234567890123456789"))).json();
    return [error?.message ?? chunksOf(result.task), mock.next.callsOf("ListTasks").length];
  }
  const many = (count, make) => Array.from({ length: count }, make);

  test("that are listed oldest first, without reading the old ones", async ({ expect }) => {
    const before = [...many(450, () => other(at(HOUR))), ...many(250, () => other(at(0)))];
    expect(await found(before, at(0))).toEqual([["a"], 3]);
  });

  test("that have no timestamps", async ({ expect }) => {
    expect(
      await found(
        many(250, () => other(DONE)),
        DONE,
      ),
    ).toEqual([["a"], 4]);
  });

  test("of an agent that refuses the filter by time", async ({ expect }) => {
    const refuses = ({ statusTimestampAfter }) => statusTimestampAfter;
    expect(
      await found(
        many(150, () => other(at(0))),
        at(0),
        { refuses },
      ),
    ).toEqual([["a"], 3]);
  });

  test("whose files make a full page too large", async ({ expect }) => {
    const before = many(12, () => other(at(0), [{ text: "x".repeat(200_000) }]));
    const [result] = await found(before, at(0), { settings: { gateway: { maxAnswerBytes: 1024 * 1024 } } });
    expect(result).toEqual(["a"]);
  });

  test("but not past the limit", async ({ expect }) => {
    const [result, pages] = await found(
      many(20_000, () => ({ ...other(DONE), history: [] })),
      DONE,
    );
    expect([result, pages]).toEqual([expect.stringMatching(/^outcome unknown/), 201]);
  });
});

test("a 0.3 agent with the Go SDK's tasks/list is found after a proxy's timeout", async ({ expect }) => {
  let task;
  const asked = [];
  const url = await serve(async (request, response) => {
    const send = (body) => response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
    if (request.method === "GET") return send({ name: "Lists", url, protocolVersion: "0.3.0", skills: [] });
    const { id, method, params } = await json(request);
    if (method === "message/send") {
      task = { kind: "task", id: "t", contextId: "c", status: { state: "completed" }, history: [params.message] };
      return response.writeHead(504).end();
    }
    const artifacts = [{ artifactId: "out", parts: [{ kind: "text", text: "a" }] }];
    const page = params.page_token ? { tasks: [task], page_size: 100 } : { next_page_token: "more" };
    if (method === "tasks/list") asked.push(params);
    send({ jsonrpc: "2.0", id, result: method === "tasks/list" ? page : { ...task, artifacts } });
  });
  const { result, error } = await (await hubOver({ agent: { url } })).to("agent").send(saying("work"));
  expect(error ?? chunksOf(result.task)).toEqual(["a"]);
  const query = { page_size: 100, history_length: 100, last_updated_after: expect.stringMatching(/Z$/) };
  expect(asked).toEqual([query, { ...query, page_token: "more" }]);
});

describe.concurrent("a cancel during a blocking send that names no task", () => {
  test.for([
    ["ask later", "canceled", 1],
    ["work", "completed", 0],
  ])(
    "waits for a 0.3 agent that is about to answer %j, which ends as %s",
    async ([text, ending, cancels], { expect }) => {
      const { agent, hub, user, release, begin } = await setUp(false, { version: "0.3" });
      const { id } = await begin(saying(text));
      const task = await user.get(id);
      const cancelling = user.rpc("CancelTask", { id });
      await eventually(async () => expect(await hub.entriesOf(task, "delegation.ended")).toHaveLength(1));
      release();
      await cancelling;
      expect((await user.until(id, ending)).status.state).toBe(state(ending));
      expect(agent.requests.filter(({ body }) => body.method === "tasks/cancel")).toHaveLength(cancels);
      expect(await hub.entriesOf(task, "task.ended")).toMatchObject([{ actor: "agent", data: { state: ending } }]);
    },
  );

  test("hangs up on an agent that does not, and claims no outcome", async ({ expect }) => {
    const mock = await mockAgent({ capabilities: { streaming: false } });
    const user = (await hubOver({ agent: mock })).to("agent");
    const job = mock.job(undefined, { SendMessage() {} });
    const stream = await user.stream("SendStreamingMessage", { message: job.message() });
    const { id } = (await stream.next()).task;
    const hungUp = once(await eventually(() => job.calls[0].response), "close");
    const { error } = await user.rpc("CancelTask", { id });
    await hungUp;
    expect([error.code, wordsOf(await user.get(id))]).toEqual([-32002, expect.stringMatching(/^outcome unknown/)]);
  });
});

test.for([
  ["working", true],
  ["input-required", undefined],
])("a follow-up to a streamed task that is %s marks it as incomplete: %s", async ([before, mark], { expect }) => {
  const mock = await mockAgent();
  const hub = await hubOver({ agent: mock });
  const [user, job] = [hub.to("agent"), mock.job((task) => task.status(before, "So far"))];
  const { id } = (await user.send(job.message(), NOW)).result.task;
  await eventually(async () => expect(wordsOf(await user.get(id))).toBe("So far"));
  job.script = completes;
  const { task } = (await user.send(job.message({ taskId: id }))).result;
  expect([task.status.state, task.metadata[INCOMPLETE]]).toEqual([state("completed"), mark]);
  const gaps = (await hub.entriesOf(task, "task.gap")).map(({ content }) => content.text);
  expect(gaps).toEqual(mark ? [expect.stringContaining("may be incomplete")] : []);
});
