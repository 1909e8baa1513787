import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:http2";
import * as sdk from "@a2a-js/sdk";
import { Client, credentials } from "@grpc/grpc-js";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { serveGrpc } from "../../src/a2a/bindings/grpc-server.ts";
import { serveHttp } from "../../src/a2a/bindings/http-server.ts";
import { interfacesAt } from "../../src/a2a/card/interfaces.ts";
import { legacyCard } from "../../src/a2a/card/legacy.ts";
import { normalCard } from "../../src/a2a/card/read.ts";
import { A2AError, taskNotFound } from "../../src/a2a/errors.ts";
import { callAgent, streamAgent } from "../../src/a2a/remote.ts";
import { wireTo } from "../connect/parties.ts";
import { closeAfter } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { RESULT_PARTS } from "../support/stock-agents.ts";
import { all, contents, INTERFACES, state, stockClient } from "./stock-clients.ts";

const task = (state) => ({
  id: "t",
  contextId: "c",
  status: { state: `TASK_STATE_${state}` },
  artifacts: [{ artifactId: "a", parts: RESULT_PARTS }],
});
const update = (state) => ({ statusUpdate: { taskId: "t", contextId: "c", status: task(state).status } });
const config = {
  taskId: "t",
  id: "hook",
  url: "https://hooks.example/",
  token: "k",
  authentication: { scheme: "Bearer", credentials: "s" },
};
const message = { messageId: "m", role: "ROLE_USER", parts: [{ text: "a" }] };

let seen, refusals, produced, tenant;
beforeEach(() => {
  [seen, refusals, produced] = [undefined, [], 0];
});

async function* events(id, { signal }) {
  yield { event: { task: task("WORKING") } };
  if (id === "broken") throw new A2AError("INVALID_AGENT_RESPONSE", "it broke");
  if (id === "held") await once(signal, "abort");
  const artifact = { artifactId: "a", parts: [{ text: "a".repeat(100_000) }] };
  while (id === "endless" && ++produced < 2_000) yield { event: { artifactUpdate: { taskId: "t", artifact } } };
  yield { event: update("COMPLETED") };
}

const answers = {
  SendMessage: ({ message }) => (message.messageId === "echo" ? { message } : { task: task("COMPLETED") }),
  SendStreamingMessage: (_, call) => events("t", call),
  SubscribeToTask: ({ id }, call) => events(id, call),
  GetTask: ({ id }) =>
    id === "odd" ? { id, status: { state: "TASK_STATE_UNSPECIFIED", timestamp: "soon" } } : task("COMPLETED"),
  CancelTask: () => task("CANCELED"),
  ListTasks: () => ({ tasks: [task("WORKING")], nextPageToken: "", pageSize: 1, totalSize: 1 }),
  CreateTaskPushNotificationConfig: (given) => given,
  GetTaskPushNotificationConfig: () => config,
  ListTaskPushNotificationConfigs: () => ({ configs: [config], nextPageToken: "" }),
  DeleteTaskPushNotificationConfig: () => ({}),
  GetExtendedAgentCard: () => ({ ...card, name: "extended" }),
};

const service = {
  async open(call) {
    if (call.headers.authorization === "Bearer bad") throw new A2AError("UNAUTHENTICATED", "the token is bad");
    const recorded = ([operation, answer]) => [
      operation,
      async (request) => {
        seen = { operation, request, call };
        if (request.id === "none") throw taskNotFound();
        if (request.id === "bug") throw new Error("a secret");
        call.activated = call.extensions;
        return answer(request, call);
      },
    ];
    return Object.fromEntries(Object.entries(answers).map(recorded));
  },
  explain: () => new A2AError("INTERNAL", "it failed"),
  refused: async (operation, { reason }) => void refusals.push(`${operation} ${reason}`),
};

const server = createServer((request, response) => serveHttp(service, request, response, request.url)).listen(
  0,
  "127.0.0.1",
);
await once(server, "listening");
closeAfter({ close: () => server.close().closeAllConnections() });
const url = `http://127.0.0.1:${server.address().port}`;

async function listenForGrpc() {
  const port = await freePort();
  const listener = await serveGrpc({ host: "127.0.0.1", port }, (named) => {
    tenant = named;
    return service;
  });
  return closeAfter({
    ...listener,
    endpoint: { url: `127.0.0.1:${port}`, protocolBinding: "GRPC", protocolVersion: "1.0", tenant: "scanner" },
  });
}
const grpc = (await listenForGrpc()).endpoint;

const card = {
  name: "plain",
  description: "d",
  version: "1",
  supportedInterfaces: interfacesAt(url, grpc),
  capabilities: { streaming: true, pushNotifications: true, extendedAgentCard: true },
  securitySchemes: { hub: { httpAuthSecurityScheme: { scheme: "Bearer" } } },
  securityRequirements: [{ schemes: { hub: { list: ["delegate"] } } }],
  defaultInputModes: [],
  defaultOutputModes: [],
  skills: [],
};

describe.each(INTERFACES)("the official client in $binding $version", async (kind) => {
  const current = kind.version === "1.0";
  const connect = (headers?) => stockClient(kind, current ? card : legacyCard(card), headers);
  const caller = await connect({ [current ? "A2A-Extensions" : "X-A2A-Extensions"]: "urn:a, urn:b" });

  test("sends, streams, gets and cancels", async () => {
    expect(contents((await caller.send("a")).artifacts[0].parts)).toEqual(contents(RESULT_PARTS));
    expect(seen.call).toMatchObject({ version: kind.version, extensions: ["urn:a", "urn:b"] });
    expect(seen.request.configuration?.returnImmediately).toBeFalsy();
    await caller.send("a", { wait: false });
    expect(seen.request.configuration.returnImmediately).toBe(true);
    const streamed = await all(caller.stream("a"));
    expect(streamed.map(state)).toEqual(["working", "completed"]);
    expect(streamed[1].final).toBe(current ? undefined : true);
    expect(await all(caller.subscribe("t"))).toEqual(streamed);
    expect(state(await caller.get("t"))).toBe("completed");
    expect(state(await caller.cancel("t"))).toBe("canceled");
    expect(state(await caller.get("odd"))).toBe(current ? undefined : "unknown");
  });

  test("keeps push configs and reads the extended card", async () => {
    const { client } = caller;
    if (current) {
      const typed = sdk.TaskPushNotificationConfig.fromJSON(config);
      expect(await client.createTaskPushNotificationConfig(typed)).toEqual(typed);
      expect(await client.getTaskPushNotificationConfig(typed)).toEqual(typed);
      expect(
        (await client.listTaskPushNotificationConfig(sdk.ListTaskPushNotificationConfigsRequest.fromJSON(config)))
          .configs,
      ).toEqual([typed]);
      expect((await client.listTasks(sdk.ListTasksRequest.fromJSON({}))).totalSize).toBe(1);
      await client.deleteTaskPushNotificationConfig(typed);
    } else {
      const authentication = { schemes: ["Bearer"], credentials: "s" };
      const legacy = {
        taskId: "t",
        pushNotificationConfig: { id: "hook", url: config.url, token: "k", authentication },
      };
      const key = { id: "t", pushNotificationConfigId: "hook" };
      expect(await client.setTaskPushNotificationConfig(legacy)).toEqual(legacy);
      expect(seen.request).toEqual(config);
      expect(await client.getTaskPushNotificationConfig(key)).toEqual(legacy);
      expect(await client.listTaskPushNotificationConfig({ id: "t" })).toEqual([legacy]);
      await client.deleteTaskPushNotificationConfig(key);
    }
    expect(seen).toMatchObject({ operation: "DeleteTaskPushNotificationConfig", request: { taskId: "t", id: "hook" } });
    const extended = await (await connect()).client.getAgentCard();
    expect(extended.name).toBe("extended");
    if (!current)
      expect(extended).toMatchObject({ securitySchemes: { hub: { type: "http" } }, security: [{ hub: ["delegate"] }] });
  });

  test("surfaces each refusal, of which the service is told", async () => {
    await expect(caller.get("none")).rejects.toThrow("Task not found");
    await expect(all(caller.subscribe("none"))).rejects.toThrow("Task not found");
    await expect(all(caller.subscribe("broken"))).rejects.toThrow("it broke");
    await expect(caller.send("a", { messageId: "" })).rejects.toThrow("message.messageId");
    await expect(caller.get("bug")).rejects.toThrow("it failed");
    await expect((await connect({ authorization: "Bearer bad" })).send("a".repeat(4_000_000))).rejects.toThrow(
      "the token is bad",
    );
    await expect(caller.send("a".repeat(38_000_000))).rejects.toThrow("37748736");
    expect(refusals).toEqual([
      "GetTask TASK_NOT_FOUND",
      "SubscribeToTask TASK_NOT_FOUND",
      "SubscribeToTask INVALID_AGENT_RESPONSE",
      "SendMessage INVALID_PARAMS",
    ]);
  });
});

describe.each(card.supportedInterfaces)("our own client in $protocolBinding $protocolVersion", (endpoint) => {
  test("gets back the parts that it sent, and hears of extensions", async () => {
    const parts = [
      ...RESULT_PARTS,
      { text: "" },
      { data: null },
      { data: [1], metadata: { a: 1 } },
      { raw: "AA==", filename: "f" },
    ];
    const sent = { ...message, messageId: "echo", parts, metadata: { a_b: null } };
    let activated;
    const options = { extensions: ["urn:a"], onActivated: (uris) => (activated = uris) };
    expect(await callAgent(endpoint, "SendMessage", { message: sent }, options)).toEqual({ message: sent });
    expect(activated).toEqual(["urn:a"]);
  });

  test("gets an extended card that can be read", async () => {
    const { securitySchemes, securityRequirements } = card;
    const extended = normalCard(await callAgent(endpoint, "GetExtendedAgentCard", {}));
    expect(extended).toMatchObject({ name: "extended", securitySchemes, securityRequirements });
  });

  test("reads the events before an error, then the error", async () => {
    const stream = streamAgent(endpoint, "SubscribeToTask", { id: "broken" });
    expect((await stream.next()).value.event.task.id).toBe("t");
    await expect(stream.next()).rejects.toMatchObject({ reason: "INVALID_AGENT_RESPONSE", message: "it broke" });
  });

  test("holds the service back while it does not read, and aborts it by leaving", async () => {
    const stream = streamAgent(endpoint, "SubscribeToTask", { id: "endless" });
    await stream.next();
    const { call } = seen;
    for (let turn = 0; turn < 20; turn++) await callAgent(endpoint, "GetTask", { id: "t" });
    expect(produced).toBeLessThan(500);
    await stream.return();
    await expect.poll(() => call.signal.aborted).toBe(true);
  });

  test("is refused what is nested too deep", async () => {
    const data = JSON.parse(`${'{"a":'.repeat(70)}1${"}".repeat(70)}`);
    await expect(
      callAgent(endpoint, "SendMessage", { message: { ...message, parts: [{ data }] } }),
    ).rejects.toMatchObject({ reason: "PARSE_ERROR", message: expect.stringContaining("64 levels") });
  });
});

async function ask(path, body?, version?) {
  const headers = { "content-type": "application/json", ...(version && { "a2a-version": version }) };
  const response = await fetch(url + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  return response.json();
}
const rpc = (method, params, version?) => ask("/", { jsonrpc: "2.0", id: 1, method, params }, version);

test("the version is the one asked for, and is inferred only if none is", async () => {
  expect((await rpc("GetTask", { id: "t" })).result.status.state).toBe("TASK_STATE_COMPLETED");
  expect((await rpc("tasks/get", { id: "t" }, "0.3.1")).result.kind).toBe("task");
  expect((await rpc("GetTask", { id: "t" }, "0.3")).error.code).toBe(-32601);
  expect((await rpc("tasks/get", { id: "t" }, "1.0")).error.code).toBe(-32601);
  expect((await rpc("GetTask", { id: "t" }, "1.1")).error.code).toBe(-32009);
  expect((await ask("/tasks/t?A2A-Version=0.3")).code).toBe(-32601);
  expect(await ask("/v1/tasks")).toMatchObject([{ id: "t" }]);
  for (const path of ["/acme/tasks/t", "/v1/tasks/t"]) {
    expect((await ask(path, undefined, "1.0")).id).toBe("t");
    expect(seen.call.version).toBe("1.0");
  }
});

const legacy = { messageId: "m", role: "user", parts: [{ kind: "text", text: "a" }] };

test("0.3 blocks by default, and gives a task's first push config if none is named", async () => {
  await rpc("message/send", { message: legacy, configuration: {} });
  expect(seen.request.configuration.returnImmediately).toBe(false);
  expect((await rpc("tasks/pushNotificationConfig/get", { id: "t" })).result.pushNotificationConfig.id).toBe("hook");
});

test.each([
  ["message.role", { message: { ...legacy, role: "ROLE_USER" } }],
  ["message.kind", { message: { ...legacy, kind: "task" } }],
  ["message.parts", { message: { ...legacy, parts: [] } }],
  ["message.parts[0].kind", { message: { ...legacy, parts: [{ kind: "video" }] } }],
  ["message.parts[0].data", { message: { ...legacy, parts: [{ kind: "data", data: 1 }] } }],
  ["message.parts[0].file", { message: { ...legacy, parts: [{ kind: "file", file: {} }] } }],
  ["message.parts[0].file.bytes", { message: { ...legacy, parts: [{ kind: "file", file: { bytes: "!" } }] } }],
  ["configuration.blocking", { message: legacy, configuration: { blocking: "no" } }],
  [
    "configuration.pushNotificationConfig.url",
    { message: legacy, configuration: { pushNotificationConfig: { url: "ftp://a" } } },
  ],
])("0.3 names %s when it is wrong", async (field, params) => {
  const { error } = await rpc("message/send", params);
  expect([error.code, error.data[1].fieldViolations[0].field]).toEqual([-32602, field]);
});

test("0.3 over REST names its own fields", async () => {
  expect((await ask("/v1/message:send", { message })).message).toBe("message.content: is required");
  expect((await ask("/v1/message:send", { message: { ...message, content: [{}] } })).message).toMatch(
    "message.content[0]: must hold exactly one",
  );
});

describe("gRPC", () => {
  const raw = (bytes) =>
    new Promise((resolve) => {
      const client = closeAfter(new Client(grpc.url, credentials.createInsecure()));
      client.makeUnaryRequest(
        "/lf.a2a.v1.A2AService/GetTask",
        (same) => same,
        (same) => same,
        bytes,
        resolve,
      );
    });

  test("routes by tenant", async () => {
    await callAgent(grpc, "GetTask", { id: "t" });
    expect(tenant).toBe("scanner");
  });

  test("names what is wrong in a request", async () => {
    expect(await raw(Buffer.from([0x12, 0x7f]))).toMatchObject({
      code: 3,
      details: "the request is not a valid protobuf message",
    });
    expect((await raw(Buffer.alloc(0))).metadata.get("grpc-status-details-bin")[0].toString()).toMatch(
      /google\.rpc\.BadRequest.*id.*is required/s,
    );
  });

  test("refuses another version", async () => {
    const { client } = await stockClient({ version: "1.0", binding: "GRPC" }, card);
    await expect(
      client.transport.getTask({ id: "t", tenant: "" }, { serviceParameters: { "a2a-version": "0.3" } }),
    ).rejects.toThrow("0.3 is not supported");
  });

  describe("with a caller that stalls", () => {
    /** A connection to a server of its own, whose timers the test moves. */
    async function connection() {
      const { endpoint } = await listenForGrpc();
      vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
      onTestFinished(() => vi.useRealTimers());
      const wire = await wireTo(`http://${endpoint.url}`);
      const session = connect(wire.url).on("error", () => {});
      onTestFinished(() => session.destroy());
      const call = (method) =>
        session
          .request({
            ":method": "POST",
            ":path": `/lf.a2a.v1.A2AService/${method}`,
            "content-type": "application/grpc",
          })
          .on("error", () => {});
      /** Moves the clock on by one keep-alive, and waits until the server has the answer to its ping. */
      async function quiet() {
        vi.advanceTimersByTime(15_000);
        await once(session, "ping");
        await new Promise((resolve) => session.ping(resolve));
      }
      return { call, quiet, wire };
    }

    const HELD = Buffer.from("\0\0\0\0\x06\x12\x04held");

    test("refuses a request that is never finished, and lets a quiet stream be", async () => {
      const { call, quiet } = await connection();
      const [unfinished, held] = [call("GetTask"), call("SubscribeToTask")];
      unfinished.write(HELD.subarray(0, 7));
      const refused = once(unfinished, "response");
      await once(held.end(HELD), "data");
      for (let turn = 0; turn < 5; turn++) await quiet();
      expect(decodeURI((await refused)[0]["grpc-message"])).toBe("the request was not sent within 60 s");
      expect(seen.call.signal.aborted).toBe(false);
    });

    test("ends the stream of one that answers no ping", async () => {
      const { call, wire } = await connection();
      await once(call("SubscribeToTask").end(HELD), "data");
      wire.silence();
      vi.advanceTimersByTime(15_000 + 60_000);
      await once(seen.call.signal, "abort");
      expect(refusals).toEqual([]);
    });
  });

  test("closes with a stream open", async () => {
    const { endpoint, close } = await listenForGrpc();
    const stream = streamAgent(endpoint, "SubscribeToTask", { id: "held" });
    await stream.next();
    await close();
    expect(seen.call.signal.aborted).toBe(true);
    await expect(stream.next()).rejects.toMatchObject({ reason: "UNAVAILABLE" });
  });
});

test("the Go SDK's tasks/list of 0.3 is read and answered in its own form", async () => {
  const after = "2026-01-02T03:04:05.123456789+01:00";
  const params = { context_id: "c", status: "input-required", page_size: 5, last_updated_after: after };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tasks/list", params });
  const reply = await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body });
  expect((await reply.json()).result).toMatchObject({
    tasks: [{ kind: "task", status: { state: "working" } }],
    next_page_token: "",
    page_size: 1,
    total_size: 1,
  });
  expect(seen.request).toEqual({
    contextId: "c",
    status: "TASK_STATE_INPUT_REQUIRED",
    pageSize: 5,
    statusTimestampAfter: after,
  });
});
