import { isDeepStrictEqual } from "node:util";
import { amountsIn, type Budget } from "../../../authority/budget.ts";
import { append } from "../../platform/journal/append.ts";
import { Problem } from "../../platform/problem.ts";
import type { Batch, Store } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { type Delegation, under, wasWithheld } from "../delegation/delegations.ts";
import { asDelegate } from "../tasks/lifecycle.ts";
import { type Balance, balanceOf } from "./balance.ts";
import { count, countersOf, earlierReport, rememberReport } from "./counters.ts";
import { overdrawn } from "./rules.ts";

/** Use that the hub cannot see, such as a model's tokens. It has already happened, so it counts even past a limit. */

/** @limit Budgets: An agent may report usage for {LATE_REPORT_MS} after its delegation has ended. */
const LATE_REPORT_MS = 5 * 60_000;

interface Report {
  /** A repeat with the same id counts once. */
  id?: string;
  usage: Budget;
}

async function whyNoReport(batch: Batch, delegation: Delegation): Promise<Problem | undefined> {
  const { id, status, endedAt, expiresAt } = delegation;
  if (await wasWithheld(batch, delegation))
    return new Problem("conflict", "parent_ended", `the delegation ${id} was not approved, so it has used nothing`);
  if (batch.now <= Math.min(endedAt ?? Infinity, expiresAt) + LATE_REPORT_MS) return undefined;
  const reason = `the delegation ${id} has been ${status} for over ${LATE_REPORT_MS / 60_000} minutes; report usage before the task ends`;
  return new Problem("conflict", "parent_ended", reason);
}

async function record(batch: Batch, delegation: Delegation, { id, usage }: Report): Promise<Problem | undefined> {
  const amounts = amountsIn(usage);
  const earlier = id === undefined ? undefined : await earlierReport(batch, delegation.id, id);
  if (earlier)
    return isDeepStrictEqual(earlier, amounts)
      ? undefined
      : new Problem("conflict", "report_changed", `the report ${id} had other amounts; give each report its own id`);
  const refusal = await whyNoReport(batch, delegation);
  if (refusal) return refusal;
  // Revoking must stop an agent from using up what others have for later work.
  const counters = (await countersOf(batch, delegation, batch.now)).filter(
    ({ kind, holder }) => delegation.status !== "revoked" || kind !== "period" || holder === delegation.to,
  );
  count(batch, counters, amounts, "reported");
  if (id !== undefined) rememberReport(batch, delegation.id, id, amounts, delegation.expiresAt + LATE_REPORT_MS);
  const data = { usage, report: id };
  await append(batch, { type: "usage.reported", source: "reported", actor: delegation.to, ...under(delegation), data });
  return undefined;
}

export function reportUsage(
  store: Store,
  caller: Caller,
  id: string,
  report: Report,
): Promise<Balance & { overdrawn: boolean }> {
  const change = async (batch: Batch, delegation: Delegation) =>
    (await record(batch, delegation, report)) ?? {
      ...(await balanceOf(batch, delegation)),
      overdrawn: overdrawn(await countersOf(batch, delegation, batch.now)) !== undefined,
    };
  return asDelegate(store, caller, id, change, () => undefined);
}
