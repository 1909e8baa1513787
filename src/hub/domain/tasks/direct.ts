import { z } from "zod";
import { MAX_REPORTED_TEXT } from "../../../a2a/abridge.ts";
import { ownLease } from "../../platform/cluster/lease.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { text } from "../../platform/config/fields.ts";
import { hasEntry } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import type { Batch, Store } from "../../platform/store/index.ts";
import { enforce } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { endAbandoned } from "../approvals/abandoned.ts";
import { type Delegation, extendLeases, findDelegation, lapsed, setTask } from "../delegation/delegations.ts";
import type { Uses } from "../services.ts";
import { textTypeOf } from "./entry-content.ts";
import { asDelegate, endTask, isDirect, recordStep, reportedBy } from "./lifecycle.ts";
import { OUTCOME_UNKNOWN } from "./tasks.ts";

/** In a direct call the hub does not see the task, so the agent tells it. */

export const leaseSeconds = z
  .int()
  .min(1)
  .max(3_600)
  .describe("In seconds. The task fails unless its lease is renewed.");

export const taskReport = z.discriminatedUnion("event", [
  z.strictObject({
    event: z.literal("started"),
    task: text(128).min(1),
    skill: text(128).optional(),
    lease: leaseSeconds.optional(),
  }),
  z.strictObject({ event: z.literal("progress"), task: text(128), text: z.string().max(MAX_REPORTED_TEXT) }),
  z.strictObject({
    event: z.literal("ended"),
    task: text(128),
    state: z.enum(["completed", "failed", "canceled", "rejected"]),
    text: z.string().max(MAX_REPORTED_TEXT).optional(),
    artifacts: z.array(z.unknown()).optional(),
    artifactCount: z.int().min(1).optional().describe("How many artifacts there are, if `artifacts` lacks some"),
  }),
]);

/**
 * Records what the delegate says of its task, and gives the delegation as it then stands.
 * @throws Problem if the report is refused.
 */
export function reportTask(store: Store, caller: Caller, id: string, report: TaskReport): Promise<Delegation> {
  async function record(batch: Batch, delegation: Delegation): Promise<Delegation> {
    await recordReport(batch, delegation, report);
    return (await findDelegation(batch, id)) as Delegation;
  }
  return asDelegate(store, caller, id, record, (delegation) => whyNotReportable(delegation, report));
}

type TaskReport = z.output<typeof taskReport>;

function whyNotReportable(delegation: Delegation, { event, task }: TaskReport): Problem | undefined {
  const { status } = delegation;
  const refuse = (rule: string, reason: string): Problem =>
    new Problem("conflict", status === "active" ? rule : "parent_ended", reason);
  if (!isDirect(delegation))
    return refuse("not_direct", "the hub itself keeps the record of a task that came through the gateway");
  // A delegation opens one task. The hub remembers which, so the rule holds across an agent's replicas and restarts.
  if (delegation.task !== null && delegation.task !== task)
    return refuse("replayed", "this delegation has already opened a task");
  if (event !== "ended" && status !== "active")
    return refuse("parent_ended", `the delegation has ended: it is ${status}`);
  if (event !== "started" && delegation.task === null)
    return refuse("not_started", "report that the task has started first");
  return undefined;
}

export async function recordReport(batch: Batch, delegation: Delegation, report: TaskReport): Promise<void> {
  const [{ task }, witness] = [report, reportedBy(delegation)];
  if (report.event === "started") {
    if (delegation.task !== null) return;
    await setTask(batch, delegation, task, report.lease ? report.lease * 1000 : null);
    await recordStep(batch, delegation, "started", { ...witness, data: { task, skill: report.skill ?? null } });
  } else if (report.event === "progress") {
    const content = { text: report.text, textType: await textTypeOf(batch, delegation) };
    await recordStep(batch, delegation, "progress", { ...witness, data: { task }, content });
  } else if (!(await hasEnded(batch, delegation))) {
    const { state, text, artifacts, artifactCount } = report;
    const textType = await textTypeOf(batch, delegation);
    // A late report must not bring words back to a tree that was erased.
    const content = delegation.intentDigest === "" ? null : { text, artifacts, artifactCount, textType };
    await endTask(batch, delegation, witness, { task, state, content, closedBy: delegation.to });
  }
}

/** The end may be reported after the delegation has ended, since that is often why the task did; but only once. */
async function hasEnded(batch: Batch, { id, room, seq, status }: Delegation): Promise<boolean> {
  if (status === "active") return false;
  return hasEntry(batch, { room, delegation: id, type: "task.ended", after: seq });
}

/** The hub cannot see the task of a direct call, so its agent keeps saying that it runs. A process that dies stops saying so. */

const SWEEP = { everyMs: 500, size: 200 };
/** No lease can be renewed during an outage of the hub. Agents try each second, and get this long after it. */
const GRACE_MS = 8_000;
/** A longer time between two sweeps is an outage. */
const BREAK_MS = 2_500;

export const leaseRenewal = z.strictObject({ delegations: z.array(text(64)).max(1_000), lease: leaseSeconds });

export function renewLeases(
  store: Store,
  caller: Caller,
  { delegations, lease }: z.output<typeof leaseRenewal>,
): Promise<string[]> {
  enforce(caller, "hub.renewLeases");
  if (delegations.length === 0) return Promise.resolve([]);
  return store.write((batch) => extendLeases(batch, caller.principal.id, delegations, lease * 1000));
}

export async function failLapsed(batch: Batch): Promise<void> {
  for (const delegation of await lapsed(batch, SWEEP.size)) {
    const { to, task } = delegation;
    // Until there is a task, the lease is that of a caller who waits at a gate.
    if (task === null) {
      await endAbandoned(batch, (await findDelegation(batch, delegation.id)) as Delegation);
      continue;
    }
    const cause = `${to} stopped renewing the task's lease`;
    const content = { text: OUTCOME_UNKNOWN + cause };
    await endTask(batch, delegation, { target: to }, { task, state: "failed", outcome: "unknown", content, cause });
  }
}

/** Fails each task whose lease has run out, once this node has been able to take renewals for a while. */
export function lapseJob({ store, node, lease }: Uses<"store" | "node" | "lease">): Job {
  let unbrokenSince = 0;
  let lastSweep = 0;
  let term = 0;
  async function run(): Promise<void> {
    const now = performance.now();
    const writes = lease.isHeld && lease.fault === undefined && store.diskFull() === undefined;
    if (!writes || term !== lease.term || now - lastSweep > BREAK_MS) unbrokenSince = now;
    [lastSweep, term] = [now, lease.term];
    if (now - unbrokenSince < GRACE_MS || (await lapsed(store, 1)).length === 0) return;
    // The outage may have begun since.
    await store.write(async (batch) => {
      const unbroken = (await batch.one(ownLease(node))) && term === lease.term && performance.now() - now <= BREAK_MS;
      if (unbroken) await failLapsed(batch);
    });
  }
  return { topic: "task leases", everyMs: SWEEP.everyMs, run };
}
