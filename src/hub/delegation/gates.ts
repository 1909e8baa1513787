import { digest } from "../../authority/claims.ts";
import type { Batch } from "../store/index.ts";
import { type Approval, approvalOfRequest, collect, MAX_CONTENT_LENGTH } from "./approvals.ts";
import type { Wait } from "./ask.ts";
import { type Delegation, findDelegation } from "./delegations.ts";
import { type Denial, deny } from "./rules.ts";

/** A caller of the token endpoint waits at a gate by making the same request again. */

export const requestDigest = (...parts: unknown[]): string => digest(JSON.stringify(parts));

export function approvalRefused({ status, reason }: Approval): Denial {
  return deny(status === "denied" ? "approval_denied" : "approval_expired", `not approved: ${reason}`);
}

export function tooMuchToShow(content: unknown): Denial | undefined {
  if (JSON.stringify(content ?? null).length <= MAX_CONTENT_LENGTH) return undefined;
  return deny(
    "content_too_large",
    `this needs approval, and an approver is shown at most ${MAX_CONTENT_LENGTH} characters`,
  );
}

/** How an earlier asking of the same request stands. A refusal is told once, and the next request is asked about anew. */
export async function earlierAsking(
  batch: Batch,
  request: string,
): Promise<Wait | Denial | { outcome: "approved"; approval: Approval; delegation: Delegation } | undefined> {
  const approval = await approvalOfRequest(batch, request);
  if (!approval) return undefined;
  const delegation = (await findDelegation(batch, approval.delegation_id)) as Delegation;
  if (approval.status === "pending") return { outcome: "wait", delegation, approval };
  if (approval.status === "approved") return { outcome: "approved", delegation, approval };
  await collect(batch, approval);
  return approvalRefused(approval);
}
