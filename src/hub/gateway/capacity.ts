import { A2AError } from "../../a2a/errors.ts";
import type { Context } from "../context.ts";
import type { Authority } from "../delegation/ask.ts";
import type { Problem } from "../problem.ts";
import { earlierRequest } from "./retries.ts";
import type { Account } from "./tasks.ts";

/** A limit's refusal, as A2A words it. */
export function limitError({ status, rule, message, retryAfter }: Problem): A2AError {
  const headers = { "retry-after": String(retryAfter) };
  return new A2AError(status === 429 ? "RATE_LIMITED" : "UNAVAILABLE", message, { rule, retryAfter, headers });
}

/**
 * Keeps a place for a new task while it is being stored, and returns what gives it up. Its relay then holds its own.
 * @throws A2AError if there is none. A retry needs none, since its task is there already.
 */
export async function placeForTask(
  { limits, store }: Context,
  { principal, crossing }: Authority,
  { agent, owner }: Account,
  digest: string | null,
): Promise<() => void> {
  const payer = crossing
    ? ({ kind: "peer", id: crossing.peer } as const)
    : ({ kind: "principal", id: principal } as const);
  const refusal = limits.noRoomForTask(agent, owner, payer);
  if (refusal && !(digest && (await earlierRequest(store, digest)))) throw limitError(refusal);
  return limits.holdTask(agent, owner);
}
