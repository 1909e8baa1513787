import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { closeAfter } from "../support/closing.ts";
import { freePort } from "../support/ports.ts";
import { mockApi } from "./support.ts";

/** It has no setting for the address that it listens on. */
const LOOPBACK = `import { Server } from "node:net";
const { listen } = Server.prototype;
Server.prototype.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };`;

/** The official reference server, which speaks 2025-11-25. Its tool that fetches a URL is allowed no real host. */
export async function everythingServer() {
  const main = createRequire(import.meta.url).resolve("@modelcontextprotocol/server-everything/dist/index.js");
  const port = await freePort();
  let child;
  const server = {
    url: `http://127.0.0.1:${port}/mcp`,
    async start() {
      const env = { PORT: String(port), GZIP_ALLOWED_DOMAINS: "none.invalid" };
      const preload = `data:text/javascript,${encodeURIComponent(LOOPBACK)}`;
      child = spawn(process.execPath, ["--import", preload, main, "streamableHttp"], {
        env,
        stdio: ["ignore", "ignore", "pipe"],
      });
      await new Promise((resolve, reject) => {
        child.stderr.on("data", (text) => /listening/.test(text) && resolve(undefined));
        child.on("exit", () => reject(new Error("server-everything stopped")));
      });
    },
    close: async () => child.kill("SIGKILL") && once(child, "exit"),
  };
  await server.start();
  return closeAfter(server);
}

/** A server on the official SDK that speaks only 2026-07-28, with tools like those of server-everything. */
export async function modernServer() {
  const state = {
    url: "",
    description: "Echoes",
    cancelled: 0,
    started: 0,
    announce: () => handler.notify.toolsChanged(),
  };
  const text = (words) => ({ content: [{ type: "text", text: words }] });
  function build() {
    const server = new McpServer({ name: "modern", version: "1" }, { instructions: "Be brief." });
    const tool = (name, shape, run, more = {}) =>
      server.registerTool(name, { inputSchema: z.object(shape), ...more }, run);
    const { description } = state;
    tool("echo", { message: z.string() }, ({ message }) => text(`Echo: ${message}`), { description });
    tool(
      "get-structured-content",
      { location: z.string() },
      () => ({ ...text("9"), structuredContent: { temperature: 9 } }),
      {
        outputSchema: z.object({ temperature: z.number() }),
      },
    );
    tool(
      "trigger-long-running-operation",
      { duration: z.number(), steps: z.number() },
      async ({ duration, steps }, { mcpReq }) => {
        state.started++;
        for (let progress = 1; progress <= steps; progress++) {
          await new Promise((resolve) => setTimeout(resolve, (duration * 1000) / steps));
          if (mcpReq.signal.aborted) return text(`cancelled ${++state.cancelled}`);
          const progressToken = mcpReq._meta?.progressToken;
          if (progressToken !== undefined)
            await mcpReq.notify({
              method: "notifications/progress",
              params: { progressToken, progress, total: steps },
            });
        }
        return text("Long running operation completed");
      },
    );
    tool("region", { region: z.string().meta({ "x-mcp-header": "Region" }) }, ({ region }) => text(region));
    tool("primes", {}, () => ({ content: [], structuredContent: [2, 3] }), { outputSchema: z.array(z.number()) });
    tool("ask", {}, () => inputRequired({ requestState: "again" }));
    return server;
  }
  const handler = createMcpHandler(build, { legacy: "reject" });
  const server = createServer(toNodeHandler(handler)).listen(0, "127.0.0.1");
  await once(server, "listening");
  state.url = `http://127.0.0.1:${server.address().port}/mcp`;
  closeAfter({ close: () => server.close().closeAllConnections() });
  return state;
}

export const event = (message) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`;
export const stream = (response) => response.writeHead(200, { "content-type": "text/event-stream" });
export const json = (response, message, status = 200) =>
  response
    .writeHead(status, { "content-type": "application/json" })
    .end(JSON.stringify({ jsonrpc: "2.0", ...message }));

/** A 2025-11-25 server that misbehaves as a test tells it to. It keeps each message, with its session. */
export async function scriptedServer() {
  const api = await mockApi();
  const defaults = () => ({
    heard: [],
    tools: [
      { name: "work", description: "Works", inputSchema: { type: "object", properties: { n: { type: "integer" } } } },
      { name: "spare", inputSchema: { type: "object" } },
    ],
    onCall: ({ id, params }, response) => json(response, { id, result: { content: [], structuredContent: params } }),
    onResume: undefined,
    onList: (answer) => answer(),
  });
  const server = {
    ...defaults(),
    url: `${api.url}/mcp`,
    requests: api.requests,
    /** Each open session's standing stream. */
    sessions: new Map(),
    reset: () => Object.assign(server, defaults()),
    of: (method) => server.heard.filter((message) => message.method === method),
    tellAll(message) {
      for (const standing of server.sessions.values()) standing?.write(event(message));
    },
  };
  api.answer = ({ method, headers, body }, response) => {
    const session = headers["mcp-session-id"];
    const message = { ...JSON.parse(body || "{}"), session, headers };
    const { id } = message;
    if (message.method === "initialize") {
      const opened = randomUUID();
      server.sessions.set(opened, undefined);
      response.setHeader("mcp-session-id", opened);
      const instructions = `Signed in with ${headers.authorization}`;
      return json(response, {
        id,
        result: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, instructions },
      });
    }
    if (!server.sessions.has(session)) return response.writeHead(session ? 404 : 400).end();
    if (method === "DELETE") return server.sessions.delete(session) && response.end();
    if (headers["last-event-id"]) return server.onResume(response);
    if (method === "GET") return server.sessions.set(session, stream(response)) && response.flushHeaders();
    server.heard.push(message);
    if (message.method === "tools/call") return server.onCall(message, response);
    if (message.method !== "tools/list") return response.writeHead(202).end();
    const page = Number(message.params.cursor ?? 0);
    const nextCursor = page + 1 < server.tools.length ? String(page + 1) : undefined;
    return server.onList(() =>
      json(response, { id, result: { tools: server.tools.slice(page, page + 1), nextCursor } }),
    );
  };
  return server;
}
