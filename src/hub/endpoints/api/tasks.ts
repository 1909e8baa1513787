import { z } from "zod";
import { type Delegation, findDelegation, MAX_INTENT_LENGTH } from "../../domain/delegation/delegations.ts";
import type { Services } from "../../domain/services.ts";
import { newConversationView } from "../../domain/tasks/conversation.ts";
import { startTask } from "../../domain/tasks/operations.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { readTask, type TaskRow } from "../../domain/tasks/tasks.ts";
import { budget } from "../../platform/config/budgets.ts";
import { anyId, scopes, text } from "../../platform/config/fields.ts";
import { agentNamed } from "../gateway/service.ts";
import type { Api } from "./route.ts";

const work = z.strictObject({
  agent: anyId,
  text: text(MAX_INTENT_LENGTH).min(1).describe("The request in words, which is the handoff's intent"),
  data: z.record(z.string(), z.unknown()).optional().describe("The skill's input"),
  skill: text(128).min(1).optional(),
  scope: scopes
    .refine((list) => list.length > 0, "must name a scope")
    .optional()
    .describe("Default: all that the caller and the agent have in common"),
  budget: budget.optional().describe("The most that the task and all below it may spend, by unit"),
  room: text(128).min(1).optional().describe("A room that the caller is in. Default: a new one."),
  newContext: z.boolean().optional().describe("Do not continue your conversation with the agent in that room"),
});

export function taskRoutes(api: Api, context: Services, relays: Relays): void {
  const { store } = context;
  const schema = {
    tags: ["tasks"],
    summary: "Hand a task to an agent through the gateway. It answers at once; the task goes on in its room.",
    body: work,
    response: {
      201: z.object({
        task: z.string(),
        room: z.string(),
        delegation: z.string(),
        newConversation: newConversationView.optional(),
      }),
    },
  };
  api.post("/tasks", { schema }, async ({ caller, body }, reply) => {
    const { task, newConversation } = await startTask(
      context,
      relays,
      caller,
      await agentNamed(context, body.agent),
      body,
    );
    const { delegation_id: delegation } = (await readTask(store, task)) as TaskRow;
    const { room } = (await findDelegation(store, delegation)) as Delegation;
    return reply.code(201).send({ task, room, delegation, newConversation });
  });
}
