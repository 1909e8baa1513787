import { STATUS_CODES } from "node:http";
import type { FastifyError, FastifyReply } from "fastify";
import type { Context } from "./context.ts";
import { Problem } from "./problem.ts";
import { StoreError } from "./store/index.ts";

export function problemOf(context: Context, error: FastifyError): Problem {
  if (error instanceof Problem) return error;
  if (error.validation) {
    const faults = error.validation.map(
      ({ instancePath, message }) =>
        `${instancePath.slice(1).replaceAll("/", ".") || error.validationContext}: ${message}`,
    );
    return new Problem(400, "invalid_request", faults.slice(0, 10).join("; "));
  }
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Problem(error.statusCode, "invalid_request", error.message);
  context.log.error({ err: error }, "an API request failed");
  if (error instanceof StoreError) return new Problem(503, "store_unavailable", error.message);
  return new Problem(500, "internal", "the hub failed; its log has the cause");
}

/** RFC 9457. */
export function problemJson({ status, rule, message }: Problem): string {
  return JSON.stringify({ type: "about:blank", title: STATUS_CODES[status], status, detail: message, rule });
}

export function sendProblem(reply: FastifyReply, problem: Problem): FastifyReply {
  return reply
    .code(problem.status)
    .headers(problem.headers)
    .type("application/problem+json")
    .send(problemJson(problem));
}
