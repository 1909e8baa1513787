import type { Sql } from "../../platform/store/index.ts";
import { type Delegation, delegationFrom } from "./delegations.ts";
import { dependentsOf } from "./end.ts";
import { candidatesOf, endingBy, type Revocation } from "./revocations.ts";

/** What a change would end, worked out by the rules that will end it. Nothing is written. */

/** @limit Delegations and policies: A preview of what a change would end lists at most {MAX_FORESEEN} delegations. */
const MAX_FORESEEN = 100;

export interface Foreseen {
  items: Delegation[];
  /** More would end than are listed. */
  more: boolean;
}

/** The delegations that a revocation would end by itself, without those below them. */
export async function coveredBy(sql: Sql, revocation: Revocation): Promise<Delegation[]> {
  const rows = (await sql.all(candidatesOf(revocation).selectAll())).sort((a, b) => a.seq - b.seq);
  return rows.filter((row) => endingBy(revocation, row)).map((row) => delegationFrom(row, Date.now()));
}

/** These delegations and all that would end with them, oldest first. */
export async function foreseeEndings(sql: Sql, tops: Delegation[]): Promise<Foreseen> {
  const found = new Map<string, Delegation>();
  for (const top of tops) {
    if (found.size > MAX_FORESEEN) break;
    if (found.has(top.id)) continue;
    for (const delegation of await dependentsOf(sql, top))
      if (delegation.status !== "expired") found.set(delegation.id, delegation);
  }
  const items = [...found.values()].sort((a, b) => a.seq - b.seq);
  return { items: items.slice(0, MAX_FORESEEN), more: items.length > MAX_FORESEEN };
}
