import canonicalize from "canonicalize";
import type { Message } from "../../a2a/model.ts";
import { digest } from "../../authority/claims.ts";
import { type Batch, insertInto, prepared, query, type Sql, type Tables } from "../store/index.ts";
import type { Account } from "./tasks.ts";

/** A retry is the same owner sending the same agent the same message, id and content alike. */

export function requestDigest({ owner, agent }: Account, message: Message): string {
  return digest(`${owner} ${agent} ${canonicalize(message)}`);
}

export const insertRequest = insertInto("task_requests");

const byDigest = prepared(($: { digest: string }) =>
  query.selectFrom("task_requests").selectAll().where("digest", "=", $.digest),
);

export function earlierRequest(sql: Sql, digest: string): Promise<Tables["task_requests"] | undefined> {
  return sql.one(byDigest({ digest }));
}

export async function forgetRequest(batch: Batch, task: string, turn: number): Promise<void> {
  await batch.all(query.deleteFrom("task_requests").where("task_id", "=", task).where("turn", "=", turn));
}
