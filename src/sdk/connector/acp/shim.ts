import { createInterface } from "node:readline";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { isObject, parseJson } from "../../../net/json.ts";

/**
 * A program: a stdio MCP server that passes each message, as it was written, to one MCP endpoint of the hub. An agent
 * that takes no HTTP servers starts it.
 */

const url = process.argv[2] as string;
const headers: Record<string, string> = {
  authorization: `Bearer ${process.env.LEGATE_TASK_TOKEN}`,
  "content-type": "application/json",
  accept: "application/json, text/event-stream",
};

function objectIn(text: string): Record<string, unknown> {
  const parsed = parseJson(text, Infinity, Infinity);
  return "value" in parsed && isObject(parsed.value) ? parsed.value : {};
}

const write = (json: string): void => void process.stdout.write(`${json.replace(/[\r\n]/g, " ")}\n`);

async function* messagesIn(response: Response): AsyncGenerator<string> {
  if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream"))
    return yield await response.text();
  const events = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
  for await (const { data } of events) yield data;
}

const cancelled = new Set<unknown>();

async function pass(line: string): Promise<void> {
  const { id, method, params } = objectIn(line);
  function fail(code: number, message: string): void {
    if (id !== undefined && method !== undefined && !cancelled.delete(id))
      write(JSON.stringify({ jsonrpc: "2.0", id, error: { code, message } }));
  }
  // Over HTTP, the newer revision repeats arguments in headers. Clients fall back to the older ones.
  if (method === "server/discover") return fail(-32601, "Method not found");
  if (method === "notifications/cancelled" && isObject(params)) cancelled.add(params.requestId);
  try {
    const response = await fetch(url, { method: "POST", headers, body: line, redirect: "error" });
    const session = response.headers.get("mcp-session-id");
    if (session) headers["mcp-session-id"] = session;
    let why = `HTTP ${response.status}`;
    for await (const text of messagesIn(response)) {
      const message = objectIn(text);
      const { result, error, detail } = message;
      if (method === "initialize" && isObject(result)) headers["mcp-protocol-version"] = String(result.protocolVersion);
      if (message.method !== undefined) write(text);
      else if (id !== undefined && message.id === id) return write(text);
      else why = String(detail ?? (isObject(error) ? error.message : why));
    }
    fail(-32603, `the hub gave no result: ${why}`);
  } catch (error) {
    const { message, cause } = error as Error;
    fail(-32603, `no answer from the hub: ${cause instanceof Error ? cause.message : message}`);
  }
}

createInterface({ input: process.stdin })
  .on("line", (line) => void (line.trim() && pass(line)))
  .on("close", () => process.stdout.write("", () => process.exit()));
