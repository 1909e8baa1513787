import { Client, StreamableHTTPClientTransport, type Tool, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { outboundFetch } from "../../net/http.ts";
import { isObject } from "../../net/json.ts";
import { needsSessions } from "../../sdk/connector/stdio/probe.ts";
import type { ServerCommand } from "../../sdk/connector/stdio/process.ts";
import { type Draft, plainText } from "./draft.ts";

/** Drafts operations from an MCP server's list of tools. */

async function listTools(transport: Transport, mode: "auto" | "legacy"): Promise<Tool[]> {
  const client = new Client({ name: "legate", version: "1" }, { versionNegotiation: { mode } });
  try {
    await client.connect(transport);
    return (await client.listTools()).tools;
  } catch (error) {
    const { message, cause } = error as Error;
    throw new Error(
      `cannot list the server's tools: ${plainText(message)}${cause instanceof Error ? ` (${cause.message})` : ""}`,
    );
  } finally {
    await client.close();
  }
}

export function toolsAt(url: string, bearer: string | undefined): Promise<Tool[]> {
  const headers = bearer ? { authorization: `Bearer ${bearer}` } : undefined;
  return listTools(
    new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers }, fetch: outboundFetch }),
    "auto",
  );
}

export async function toolsOf(server: ServerCommand): Promise<Tool[]> {
  const mode = (await needsSessions(server)) ? "legacy" : "auto";
  const { command, args, env } = server;
  return listTools(new StdioClientTransport({ command, args, env, stderr: "ignore" }), mode);
}

const PATH = /^(\w+_)?(path|filepath|file_?name)s?$|^[a-z]+Paths?$/;
/** These are taken for paths only at a server that has others. */
const PERHAPS_PATH = /^(source|destination|file|dir|directory|folder)s?$/;
const NAMES_AN_OBJECT = /^(owner|org|repo|project|id|\w+_id|[a-z]+Id)$/;

const argumentsOf = ({ inputSchema }: Tool): string[] => Object.keys(inputSchema.properties ?? {});

/** Tools that take paths share two scopes, so that one grant covers a folder. Any other has its own. */
function scopeOf(id: string, tool: Tool, hasPaths: boolean): string | string[] {
  const { name, inputSchema, annotations } = tool;
  const { properties = {}, required = [] } = inputSchema;
  const typeOf = (schema: unknown): unknown =>
    isObject(schema) && (schema.type === "array" ? typeOf(schema.items) : schema.type);
  const objects = required
    .filter((key) => NAMES_AN_OBJECT.test(key) && /^(string|integer|number)$/.test(`${typeOf(properties[key])}`))
    .map((key) => `{${key}}`);
  const paths = argumentsOf(tool).filter((key) => PATH.test(key) || (hasPaths && PERHAPS_PATH.test(key)));
  if (paths.length > 0 && paths.every((key) => required.includes(key) && typeOf(properties[key]) === "string")) {
    const start = [id, annotations?.readOnlyHint ? "read" : "write", ...objects].join(":");
    return paths.length === 1 ? `${start}:{${paths[0]}*}` : paths.map((key) => `${start}:{${key}*}`);
  }
  // A tool's name must not put it under the shared scopes.
  return [id, /^(read|write)$/.test(name) ? `${name}-tool` : name, ...objects].join(":");
}

export function mcpOperations(id: string, tools: Tool[]): Draft["operations"] {
  const hasPaths = tools.flatMap(argumentsOf).some((key) => PATH.test(key));
  return tools.map((tool) => [
    tool.name,
    { description: plainText(tool.description ?? tool.title), scope: scopeOf(id, tool, hasPaths) },
  ]);
}
