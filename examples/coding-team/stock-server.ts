import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import {
  AgentEvent,
  type AgentExecutor,
  DefaultRequestHandler,
  InMemoryTaskStore,
  JsonRpcTransportHandler,
  ServerCallContext,
} from "@a2a-js/sdk/server";
import Fastify, { type onRequestAsyncHookHandler } from "fastify";

/** An agent with one skill, on the official A2A SDK alone. */
export interface StockAgent {
  name: string;
  skill: { id: string; description: string };
  onRequest?: onRequestAsyncHookHandler;
  /** Gets the message's data and the request's bearer token. What it returns is the task's artifact. */
  work(data: unknown, token: string): Promise<object>;
}

function executorFor({ work }: StockAgent): AgentExecutor {
  return {
    async execute({ taskId, contextId, userMessage, context }, bus) {
      const { parts } = Message.toJSON(userMessage) as { parts: { data?: unknown }[] };
      const end = (state: string, text: string): void => {
        const status = { state, message: { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] } };
        bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
      };
      bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
      try {
        const data = await work(parts[0]?.data, context.state.get("token") as string);
        const artifact = { artifactId: "result", parts: [{ data }] };
        bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
        end("TASK_STATE_COMPLETED", "done");
      } catch (error) {
        end("TASK_STATE_FAILED", (error as Error).message);
      }
      bus.finished();
    },
    cancelTask: () => Promise.reject(new Error("this agent's tasks cannot be cancelled")),
  };
}

async function* framed(events: AsyncIterable<unknown>): AsyncGenerator<string> {
  for await (const event of events) yield `data: ${JSON.stringify(event)}\n\n`;
}

export function listenAsStock(agent: StockAgent): Promise<unknown> {
  const port = Number(process.env.PORT);
  const card = {
    name: agent.name,
    description: agent.skill.description,
    version: "1.0.0",
    supportedInterfaces: [{ url: `http://127.0.0.1:${port}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming: true },
    defaultInputModes: ["application/json", "text/plain"],
    defaultOutputModes: ["application/json"],
    skills: [{ ...agent.skill, name: agent.skill.id, tags: ["code"] }],
  };
  const rpc = new JsonRpcTransportHandler(
    new DefaultRequestHandler(AgentCard.fromJSON(card), new InMemoryTaskStore(), executorFor(agent)),
  );

  const app = Fastify();
  app.get("/.well-known/agent-card.json", () => card);
  app.post("/", { onRequest: agent.onRequest ?? [] }, async ({ body, headers }, reply) => {
    const state = new Map([["token", headers.authorization?.slice("Bearer ".length)]]);
    const context = new ServerCallContext({ requestedVersion: "1.0", state });
    const answer = await rpc.handle(body as Record<string, unknown>, context);
    return Symbol.asyncIterator in answer
      ? reply.type("text/event-stream").send(Readable.from(framed(answer)))
      : answer;
  });
  return app.listen({ host: "127.0.0.1", port });
}
