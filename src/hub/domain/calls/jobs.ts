import { setTimeout as sleep } from "node:timers/promises";
import { ORPHANS } from "../../platform/cluster/lease.ts";
import type { Job } from "../../platform/cluster/scheduler.ts";
import { Problem } from "../../platform/problem.ts";
import { whyLoginCutOff } from "../credentials/token-status.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { ENDINGS } from "../delegation/end.ts";
import { parentEnded, unknownResource } from "../delegation/rules.ts";
import { activePrincipal } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { countOpenCalls, isOpen, openCalls, recordCallEnd } from "./record.ts";

/** Every task ends a delegation, so a busy hub looks at many endings at a time. */
const GATHER_MS = 20;

/** Stops each call whose delegation or login has ended, or whose resource has been disabled. */
async function stopEnded(services: Uses<"store" | "keys" | "calls">): Promise<void> {
  const { store, calls } = services;
  const refusals = new Map<string, Problem | undefined>();
  for (const { delegation, resource, claims, stop } of [...calls.values()]) {
    if (delegation === undefined) continue;
    const key = `${delegation} ${resource}`;
    if (!refusals.has(key)) {
      const ended =
        parentEnded(await findDelegation(store, delegation)) ??
        ((await activePrincipal(store, resource)) ? undefined : unknownResource(resource));
      refusals.set(key, ended && new Problem("forbidden", ended.rule, ended.reason));
    }
    const refusal = refusals.get(key);
    const cutOff = refusal ? undefined : await whyLoginCutOff(services, claims);
    if (refusal || cutOff) stop.abort(refusal ?? new Problem("forbidden", "invalid_token", cutOff as string));
  }
  await sleep(GATHER_MS);
}

/** @limit Delegations and policies: A stop is answered once every call in flight has ended, or after {SETTLE_MS}. */
const SETTLE_MS = 5_000;

/** A call that was allowed just before a stop may not have left yet. Waits for those, and gives how many are still open. */
export async function settleCalls({ store, closing }: Uses<"store" | "closing">): Promise<number> {
  for (const until = performance.now() + SETTLE_MS; ; await sleep(GATHER_MS)) {
    const open = await countOpenCalls(store);
    if (open === 0 || closing.aborted || performance.now() >= until) return open;
  }
}

/** A call whose node died, or whose outcome could not be stored, may have run. It is never made again. */
async function recordLost({ store, node, lease, calls }: Uses<"store" | "node" | "lease" | "calls">): Promise<void> {
  const lost = (await openCalls(store, node, lease.mayTakeOver)).filter(({ id }) => !calls.has(id));
  const ending = { outcome: "unknown", text: "the hub stopped before the resource's answer was on record" } as const;
  await Promise.all(
    lost.map((call) =>
      store.write(async (batch) => {
        if (!(await isOpen(batch, call.id))) return;
        await recordCallEnd(batch, (await findDelegation(batch, call.delegation_id)) as Delegation, call, ending);
      }),
    ),
  );
}

export const callJobs = (services: Uses<"store" | "keys" | "node" | "lease" | "calls">): Job[] => [
  { topic: "calls", alsoOn: ENDINGS, everyMs: 1_000, run: () => stopEnded(services) },
  { topic: "lost calls", alsoOn: ORPHANS, everyMs: 2_000, run: () => recordLost(services) },
];
