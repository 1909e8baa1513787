import type { Batch, Sql } from "../../platform/store/index.ts";
import type { Credential } from "../access/caller.ts";
import { markSettled, pendingApprovals } from "../approvals/approvals.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { revoke } from "../delegation/end.ts";
import { removePushConfigsSetWith } from "../tasks/push-configs.ts";
import { withdrawMessagesSentWith } from "../tasks/withdrawn.ts";
import { liveApiKey } from "./api-keys.ts";
import { findGrant } from "./find-grant.ts";

/** Work ends with the grant or the issued API key that it was started with. */

/** When work under a credential must end, or undefined if the credential already has. Rotating a key ends no work. */
export async function credentialEnd(sql: Sql, { type, id }: Credential): Promise<number | undefined> {
  if (type === "key") return (await liveApiKey(sql, id)) && Infinity;
  return (await findGrant(sql, id))?.ends_at;
}

/** Revokes the trees that a credential opened, withdraws its messages that are yet to be sent, and drops its webhooks. */
export async function endWorkStartedWith(batch: Batch, id: string, cause: string, actor?: string): Promise<void> {
  await revoke(batch, { of: "credential", id, cause, actor });
  for (const approval of await pendingApprovals(batch, { credential: id })) {
    const delegation = (await findDelegation(batch, approval.delegation_id)) as Delegation;
    await markSettled(batch, approval, delegation, "withdrawn", cause);
  }
  await withdrawMessagesSentWith(batch, id);
  await removePushConfigsSetWith(batch, id);
}
