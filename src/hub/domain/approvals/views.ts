import { query, type Sql, table } from "../../platform/store/index.ts";

/** What other folders may read of approvals within a query of their own. */
export const approvalStates = query
  .selectFrom("approvals")
  .select(["id", "room_id", "delegation_id", "kind", "target", "gates", "status", "granted_id", "settled_at"])
  .select("changed_seq")
  .as("approvals");

/** For `listWaiting`, which narrows them to what a caller may see. A request for an account is listed to its user alone. */
export const approvalRowsFor = (viewer: string) =>
  query
    .selectFrom("approvals")
    .selectAll()
    .where((where) => where.or([where("user_id", "is", null), where("user_id", "=", viewer)]));
export const pendingApprovalSeqs = query.selectFrom("approvals").select("seq").where("settled_at", "is", null);

export const grantingApproval = table("approvals", { key: ["id"] }).by(["granted_id"], { select: ["delegation_id"] });

/** The delegations that step-ups have granted to any of these. */
export async function grantsUnderAny(sql: Sql, delegations: string[]): Promise<string[]> {
  const granting = query.selectFrom("approvals").select("granted_id").where("granted_id", "is not", null);
  const rows = await sql.all(granting.where("delegation_id", "in", delegations));
  return rows.map(({ granted_id }) => granted_id as string);
}

/** The direct handoffs that were approved, and whose callers have not come back for the token. Nothing runs under one. */
export const uncollectedHandoffs = query
  .selectFrom("approvals")
  .select("delegation_id")
  .where("request_digest", "is not", null)
  .where("kind", "=", "handoff")
  .where("status", "=", "approved");
