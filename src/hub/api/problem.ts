import { STATUS_CODES } from "node:http";
import type { FastifyReply } from "fastify";
import type { Problem } from "../problem.ts";

/** RFC 9457. */
export function sendProblem(reply: FastifyReply, { status, rule, message }: Problem): FastifyReply {
  const body = { type: "about:blank", title: STATUS_CODES[status], status, detail: message, rule };
  return reply.code(status).type("application/problem+json").send(JSON.stringify(body));
}
