import { randomUUID } from "node:crypto";
import type { OutgoingHttpHeaders } from "node:http";
import { RULE_KEY } from "../../../a2a/extension.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { whenAborted } from "../../../net/abort.ts";
import { isObject } from "../../../net/json.ts";
import { refuseCall } from "../../domain/calls/call.ts";
import { callTool, type ToolCall } from "../../domain/calls/mcp/call-tool.ts";
import { allowCancel, cancelElsewhere, cancelHere, cancelKey } from "../../domain/calls/mcp/cancel.ts";
import { instructionsFor, toolsFor } from "../../domain/calls/mcp/list.ts";
import {
  type Answer,
  CODES,
  HUB_INFO,
  type Json,
  LEGACY,
  META,
  MODERN,
  type Tool,
} from "../../domain/calls/mcp/protocol.ts";
import { deny } from "../../domain/delegation/rules.ts";
import type { Services } from "../../domain/services.ts";
import type { Problem } from "../../platform/problem.ts";
import { isPostgres } from "../../platform/store/index.ts";
import { admitUntilClosed, limitKeyOf } from "../http/admission.ts";
import { isSmall } from "../http/load-shedding.ts";
import { problemOf, retryHeaders, statusOf } from "../http/problems.ts";
import {
  checkMirrored,
  isId,
  isModern,
  type Message,
  ProtocolError,
  readClientMessage,
  unjudgedPart,
} from "./mcp-message.ts";
import { McpResponse } from "./mcp-response.ts";
import type { ProxyRequest } from "./request.ts";

/** A resource's MCP endpoint. The hub keeps nothing about a client between requests, so any node serves any of them. */

interface Exchange extends ProxyRequest {
  message: Message;
  modern: boolean;
  response: McpResponse;
}

const CAPABILITIES = { tools: {} };
/** What is shown depends on the caller's task, and ends with it. */
const UNCACHED = { ttlMs: 0, cacheScope: "private" };

/** It has no `structuredContent`, which clients would check against the tool's `outputSchema`. */
const refusalOf = ({ rule, message: detail, retryAfter, members }: Problem): Json => ({
  isError: true,
  content: [{ type: "text", text: writeExact({ rule, detail, retryAfter, ...members }) }],
  _meta: { [RULE_KEY]: rule },
});

/** A client makes a call again when the hub says that it is pending, so no server may speak as the hub. */
function withoutRule(answer: Answer): Answer {
  if ("result" in answer && isObject(answer.result._meta)) delete answer.result._meta[RULE_KEY];
  return answer;
}

/** The hub offers no tasks. Before 2026-07-28, structured output could only be an object. */
function toolIn(modern: boolean, { execution: _, outputSchema, ...tool }: Tool): Json {
  return isObject(outputSchema) && (modern || outputSchema.type === "object") ? { ...tool, outputSchema } : tool;
}

function resultIn(modern: boolean, result: Json): Json {
  if (modern) {
    const _meta = Object.assign({}, isObject(result._meta) && result._meta, { [`${META}serverInfo`]: HUB_INFO });
    return Object.assign(result, { resultType: "complete", _meta });
  }
  const { structuredContent, content } = result;
  result.resultType = undefined;
  if (structuredContent === undefined || isObject(structuredContent)) return result;
  const asText = [{ type: "text", text: writeExact(structuredContent) }];
  return { ...result, structuredContent: undefined, content: Array.isArray(content) && content[0] ? content : asText };
}

/** Gives nothing if the caller cancels. */
async function serveCall(context: Services, exchange: Exchange): Promise<Answer | undefined> {
  const { caller, resource, request, reply, message, modern, response } = exchange;
  const { name, arguments: given } = message.params;
  const { progressToken } = message.meta;
  const input = given ?? {};
  if (typeof name !== "string" || !isObject(input) || (progressToken !== undefined && !isId(progressToken))) {
    const expected = "tools/call takes a name, an object of arguments, and a string or an integer as progressToken";
    throw new ProtocolError(200, CODES.invalidParams, expected);
  }

  const stop = new AbortController();
  const abort = (): void => stop.abort();
  const key = modern ? undefined : cancelKey(caller, resource.id, request.headers["mcp-session-id"], message.id);
  const undo = key === undefined ? [] : [allowCancel(context, key, stop)];
  let sent = false;
  // Hanging up cancels only in the newer revision. But in none does a call start, and use its approval, for a caller who has gone.
  function onClose(): void {
    if (modern || !sent || context.closing.aborted) abort();
    else undo.push(whenAborted(context.closing, abort));
  }
  if (reply.raw.destroyed) abort();
  reply.raw.on("close", onClose);
  response.keepAlive();

  const call: ToolCall = {
    caller,
    resource,
    name,
    input,
    signal: stop.signal,
    onTool: (tool) => modern && checkMirrored(request.headers, tool, input),
    onSend() {
      sent = true;
    },
  };
  if (progressToken !== undefined)
    call.onProgress = (progress) => response.notify("notifications/progress", { ...progress, progressToken });
  try {
    const part = unjudgedPart(message);
    if (part === undefined) return withoutRule(await callTool(context, call));
    const reason = `the hub passes on a tool's name and arguments alone, since policies see nothing else; send the call without ${part}`;
    throw await refuseCall(context, caller, resource, deny("not_governed", reason));
  } catch (error) {
    if (error instanceof ProtocolError) throw error;
    return stop.signal.aborted ? undefined : { result: refusalOf(problemOf(context, error)) };
  } finally {
    reply.raw.off("close", onClose);
    for (const step of undo) step();
  }
}

async function serveRequest(context: Services, exchange: Exchange): Promise<Answer | undefined> {
  const { caller, resource, message, modern } = exchange;
  const { method, params } = message;
  if (method === "tools/call") return serveCall(context, exchange);
  if (method === "tools/list") {
    if (params.cursor) throw new ProtocolError(200, CODES.invalidParams, "the list has one page, and takes no cursor");
    const tools = (await toolsFor(context, caller, resource)).map((tool) => toolIn(modern, tool));
    return { result: { tools, ...(modern && UNCACHED) } };
  }
  if (method === "ping" && !modern) return { result: {} };
  if (method === (modern ? "server/discover" : "initialize")) {
    const offer = { capabilities: CAPABILITIES, instructions: await instructionsFor(context, caller, resource) };
    if (modern) return { result: { supportedVersions: [MODERN], ...offer, ...UNCACHED } };
    const protocolVersion = LEGACY.find((version) => version === params.protocolVersion) ?? LEGACY[0];
    return { result: { protocolVersion, serverInfo: HUB_INFO, ...offer } };
  }
  const refusal = `the hub governs only tools/list and tools/call, so ${method.slice(0, 100)} is not available through it`;
  throw new ProtocolError(modern ? 404 : 200, CODES.methodNotFound, refusal, { rule: "not_governed" });
}

export async function serveMcp(context: Services, proxied: ProxyRequest): Promise<void> {
  const { caller, resource, request, reply } = proxied;
  const { headers } = request;
  const response = new McpResponse(reply.raw, headers.accept);
  let admitted = !isSmall(request);
  function admit(): void {
    if (admitted) return;
    admitted = true;
    admitUntilClosed(context, limitKeyOf(caller), reply.raw);
  }
  let message: Message | undefined;
  reply.hijack();
  try {
    try {
      message = readClientMessage(headers, request.body);
    } finally {
      if (message?.method !== "notifications/cancelled" || message.id !== undefined) admit();
    }
    const { id, method, params } = message;
    if (id === undefined) {
      const isCancel = method === "notifications/cancelled" && isId(params.requestId);
      const key = isCancel ? cancelKey(caller, resource.id, headers["mcp-session-id"], params.requestId) : undefined;
      // A caller who is at their limit can still stop a call at this node.
      if (key === undefined || !cancelHere(context, key)) {
        admit();
        if (key !== undefined && isPostgres(context.config.database)) await cancelElsewhere(context, key);
      }
      return void reply.raw.writeHead(202).end();
    }
    const modern = isModern(headers, message);
    const answer = await serveRequest(context, Object.assign({ message, modern, response }, proxied));
    if (!answer) return response.abandon();
    // The id grants nothing. It keeps apart the request ids of clients that share a task, for cancels.
    const session: OutgoingHttpHeaders | undefined =
      method === "initialize" ? { "mcp-session-id": randomUUID() } : undefined;
    response.answer(id, "result" in answer ? { result: resultIn(modern, answer.result) } : answer, 200, session);
  } catch (error) {
    const id = message?.id ?? null;
    if (error instanceof ProtocolError) return response.answer(id, { error: error.error }, error.status);
    const problem = problemOf(context, error);
    const failure = { code: CODES.server, message: problem.message, data: { rule: problem.rule } };
    response.answer(id, { error: failure }, problem.kind === "bad_upstream" ? 200 : statusOf(problem), {
      ...retryHeaders(problem),
      "legate-rule": problem.rule,
    });
  }
}
