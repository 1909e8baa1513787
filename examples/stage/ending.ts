import type { Task } from "legate/client";

/** The state in which the user's task ended, and a sentence on it. */
export function endingOf({ task }: { task?: Task }): { state: string; ending: string } {
  const { status } = task as Task;
  const state = status.state.slice("TASK_STATE_".length).toLowerCase().replace("_", "-");
  const said = status.message?.parts.flatMap(({ text }) => text ?? []) ?? [];
  return { state, ending: [`The task is ${state}`, ...said].join(": ") };
}
