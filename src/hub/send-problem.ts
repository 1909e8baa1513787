import { STATUS_CODES } from "node:http";
import type { FastifyError, FastifyReply } from "fastify";
import { A2AError, ERRORS } from "../a2a/errors.ts";
import type { Context } from "./context.ts";
import { Problem } from "./problem.ts";
import { StoreError } from "./store/index.ts";

export function problemFrom({ reason, particulars, message }: A2AError): Problem {
  return new Problem(ERRORS[reason][2], particulars.rule ?? reason.toLowerCase(), message, particulars.retryAfter);
}

/** What a caller is told of an error, at every door but A2A's and OAuth's. The cause of an unforeseen one goes only to the log. */
export function problemOf({ log }: Context, thrown: unknown): Problem {
  if (thrown instanceof Problem) return thrown;
  if (thrown instanceof A2AError) return problemFrom(thrown);
  const error = thrown as FastifyError;
  if (error.validation) {
    const faults = error.validation.map(
      ({ instancePath, message }) =>
        `${instancePath.slice(1).replaceAll("/", ".") || error.validationContext}: ${message}`,
    );
    return new Problem(400, "invalid_request", faults.slice(0, 10).join("; "));
  }
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Problem(error.statusCode, "invalid_request", error.message);
  log.error({ err: error }, "a request failed");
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
