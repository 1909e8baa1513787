import { json } from "node:stream/consumers";
import { VersionNotSupportedError } from "@a2a-js/sdk/errors";
import * as server02 from "a2a-sdk-0.2/server";
import * as server03 from "a2a-sdk-0.3/server";
import { expect, test } from "vitest";
import { serve } from "../support/agents.ts";
import { closeAfter } from "../support/hub.ts";
import { STOCK_KINDS, stockAgent } from "../support/stock-agents.ts";
import { hubOver } from "./caller.ts";

/** An agent's code may throw the error that a server of another version would give. */

const message = () => ({ messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: "Please" }] });
const healthOf = async (hub) => (await hub.api(await hub.login("lead"), "GET", "agents/agent")).body.health;

const THROWN = {
  "1.0": [-32009, () => new VersionNotSupportedError("the stock service is too old")],
  "0.3": [-32601, () => new server03.A2AError(-32601, "the stock service is too old")],
  "0.2": [-32601, () => new server02.A2AError(-32601, "the stock service is too old")],
};

// In a REST stream, the SDK of 0.3 sends an error of its own in place of the one that was thrown.
const CASES = STOCK_KINDS.flatMap((kind) =>
  (kind.id === "rest-03" ? [false] : [true, false]).map((streaming) => ({ ...kind, streaming })),
);

test.for(CASES)(
  "the caller gets what $id has thrown, and the agent stays healthy (streaming: $streaming)",
  async ({ version, binding, streaming }) => {
    const [code, thrown] = THROWN[version];
    let runs = 0;
    const run = () => {
      runs++;
      throw thrown();
    };
    const onHandler = (handler) =>
      Object.assign(handler, {
        sendMessage: async () => run(),
        async *sendMessageStream() {
          yield run();
        },
      });
    const agent = closeAfter(await stockAgent({ version, binding, card: { capabilities: { streaming } }, onHandler }));
    const hub = await hubOver({ agent: [agent, { idempotent: true }] });
    const sent = message();
    for (const _ of ["the send", "its retry"])
      expect((await hub.to("agent").send(sent)).error).toMatchObject({
        code,
        message: `outcome unknown: ${thrown().message}`,
      });
    expect(runs).toBe(1);
    expect((await healthOf(hub)).status).toBe("healthy");
  },
);

test.for([
  ["1.0", "fails", () => Promise.reject(new Error("the store is down"))],
  ["0.3", "fails", () => Promise.reject(new Error("the store is down"))],
  ["1.0", "hangs", () => new Promise(() => {})],
])("a retry does not run an agent of %s again if the check of its version %s", async ([version, _, probe]) => {
  let runs = 0;
  const sendMessage = async () => {
    runs++;
    throw THROWN[version][1]();
  };
  const onHandler = (handler) => Object.assign(handler, { sendMessage, getTaskPushNotificationConfig: probe });
  const agent = closeAfter(await stockAgent({ version, card: { capabilities: { streaming: false } }, onHandler }));
  const [caller, sent] = [(await hubOver({ agent })).to("agent"), message()];
  for (const _ of ["the send", "its retry"])
    expect((await caller.send(sent)).error.message).toBe("outcome unknown: the stock service is too old");
  expect(runs).toBe(1);
});

test.for([
  ["0.3", "1.0"],
  ["1.0", "0.3"],
])("an agent of %s that is called in %s is still reported", async ([version, called]) => {
  const agent = closeAfter(await stockAgent({ version }));
  const hub = await hubOver({ agent: [agent, { pin: { version: called } }] });
  expect((await hub.to("agent").send(message())).error.message).toContain("set its pin.version");
  expect(agent.messages).toEqual([]);
  await expect.poll(async () => (await healthOf(hub)).status).toBe("degraded");
});

test.for([
  { error: { code: 404, message: "no route" } },
  { error: { code: 404, status: "NOT_FOUND", message: "no route", details: [] } },
  { detail: "Not Found" },
])("a 404 for a path that is not served is no sign that the agent knows the version: %j", async (noRoute) => {
  const url = await serve((request, response) => {
    const supportedInterfaces = [{ url, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" }];
    const [status, body] = request.url.startsWith("/.well-known/")
      ? [200, { name: "Rest", supportedInterfaces, skills: [] }]
      : request.method === "POST"
        ? [400, { error: { code: 400, message: "too new", details: [{ reason: "VERSION_NOT_SUPPORTED" }] } }]
        : [404, noRoute];
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  const { error } = await (await hubOver({ agent: { url } })).to("agent").send(message());
  expect(error.data[0].metadata.rule).toBe("version_mismatch");
});

test("a server of 0.1, which can look up a task, is reported though its card says 0.3", async () => {
  const url = await serve(async (request, response) => {
    const { id, method } = request.method === "POST" ? await json(request) : {};
    const error =
      method === "tasks/get" ? { code: -32001, message: "No task" } : { code: -32601, message: "No method" };
    const body = method ? { jsonrpc: "2.0", id, error } : { name: "Old", url, protocolVersion: "0.3.0", skills: [] };
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  const { error } = await (await hubOver({ agent: { url } })).to("agent").send(message());
  expect(error.data[0].metadata.rule).toBe("version_mismatch");
});
