import type { Message } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { isObject } from "../../net/json.ts";
import { type CrossingKey, findCrossing } from "../delegation/crossings.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { type Batch, insertInto, prepared, query, type Sql, type Tables } from "../store/index.ts";
import { type Account, readTask } from "./tasks.ts";

/** A retry is the same owner sending the same agent the same message, id and content alike. */

/** Not RFC 8785, which refuses some of what a message may hold: half of a surrogate pair, or 1e999. */
const inKeyOrder = (_: string, value: unknown): unknown =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

export function retryDigest({ owner, agent }: Account, message: Message, crossing?: CrossingKey): string {
  return digest(`${owner}${crossing ? `/${crossing.id}` : ""} ${agent} ${JSON.stringify(message, inKeyOrder)}`);
}

export const insertRequest = insertInto("task_requests", ($) => [$.digest]);

const byDigest = prepared(
  ($: { digest: string }) => query.selectFrom("task_requests").selectAll().where("digest", "=", $.digest),
  ($) => [$.digest],
);

export function earlierRequest(sql: Sql, digest: string): Promise<Tables["task_requests"] | undefined> {
  return sql.one(byDigest({ digest }));
}

/** A handoff from another hub opens one task, so its first message is remembered even if it never reached the agent. */
export async function earlierOpening(
  sql: Sql,
  key: CrossingKey,
  digest: string,
): Promise<{ task_id: string; turn: number } | undefined> {
  const crossing = await findCrossing(sql, key);
  const delegation =
    crossing?.opening === digest ? await findDelegation(sql, crossing.delegation_id as string) : undefined;
  // Retention may have removed the task.
  const task = delegation && (await readTask(sql, delegation.task as string));
  return task && { task_id: task.id, turn: 1 };
}

export async function forgetRequest(batch: Batch, digest: string | null): Promise<void> {
  if (digest !== null) await batch.all(query.deleteFrom("task_requests").where("digest", "=", digest));
}

/** Their digests are not salted, so they go when the words of these delegations' tasks do. */
export async function forgetRequestsOf(batch: Batch, tasks: string[], delegations: string[]): Promise<void> {
  await batch.all(query.deleteFrom("task_requests").where("task_id", "in", tasks));
  const opened = query
    .updateTable("crossings")
    .where("delegation_id", "in", delegations)
    .where("opening", "is not", null);
  await batch.all(opened.set({ opening: null }));
}
