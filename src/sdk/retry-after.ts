import { setTimeout as sleep } from "node:timers/promises";
import { LegateError } from "./error.ts";

/** The hub gives these before it does anything, so whatever the request was, it is safe to make it again. */
const NOTHING_DONE = [
  "rate_limited",
  "too_many_requests",
  "too_many_streams",
  "too_many_tasks",
  "agent_busy",
  "overloaded",
  "draining",
  "request_in_progress",
];
const MAX_WAIT_SECONDS = 30;
/** Longer than a hub drains by default. */
const MAX_DRAIN_SECONDS = 120;

/** Returns what waits out a limit's `Retry-After`. That says false for any other refusal, or after the timeout. */
export function limitWaiter(signal?: AbortSignal): (rule?: string, retryAfter?: number) => Promise<boolean> {
  let waited = 0;
  return async (rule = "", retryAfter = Number.POSITIVE_INFINITY) => {
    const seconds = Math.max(retryAfter, 1);
    const most = rule === "draining" ? MAX_DRAIN_SECONDS : MAX_WAIT_SECONDS;
    if (!NOTHING_DONE.includes(rule) || waited + seconds > most) return false;
    waited += seconds;
    await sleep(seconds * 1000 + Math.random() * 250, undefined, { signal }).catch(() => signal?.throwIfAborted());
    return true;
  };
}

/** Makes a request again after each limit's refusal. `request` must make its proofs and assertions anew. */
export async function withinLimits<T>(request: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  const waitOut = limitWaiter(signal);
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof LegateError && (await waitOut(error.code, error.retryAfter)))) throw error;
    }
  }
}
