import { z } from "zod";
import { living, ownLease } from "../../platform/cluster/lease.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { append } from "../../platform/journal/append.ts";
import { readEntry } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, databaseNow, databaseNowPlus, query, type Tables } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";

/**
 * Whoever reads a message must learn which of its mentions came to nothing. A mention is therefore pending from the write
 * that posts the message to the write that stores its task or its refusal, and one that stays pending is refused.
 */

type Pending = Tables["pending_mentions"];

/** @limit Rooms and the journal: A mention that has neither a task nor a refusal after {PENDING_MS} is recorded as not delivered. */
const PENDING_MS = 120_000;
const SWEPT_AT_ONCE = 100;

export const refusalView = z.object({
  rule: z.string(),
  reason: z.string(),
  suggestion: z.string().optional().describe("The id that may have been meant"),
});
export type Refusal = z.output<typeof refusalView>;

const INTERRUPTED: Refusal = {
  rule: "mention_interrupted",
  reason: "the hub stopped or failed before it could hand the message over, so nothing ran; send it again",
};

/** Where a message was posted, and by whom. */
export interface Origin {
  message: number;
  by: { actor: string; room: string; delegation?: string; chain?: string[] };
}

export async function markPending(batch: Batch, node: string, message: number, agent: string): Promise<void> {
  const row = { message_seq: message, agent_id: agent, node };
  await batch.all(query.insertInto("pending_mentions").values({ ...row, due_at: databaseNowPlus(PENDING_MS) }));
}

/** Gives false if the mention was no longer pending. */
async function settle(batch: Batch, message: number, agent: string): Promise<boolean> {
  const row = query.deleteFrom("pending_mentions").where("message_seq", "=", message).where("agent_id", "=", agent);
  return (await batch.all(row.returning("agent_id"))).length > 0;
}

/** For the write that stores a mention's task or answer. If the room has been told that nothing ran, it throws to undo that write. */
export async function markDelivered(batch: Batch, message: number, agent: string): Promise<void> {
  if (!(await settle(batch, message, agent))) throw new Problem("conflict", INTERRUPTED.rule, INTERRUPTED.reason);
}

/** A name that is nobody's id is recorded by its place in the message's `unknown`, so that erasing the message erases its only copy. */
export async function recordRefusedMention(
  batch: Batch,
  { message, by }: Origin,
  name: string | { unknown: number },
  { rule, reason, suggestion }: Refusal,
): Promise<void> {
  const data = { message, rule, suggestion };
  const told =
    typeof name === "string" ? { data: { ...data, name }, content: { reason } } : { data: { ...data, ...name } };
  await append(batch, { type: "mention.refused", ...by, ...told });
}

/** A mention that is no longer pending has its outcome already, and gets no second one. */
export async function refusePending(batch: Batch, origin: Origin, agent: string, refusal: Refusal): Promise<void> {
  if (await settle(batch, origin.message, agent)) await recordRefusedMention(batch, origin, agent, refusal);
}

async function refuseInterrupted(batch: Batch, pending: Pending): Promise<void> {
  const { message_seq: message, agent_id: agent } = pending;
  const entry = await readEntry(batch, message);
  if (!entry) return void (await settle(batch, message, agent));
  const { actor, room, delegation, chain } = entry;
  const by = {
    actor: actor as string,
    room: room as string,
    delegation: delegation ?? undefined,
    chain: chain ?? undefined,
  };
  await refusePending(batch, { message, by }, agent, INTERRUPTED);
}

/** The poster's credential is gone with the request, so no other node may start the task. */
export function interruptedMentionsJob({ store, node }: Uses<"store" | "node">): Job {
  const left = query
    .selectFrom("pending_mentions")
    .selectAll()
    .where((where) => where.or([where("node", "not in", living().select("id")), where("due_at", "<", databaseNow)]))
    .where((where) => where.exists(ownLease(node)))
    .limit(SWEPT_AT_ONCE);
  async function run(): Promise<void> {
    const found = await store.all(left);
    await Promise.all(found.map((pending) => store.write((batch) => refuseInterrupted(batch, pending))));
  }
  return { topic: "interrupted mentions", everyMs: 2_000, run };
}
