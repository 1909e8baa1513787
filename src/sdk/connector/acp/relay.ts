import { hash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream/promises";
import { sendJson } from "../../../a2a/bindings/http-server.ts";
import { readBody } from "../../../net/body.ts";
import type { TaskContext } from "../../agent/context.ts";
import type { LegateError } from "../../error.ts";
import { MAX_MESSAGE_BYTES } from "../stdio/process.ts";

/** The MCP servers of one task, and the bearer token that they all take. */
export interface Tools {
  servers: { name: string; url: string }[];
  token: string;
}

const mcpHeaders = (headers: Iterable<[string, unknown]>): Record<string, string> =>
  Object.fromEntries(
    [...headers].flatMap(([name, value]) => (/^(mcp-.+|accept|content-type)$/.test(name) ? [[name, `${value}`]] : [])),
  );

/**
 * Serves the hub's MCP endpoints on loopback until the task ends, under a token of its own. It is for a connector that
 * reaches the hub with a key, a certificate or an authority that the agent's process does not have.
 */
export async function relayed(task: TaskContext, servers: Tools["servers"]): Promise<Tools> {
  const token = randomBytes(32).toString("base64url");
  const expected = hash("sha256", `Bearer ${token}`);

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const target = servers.find((_, index) => request.url === `/${index}`);
    if (hash("sha256", request.headers.authorization ?? "") !== expected)
      return sendJson(response, 401, { detail: "this needs the token that the session was given" });
    if (!target) return sendJson(response, 404, { detail: "the session was given no such server" });
    if (request.method !== "POST") return sendJson(response, 405, { detail: "only POST is served" }, { allow: "POST" });
    const left = new AbortController();
    response.on("close", () => left.abort());
    const answer = await task.resource(target.name).fetch(target.url, {
      method: "POST",
      headers: mcpHeaders(Object.entries(request.headers)),
      body: await readBody(request, MAX_MESSAGE_BYTES),
      signal: left.signal,
    });
    response.writeHead(answer.status, mcpHeaders(answer.headers));
    await pipeline(answer.body ?? [], response);
  }

  const server = createServer((request, response) =>
    serve(request, response).catch(({ status, message }: LegateError) =>
      response.headersSent ? response.destroy() : sendJson(response, status || 502, { detail: message }),
    ),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const close = (): void => server.close().closeAllConnections();
  if (task.signal.aborted) close();
  else task.signal.addEventListener("abort", close);
  return { token, servers: servers.map(({ name }, index) => ({ name, url: `http://127.0.0.1:${port}/${index}` })) };
}
