import { randomUUID } from "node:crypto";
import { AgentCard, StreamResponse } from "@a2a-js/sdk";
import {
  type AgentExecutionEvent,
  type AgentExecutor,
  DefaultRequestHandler,
  type ExecutionEventBus,
  InMemoryTaskStore,
} from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";
import type { StreamEvent, TaskState } from "../../src/a2a/model.ts";
import { asks, chunksFor, noteReceipt } from "./work.ts";

// An agent on the official SDK. It runs a message as often as it gets it, and forgets its tasks when it dies.
const [port, url] = process.argv.slice(2);

const working = new Map<string, AbortController>();

function publish(bus: ExecutionEventBus, event: StreamEvent): void {
  const { payload } = StreamResponse.fromJSON(event);
  bus.publish({ kind: payload?.$case, data: payload?.value } as AgentExecutionEvent);
}

function settle(bus: ExecutionEventBus, taskId: string, contextId: string, state: TaskState, text: string): void {
  const message = { messageId: randomUUID(), role: "ROLE_AGENT" as const, parts: [{ text }] };
  publish(bus, { statusUpdate: { taskId, contextId, status: { state, message } } });
  bus.finished();
}

const executor: AgentExecutor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    noteReceipt(userMessage.messageId);
    if (task) {
      bus.publish({ kind: "task", data: task });
      return settle(bus, taskId, contextId, "TASK_STATE_COMPLETED", "answered");
    }
    const text = String(userMessage.parts[0]?.content?.value);
    const stop = new AbortController();
    working.set(taskId, stop);
    publish(bus, { task: { id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } } });
    for await (const chunk of chunksFor(text, stop.signal)) {
      const artifact = { artifactId: "count", parts: [{ text: String(chunk) }] };
      publish(bus, { artifactUpdate: { taskId, contextId, artifact, append: chunk > 0 } });
    }
    working.delete(taskId);
    if (stop.signal.aborted) settle(bus, taskId, contextId, "TASK_STATE_CANCELED", "canceled");
    else if (asks(text)) settle(bus, taskId, contextId, "TASK_STATE_INPUT_REQUIRED", "Go on?");
    else settle(bus, taskId, contextId, "TASK_STATE_COMPLETED", "done");
  },
  async cancelTask(taskId, bus) {
    if (working.has(taskId)) working.get(taskId)?.abort();
    else settle(bus, taskId, "", "TASK_STATE_CANCELED", "canceled");
  },
};

const card = AgentCard.fromJSON({
  name: "Stock",
  description: "Counts",
  version: "1.0.0",
  supportedInterfaces: [{ url: `${url}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { streaming: true },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "work", name: "Work", description: "Counts", tags: ["work"] }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(Number(port), "127.0.0.1", () => console.log("listening"));
