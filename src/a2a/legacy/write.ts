import type { Task } from "../model.ts";

export function legacyTask(task: Task): unknown {
  return task;
}
