import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { actsAsAdmin } from "../../domain/access/caller.ts";
import { allOperations, type Operation } from "../../domain/calls/operations.ts";
import { explain, worstOutcome } from "../../domain/delegation/explain.ts";
import type { PolicySet } from "../../domain/policy/compile.ts";
import { policiesInForce, reviewInForce } from "../../domain/policy/in-force.ts";
import { policySchema } from "../../domain/policy/schema.ts";
import type { Uses } from "../../domain/services.ts";
import { reload } from "../../maintenance/reload.ts";
import { budget } from "../../platform/config/budgets.ts";
import { anyId, scopes, text } from "../../platform/config/fields.ts";
import { Problem } from "../../platform/problem.ts";
import { gateView } from "./approvals.ts";
import type { Api } from "./route.ts";

const names = z.array(z.string());
const outcome = z.enum(["allow", "wait", "deny"]);

const setView = z
  .object({
    digest: z.string(),
    items: z.array(
      z.object({
        id: z.string(),
        file: z.string(),
        line: z.number(),
        text: z.string(),
        gate: gateView.optional(),
        logOnly: z.literal(true).optional().describe("It refuses and holds nothing"),
      }),
    ),
    next: z.null(),
    warnings: names,
    schema: z.string(),
  })
  .meta({ id: "PolicySet" });

const reloadedView = setView.extend({
  policiesChanged: z.boolean(),
  principals: z
    .object({
      added: names,
      changed: names,
      removed: names,
      keptDisabled: names.describe("The file enables these, but an admin has disabled them through the API"),
    })
    .nullable()
    .describe("Null if the hub was not started from a config file"),
  needsRestart: names.describe("The other keys of the config that have changed since this node started"),
});

const hopView = z.object({
  from: z.string(),
  to: z.string(),
  outcome,
  scope: names,
  rule: z.string().optional(),
  reason: z.string().optional(),
  policies: names,
  gates: z.array(gateView),
  logOnly: z
    .array(z.object({ policy: z.string(), would: z.enum(["deny", "wait", "fail"]) }))
    .optional()
    .describe("What log-only policies would have done"),
});

function view(set: PolicySet | { faults: string[] }, operations: Operation[]): z.output<typeof setView> {
  if ("faults" in set) throw new Problem("unavailable", "policy_error", set.faults.join("\n"));
  return {
    digest: set.digest,
    items: set.policies,
    next: null,
    warnings: set.warnings,
    schema: policySchema(operations),
  };
}

export function policyRoutes(api: Api, context: Uses<"store" | "config" | "keys" | "log" | "readConfig">): void {
  const { store, config } = context;
  const tags = ["policies"];

  api.get(
    "/policies",
    { schema: { tags, summary: "The policies in force, and their schema", response: { 200: setView } } },
    async ({ caller }) => {
      enforce(caller, "policies.read");
      // The review and the operations tell what is in the directory, which only an admin may list.
      if (!actsAsAdmin(caller)) return view(await policiesInForce(store), []);
      return view(await reviewInForce(store, config), await allOperations(store));
    },
  );

  const reloading = {
    tags,
    summary: "Read the policy folder and the config file's principals again. If a file is bad, nothing changes.",
    response: { 200: reloadedView },
  };
  api.post("/policies/reload", { schema: reloading }, async ({ caller }) => {
    enforce(caller, "hub.administer");
    const outcome = await reload(context, context.readConfig, caller.principal.id);
    if ("faults" in outcome) throw new Problem("unprocessable", outcome.rule, outcome.faults.join("\n"));
    return { ...view(outcome.set, await allOperations(store)), ...outcome.report };
  });

  const body = z
    .strictObject({
      chain: z.array(anyId).min(2).max(18).describe("The root principal, then agents, and perhaps a resource"),
      scope: scopes.optional().describe("Every hop asks for it. Without it, each gets all that it can."),
      skill: text(128).optional(),
      room: text(128).optional(),
      budget: budget.optional().describe("The budget that the first handoff is given"),
      operation: text(128)
        .optional()
        .describe("A call at the resource that ends the chain. `scope` is then that of the handoffs alone."),
      input: z.record(z.string(), z.unknown()).optional().describe("The arguments of that call"),
    })
    .refine(({ operation, input }) => operation !== undefined || input === undefined, "input needs an operation");
  const response = { 200: z.object({ outcome, hops: z.array(hopView) }) };
  api.post(
    "/policies/explain",
    { schema: { tags, summary: "Would this be allowed, and why? Nothing is changed.", body, response } },
    async ({ caller, body }) => {
      const hops = await explain(context, caller, body);
      return { outcome: worstOutcome(hops), hops };
    },
  );
}
