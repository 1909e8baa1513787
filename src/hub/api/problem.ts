import { STATUS_CODES } from "node:http";
import type { FastifyReply } from "fastify";

/** A refusal by the API. `rule` is the stable name of its cause. */
export class Problem extends Error {
  override name = "Problem";
  readonly status: number;
  readonly rule: string;

  constructor(status: number, rule: string, detail: string) {
    super(detail);
    this.status = status;
    this.rule = rule;
  }
}

/** The one answer both for what does not exist and for what the caller may not see. */
export function notFound(noun: string): Problem {
  return new Problem(404, "not_found", `there is no such ${noun}, or you may not see it`);
}

export function forbidden(detail: string): Problem {
  return new Problem(403, "forbidden", detail);
}

/** RFC 9457. */
export function sendProblem(reply: FastifyReply, { status, rule, message }: Problem): FastifyReply {
  const body = { type: "about:blank", title: STATUS_CODES[status], status, detail: message, rule };
  return reply.code(status).type("application/problem+json").send(JSON.stringify(body));
}
