import { setTimeout as sleep } from "node:timers/promises";
import type { CallOptions } from "./bindings/call-options.ts";
import { A2AError } from "./errors.ts";

/**
 * Finding the replica that has a task, behind a load balancer. A library agent names its replica when it does not know
 * a task, and has then done nothing. So the same request may go again, on a new connection, until it reaches the right one.
 */

/**
 * A fair balancer misses a replica that often in fewer than one search of a hundred million.
 * @limit Library and CLI: A call about a library agent's task, or for a key that a key set lacks, is tried {SEARCH.tries}
 * times, and as many more for each replica that does not have it, within {SEARCH.withinMs}.
 */
const SEARCH = { tries: 20, withinMs: 8_000 } as const;
/** Each pause is random, since callers in step with a round robin would each meet the same replica every time. */
const MAX_PAUSE_MS = 20;
/** The replica that holds a resumable task may be dead, so that search is short. The gateway comes back to it. */
const HELD_TRIES = 4;

/** Begins a search. The function tells whether it may go on after so many tries, which met so many wrong replicas. */
export function searchTries(): (tries: number, replicas: number) => boolean {
  const deadline = performance.now() + SEARCH.withinMs;
  return (tries, replicas) => tries < SEARCH.tries * (replicas + 1) && performance.now() < deadline;
}

export const searchPause = (): Promise<void> => sleep(Math.random() * MAX_PAUSE_MS);

export class ReplicaNotReached extends A2AError {
  constructor(tries: number, replicas: number) {
    super(
      "TASK_NOT_FOUND",
      `${tries} tries reached ${replicas === 1 ? "1 replica" : `${replicas} replicas`} of the agent, and none has the task. ` +
        "Its replica has restarted, stopped or forgotten it, or the load balancer no longer leads there. " +
        "To survive a restart, give the skill `resumable: true`; to keep a task's calls on its replica, " +
        "run the agent with `connect: true`, or use sticky sessions",
    );
  }
}

/** Runs `attempt` until a replica knows the task that it is about. */
export async function atItsReplica<T>(options: CallOptions, attempt: (options: CallOptions) => Promise<T>): Promise<T> {
  const others = new Set<string>();
  const mayTry = searchTries();
  for (let tries = 1; ; tries++) {
    try {
      return await attempt(tries === 1 ? options : { ...options, newConnection: true });
    } catch (error) {
      if (!(error instanceof A2AError)) throw error;
      const { replica, rule } = error.particulars;
      if (rule === "task_held") {
        if (tries >= HELD_TRIES) throw error;
      } else if (error.reason === "TASK_NOT_FOUND" && replica !== undefined) others.add(replica);
      // Each replica has DPoP nonces of its own, so a new connection may bring the wrong one.
      else if (others.size === 0 || rule !== "use_dpop_nonce") throw error;
    }
    if (!mayTry(tries, others.size)) throw new ReplicaNotReached(tries, others.size);
    await searchPause();
    options.signal?.throwIfAborted();
  }
}

/** The same for a stream, which a replica refuses before its first event. */
export async function* streamAtItsReplica<Event>(
  options: CallOptions,
  open: (options: CallOptions) => AsyncGenerator<Event>,
): AsyncGenerator<Event> {
  const { stream, first } = await atItsReplica(options, async (own) => {
    const stream = open(own);
    return { stream, first: [await stream.next()] };
  });
  try {
    // Taken out, so that a long stream does not keep its first event.
    if (first[0]?.done) return;
    yield first.pop()?.value;
    yield* stream;
  } finally {
    await stream.return(undefined);
  }
}
