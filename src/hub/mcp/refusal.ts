import { A2AError } from "../../a2a/errors.ts";
import type { Context } from "../context.ts";
import { problemFrom } from "../gateway/start.ts";
import { Problem } from "../problem.ts";
import { StoreError } from "../store/index.ts";

/** What the caller is told of an error. The cause of an unforeseen one goes only to the log. */
export function problemOf({ log }: Context, error: unknown): Problem {
  if (error instanceof Problem) return error;
  if (error instanceof A2AError) return problemFrom(error);
  log.error({ err: error }, "an MCP request failed");
  if (error instanceof StoreError) return new Problem(503, "store_unavailable", error.message);
  return new Problem(500, "internal", "the hub failed; its log has the cause");
}
