import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { closeAfter } from "../support/hub.ts";

/** The official client, with a token or a whole OAuth provider. `call` gives a tool's result, and `refused` its error. */
export async function mcpClient(url, auth, { mode = "legacy", fetch = undefined } = {}) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  const authProvider = typeof auth === "string" ? { token: async () => auth } : auth;
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider, fetch }));
  const expecting =
    (failure) =>
    async (name, given = {}) => {
      const { isError = false, structuredContent, content } = await client.callTool({ name, arguments: given });
      if (isError !== failure) throw new Error(`${name} gave ${JSON.stringify(content)}`);
      return structuredContent ?? content[0].text;
    };
  return { client: closeAfter(client), call: expecting(false), refused: expecting(true) };
}

export const rpcHeaders = (token) => ({
  "content-type": "application/json",
  accept: "application/json, text/event-stream",
  ...(token && { authorization: `Bearer ${token}` }),
});

export const toolCall = (name, given = {}) => ({
  jsonrpc: "2.0",
  id: 1,
  method: "tools/call",
  params: { name, arguments: given },
});
