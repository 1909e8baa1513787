import { fileURLToPath } from "node:url";
import type { McpServer } from "@agentclientprotocol/sdk/unstable";
import { intersect, overlaps } from "../../../authority/scope.ts";
import { widestScope } from "../../../authority/scope-template.ts";
import type { TaskContext } from "../../agent/context.ts";
import type { LegateError } from "../../error.ts";
import type { HubLink } from "../../hub-link.ts";
import { relayed, type Tools } from "./relay.ts";

const SHIM = fileURLToPath(new URL("./shim.js", import.meta.url));

interface Listed {
  id: string;
  disabled: boolean;
  scope: string[];
  protocol?: string;
  operations?: Record<string, { scope?: string | string[] }>;
}

function isReached(held: readonly string[], { id, scope, operations = {} }: Listed): boolean {
  const reach = intersect(held, scope);
  return Object.entries(operations).some(([name, { scope: needs = `${id}:${name}` }]) =>
    [needs].flat().every((template) => overlaps(reach, widestScope(template))),
  );
}

/** The served MCP resources in which the task's scope reaches a tool. The hub still decides each call. */
export async function toolsOf(link: HubLink, task: TaskContext): Promise<Tools> {
  const servers: Tools["servers"] = [];
  for await (const resource of link.list<Listed>("resources")) {
    if (resource.protocol === "mcp" && !resource.disabled && isReached(task.scope, resource))
      servers.push({ name: resource.id, url: `${link.url}/resources/${encodeURIComponent(resource.id)}/mcp` });
  }
  if (servers.length === 0) return { servers, token: "" };
  const hasOwnTls = link.identity.dispatcher || (link.url.startsWith("https:") && process.env.NODE_EXTRA_CA_CERTS);
  if (hasOwnTls) return relayed(task, servers);
  try {
    return { servers, token: await task.token() };
  } catch (error) {
    if ((error as LegateError).code !== "binding_required") throw error;
    return relayed(task, servers);
  }
}

/** Every agent takes stdio servers. The token is never in a command line, which other users can read. */
export function mcpServersOf({ servers, token }: Tools, takesHttp: boolean): McpServer[] {
  return servers.map(({ name, url }) =>
    takesHttp
      ? { type: "http", name, url, headers: [{ name: "Authorization", value: `Bearer ${token}` }] }
      : { name, command: process.execPath, args: [SHIM, url], env: [{ name: "LEGATE_TASK_TOKEN", value: token }] },
  );
}
