const listeners = new WeakMap<AbortSignal, Set<() => void>>();

function callAll(this: AbortSignal): void {
  for (const listener of listeners.get(this) ?? []) listener();
}

/**
 * Calls `listener` when `signal` aborts, and returns what undoes that. A signal keeps its own listeners in a list that
 * it searches at each change, which is too slow for one that thousands of streams wait on.
 */
export function whenAborted(signal: AbortSignal, listener: () => void): () => void {
  const waiting = listeners.get(signal) ?? new Set();
  if (waiting.size === 0) signal.addEventListener("abort", callAll);
  listeners.set(signal, waiting.add(listener));
  return () => void waiting.delete(listener);
}
