import type { Sql } from "../../platform/store/index.ts";
import { activePrincipal } from "../directory/principals.ts";
import type { Gate } from "../policy/policy.ts";

/** The one count of an approval's votes, by which it is both settled and shown. */

export interface Vote {
  by: string;
  /** The voter's groups that this approval asks for: as they are while it waits, and as they were once it is settled. */
  groups: string[];
  decision: "approve" | "deny";
  at: string;
  /** The entry that holds the comment. */
  seq: number;
  /** Why it does not count. */
  lapsed?: "disabled" | "left_group";
  /** It came when the approval could no longer be decided. */
  late?: true;
}

/** The votes as they count now: each only while its voter could still cast it. */
export async function recount(sql: Sql, { gates, votes }: { gates: Gate[]; votes: Vote[] }): Promise<Vote[]> {
  // With no gate, the one vote settles the approval at once.
  if (gates.length === 0) return votes;
  const asked = [...new Set(gates.map(({ group }) => group))];
  const counted: Vote[] = [];
  for (const vote of votes) {
    const voter = await activePrincipal(sql, vote.by);
    const groups = asked.filter((group) => voter?.kind === "user" && voter.groups.includes(group));
    counted.push({ ...vote, groups, lapsed: groups.length > 0 ? undefined : voter ? "left_group" : "disabled" });
  }
  return counted;
}

export const approvalsAt = ({ group }: Gate, counted: Vote[]): number =>
  counted.filter(({ decision, groups }) => decision === "approve" && groups.includes(group)).length;

export const meetsQuorum = (gates: Gate[], counted: Vote[]): boolean =>
  gates.every((gate) => approvalsAt(gate, counted) >= gate.quorum);
