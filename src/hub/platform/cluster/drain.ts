import { setTimeout as sleep } from "node:timers/promises";
import { Counter } from "../limits/counter.ts";
import { Problem } from "../problem.ts";

const LOOK_AGAIN_MS = 50;
const RETRY_AFTER_SECONDS = 2;

interface Timeouts {
  timeout: number;
  callerTimeout: number;
}

/** A node that is about to stop takes no new work, and serves on until nobody waits for an answer from it. */
export class Drain {
  #begun = false;
  #callers = 0;
  #answers = 0;
  readonly #byTask = new Counter();

  get hasBegun(): boolean {
    return this.#begun;
  }

  /** Refuses a handoff that would begin a chain. One under a delegation belongs to a chain that is under way. */
  refusal({ delegation }: { delegation?: string }): Problem | undefined {
    if (!this.#begun || delegation !== undefined) return undefined;
    const detail = "the hub is shutting down and takes no new work; nothing was started, so try again";
    return new Problem("unavailable", "draining", detail, RETRY_AFTER_SECONDS);
  }

  /** Notes that a caller waits here for a task, and returns what ends that. It may be called twice. */
  hold(task: string): () => void {
    return counted((change) => {
      this.#callers += change;
      this.#byTask.add(task, change);
    });
  }

  /** Notes an answer that is due here and could not be fetched again, and returns what ends that. It may be called twice. */
  expectAnswer(): () => void {
    return counted((change) => {
      this.#answers += change;
    });
  }

  isHeld(task: string): boolean {
    return this.#byTask.of(task) > 0;
  }

  /**
   * Begins the drain, and waits until no answer is due, counting those that are `unanswered`. A blocked caller can ask
   * the next node, so it keeps new work out for less long. Gives false if the time ran out with an answer still due.
   */
  async run({ timeout, callerTimeout }: Timeouts, unanswered: () => number): Promise<boolean> {
    this.#begun = true;
    const began = performance.now();
    for (;;) {
      const [waited, due] = [performance.now() - began, this.#answers + unanswered()];
      if (waited >= timeout || (due === 0 && (this.#callers === 0 || waited >= callerTimeout))) return due === 0;
      await sleep(LOOK_AGAIN_MS);
    }
  }
}

function counted(count: (change: 1 | -1) => void): () => void {
  let open = true;
  count(1);
  return () => {
    if (open) count(-1);
    open = false;
  };
}
