import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { checkUser, viewConfirmation } from "../../domain/credentials/providers/confirmation-view.ts";
import type { Services } from "../../domain/services.ts";
import { type Api, idParams } from "./route.ts";

const view = z
  .object({
    user: z.string(),
    provider: z.string(),
    status: z
      .enum(["confirmed", "unconfirmed", "refused", "lapsed"])
      .describe("A user who is refused or lapsed has lost their access until they sign in again"),
    confirmedAt: z.string().describe("When the provider last vouched for them"),
    refreshToken: z.enum(["offline", "session", "none"]).describe("What the hub has to ask the provider with"),
    nextCheckAt: z.string().nullable(),
    deadline: z.string().nullable().describe("When their access ends, unless they are confirmed before"),
    problem: z.string().nullable().describe("Why the last check gave no answer"),
  })
  .meta({ id: "Confirmation" });

const checked = view
  .extend({ notAsked: z.string().nullable().describe("Why the provider was not asked, if it was not") })
  .meta({ id: "UserCheck" });

export function confirmationRoutes(api: Api, context: Services): void {
  const common = { tags: ["users"], params: idParams, response: { 200: view } };
  api.get(
    "/users/:id/confirmation",
    { schema: { ...common, summary: "See when a user's identity provider last vouched for them" } },
    ({ caller, params }) => {
      enforce(caller, "user.read", params);
      return viewConfirmation(context, params.id);
    },
  );
  api.post(
    "/users/:id/check",
    {
      schema: {
        ...common,
        response: { 200: checked },
        summary: "Ask a user's identity provider about them now, and apply its answer",
      },
    },
    ({ caller, params }) => {
      enforce(caller, "hub.administer");
      return checkUser(context, params.id, caller.principal.id);
    },
  );
}
