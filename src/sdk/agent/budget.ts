import { randomUUID } from "node:crypto";
import { budgetText } from "../../authority/budget-text.ts";
import { isTransient } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilAnswered } from "../polling.ts";
import { askAndWait } from "./room.ts";
import type { Run } from "./run.ts";

/** Amounts by unit. Give one as text, such as "0.10", to keep all of its digits. */
export type Usage = Record<string, number | string>;

export interface Balance {
  /** For each unit that is limited for this request: the limit, and what this task and those below it have spent. */
  budget: Record<string, { limit: number; spent: number; reported?: number }>;
  /** What the task can still spend. A unit that is missing has no limit. */
  budgetLeft: Record<string, number>;
}

/** @limit Library and CLI: While the hub is away, a report of usage is sent again for {REPORT_RETRY_MS}. */
const REPORT_RETRY_MS = 60_000;

export async function readBalance(link: HubLink, delegation: string): Promise<Balance> {
  const { budget, budgetLeft } = await link.api<Balance>("GET", `delegations/${delegation}`);
  return { budget, budgetLeft };
}

/** Under the agent's own login and without the task's signal, so that what a cancelled task has used still counts. */
export async function reportUsage(
  link: HubLink,
  delegation: string,
  usage: Usage,
  id: string = randomUUID(),
): Promise<Balance & { overdrawn: boolean }> {
  const [report, until] = [{ id, usage: { ...usage } }, Date.now() + REPORT_RETRY_MS];
  return untilAnswered(
    () => link.api("POST", `delegations/${delegation}/usage`, report),
    undefined,
    (error) => isTransient(error) && Date.now() < until,
  );
}

export async function requestBudget(link: HubLink, run: Run, budget: Usage, reason: string): Promise<Balance> {
  const wanted = budgetText(budget);
  const words = {
    waiting: `waiting for ${run.assignment.access.chain[0]} to allow ${wanted} more`,
    refused: `${wanted} more was not granted`,
  };
  await askAndWait(link, run, { kind: "budget", name: wanted, body: { budget, reason }, words });
  return untilAnswered(() => readBalance(link, run.assignment.access.delegation), run.signal, isTransient);
}
