import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import * as sdk from "@a2a-js/sdk";
import * as server10 from "@a2a-js/sdk/server";
import * as express10 from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import * as server02 from "a2a-sdk-0.2/server";
import * as server03 from "a2a-sdk-0.3/server";
import * as express03 from "a2a-sdk-0.3/server/express";
import express from "express";

/** Every kind of agent that the official SDKs make. Each `id` can be a principal's. */
export const STOCK_KINDS = [
  { id: "rpc-10", version: "1.0", binding: "JSONRPC" },
  { id: "rest-10", version: "1.0", binding: "HTTP+JSON" },
  { id: "grpc-10", version: "1.0", binding: "GRPC" },
  { id: "rpc-03", version: "0.3", binding: "JSONRPC" },
  { id: "rest-03", version: "0.3", binding: "HTTP+JSON" },
  { id: "rpc-02", version: "0.2", binding: "JSONRPC" },
];

/** The artifact of a completed task, in 1.0 form. */
export const RESULT_PARTS = [
  { text: "done" },
  { raw: "AAH+/w==", mediaType: "application/octet-stream" },
  { url: "https://files.example/report.pdf", mediaType: "application/pdf" },
  { data: { findings: 2 } },
];

const LEGACY_RESULT_PARTS = [
  { kind: "text", text: "done" },
  { kind: "file", file: { bytes: "AAH+/w==", mimeType: "application/octet-stream" } },
  { kind: "file", file: { uri: "https://files.example/report.pdf", mimeType: "application/pdf" } },
  { kind: "data", data: { findings: 2 } },
];

function currentEvents(bus, taskId, contextId) {
  const { AgentEvent } = server10;
  const said = (text) => ({ messageId: randomUUID(), role: "ROLE_AGENT", contextId, parts: [{ text }] });
  return {
    result: RESULT_PARTS,
    text: (text) => ({ text }),
    reply: (text) => bus.publish(AgentEvent.message(sdk.Message.fromJSON(said(text)))),
    open: (existing) =>
      bus.publish(
        AgentEvent.task(
          existing ?? sdk.Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } }),
        ),
      ),
    status(name, text?) {
      const status = { state: `TASK_STATE_${name.toUpperCase().replace("-", "_")}`, message: text && said(text) };
      bus.publish(AgentEvent.statusUpdate(sdk.TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
    },
    artifact: (update) =>
      bus.publish(AgentEvent.artifactUpdate(sdk.TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, ...update }))),
  };
}

function legacyEvents(bus, taskId, contextId) {
  const text = (text) => ({ kind: "text", text });
  const said = (words) => ({
    kind: "message",
    messageId: randomUUID(),
    role: "agent",
    contextId,
    parts: [text(words)],
  });
  return {
    result: structuredClone(LEGACY_RESULT_PARTS),
    text,
    reply: (words) => bus.publish(said(words)),
    open: (existing) =>
      existing || bus.publish({ kind: "task", id: taskId, contextId, status: { state: "submitted" } }),
    status(state, words?) {
      const status = { state, message: words && said(words) };
      bus.publish({ kind: "status-update", taskId, contextId, status, final: state !== "working" });
    },
    artifact: (update) => bus.publish({ kind: "artifact-update", taskId, contextId, ...update }),
  };
}

function executorFor(version, { messages, cancelled }, onMessage, reply) {
  const current = version === "1.0";
  const waiting = new Map();
  return {
    async execute({ taskId, contextId, task, userMessage }, bus) {
      const message = current ? sdk.Message.toJSON(userMessage) : userMessage;
      messages.push(message);
      await onMessage?.(message);
      const events = (current ? currentEvents : legacyEvents)(bus, taskId, contextId);
      const [word, count = 3] = (message.parts[0].text ?? "").split(" ");
      const said = reply?.(contextId, message.parts[0].text ?? "");
      if (word === "message" || said) {
        events.reply(said ?? "hello");
        return bus.finished();
      }
      events.open(task);
      events.status("working");
      if (word === "ask") events.status("input-required", "which one?");
      else if (word === "fail") events.status("failed", "it broke");
      else if (word === "wait") {
        await new Promise((resolve) => waiting.set(taskId, resolve));
        events.status("canceled");
      } else {
        if (word !== "chunks") events.artifact({ artifact: { artifactId: "result", parts: events.result } });
        for (let n = 0; word === "chunks" && n < Number(count); n++) {
          const artifact = { artifactId: "result", parts: [events.text(String(n))] };
          events.artifact({ artifact, append: n > 0, lastChunk: n === Number(count) - 1 });
        }
        events.status("completed");
      }
      bus.finished();
    },
    async cancelTask(taskId, bus) {
      cancelled.push(taskId);
      if (waiting.has(taskId)) return waiting.get(taskId)();
      (current ? currentEvents : legacyEvents)(bus, taskId, "").status("canceled");
      bus.finished();
    },
  };
}

/**
 * A real agent on an official SDK, on loopback, with its card at `url`. The first word of a message picks what it does:
 *
 * - `message` replies "hello" without a task
 * - `chunks N` appends "0", "1", … to one artifact, and completes
 * - `ask` goes to input-required
 * - `wait` works until it is cancelled
 * - `fail` fails
 * - anything else, an answer to `ask` included, completes with `RESULT_PARTS`
 *
 * `requests` has the headers, path and body of each call; `messages` has what the executor saw, in the agent's own
 * version; `cancelled` has task ids. `card` overrides fields of the card, and `onMessage` runs before each execution.
 * `middleware` sees every HTTP request first, and `onHandler` is given the SDK's request handler.
 * If `reply(contextId, text)` gives text, that is the reply.
 */
export async function stockAgent({
  version = "1.0",
  binding = "JSONRPC",
  card: overrides = {},
  onMessage = undefined,
  middleware = undefined,
  onHandler = undefined,
  reply = undefined,
} = {}) {
  const app = express();
  const http = createServer(app).listen(0, "127.0.0.1");
  await once(http, "listening");
  const url = `http://127.0.0.1:${http.address().port}`;
  const record = { requests: [], messages: [], cancelled: [] };
  const executor = executorFor(version, record, onMessage, reply);
  const grpc = binding === "GRPC" ? new Server() : undefined;
  const grpcPort =
    grpc &&
    (await new Promise((resolve) =>
      grpc.bindAsync("127.0.0.1:0", ServerCredentials.createInsecure(), (_, port) => resolve(port)),
    ));
  const endpoint = {
    url: grpc ? `127.0.0.1:${grpcPort}` : `${url}/a2a`,
    protocolBinding: binding,
    protocolVersion: version,
  };
  const card = {
    name: `Stock ${version} ${binding}`,
    description: "An agent on an official SDK",
    version: "1.0.0",
    capabilities: { streaming: true, pushNotifications: true },
    defaultInputModes: ["text/plain", "application/json"],
    defaultOutputModes: ["text/plain", "application/json"],
    skills: [{ id: "security-scan", name: "Scan", description: "Scans what it is given", tags: ["security"] }],
    ...{
      "1.0": { supportedInterfaces: [endpoint] },
      "0.3": { url: endpoint.url, preferredTransport: binding, protocolVersion: "0.3.0" },
      "0.2": { url: endpoint.url, protocolVersion: "0.2.5" },
    }[version],
    ...overrides,
  };

  if (middleware) app.use(middleware);
  app.get(`/.well-known/${version === "0.2" ? "agent" : "agent-card"}.json`, (_, response) => response.json(card));
  app.use(
    "/a2a",
    express.json({ type: ["application/json", "application/a2a+json"], limit: "16mb" }),
    (request, _, next) => {
      record.requests.push({ headers: request.headers, path: request.url, body: structuredClone(request.body) });
      // The 0.2 SDK brings Express 4, which would otherwise try to read the body again.
      request._body = true;
      next();
    },
  );
  if (version === "0.2") {
    const handler = new server02.DefaultRequestHandler(card, new server02.InMemoryTaskStore(), executor);
    onHandler?.(handler);
    new server02.A2AExpressApp(handler).setupRoutes(app, "/a2a");
  } else {
    const [{ DefaultRequestHandler, InMemoryTaskStore }, routes, typed] =
      version === "1.0" ? [server10, express10, sdk.AgentCard.fromJSON(card)] : [server03, express03, card];
    const requestHandler = new DefaultRequestHandler(typed, new InMemoryTaskStore(), executor);
    onHandler?.(requestHandler);
    const userBuilder = routes.UserBuilder.noAuthentication;
    const recorded = (call) => {
      record.requests.push({
        headers: call.metadata.getMap(),
        path: call.getPath(),
        body: structuredClone(call.request),
      });
      return userBuilder();
    };
    if (grpc) grpc.addService(A2AService, grpcService({ requestHandler, userBuilder: recorded }));
    else
      app.use(
        "/a2a",
        (binding === "JSONRPC" ? routes.jsonRpcHandler : routes.restHandler)({ requestHandler, userBuilder }),
      );
  }

  return {
    url,
    card,
    endpoint,
    ...record,
    async close() {
      grpc?.forceShutdown();
      http.closeAllConnections();
      await new Promise((resolve) => http.close(resolve));
    },
  };
}
