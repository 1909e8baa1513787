import { STATUS_CODES } from "node:http";
import type { FastifyError, FastifyReply } from "fastify";
import { A2AError, ERRORS, ruleOf } from "../../../a2a/errors.ts";
import { numberOf, writeExact } from "../../../authority/exact-json.ts";
import type { Uses } from "../../domain/services.ts";
import { Problem, type ProblemKind } from "../../platform/problem.ts";
import { StoreError } from "../../platform/store/index.ts";

const STATUSES: Record<ProblemKind, number> = {
  invalid: 400,
  unauthenticated: 401,
  forbidden: 403,
  not_found: 404,
  method_not_allowed: 405,
  conflict: 409,
  gone: 410,
  too_large: 413,
  unsupported_media_type: 415,
  unprocessable: 422,
  rate_limited: 429,
  headers_too_large: 431,
  internal: 500,
  bad_upstream: 502,
  unavailable: 503,
};

export const statusOf = ({ kind }: Problem): number => STATUSES[kind];

/** For an error that a library has given an HTTP status. */
export const kindOf = (status: number): ProblemKind =>
  (Object.keys(STATUSES) as ProblemKind[]).find((kind) => STATUSES[kind] === status) ??
  (status < 500 ? "invalid" : "internal");

/** A 401, with the headers that challenge the caller (RFC 9110 §11.6.1). */
export class Unauthenticated extends Problem {
  readonly challenge: Record<string, string>;

  constructor(rule: string, detail: string, challenge: Record<string, string>) {
    super("unauthenticated", rule, detail);
    this.challenge = challenge;
  }
}

/** What tells a caller how to try again: with which credentials, or when (RFC 9110 §10.2.3). */
export function retryHeaders(problem: Problem): Record<string, string> {
  if (problem instanceof Unauthenticated) return problem.challenge;
  return problem.retryAfter === undefined ? {} : { "retry-after": String(problem.retryAfter) };
}

/** What a caller is told of an error, at every endpoint but A2A's and OAuth's. The cause of an unforeseen one goes only to the log. */
export function problemOf({ log }: Uses<"log">, thrown: unknown): Problem {
  if (thrown instanceof Problem) return thrown;
  if (thrown instanceof A2AError) {
    const { retryAfter, shortfall: over } = thrown.particulars;
    const members = over && { unit: over.unit, limit: numberOf(over.limit), left: numberOf(over.left) };
    return new Problem(kindOf(ERRORS[thrown.reason][2]), ruleOf(thrown), thrown.message, retryAfter, members);
  }
  const error = thrown as FastifyError;
  if (error.validation) {
    const faults = error.validation.map(
      ({ instancePath, message }) =>
        `${instancePath.slice(1).replaceAll("/", ".") || error.validationContext}: ${message}`,
    );
    return new Problem("invalid", "invalid_request", faults.slice(0, 10).join("; "));
  }
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Problem(kindOf(error.statusCode), "invalid_request", error.message);
  log.error({ err: error }, "a request failed");
  if (error instanceof StoreError) return new Problem("unavailable", "store_unavailable", error.message);
  return new Problem("internal", "internal", "the hub failed; its log has the cause");
}

/** RFC 9457. */
export function problemJson(problem: Problem): string {
  const [{ rule, message, members }, status] = [problem, statusOf(problem)];
  return writeExact({ type: "about:blank", title: STATUS_CODES[status], status, detail: message, rule, ...members });
}

export function sendProblem(reply: FastifyReply, problem: Problem): FastifyReply {
  return reply
    .code(statusOf(problem))
    .headers(retryHeaders(problem))
    .type("application/problem+json")
    .send(problemJson(problem));
}
