import { digestOf } from "../domain/policy/compile.ts";
import { readPolicyFiles } from "../domain/policy/files.ts";
import { readPolicies } from "../domain/policy/in-force.ts";
import type { Uses } from "../domain/services.ts";
import type { Job } from "../platform/cluster/scheduler.ts";
import { reload } from "./reload.ts";

/** Differs whenever the folder does, also in why it cannot be read. */
function stateOf(folder: string | undefined): string {
  try {
    return digestOf(readPolicyFiles(folder));
  } catch (error) {
    return (error as Error).message;
  }
}

/**
 * Follows a folder that something else keeps current at every node, as Kubernetes does a ConfigMap. A change that this
 * node sees is an edit, and is put in force. What it finds at its start may be a copy that is about to be replaced, so
 * that removes nothing until it has lasted for `settle`.
 */
export function policyWatchJobs(context: Uses<"store" | "config" | "keys" | "log">): Job[] {
  const { watchPolicies } = context.config;
  if (!watchPolicies) return [];
  const settledAt = performance.now() + watchPolicies.settle;
  const atStart = stateOf(context.config.policies);
  let seen = atStart;
  let applied: string | undefined;
  let refused = false;

  /** The cause may lie outside the files, as with a name that is registered later. Looking again journals nothing. */
  const isNowAcceptable = async (): Promise<boolean> =>
    refused && !("faults" in (await readPolicies(context.store, context.config, false)));

  async function run(): Promise<void> {
    const before = seen;
    // A reload may have named another folder.
    seen = stateOf(context.config.policies);
    // A folder that is being written may lack a file, so it must read the same twice.
    if (seen !== before) return;
    if (seen === applied && !(await isNowAcceptable())) return;
    if (applied === undefined && seen === atStart && performance.now() < settledAt) return;
    const outcome = await reload(context, undefined);
    applied = seen;
    refused = "faults" in outcome;
    if ("faults" in outcome)
      context.log.error({ faults: outcome.faults }, "the policy folder is refused, and the old policies stay in force");
  }
  return [{ topic: "policy folder", everyMs: watchPolicies.interval, run }];
}
