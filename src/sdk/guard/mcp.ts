import { createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { readChunks, TooLarge } from "../../net/body.ts";
import { isObject, parseJson } from "../../net/json.ts";
import type { RequestGuard } from "./request-guard.ts";
import type { Access, Refusal } from "./verifier.ts";

/** Guards an MCP server on streamable HTTP, with a scope for each tool. */

/** @limit Library and CLI: `guard.mcp` reads a body of up to {MAX_BODY_BYTES}. */
const MAX_BODY_BYTES = 4 * 1024 * 1024;

const SESSION_HEADER = "mcp-session-id";
/** A session lives in one process, and so does the key that ties it to a delegation. */
const SESSION_KEY = randomBytes(32);

/** These need a valid token and no scope. Any other method could reach data for which no scope was named. */
const OPEN_METHODS = /^(initialize|server\/discover|ping|tools\/list|notifications\/[\w/]+)$/;

/** By tool: its scope, or a function of its arguments, which the server has not validated yet. */
// biome-ignore lint/suspicious/noExplicitAny: only the tool knows the names and types.
export type ToolScopes = Record<string, string | string[] | ((input: Record<string, any>) => string | string[])>;

interface Requirement {
  tool?: string;
  scope?: string | string[];
  objection?: Refusal;
}

const invalid = (reason: string): Requirement => ({ objection: { status: 400, error: "invalid_request", reason } });
const unlisted = (reason: string): Requirement => ({ objection: { status: 403, error: "insufficient_scope", reason } });

async function readMessage({ body }: Request): Promise<{ value: unknown } | { fault: string }> {
  try {
    return parseJson(body ? (await readChunks(body, MAX_BODY_BYTES)).toString() : "");
  } catch (error) {
    if (error instanceof TooLarge) return { fault: `is larger than ${MAX_BODY_BYTES} bytes` };
    throw error;
  }
}

function requirementOf(tools: ToolScopes, message: unknown): Requirement {
  if (!isObject(message)) return invalid("the body must be one JSON-RPC message; batches are not accepted");
  const { method, params } = message;
  // Without a method, it is the client's reply to a request of the server's.
  if (method === undefined || (typeof method === "string" && OPEN_METHODS.test(method))) return {};
  if (method !== "tools/call") return unlisted("no scope is named for this method; only tools are served");
  const { name, arguments: input = {} } = isObject(params) ? params : {};
  if (typeof name !== "string" || !isObject(input))
    return invalid("a tool call needs a name, and arguments as an object");
  const needed = Object.hasOwn(tools, name) ? tools[name] : undefined;
  if (needed === undefined)
    return unlisted("no scope is named for this tool; the server's owner must give it one in guard.mcp");
  try {
    return { tool: name, scope: typeof needed === "function" ? needed(input) : needed };
  } catch {
    return { tool: name, ...invalid("the arguments do not map to a scope") };
  }
}

/** The id by which a client knows a server's session. It is of no use under another delegation. */
function boundSession(id: string, { delegation }: Access): string {
  return `${id}.${createHmac("sha256", SESSION_KEY).update(`${delegation} ${id}`).digest("base64url")}`;
}

/** The server's own id of a session, if it was begun under this delegation. */
function sessionIn(presented: string, access: Access): string | undefined {
  const id = presented.slice(0, presented.lastIndexOf("."));
  const [given, expected] = [Buffer.from(presented), Buffer.from(boundSession(id, access))];
  return given.length === expected.length && timingSafeEqual(given, expected) ? id : undefined;
}

function withBoundSession(response: Response, access: Access): Response {
  const id = response.headers.get(SESSION_HEADER);
  if (id === null) return response;
  // The headers of a response that was fetched cannot be changed.
  const copy = new Response(response.body, response);
  copy.headers.set(SESSION_HEADER, boundSession(id, access));
  return copy;
}

/** On a 404, the specification has the client begin a new session. */
const unknownSession = (): Response =>
  Response.json(
    { error: "unknown_session", error_description: "this delegation has no such session; initialize a new one" },
    { status: 404 },
  );

/** What an MCP client shows its user when it has no token. */
const noSignIn = ({ link: { id, url } }: RequestGuard): string =>
  `${id} takes only tokens under a delegation, and has no sign-in: get one by token exchange at ${url}/token with audience=${id}. For people to sign in, have the hub serve this server with protocol: mcp`;

export function forMcp(
  guard: RequestGuard,
  tools: ToolScopes,
  handler: (request: Request, access: Access) => Response | Promise<Response>,
): (request: Request) => Promise<Response> {
  return async (request) => {
    const { method, url, signal } = request;
    const incoming = guard.fromFetch(request);
    if (guard.isMetadataRequest(incoming)) {
      const answer = await guard.metadata();
      // An MCP client would send its user to sign in there, and no sign-in gives a token that a guard takes.
      return Response.json({ ...answer.body, authorization_servers: undefined }, answer);
    }
    // A stranger's body is not read.
    const { reason } = await guard.verifier.verify(incoming);
    const read = reason === undefined && method === "POST" ? await readMessage(request) : undefined;
    const requirement =
      read && ("fault" in read ? invalid(`the body ${read.fault}`) : requirementOf(tools, read.value));
    const path = requirement?.tool === undefined ? incoming.path : `${incoming.path}#${requirement.tool}`;
    const { access, refusal } = await guard.check(
      { ...incoming, path },
      requirement?.scope ?? [],
      requirement?.objection,
    );
    if (refusal?.status === 401 && !request.headers.has("authorization"))
      return Response.json({ ...refusal.body, error_description: noSignIn(guard) }, refusal);
    if (refusal) return Response.json(refusal.body, refusal);

    // The server gets the message that was checked, so a parser of its own cannot find another in the same bytes.
    const body = read && "value" in read ? JSON.stringify(read.value) : undefined;
    const headers = new Headers(request.headers);
    headers.delete("content-length");
    const presented = headers.get(SESSION_HEADER);
    if (presented !== null) {
      const session = sessionIn(presented, access);
      if (session === undefined) return unknownSession();
      headers.set(SESSION_HEADER, session);
    }
    return withBoundSession(await handler(new Request(url, { method, headers, body, signal }), access), access);
  };
}
