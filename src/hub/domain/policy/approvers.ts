import { Problem } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import type { User } from "../directory/principal.ts";
import { listPrincipals } from "../directory/principals.ts";
import { mentionsIn } from "./conditions.ts";
import { policiesInForce } from "./in-force.ts";
import type { Gate, Parsed } from "./policy.ts";

/** Who can approve what: each group's members, beside the policies in force that ask the group. */

export interface ApprovalRule {
  policy: string;
  quorum: number;
  logOnly: boolean;
  /** What the policy's head names. An empty list leaves it open. */
  actions: string[];
  targets: string[];
  /** It holds only the requests that meet its conditions, or that come from certain principals. */
  conditional: boolean;
  text: string;
}

export interface Group {
  id: string;
  members: User[];
  rules: ApprovalRule[];
}

function ruleOf({ policy, json }: Parsed, { quorum }: Gate): ApprovalRule {
  const named = (head: unknown): string[] => mentionsIn([head]).map(({ name }) => name);
  return {
    policy: policy.id,
    quorum,
    logOnly: policy.logOnly ?? false,
    actions: named(json.action),
    targets: named(json.resource),
    conditional: json.conditions.length > 0 || json.principal.op !== "All",
    text: policy.text,
  };
}

/** Every group that has a member, that a policy asks for approval, or that is among `alsoNamed`. */
export async function listGroups(sql: Sql, alsoNamed: string[]): Promise<Group[]> {
  const set = await policiesInForce(sql);
  if ("faults" in set) throw new Problem("unavailable", "policy_error", set.faults.join("\n"));
  const groups = new Map<string, Group>();
  function group(id: string): Group {
    if (!groups.has(id)) groups.set(id, { id, members: [], rules: [] });
    return groups.get(id) as Group;
  }
  for (const id of alsoNamed) group(id);
  for (const user of await listPrincipals(sql, "user"))
    for (const id of new Set(user.groups)) group(id).members.push(user);
  for (const parsed of set.parsed) {
    const { gate } = parsed.policy;
    if (gate) group(gate.group).rules.push(ruleOf(parsed, gate));
  }
  return [...groups.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
}
