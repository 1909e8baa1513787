import type { Message } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { isObject } from "../../net/json.ts";
import { type Batch, insertInto, prepared, query, type Sql, type Tables } from "../store/index.ts";
import type { Account } from "./tasks.ts";

/** A retry is the same owner sending the same agent the same message, id and content alike. */

/** Not RFC 8785, which refuses some of what a message may hold: half of a surrogate pair, or 1e999. */
const inKeyOrder = (_: string, value: unknown): unknown =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

export function requestDigest({ owner, agent }: Account, message: Message): string {
  return digest(`${owner} ${agent} ${JSON.stringify(message, inKeyOrder)}`);
}

export const insertRequest = insertInto("task_requests");

const byDigest = prepared(($: { digest: string }) =>
  query.selectFrom("task_requests").selectAll().where("digest", "=", $.digest),
);

export function earlierRequest(sql: Sql, digest: string): Promise<Tables["task_requests"] | undefined> {
  return sql.one(byDigest({ digest }));
}

export async function forgetRequest(batch: Batch, digest: string | null): Promise<void> {
  if (digest !== null) await batch.all(query.deleteFrom("task_requests").where("digest", "=", digest));
}
