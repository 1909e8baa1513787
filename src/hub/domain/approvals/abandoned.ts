import type { Batch } from "../../platform/store/index.ts";
import { type Delegation, dropLease } from "../delegation/delegations.ts";
import { endDelegation } from "../delegation/end.ts";
import { type Approval, findApproval, handoffApprovalsIn, markSettled } from "./approvals.ts";

/**
 * A direct handoff runs only if its caller collects the token. This ends one whose caller has stopped asking for it, and
 * withdraws its approval even if that was given, so that no approver believes that the work ran.
 */
export async function endAbandoned(batch: Batch, delegation: Delegation): Promise<void> {
  const { id, room, from, status } = delegation;
  await dropLease(batch, delegation);
  if (status !== "pending" && status !== "active") return;
  const cause = `the program that asked for ${from} stopped waiting, so nothing ran`;
  const asked = (await handoffApprovalsIn(batch, room)).find(({ delegation_id }) => delegation_id === id);
  const approval = asked && ((await findApproval(batch, asked.id)) as Approval);
  if (approval) {
    const reason = approval.status === "approved" ? `it was ${approval.reason}, but ${cause}` : cause;
    await markSettled(batch, approval, delegation, "withdrawn", reason);
  }
  await endDelegation(batch, delegation, { status: "closed", cause });
}
