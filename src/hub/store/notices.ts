/** Tells watchers that something under a topic was committed. A notice carries nothing: the watcher reads the store. */
export class Notices {
  readonly #watchers = new Map<string, Set<() => void>>();

  announce(topics: Iterable<string>): void {
    for (const topic of topics) for (const wake of this.#watchers.get(topic) ?? []) wake();
  }

  /**
   * Yields at the start, after a notice, and at least every `everyMs`, until `signal` aborts. Notices that arrive
   * while the consumer is busy become one turn.
   */
  async *watch(topic: string, everyMs: number, signal: AbortSignal): AsyncGenerator<void> {
    let due = true;
    let resume: (() => void) | undefined;
    const wake = (): void => {
      due = true;
      resume?.();
    };
    const watchers = this.#watchers.get(topic) ?? new Set();
    this.#watchers.set(topic, watchers.add(wake));
    const timer = setInterval(wake, everyMs);
    signal.addEventListener("abort", wake);
    try {
      while (!signal.aborted) {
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
      signal.removeEventListener("abort", wake);
      watchers.delete(wake);
      if (watchers.size === 0) this.#watchers.delete(topic);
    }
  }
}
