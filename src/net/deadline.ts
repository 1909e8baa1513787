import { whenAborted } from "./abort.ts";

export class DeadlineError extends Error {}

/**
 * Runs `work` with a signal that aborts when `outer` does, or with `tooLate` as its cause after `ms`. On Node 20,
 * `AbortSignal.any` leaks into a long-lived signal, and its timeout can be collected before it fires.
 */
export async function withDeadline<T>(
  ms: number,
  tooLate: string,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  outer?.throwIfAborted();
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(new DeadlineError(tooLate)), ms);
  const forget = outer && whenAborted(outer, () => stop.abort(outer.reason));
  try {
    return await work(stop.signal);
  } finally {
    clearTimeout(timer);
    forget?.();
  }
}
