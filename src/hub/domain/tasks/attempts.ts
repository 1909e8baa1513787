import { RESUMABLE_KEY } from "../../../a2a/extension.ts";
import type { SendRequest } from "../../../a2a/model.ts";
import { type Batch, type Finder, type Tables, table } from "../../platform/store/index.ts";

/** A resumable task has a row here, which says which attempt at its skill may record steps, and until when. */
export type Attempt = Tables["task_attempts"];

export const attempts = table("task_attempts", {
  key: ["task_id"],
  mutable: ["attempt", "holder", "lease_ms", "lease_until", "opening", "steps", "bytes"],
});
const byTask = attempts.by(["task_id"]);

export async function attemptAt(rows: Finder, task: string): Promise<Attempt | undefined> {
  return (await byTask(rows, task))[0];
}

/** Any replica can go on with such a task, and none acts twice on one message. */
export async function isResumable(rows: Finder, task: string): Promise<boolean> {
  return (await attemptAt(rows, task)) !== undefined;
}

/** In a deploy, replicas differ on whether a skill is resumable. Told this, each claims the task before it acts. */
export function announceRepeats(request: SendRequest): void {
  request.metadata = { ...request.metadata, [RESUMABLE_KEY]: true };
}

export function markResumable(batch: Batch, task_id: string): Attempt {
  const row = { task_id, attempt: 0, holder: null, lease_ms: 0, lease_until: 0, opening: null, steps: 0, bytes: 0 };
  attempts.insert(batch, row);
  return row;
}
