import { AsyncLocalStorage } from "node:async_hooks";
import type { Work } from "./batch.ts";

/** Adds to every write of one task, in that write's own transaction, wherever in the hub it is made. */

export type Around = <T>(work: Work<T>) => Work<T>;

/** On Node 20 this slows every promise while it is enabled, so it is switched off whenever no task needs it. */
const scopes = new AsyncLocalStorage<{ around?: Around } | undefined>();
let open = 0;

/** What the task has started and left running, such as a relay, writes as usual once the task is over. */
export async function aroundWrites<T>(around: Around, task: () => T): Promise<Awaited<T>> {
  const scope: { around?: Around } = { around };
  open++;
  try {
    return await scopes.run(scope, task);
  } finally {
    scope.around = undefined;
    if (--open === 0) scopes.disable();
  }
}

/** The queue is shared by all, so it runs in no task's scope. */
export function queueWrite<T>(queue: (work: Work<T>) => Promise<T>, work: Work<T>): Promise<T> {
  const around = open > 0 && scopes.getStore()?.around;
  return around ? scopes.run(undefined, queue, around(work)) : queue(work);
}
