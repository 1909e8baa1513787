import { createMcpHandler, McpServer, WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server";
import { createGuard, scope } from "legate/guard";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { closeAfter, testHub } from "../support/hub.ts";
import { host, mcpClient, rpcHeaders, toolCall } from "./client.ts";

/** The handler is called in process, so nothing listens here. */
const URL = "http://127.0.0.1:7423/mcp";

const hub = await testHub();
const guard = closeAfter(createGuard({ ...hub.as("vault"), url: URL }));
const ran = [];

const mcp = createMcpHandler(() => {
  const server = new McpServer({ name: "notes", version: "1.0.0" });
  for (const name of ["read_note", "delete_note", "forgotten"]) {
    server.registerTool(name, { inputSchema: z.object({ id: z.string() }) }, ({ id }) => {
      ran.push(`${name} ${id}`);
      return { content: [{ type: "text", text: `note ${id}` }] };
    });
  }
  return server;
});

const handle = guard.mcp({ read_note: ({ id }) => scope`notes:read:${id}`, delete_note: "notes:delete" }, (request) =>
  mcp.fetch(request),
);

const { access_token: handoff, room } = (
  await hub.delegate(await hub.login("user"), "orchestrator", { scope: "notes:read:7" })
).body;
const token = (await hub.exchange(handoff, { client: "orchestrator", audience: "vault" })).body.access_token;
const post = (body, bearer = token) =>
  handle(
    new Request(URL, {
      method: "POST",
      headers: rpcHeaders(bearer),
      body: typeof body === "string" ? body : JSON.stringify(body),
    }),
  );

test.each(["legacy", "auto"])("the official client gets the tools that its scope covers (%s)", async (mode) => {
  const { client, call } = await mcpClient(URL, token, { mode, fetch: (url, init) => handle(new Request(url, init)) });
  expect((await client.listTools()).tools).toHaveLength(3);
  expect(await call("read_note", { id: "7" })).toBe("note 7");
  await expect(call("delete_note", { id: "7" })).rejects.toThrow(/scope/i);
  expect(ran.splice(0)).toEqual(["read_note 7"]);
});

test.each([
  ["another note", toolCall("read_note", { id: "8" }), 403, /lacks the scope notes:read:8/],
  ["a tool with no scope", toolCall("forgotten", { id: "7" }), 403, /no scope is named for this tool/],
  ["an inherited name", toolCall("toString"), 403, /no scope is named for this tool/],
  ["another method", { jsonrpc: "2.0", id: 1, method: "resources/read" }, 403, /no scope is named for this method/],
  ["a batch", [toolCall("read_note", { id: "7" }), toolCall("delete_note", { id: "7" })], 400, /batches/],
  ["a name that is not text", toolCall(["read_note"], { id: "7" }), 400, /needs a name/],
  ["arguments that give no scope", toolCall("read_note", { id: { toString: 1 } }), 400, /do not map/],
  ["broken JSON", "{", 400, /not valid JSON/],
  ["a large body", toolCall("read_note", { id: "7", more: "x".repeat(4 * 1024 * 1024) }), 400, /larger than/],
])("%s does not reach the server", async (_, body, status, cause) => {
  const response = await post(body);
  expect([response.status, (await response.json()).error_description]).toEqual([status, expect.stringMatching(cause)]);
  expect(ran).toEqual([]);
});

test("a stranger is told how to get a token, and is sent to no sign-in", async () => {
  const response = await post(toolCall("read_note", { id: "7" }), null);
  expect(response.status).toBe(401);
  const [, address] = /resource_metadata="([^"]+)"/.exec(response.headers.get("www-authenticate"));
  const metadata = await (await handle(new Request(address))).json();
  expect([metadata.resource, metadata.authorization_servers]).toEqual([URL, undefined]);
  const editor = host();
  await expect(mcpClient(URL, editor, { fetch: (url, init) => handle(new Request(url, init)) })).rejects.toThrow(
    `token exchange at ${hub.url}/token with audience=vault`,
  );
  expect(editor.kept.url).toBeUndefined();
});

test("a session of a stateful server is open only to the delegation that began it", async () => {
  const sessions = new Map();
  const stateful = guard.mcp({ count: "notes:read:7" }, async (request) => {
    const known = sessions.get(request.headers.get("mcp-session-id"));
    if (known) return known.handleRequest(request);
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: () => crypto.randomUUID(),
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    const server = new McpServer({ name: "counter", version: "1.0.0" });
    let calls = 0;
    server.registerTool("count", {}, () => ({ content: [{ type: "text", text: `call ${++calls}` }] }));
    await server.connect(transport);
    return transport.handleRequest(request);
  });
  let session;
  async function fetch(url, init) {
    const response = await stateful(new Request(url, init));
    session ??= response.headers.get("mcp-session-id");
    return response;
  }
  const { call } = await mcpClient(URL, token, { mode: "legacy", fetch });
  expect(await call("count", {})).toBe("call 1");

  for (const user of ["other", "user"]) {
    const opened = await hub.delegate(await hub.login(user), "orchestrator", { scope: "notes:read:7" });
    const held = await hub.exchange(opened.body.access_token, { client: "orchestrator", audience: "vault" });
    for (const id of [session, ...sessions.keys()])
      for (const method of ["POST", "GET", "DELETE"]) {
        const headers = { ...rpcHeaders(held.body.access_token), "mcp-session-id": id };
        const body = method === "POST" ? JSON.stringify(toolCall("count", {})) : undefined;
        expect((await fetch(URL, { method, headers, body })).status).toBe(404);
      }
  }
  expect(await call("count", {})).toBe("call 2");
});

test("the room's record names the tool", async () => {
  await post(toolCall("delete_note", { id: "7" }));
  const refusal = { type: "resource.refused", chain: ["user", "orchestrator"], content: { path: "/mcp#delete_note" } };
  await vi.waitFor(
    async () => expect(await hub.entries(room)).toContainEqual(expect.objectContaining(refusal)),
    10_000,
  );
});
