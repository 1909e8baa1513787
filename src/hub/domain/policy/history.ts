import type { Finder, Loading } from "../../platform/store/index.ts";
import { approvedIn } from "../approvals/approvals.ts";
import { completedIn, type Delegation, findDelegation, rootOf } from "../delegation/delegations.ts";
import { policiesLastSeen } from "./in-force.ts";
import type { Entity } from "./observe.ts";
import type { Gate } from "./policy.ts";

/** What has been completed and approved in a room, by the hub's records. */
type History = {
  completed: string[];
  approved: { by: string; agent: string; action: string }[];
};

export const NO_HISTORY: History = { completed: [], approved: [] };

async function recordsIn(rows: Finder, room: string) {
  const [done, approvals] = await Promise.all([completedIn(rows, room), approvedIn(rows, room)]);
  const under = (await Promise.all(approvals.map((one) => findDelegation(rows, one.delegation_id)))) as Delegation[];
  return { done, approvals, under };
}

/** Loads a room's history unless no policy would read it. Where the target is not known yet, it may be any. */
export async function loadHistory(rows: Loading, room: string, target?: Entity["uid"]): Promise<unknown> {
  const set = await policiesLastSeen(rows);
  return (!set || (!("faults" in set) && set.readsHistory(target))) && recordsIn(rows, room);
}

/** Only work under the same root principal counts, so naming a room gains nobody what was done for someone else. */
export async function historyIn(
  rows: Finder,
  room: string,
  rootPrincipal: string,
  tree: string | undefined,
): Promise<{ room: History; tree: History }> {
  const { done, approvals, under } = await recordsIn(rows, room);
  const history = (counts: (root: string, principal: string | undefined) => boolean): History => ({
    completed: [
      ...new Set(
        done
          .filter(({ root_id, chain }) => counts(root_id, JSON.parse(chain)[0]))
          .flatMap(({ to_id, sole_skill }) => (sole_skill ? [to_id, `${to_id}:${sole_skill}`] : [to_id])),
      ),
    ],
    approved: approvals
      .filter((_, at) => counts(rootOf(under[at] as Delegation), under[at]?.chain[0]))
      .flatMap(({ gates, target }) =>
        (JSON.parse(gates) as Gate[]).map(({ group, policy }) => ({ by: group, agent: target, action: policy })),
      ),
  });
  return { room: history((_, principal) => principal === rootPrincipal), tree: history((root) => root === tree) };
}
