import { ADMIN, APPROVE, AUDIT, type Power } from "../../../authority/powers.ts";
import { Problem } from "../../platform/problem.ts";
import { isAdmin } from "../directory/principal.ts";
import { actsAsAdmin, type Caller, coversScope, hasPower, holdsAll, isNarrowed, ownerOf } from "./caller.ts";

/**
 * The one authorization: whether a caller may do something to an object. It is pure. An endpoint loads the facts about
 * the object and asks here, so the answer is the same over A2A, MCP and the API. New work is for the decision to allow.
 */

export interface DelegationFacts {
  id: string;
  /** The entry that opened it. */
  seq: number;
  ancestors: string[];
  from: string;
  to: string;
  chain: string[];
  scope: string[];
  status: string;
}

/** How the caller stands in a room. Each number is the first entry that may be read. */
export interface RoomFacts {
  id: string;
  /** As someone who opened the room or was added to it, in person or through a group. */
  member?: number;
  /** As a delegate: of the held token's delegation or, for a login token, of all the agent's live ones in the room. */
  delegate?: number;
  /** How far back the people can read whom those delegations are for. */
  horizon?: number;
  /** For a narrowed login: every scope of the work in the room, and of the token that opened it empty. */
  scope?: string[];
}

/** Something that was put on a room's record under a delegation. */
export interface InRoom {
  room: RoomFacts;
  delegation: DelegationFacts;
  /** For a narrowed login: the scope of the first handoff of the delegation's tree. */
  rootScope?: string[];
  /** The entry that made it. */
  seq: number;
  /** The delegation's handoff was never approved, so its delegate does not know of it. */
  withheld?: boolean;
}

export interface QuestionFacts {
  delegation: DelegationFacts;
  to: string;
  /** It was put to a named person. */
  personal: boolean;
}

export interface ApprovalFacts {
  delegation: DelegationFacts;
  /** If it is a step-up: the scope that it asks the root user for, or in which it asks to spend more. */
  stepUp?: string[];
  /** It asks the root user to connect an account. */
  account?: boolean;
  /** If it is an action that names no group, which the root user decides: the scope of the task that asks. */
  ownAction?: string[];
  groups: string[];
}

export interface ParticipantFacts {
  room: RoomFacts;
  id: string;
  openedBy: string;
  /** The first entry that they may read as a member. */
  member?: number;
  /** The live delegations in the room that they are in the chain of. Removing them ends these. */
  delegations: DelegationFacts[];
}

/** A task at the gateway. */
export interface TaskFacts {
  owner: string;
  delegation: DelegationFacts;
}

export interface Refusal {
  rule: string;
  reason: string;
}

type Verdict = Refusal | undefined;

const forbidden = (reason: string): Refusal => ({ rule: "forbidden", reason });

/** The one answer both for what does not exist and for what the caller may not see. */
const hidden = (noun: string): Refusal => ({
  rule: "not_found",
  reason: `there is no such ${noun}, or you may not see it`,
});

const isPerson = ({ principal }: Caller): boolean => principal.kind === "user";
const isLogin = ({ claims }: Caller): boolean => claims.kind === "login";
const isLive = ({ status }: DelegationFacts): boolean => status === "active" || status === "pending";

function needsPower(caller: Caller, power: Power): Verdict {
  if (hasPower(caller, power)) return undefined;
  return {
    rule: "insufficient_scope",
    reason: `this token was not given the scope ${power}; get one that asks for it by name, or run \`legate login\` again`,
  };
}

function needsAdmin(caller: Caller): Verdict {
  return isAdmin(caller.principal)
    ? needsPower(caller, ADMIN)
    : forbidden("only members of the group admin may do this");
}

/** The groups of the config's `audit.readers`. */
interface JournalFacts {
  readers: string[];
}

const isReader = ({ principal }: Caller, { readers }: JournalFacts): boolean =>
  principal.kind === "user" && principal.groups.some((group) => readers.includes(group));

/** No other rule asks whether the caller is a reader, so being one lets them change nothing. */
function readsJournal(caller: Caller, journal: JournalFacts): Verdict {
  if (actsAsAdmin(caller)) return undefined;
  return isReader(caller, journal) || isAdmin(caller.principal)
    ? needsPower(caller, AUDIT)
    : forbidden("only members of the group admin, or of a group in audit.readers, may read the whole journal");
}

const POWERS_TO_CHANGE: Power[] = [ADMIN, APPROVE];

/** A held token reaches its own delegation and those below it. A login token, which has none, reaches any. */
function reaches({ authority: { delegation: own } }: Caller, { id, ancestors }: DelegationFacts): boolean {
  return own === undefined || own === id || ancestors.includes(own);
}

function needsScope(caller: Caller, scope: string[]): Verdict {
  if (coversScope(caller, scope)) return undefined;
  return { rule: "scope_too_wide", reason: `this needs a token that holds all of the scope ${scope.join(" ")}` };
}

/** To steer or stop work, a token must lie above it and hold all of its scope. */
function controls(caller: Caller, delegation: DelegationFacts): Verdict {
  if (!reaches(caller, delegation)) return forbidden("a held token can change only what lies below its own delegation");
  return needsScope(caller, delegation.scope);
}

/** The first entry that is open to the caller as a participant, whatever their token's scope. */
export function participatesFrom(caller: Caller, { id, member, delegate, horizon = 0 }: RoomFacts): number | undefined {
  if (caller.place && (caller.place.room !== id || delegate === undefined)) return undefined;
  if (actsAsAdmin(caller)) return 0;
  const own = Math.min(member ?? Infinity, delegate ?? Infinity);
  // An agent reads no more than the person that it works for.
  return own === Infinity ? undefined : Math.max(own, horizon);
}

/** A scope that was not loaded counts as not covered. */
const readsScope = (caller: Caller, scope: string[] | undefined): boolean =>
  !isNarrowed(caller) || (scope !== undefined && coversScope(caller, scope));

/**
 * The first entry of a room that the caller may read, or undefined for an outsider. Any entry may repeat any work in
 * the room, so a narrowed login is an outsider unless it covers all of that work.
 */
export function readableFrom(caller: Caller, room: RoomFacts): number | undefined {
  return readsScope(caller, room.scope) ? participatesFrom(caller, room) : undefined;
}

export type WorkNoun = "delegation" | "question" | "approval";

/** Whether a token's scope lets it read something under a delegation, whatever else is in the room. */
export function coversWork(
  caller: Caller,
  noun: WorkNoun,
  { delegation: { chain, scope }, rootScope }: Pick<InRoom, "delegation" | "rootScope">,
): boolean {
  const position = chain.indexOf(caller.principal.id);
  // Deciding on other people's work takes the power, and none of their scope.
  if (noun === "approval" && position < 0 && hasPower(caller, APPROVE)) return true;
  // A narrow step of a wide task tells of that task, so only the agents in its chain go by the step's own scope.
  return readsScope(caller, position > 0 ? scope : rootScope);
}

/** What lies in a room is as visible as its entry. The two parties to a delegation also learn how it ended. */
const readsInRoom =
  (noun: WorkNoun) =>
  (caller: Caller, { room, delegation, rootScope, seq, withheld }: InRoom): Verdict => {
    if (!coversWork(caller, noun, { delegation, rootScope })) return hidden(noun);
    if ((participatesFrom(caller, room) ?? Infinity) <= seq) return undefined;
    const { id } = caller.principal;
    const above = isLive(delegation) ? delegation.chain.slice(0, -1).includes(id) : id === delegation.from;
    const party = above || (id === delegation.to && !withheld);
    return party && reaches(caller, delegation) ? undefined : hidden(noun);
  };

function readsRoom(caller: Caller, room: RoomFacts): Verdict {
  return readableFrom(caller, room) === undefined ? hidden("room") : undefined;
}

function managesRoom(caller: Caller, room: RoomFacts): Verdict {
  return (
    readsRoom(caller, room) ??
    (isPerson(caller) ? needsPower(caller, ADMIN) : forbidden("only a person may add or remove a participant"))
  );
}

function revokes(caller: Caller, delegation: DelegationFacts): Verdict {
  if (actsAsAdmin(caller)) return undefined;
  if (delegation.chain.slice(0, -1).includes(caller.principal.id)) return controls(caller, delegation);
  if (isAdmin(caller.principal)) return needsAdmin(caller);
  return forbidden("only an admin, or someone above the delegate in the chain, may revoke this delegation");
}

function readsTask(caller: Caller, { owner, delegation }: { owner: string; delegation: { scope: string[] } }): Verdict {
  return owner === ownerOf(caller) && coversScope(caller, delegation.scope) ? undefined : hidden("task");
}

function changesTask(caller: Caller, task: TaskFacts): Verdict {
  return readsTask(caller, task) ?? controls(caller, task.delegation);
}

/** A question for a named person is theirs alone. Any other may be answered by its addressee, or by those above them. */
export function addresseesOf({ delegation: { chain }, to, personal }: QuestionFacts): string[] {
  return personal ? [to] : chain.slice(0, chain.indexOf(to) + 1);
}

const notAsked = ({ to }: QuestionFacts): Refusal => ({ rule: "not_asked", reason: `this question is for ${to}` });

function decides(
  caller: Caller,
  { delegation: { chain }, stepUp, account, ownAction, groups }: ApprovalFacts,
): Verdict {
  const { principal } = caller;
  if (principal.kind !== "user") return { rule: "not_a_person", reason: "only a person may decide an approval" };
  if (account)
    return principal.id === chain[0]
      ? needsPower(caller, APPROVE)
      : { rule: "not_an_approver", reason: `only ${chain[0]} can connect their account, or decline to` };
  if (stepUp) {
    if (principal.id !== chain[0])
      return { rule: "not_an_approver", reason: `only ${chain[0]} can grant from their own authority` };
    return needsScope(caller, stepUp) ?? needsPower(caller, APPROVE);
  }
  if (ownAction) {
    if (principal.id !== chain[0])
      return { rule: "not_an_approver", reason: `only ${chain[0]}, who started the work, may decide this` };
    return needsScope(caller, ownAction) ?? needsPower(caller, APPROVE);
  }
  if (chain.includes(principal.id))
    return { rule: "own_chain", reason: "you may not decide a request of your own chain" };
  if (!groups.some((group) => principal.groups.includes(group)))
    return { rule: "not_an_approver", reason: `only members of ${groups.join(" or ")} may decide this` };
  return needsPower(caller, APPROVE);
}

/** A session has all of its user's authority, so only a token that has it all, on the user's own credential, gets one. */
function whyNoLink(caller: Caller, journal: JournalFacts): string | undefined {
  const { principal, authority, session } = caller;
  if (!isPerson(caller) || !isLogin(caller)) return "only a user's login token gets a sign-in link";
  if (session !== undefined) return "a session cannot get a sign-in link, by which it would outlast itself";
  if (principal.binding) return `${principal.id} must prove a key, which a browser's session cannot`;
  if (authority.credential?.type === "grant") return "a token that was granted to a program gets no sign-in link";
  if (principal.origin === "provider") return "a token from an identity provider gets no sign-in link";
  const powers: Power[] = isReader(caller, journal) ? [...POWERS_TO_CHANGE, AUDIT] : POWERS_TO_CHANGE;
  if (!holdsAll(caller) || !powers.every((power) => hasPower(caller, power)))
    return "a token with a narrowed scope gets no sign-in link";
  return undefined;
}

function readsAccounts(caller: Caller): Verdict {
  return isPerson(caller) && isLogin(caller) ? undefined : forbidden("only a person, signed in, has accounts");
}

/** All of a user's work runs on their accounts, so changing one takes all of their authority. */
function managesAccounts(caller: Caller): Verdict {
  const narrowed = { rule: "insufficient_scope", reason: "a token with a narrowed scope cannot change your accounts" };
  return (
    readsAccounts(caller) ??
    (holdsAll(caller) ? POWERS_TO_CHANGE.map((power) => needsPower(caller, power)).find(Boolean) : narrowed)
  );
}

/** A total mixes work of every scope and room, so it takes all of its user's authority. With no user, it is everyone's. */
function readsUsage(caller: Caller, { user }: { user: string | undefined }): Verdict {
  if (!isPerson(caller) || !isLogin(caller)) return forbidden("only a person, signed in, may read usage");
  if (user !== caller.principal.id) return needsAdmin(caller);
  return isNarrowed(caller)
    ? {
        rule: "insufficient_scope",
        reason: "a token with a narrowed scope cannot read usage; get one with all of yours",
      }
    : undefined;
}

/** Each action, as `<object>.<verb>`, with the rule for it. */
const RULES = {
  "hub.administer": needsAdmin,
  "hub.getSignInLink": (caller: Caller, journal: JournalFacts): Verdict => {
    const reason = whyNoLink(caller, journal);
    return reason === undefined ? undefined : { rule: "link_refused", reason };
  },
  "hub.followRevocations": (caller: Caller): Verdict =>
    !isPerson(caller) && isLogin(caller)
      ? undefined
      : forbidden("the feed is for agents and resources, with a login token"),
  "hub.reportAccess": ({ principal }: Caller): Verdict =>
    principal.kind === "resource" ? undefined : forbidden("only a resource reports accesses"),
  "hub.renewLeases": (caller: Caller): Verdict =>
    caller.principal.kind === "agent" && isLogin(caller)
      ? undefined
      : forbidden("leases are renewed with the login token of an agent"),
  "hub.connect": (caller: Caller): Verdict => {
    const { principal } = caller;
    // A held token is also in the hands of whatever serves one task, which must not get the agent's other work.
    if (!isLogin(caller)) return { rule: "login_required", reason: "connect with the agent's own login token" };
    if (principal.kind !== "user" && principal.connect) return undefined;
    const reason = `${principal.id} is not an agent or a resource that is registered with connect: true`;
    return { rule: "not_a_connected_agent", reason };
  },
  "hub.openRoom": (caller: Caller): Verdict =>
    isLogin(caller) && caller.principal.kind !== "resource"
      ? undefined
      : forbidden("a room is opened with the login token of a user or an agent"),

  /** Search and export all of it, and see how far the sinks have got. */
  "journal.read": readsJournal,

  "policies.read": (caller: Caller): Verdict =>
    isPerson(caller) ? undefined : forbidden("only a person may read the policies"),

  /** The names of users whose ids the caller knows. */
  "names.read": (caller: Caller): Verdict =>
    isPerson(caller) && isLogin(caller) ? undefined : forbidden("only a person, signed in, may read people's names"),

  /** Their entry in the directory, and what policy would say to a chain of theirs. */
  "user.read": (caller: Caller, { id }: { id: string }): Verdict =>
    isPerson(caller) && id === caller.principal.id ? undefined : needsAdmin(caller),

  "usage.read": readsUsage,

  /** List or revoke a principal's grants and API keys. */
  "credentials.manage": (caller: Caller, { holder, noun }: { holder: string; noun: string }): Verdict =>
    isLogin(caller) && (holder === caller.principal.id || isAdmin(caller.principal))
      ? needsPower(caller, ADMIN)
      : hidden(noun),

  /** The caller's own accounts at resources. Nobody, not even an admin, reaches another's. */
  "accounts.read": readsAccounts,
  "accounts.manage": managesAccounts,

  /** RFC 7662 §4: a token is described only to those whom it concerns. */
  "token.introspect": (caller: Caller, { concerns }: { concerns: string[] }): Verdict =>
    concerns.includes(caller.principal.id) ? undefined : needsAdmin(caller),
  /** RFC 7009. The caller has the token in hand. Revoking one that is under a delegation ends that delegation. */
  "token.revoke": (caller: Caller, token: { holder: string } | { delegation: DelegationFacts }): Verdict => {
    const { id } = caller.principal;
    if ("holder" in token) return token.holder === id ? undefined : needsAdmin(caller);
    return token.delegation.to === id ? undefined : revokes(caller, token.delegation);
  },

  "room.read": readsRoom,
  "room.post": readsRoom,
  "room.label": (caller: Caller, room: RoomFacts): Verdict =>
    readsRoom(caller, room) ?? (isPerson(caller) ? undefined : forbidden("only a person may label a room")),
  "room.addParticipant": managesRoom,
  "participant.remove": (caller: Caller, { room, id, openedBy, member, delegations }: ParticipantFacts): Verdict => {
    const refusal = managesRoom(caller, room);
    if (refusal || actsAsAdmin(caller) || [id, openedBy].includes(caller.principal.id)) return refusal;
    if (id === openedBy) return forbidden(`only an admin may remove ${id}, who opened the room`);
    if ((member ?? Infinity) < (room.member as number))
      return forbidden(`${id} can read more of this room than you can; ask ${openedBy} or an admin to remove them`);
    return delegations.some((delegation) => revokes(caller, delegation))
      ? forbidden(`${id} is in work that you may not revoke; ask ${openedBy} or an admin to remove them`)
      : undefined;
  },

  "delegation.read": readsInRoom("delegation"),
  "delegation.revoke": revokes,
  "delegation.close": (caller: Caller, delegation: DelegationFacts): Verdict => {
    const { id } = caller.principal;
    if (id === delegation.from) return controls(caller, delegation);
    return id === delegation.to && reaches(caller, delegation)
      ? undefined
      : forbidden("only one of its two parties may close this delegation");
  },
  /** Report on its task, or ask something under it. */
  "delegation.act": (caller: Caller, delegation: DelegationFacts): Verdict =>
    caller.principal.id === delegation.to && reaches(caller, delegation)
      ? undefined
      : forbidden("only the delegate may do this"),
  /** Claim its task, and read and write its steps. A held token may be in the hands of a tool, which gets none of that. */
  "delegation.resume": (caller: Caller, delegation: DelegationFacts): Verdict =>
    caller.principal.id === delegation.to && isLogin(caller)
      ? undefined
      : forbidden("only the delegate may do this, with its own login token"),

  "task.read": readsTask,
  /** Cancel it, or manage its push configs. */
  "task.change": changesTask,
  /** Send it a message. Whether the token holds enough scope for that is for the decision, which puts it on record. */
  "task.send": (caller: Caller, task: TaskFacts): Verdict =>
    task.owner === ownerOf(caller) && reaches(caller, task.delegation) ? undefined : changesTask(caller, task),

  "question.read": readsInRoom("question"),
  "question.answer": (caller: Caller, question: QuestionFacts): Verdict =>
    addresseesOf(question).includes(caller.principal.id) ? controls(caller, question.delegation) : notAsked(question),
  "question.pass": (caller: Caller, question: QuestionFacts): Verdict =>
    caller.principal.id === question.to ? controls(caller, question.delegation) : notAsked(question),

  "approval.read": readsInRoom("approval"),
  "approval.decide": decides,
} as const;

export type Action = keyof typeof RULES;

/** The facts that an action's rule needs, if any. */
type ObjectOf<A extends Action> = Parameters<(typeof RULES)[A]> extends [Caller, ...infer Rest] ? Rest : never;

/** Why the caller may not, or undefined if they may. */
export function authorize<A extends Action>(caller: Caller, action: A, ...[object]: ObjectOf<A>): Verdict {
  return (RULES[action] as (caller: Caller, object: unknown) => Verdict)(caller, object);
}

export const problemFor = ({ rule, reason }: Refusal): Problem =>
  new Problem(rule === "not_found" ? "not_found" : "forbidden", rule, reason);

/** @throws Problem if the caller may not. */
export function enforce<A extends Action>(caller: Caller, action: A, ...object: ObjectOf<A>): void {
  const refusal = authorize(caller, action, ...object);
  if (refusal) throw problemFor(refusal);
}
