import type { Config } from "../config.ts";
import { Problem } from "../problem.ts";
import type { Batch } from "../store/index.ts";
import { type Approval, askApproval, tooManyPending } from "./approvals.ts";
import type { Delegation } from "./delegations.ts";
import { policiesInForce } from "./policy/in-force.ts";

/** An agent asks, in mid-task, that a group approve what it is about to do. */
export async function askForAction(
  batch: Batch,
  config: Config,
  delegation: Delegation,
  { action, group, quorum, content }: { action: string; group: string; quorum: number; content: unknown },
): Promise<Approval | Problem> {
  const refusal = await tooManyPending(batch, delegation);
  if (refusal) return new Problem(409, refusal.rule, refusal.reason);
  // Policies see both kinds of approval under one name, and the agent chooses this one's quorum.
  const set = await policiesInForce(batch);
  if ("faults" in set || set.policies.some((policy) => policy.gate && policy.id === action))
    return new Problem(409, "reserved_action", `${action} is the id of a gate; give the action another name`);
  const { to, scope } = delegation;
  return askApproval(batch, config, {
    kind: "action",
    delegation,
    requester: to,
    target: to,
    scope,
    gates: [{ policy: action, group, quorum }],
    content: { action, content },
  });
}
