import { z } from "zod";
import type { Uses } from "../../domain/services.ts";
import { leaseRenewal, renewLeases, reportTask, taskReport } from "../../domain/tasks/direct.ts";
import { renewAttempts } from "../../domain/tasks/steps.ts";
import { detail, detailView } from "./delegations.ts";
import { type Api, idParams } from "./route.ts";
import { attemptNumber, stepKey } from "./steps.ts";

/** What the delegate of a direct call tells the hub of its task. */

export function reportRoutes(api: Api, { store }: Uses<"store">): void {
  const tags = ["delegations"];

  const renewing = {
    tags,
    summary: "As an agent, say that these direct or resumable tasks are still running",
    body: leaseRenewal
      .extend({
        attempts: z
          .array(z.strictObject({ delegation: stepKey, attempt: attemptNumber }))
          .max(1_000)
          .default([])
          .describe("Attempts at resumable tasks. One that is not renewed has lost its task."),
      })
      .refine(
        ({ delegations, attempts }) => delegations.length + attempts.length > 0,
        "name a delegation or an attempt",
      ),
    response: { 200: z.object({ renewed: z.array(z.string()) }) },
  };
  api.post("/leases", { schema: renewing }, async ({ caller, body }) => ({
    renewed: [
      ...(await renewLeases(store, caller, body)),
      ...(body.attempts.length > 0 ? await renewAttempts(store, caller, body.attempts) : []),
    ],
  }));

  const summary = "As the delegate of a direct call, report on its task. Reporting the end closes the delegation.";
  api.post(
    "/delegations/:id/reports",
    { schema: { tags, summary, params: idParams, body: taskReport, response: { 200: detailView } } },
    async ({ caller, params, body }) => detail(store, caller, await reportTask(store, caller, params.id, body)),
  );
}
