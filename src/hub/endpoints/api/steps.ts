import { z } from "zod";
import { STEP_KINDS, STEP_LIMITS } from "../../../authority/steps.ts";
import { notePost } from "../../domain/rooms/posts.ts";
import type { Uses } from "../../domain/services.ts";
import { claimTask, releaseTask, saveStep } from "../../domain/tasks/steps.ts";
import { text } from "../../platform/config/fields.ts";
import { type Api, idParams } from "./route.ts";

/** What the agent of a resumable skill keeps at the hub. */

export const stepKey = z.string().regex(/^[\w-]{1,128}$/, "must be 1 to 128 letters, digits, _ or -");
export const attemptNumber = z.int32().min(1);

const opening = z.strictObject({
  skill: text(128),
  contextId: text(1024),
  extensions: z.array(text(2048)).max(100),
});

const step = z.strictObject({
  key: stepKey,
  kind: z.enum(STEP_KINDS),
  name: text(STEP_LIMITS.name),
  repeatable: z.boolean(),
  outcome: text(4 * STEP_LIMITS.resultBytes)
    .optional()
    .describe("The result or error, as JSON text. A step without one has only started."),
});

export function stepRoutes(api: Api, { store, lease }: Uses<"store" | "lease">): void {
  const common = { tags: ["delegations"], params: idParams };

  const claiming = {
    ...common,
    summary: "As the delegate of a gateway task, begin an attempt at its resumable skill, and read its steps",
    body: z.strictObject({
      holder: stepKey.describe("A name for the process that claims"),
      lease: z.int().min(1).max(3600).describe("Seconds for which no other process can claim, unless it is renewed"),
      opening: opening
        .optional()
        .describe("Given with the task's first message. Without it, the reply has that message."),
    }),
    response: {
      201: opening.extend({ attempt: attemptNumber, steps: z.array(step), message: z.unknown().optional() }),
    },
  };
  api.post("/delegations/:id/attempts", { schema: claiming }, async ({ caller, params, body }, reply) =>
    reply.code(201).send(await claimTask(store, caller, params.id, body, lease.heldSince)),
  );

  const response = { 200: z.object({}) };
  const saving = {
    ...common,
    summary: "As the attempt that holds a task, record that a step has started or finished",
    body: step.extend({ attempt: attemptNumber, note: notePost.optional().describe("Posted with the step, once") }),
    response,
  };
  api.post("/delegations/:id/steps", { schema: saving }, async ({ caller, params, body }) => {
    await saveStep(store, caller, params.id, body);
    return {};
  });

  const releasing = {
    ...common,
    summary: "As the attempt that holds a task, leave it to another replica",
    body: z.strictObject({ attempt: attemptNumber }),
    response,
  };
  api.post("/delegations/:id/release", { schema: releasing }, async ({ caller, params, body }) => {
    await releaseTask(store, caller, params.id, body.attempt);
    return {};
  });
}
