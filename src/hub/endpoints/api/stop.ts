import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { settleCalls } from "../../domain/calls/jobs.ts";
import { resumeHub, type Stop, stopHub, stopInForce } from "../../domain/delegation/stop.ts";
import type { Uses } from "../../domain/services.ts";
import { text } from "../../platform/config/fields.ts";
import type { Api } from "./route.ts";

/** @limit Delegations and policies: The reason for a stop has at most {MAX_REASON} characters. */
const MAX_REASON = 500;

const stopView = z
  .object({
    stopped: z.boolean(),
    reason: z.string().nullable(),
    by: z.string().nullable().describe("The admin who gave the reason"),
    since: z.string().nullable(),
  })
  .meta({ id: "Stop" });

const view = (stop?: Stop): z.output<typeof stopView> => ({
  stopped: stop !== undefined,
  reason: stop?.reason ?? null,
  by: stop?.actor ?? null,
  since: stop ? new Date(stop.at).toISOString() : null,
});

export function stopRoutes(api: Api, context: Uses<"store" | "closing">): void {
  const { store } = context;
  const tags = ["stop"];

  api.get(
    "/stop",
    { schema: { tags, summary: "Whether all work is stopped, and why", response: { 200: stopView } } },
    async () => view(await stopInForce(store)),
  );

  const reason = text(MAX_REASON)
    .regex(/\S/, "must say why")
    .describe("Everyone who is signed in can read it, and each refusal repeats it");
  const openCalls = z.number().describe("Calls that had not ended when the wait ran out, as at a node that hangs");
  api.post(
    "/stop",
    {
      schema: {
        tags,
        summary: "End every delegation, and refuse all new work until the hub is resumed",
        body: z.strictObject({ reason }),
        response: { 200: stopView.extend({ openCalls }) },
      },
    },
    async ({ caller, body }) => {
      enforce(caller, "hub.administer");
      const stop = await stopHub(store, caller.principal.id, body.reason);
      return { ...view(stop), openCalls: await settleCalls(context) };
    },
  );

  api.post(
    "/resume",
    {
      schema: {
        tags,
        summary: "Take new work again. Nothing that ended comes back.",
        body: z.strictObject({ reason: text(MAX_REASON).optional().describe("It is kept in the journal") }).nullish(),
        response: { 200: stopView },
      },
    },
    async ({ caller, body }) => {
      enforce(caller, "hub.administer");
      await resumeHub(store, caller.principal.id, body?.reason);
      return view();
    },
  );
}
