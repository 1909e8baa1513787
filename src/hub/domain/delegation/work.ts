import { query, type Sql } from "../../platform/store/index.ts";
import { approvalStates, uncollectedHandoffs } from "../approvals/views.ts";

/**
 * A piece of a user's work is a first handoff, or a handoff by an agent that they consented to. The consent itself is
 * a delegation too, and counts as work only while it has a task or waits for an approval.
 */

export interface WorkFilter {
  user: string;
  /** The delegations of the user's grants to agents. */
  consents: string[];
}

const live = () => query.selectFrom("delegations").where("ended_seq", "is", null).where("expires_at", ">", Date.now());

const underApproval = query.selectFrom(approvalStates).select("delegation_id").where("settled_at", "is", null);

/** The pieces that have yet to end. */
export function piecesOfWork({ user, consents }: WorkFilter) {
  // PostgreSQL takes no empty list.
  const ids = ["", ...consents];
  return live()
    .where((where) => where.or([where.and({ from_id: user, parent_id: null }), where("parent_id", "in", ids)]))
    .where((where) =>
      where.or([where("id", "not in", ids), where("task_id", "is not", null), where("id", "in", underApproval)]),
    );
}

/** How many pieces would end with a grant, whose `consent` is null if it is a program's login. */
export async function countWorkUnder(sql: Sql, user: string, grant: string, consent: string | null): Promise<number> {
  const pieces = piecesOfWork({ user, consents: consent === null ? [] : [consent] });
  const own = pieces.where((where) => where.or({ credential_id: grant, root_id: consent ?? "" }));
  return Number((await sql.one(own.select(({ fn }) => fn.countAll().as("count"))))?.count);
}

/** The delegations in these rooms that wait for an approval, and all above them. */
export async function awaitingApproval(sql: Sql, rooms: string[]): Promise<Set<string>> {
  if (rooms.length === 0) return new Set();
  const rows = await sql.all(
    live()
      .select(["id", "path"])
      .where("id", "in", underApproval.where("room_id", "in", rooms)),
  );
  return new Set(rows.flatMap(({ id, path }) => `${path}${id}`.split("/")));
}

/** The delegations in these rooms that are approved, and that their callers have yet to take up. */
export async function awaitingCaller(sql: Sql, rooms: string[]): Promise<Set<string>> {
  if (rooms.length === 0) return new Set();
  return new Set((await sql.all(uncollectedHandoffs.where("room_id", "in", rooms))).map((row) => row.delegation_id));
}
