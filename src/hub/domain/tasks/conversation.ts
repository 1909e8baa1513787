import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { extensionOf } from "../../../a2a/extension.ts";
import { whyNewConversation } from "../../../authority/mention-text.ts";
import type { Caller } from "../access/caller.ts";
import { handoffsBetween } from "../delegation/views.ts";
import type { Uses } from "../services.ts";
import { waitFor } from "./follow.ts";
import { isAtRest, readTask, type TaskRow } from "./tasks.ts";

/** A person's conversation with an agent in a room is the context of the last task that they gave it there. */

/** @limit Rooms and the journal: A message waits up to {NAMING_MS} for the agent to name the context of the one before. After that it starts a new conversation. */
const NAMING_MS = 10_000;

export const newConversationView = z
  .object({
    previous: z.enum(["awaiting_approval", "unanswered"]).describe("How your previous task for the agent stood"),
    reason: z.string(),
  })
  .describe("Present if the task could not continue your conversation with the agent, and so started a new one");
export type NewConversation = z.output<typeof newConversationView>;

export interface Conversation {
  /** The hub's id for the context. */
  contextId?: string;
  /** Why the earlier conversation could not be continued. */
  newConversation?: NewConversation;
}

const isNamed = (task: TaskRow): boolean => task.remote_context_id !== null;

/**
 * The context for a person's next task. An agent may refuse an id that it did not make (A2A §3.4.1), so only one that
 * is known to take any is given an id for a new conversation. Without `room`, the conversation is new.
 */
export async function conversationFor(
  context: Uses<"store" | "closing">,
  caller: Caller,
  agent: { id: string; card: AgentCard },
  room: string | undefined,
): Promise<Conversation> {
  const { store } = context;
  if (caller.principal.kind !== "user") return {};
  const takesAnyId = extensionOf(agent.card) !== undefined;
  const fresh = takesAnyId ? { contextId: randomUUID() } : {};
  if (room === undefined) return fresh;

  const { first, lastRelayed } = await handoffsBetween(store, room, caller.principal.id, agent.id);
  // `legate send` names the context of a direct task after its delegation.
  if (!lastRelayed) return takesAnyId && first ? { contextId: first } : fresh;
  let last = await readTask(store, lastRelayed);
  const isKnown = (task: TaskRow): boolean => isNamed(task) || task.relay !== "sending" || isAtRest(task);
  if (last && !isKnown(last)) last = await waitFor(context, last.id, context.closing, isKnown, NAMING_MS);
  if (!last) return fresh;
  if (isNamed(last)) return { contextId: last.context_id };
  const previous = last.relay === "held" ? "awaiting_approval" : "unanswered";
  return { ...fresh, newConversation: { previous, reason: whyNewConversation(agent.id, previous) } };
}
