import type { Sql } from "../../platform/store/index.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import type { User } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { findQuestion } from "../rooms/questions.ts";
import { memberSince } from "../rooms/rooms.ts";
import { type Approval, findApproval } from "./approvals.ts";
import { type Destination, isPersonal, serves } from "./destinations.ts";

/** An approval or a question that waits for people, and who is to hear of it. */
export interface Waiting {
  id: string;
  /** The entry that asked. */
  seq: number;
  delegation: Delegation;
  /** Without it, this is a question. */
  approval?: Approval;
  /** The groups of its gates, in order. With none, it is for one person alone. */
  groups: string[];
  /** That person, unless they are disabled. */
  person?: User;
  /** It is a question for someone who cannot read it until they are added to the room. */
  early?: boolean;
}

export async function activeUser(sql: Sql, id: string): Promise<User | undefined> {
  const principal = await activePrincipal(sql, id);
  return principal?.kind === "user" ? principal : undefined;
}

/** Undefined once it is settled, or past settling. */
export async function findWaiting(sql: Sql, id: string): Promise<Waiting | undefined> {
  const approval = await findApproval(sql, id);
  const question = approval ? undefined : await findQuestion(sql, id);
  const open = approval ? approval.status === "pending" && approval.deadline > Date.now() : question?.status === "open";
  const row = approval ?? question;
  if (!row || !open) return undefined;
  const delegation = (await findDelegation(sql, row.delegation_id)) as Delegation;
  const groups = approval?.gates.map(({ group }) => group) ?? [];
  const waiting = { id, seq: row.seq, delegation, approval, groups };
  if (groups.length > 0) return waiting;
  const person = await activeUser(sql, question?.to_id ?? (delegation.chain[0] as string));
  if (!person || delegation.chain.includes(person.id)) return { ...waiting, person };
  return { ...waiting, person, early: ((await memberSince(sql, delegation.room, person)) ?? Infinity) > row.seq };
}

/** Whether a destination that many read is to hear of it. */
export function concerns({ approval, groups, person }: Waiting, destination: Destination): boolean {
  if (destination.allApprovals) return approval !== undefined;
  if (isPersonal(destination)) return false;
  return groups.length > 0 ? serves(destination, groups) : person !== undefined && serves(destination, person.groups);
}

/** Whether this user is to get a message of their own from a destination: only if they can settle it. */
export function concernsUser(
  waiting: Waiting,
  destination: Destination,
  { id, email, disabled, groups }: User,
): boolean {
  if (!isPersonal(destination) || email === undefined || disabled) return false;
  if (waiting.groups.length === 0) return waiting.person?.id === id && serves(destination, groups);
  if (waiting.delegation.chain.includes(id) || waiting.approval?.votes.some(({ by }) => by === id)) return false;
  return waiting.groups.some((group) => groups.includes(group) && serves(destination, [group]));
}
