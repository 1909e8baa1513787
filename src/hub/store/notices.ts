import { whenAborted } from "../../net/abort.ts";

/** Tells watchers that something under a topic was committed. A notice carries nothing: the watcher reads the store. */
export class Notices {
  readonly #watchers = new Map<string, Set<() => void>>();

  announce(topics: Iterable<string>): void {
    for (const topic of topics) for (const wake of this.#watchers.get(topic) ?? []) wake();
  }

  announceAll(): void {
    this.announce(this.#watchers.keys());
  }

  /**
   * Yields at the start, after a notice, and at least every `everyMs`, until a signal aborts or `withinMs` has
   * passed. Notices that arrive while the consumer is busy become one turn.
   */
  async *watch(topic: string, everyMs: number, signals: AbortSignal[], withinMs?: number): AsyncGenerator<void> {
    let due = true;
    let over = signals.some((signal) => signal.aborted);
    let resume: (() => void) | undefined;
    const wake = (): void => {
      due = true;
      resume?.();
    };
    const watchers = this.#watchers.get(topic) ?? new Set();
    this.#watchers.set(topic, watchers.add(wake));
    const timer = setInterval(wake, everyMs);
    const end = (): void => {
      over = true;
      wake();
    };
    const deadline = withinMs === undefined ? undefined : setTimeout(end, withinMs);
    const forget = signals.map((signal) => whenAborted(signal, end));
    try {
      while (!over) {
        if (due) {
          due = false;
          yield;
        } else {
          await new Promise<void>((resolve) => {
            resume = resolve;
          });
        }
      }
    } finally {
      clearInterval(timer);
      clearTimeout(deadline);
      for (const stop of forget) stop();
      watchers.delete(wake);
      if (watchers.size === 0) this.#watchers.delete(topic);
    }
  }
}
