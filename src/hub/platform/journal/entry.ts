import { parseExact } from "../../../authority/exact-json.ts";
import type { Tables } from "../store/index.ts";

export const ENTRY_TYPES = [
  "principal.added",
  "principal.changed",
  "api_key.issued",
  "api_key.revoked",
  "key.added",
  "key.superseded",
  "key.revoked",
  "card.adopted",
  "card.changed",
  "card.refused",
  "agent.problem",
  "agent.connected",
  "agent.disconnected",
  "agent.flapped",
  "delegation.opened",
  "delegation.refused",
  "delegation.ended",
  "policies.loaded",
  "policies.refused",
  "policy.logged",
  "approval.requested",
  "approval.decided",
  "approval.settled",
  "approval.late_vote",
  "budget.raised",
  "usage.reported",
  "question.asked",
  "question.passed",
  "question.answered",
  "question.late_answer",
  "question.withdrawn",
  "room.changed",
  "message.posted",
  "mention.refused",
  "mention.new_conversation",
  "note.posted",
  "session.opened",
  "session.closed",
  "sign_in.link_issued",
  "sign_in.refused",
  "user.logged_out",
  "user.unconfirmed",
  "user.suspended",
  "user.reinstated",
  "grant.given",
  "grant.revoked",
  "account.connected",
  "account.disconnected",
  "token.issued",
  "token.refused",
  "token.revoked",
  "request.refused",
  "task.requested",
  "task.not_sent",
  "task.started",
  "task.continued",
  "task.progress",
  "task.step",
  "task.resumed",
  "task.gap",
  "task.cancel_refused",
  "task.ended",
  "call.started",
  "call.ended",
  "call.interrupted",
  "call.resolved",
  "call.refused",
  "usage.reported",
  "definition.pinned",
  "definition.changed",
  "definition.restored",
  "definition.accepted",
  "push.failed",
  "notification.failed",
  "resource.accessed",
  "resource.refused",
  "peer.added",
  "peer.problem",
  "peer.refused",
  "receipt.issued",
  "receipt.received",
  "hub.stopped",
  "hub.resumed",
  "hub.restored",
  "hub.moved",
  "hub.rekeyed",
  "tasks.removed",
  "content.erased",
] as const;

export type EntryType = (typeof ENTRY_TYPES)[number];

export interface Entry {
  /** The position in the journal, from 1 and without gaps. */
  id: number;
  at: string;
  type: EntryType;
  /** "hub" for what the hub saw or did; "reported" for what the actor told it. */
  source: "hub" | "reported";
  /** Who did it; null for the hub itself. */
  actor: string | null;
  /** The principal that it was done to. */
  target: string | null;
  room: string | null;
  delegation: string | null;
  chain: string[] | null;
  /** Facts in the hub's words. */
  data: Record<string, unknown>;
  /** What people and agents wrote. It is kept apart so that it can be erased. */
  content: Record<string, unknown> | null;
  /** It had content, which has been erased. */
  erased?: true;
}

/** A task ends with `task.ended` or, if it never started, with a `task.not_sent` that gives its state. */
export const endsTask = (type: string, data: Entry["data"]): boolean =>
  type === "task.ended" || (type === "task.not_sent" && data.state !== undefined);

export function entryFrom(row: Tables["entries"]): Entry {
  return {
    id: row.seq,
    at: new Date(row.at).toISOString(),
    type: row.type as EntryType,
    source: row.source,
    actor: row.actor,
    target: row.target,
    room: row.room_id,
    delegation: row.delegation_id,
    chain: row.chain === null ? null : JSON.parse(row.chain),
    data: parseExact(row.data),
    content: row.content === null ? null : parseExact(row.content),
    ...(typeof row.erased_seq === "number" && { erased: true }),
  };
}
