import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { serve } from "./agents.ts";

export const text = (words) => ({ kind: "text", text: words });

/** A streaming agent in 0.3 over JSON-RPC. `play(script)` gives a message that the script answers, with its task and calls. */
export async function legacyAgent(lineEnd, more = {}) {
  const turns = new Map();
  const url = await serve(async (request, response) => {
    const send = (body) => response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
    const card = { name: "Legacy", url, protocolVersion: "0.3.0", capabilities: { streaming: true }, skills: [] };
    if (request.method === "GET") return send({ ...card, ...more });
    const { id, method, params } = await json(request);
    const turn = turns.get(params.id ?? params.message?.taskId ?? params.message?.messageId);
    if (!turn) return send({ jsonrpc: "2.0", id, error: { code: -32601, message: "Method not found" } });
    turn.methods.push(method);
    if (method === "message/send") await turn.script({ task: turn.task });
    if (method === "tasks/get" || method === "message/send") return send({ jsonrpc: "2.0", id, result: turn.task });
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
    const write = (body) =>
      response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", id, ...body })}${lineEnd}${lineEnd}`);
    if (method === "tasks/resubscribe") return write({ result: turn.task });
    const [{ task }, ids] = [turn, { taskId: turn.task.id, contextId: "c" }];
    task.history = [params.message];
    await turn.script({
      task,
      add(artifactId, words) {
        const artifact = { artifactId, parts: [text(words)] };
        task.artifacts = [...(task.artifacts ?? []), artifact];
        write({ result: { kind: "artifact-update", ...ids, artifact } });
      },
      open: () => write({ result: task }),
      fail: (error) => write({ error }),
      status(name, words, final = false) {
        const message = words && { kind: "message", messageId: randomUUID(), role: "agent", parts: [text(words)] };
        task.status = { state: name, message };
        write({ result: { kind: "status-update", ...ids, status: task.status, final } });
      },
      artifact(words) {
        task.artifacts = [{ artifactId: "out", parts: [text(words)] }];
        write({ result: { kind: "artifact-update", ...ids, artifact: task.artifacts[0] } });
      },
      end: () => response.end(),
      breakOff: () => response.socket.end(),
    });
  });
  function play(script) {
    const messageId = randomUUID();
    const task = { kind: "task", id: messageId, contextId: "c", status: { state: "working" } };
    const message = { messageId, role: "ROLE_USER", parts: [{ text: "Please" }] };
    turns.set(messageId, { script, task, message, methods: [] });
    return turns.get(messageId);
  }
  return { url, play };
}
