import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { testDestinations } from "../../domain/approvals/check-destinations.ts";
import type { Uses } from "../../domain/services.ts";
import { id } from "../../platform/config/fields.ts";
import { pageOf } from "./paging.ts";
import type { Api } from "./route.ts";

const resultView = z
  .object({
    destination: z.string(),
    channel: z.enum(["slack", "email", "webhook"]),
    delivered: z.boolean(),
    answer: z.string().describe("What the receiver said, or why it could not be reached"),
    warnings: z.array(z.string()).describe("Why the destination may tell nobody"),
  })
  .meta({ id: "NotificationTest" });

export function notificationRoutes(api: Api, context: Uses<"store" | "config" | "keys" | "closing">): void {
  const schema = {
    tags: ["approvals"],
    summary: "As an admin, send a test message to the destinations, and get each one's answer",
    body: z.strictObject({
      destination: id.optional().describe("By default, all in approvals.notify. `default` is approvals.webhook."),
      user: id.optional().describe("Who gets the mail that goes to a person's own address. By default, the caller."),
    }),
    response: { 200: pageOf(resultView) },
  };
  api.post("/notifications/test", { schema }, async ({ caller, body }) => {
    enforce(caller, "hub.administer");
    return { items: await testDestinations(context, caller.principal.id, body), next: null };
  });
}
