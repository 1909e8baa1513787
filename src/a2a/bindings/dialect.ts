import type { A2AError } from "../errors.ts";
import type { Operation } from "../operations.ts";

/** A request as it came over HTTP. `body` is parsed JSON, and `path` is below the agent's base URL. */
export interface HttpRequest {
  method: string;
  path: string;
  query: URLSearchParams;
  body: unknown;
}

/** How one request is read and answered in its binding and version. */
export interface Exchange {
  contentType: string;
  /** Throws if the request names no operation. `params` gives them in 1.0 form, or throws for a wrong field. */
  read(): { operation: Operation; params(): unknown };
  /** A result, or one event of a stream, in the caller's form. */
  result(operation: Operation, value: unknown): unknown;
  error(error: A2AError): { status: number; body: unknown };
}

/** How a request is written and its answer read, in an agent's binding and version. */
export interface Dialect {
  request(
    operation: Operation,
    params: Record<string, unknown>,
  ): { method: "GET" | "POST" | "DELETE"; path: string; body?: unknown };
  /** A result, or one event of a stream, in 1.0 form. Throws the error that the agent sent. */
  result(operation: Operation, status: number, body: unknown): unknown;
  /** Whether the agent marked this event as the last of its stream. */
  isFinal?(body: unknown): boolean;
}
