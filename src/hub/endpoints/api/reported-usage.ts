import { z } from "zod";
import { COUNTED_UNITS } from "../../../authority/budget.ts";
import { reportUsage } from "../../domain/budgets/reports.ts";
import type { Uses } from "../../domain/services.ts";
import { budget } from "../../platform/config/budgets.ts";
import { balanceView, viewOfBalance } from "./amounts.ts";
import { type Api, idParams } from "./route.ts";

export const USAGE_REPORT_PATH = "/delegations/:id/usage";

const body = z.strictObject({
  id: z
    .string()
    .regex(/^[\w.:-]{1,128}$/, "must be 1 to 128 letters, digits or . _ : -")
    .optional()
    .describe("A repeat with the same id counts once"),
  usage: budget
    .refine((usage) => Object.keys(usage).length > 0, 'must name a unit, as in {"tokens": 1200}')
    .refine(
      (usage) => !COUNTED_UNITS.some((unit) => Object.hasOwn(usage, unit)),
      `cannot have ${COUNTED_UNITS.join(" or ")}, which the hub counts itself; report another unit`,
    )
    .describe("What was used since the last report, by unit"),
});

export function reportedUsageRoutes(api: Api, { store }: Uses<"store">): void {
  const overdrawn = z.boolean().describe("Reports have passed a limit, so further calls and handoffs are refused");
  const schema = {
    tags: ["delegations"],
    summary: "As the delegate, report what the task has used, such as a model's tokens",
    params: idParams,
    body,
    response: { 200: balanceView.extend({ overdrawn }) },
  };
  api.post(USAGE_REPORT_PATH, { schema }, async ({ caller, params, body }) => {
    const after = await reportUsage(store, caller, params.id, body);
    return { ...viewOfBalance(after), overdrawn: after.overdrawn };
  });
}
