import type { IncomingMessage, ServerResponse } from "node:http";
import { within } from "../trace.ts";
import type { Answer, Checked, Doorkeeper, Seen } from "./doorkeeper.ts";
import type { Access } from "./verifier.ts";

/** The scope that a route needs, or a function that finds it in the request. With several, all are needed. */
export type Needed<Request> = string | string[] | ((request: Request) => string | string[]);

export type NodeRequest = IncomingMessage & { originalUrl?: string; legate?: Access };

/** What a router adds to a request. Its types cannot be inferred through a hook; annotate the request to have them. */
// biome-ignore lint/suspicious/noExplicitAny: only the route knows the names and types.
export type Routed = Record<"params" | "query", Record<string, any>>;

export type Middleware<Request> = (request: Request, response: ServerResponse, next: (error?: unknown) => void) => void;

export interface FastifyRequestLike {
  raw: IncomingMessage;
  legate?: Access;
}

export interface FastifyReplyLike {
  code(status: number): FastifyReplyLike;
  headers(values: Record<string, string>): FastifyReplyLike;
  send(body: unknown): unknown;
}

/** Wherever a guard sees the request for the resource's metadata, it answers that too. */
async function judge<Request>(
  doorkeeper: Doorkeeper,
  seen: Seen,
  needed: Needed<Request>,
  request: Request,
): Promise<Checked> {
  if (doorkeeper.isMetadataRequest(seen)) return { refusal: await doorkeeper.metadata() };
  return doorkeeper.check(seen, typeof needed === "function" ? needed(request) : needed);
}

export function sendAnswer(response: ServerResponse, { status, headers, body }: Answer): void {
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
}

export function forExpress<Request extends NodeRequest>(
  doorkeeper: Doorkeeper,
  needed: Needed<Request>,
): Middleware<Request> {
  return (request, response, next) => {
    const seen = doorkeeper.seeNode(request);
    judge(doorkeeper, seen, needed, request).then(({ access, refusal }) => {
      if (refusal) return sendAnswer(response, refusal);
      request.legate = access;
      within(seen.span, next);
    }, next);
  };
}

export function forNode(
  doorkeeper: Doorkeeper,
  needed: Needed<IncomingMessage>,
  handler: (request: IncomingMessage, response: ServerResponse, access: Access) => unknown,
): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  return async (request, response) => {
    try {
      const seen = doorkeeper.seeNode(request);
      const { access, refusal } = await judge(doorkeeper, seen, needed, request);
      if (refusal) sendAnswer(response, refusal);
      else await within(seen.span, () => handler(request, response, access));
    } catch (error) {
      // `node:http` does not await a listener, so an error that left here would end the process.
      console.error(error);
      if (response.headersSent) response.destroy();
      else sendAnswer(response, { status: 500, headers: {}, body: { error: "server_error" } });
    }
  };
}

export function forFastify<Request extends FastifyRequestLike>(
  doorkeeper: Doorkeeper,
  needed: Needed<Request>,
): (request: Request, reply: FastifyReplyLike) => Promise<unknown> {
  return async (request, reply) => {
    const { access, refusal } = await judge(doorkeeper, doorkeeper.seeNode(request.raw), needed, request);
    if (refusal) return reply.code(refusal.status).headers(refusal.headers).send(refusal.body);
    request.legate = access;
  };
}

export function forFetch(
  doorkeeper: Doorkeeper,
  needed: Needed<Request>,
  handler: (request: Request, access: Access) => Response | Promise<Response>,
): (request: Request) => Promise<Response> {
  return async (request) => {
    const seen = doorkeeper.seeFetch(request);
    const { access, refusal } = await judge(doorkeeper, seen, needed, request);
    return refusal ? Response.json(refusal.body, refusal) : within(seen.span, () => handler(request, access));
  };
}
