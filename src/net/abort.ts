const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when `signal` aborts, and returns what undoes that. A signal keeps its own listeners in a list that
 * it searches at each change, which is too slow for one that thousands of streams wait on.
 */
export function whenAborted(signal: AbortSignal, listener: () => void): () => void {
  let waiting = listeners.get(signal);
  if (!waiting) {
    const created = new Set<() => void>();
    signal.addEventListener("abort", () => {
      for (const call of created) call();
    });
    listeners.set(signal, created);
    waiting = created;
  }
  waiting.add(listener);
  return () => void waiting.delete(listener);
}
