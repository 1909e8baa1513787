import { LRUCache } from "lru-cache";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { extensionOf } from "../../../a2a/extension.ts";
import type { Amounts } from "../../../authority/budget.ts";
import { digest } from "../../../authority/claims.ts";
import { peersIn } from "../../../authority/ids.ts";
import { overlaps } from "../../../authority/scope.ts";
import { type Sql, StoreError } from "../../platform/store/index.ts";
import { countersOf } from "../budgets/counters.ts";
import { leftOf } from "../budgets/rules.ts";
import { type Delegation, rootOf } from "../delegation/delegations.ts";
import { type Denial, deny } from "../delegation/rules.ts";
import { adoptedCard } from "../directory/card-records.ts";
import type { Agent, Principal, Resource } from "../directory/principal.ts";
import { findPrincipal } from "../directory/principals.ts";
import { budgetContext } from "./budget.ts";
import { BASE, type Evaluator } from "./compile.ts";
import { historyIn, NO_HISTORY } from "./history.ts";
import { policiesInForce } from "./in-force.ts";
import type { Entity } from "./observe.ts";
import type { Gate, Logged, Policy, PolicyRequest } from "./policy.ts";
import type { Selection } from "./select.ts";

/** A handoff, or an access to a resource, as policy sees it. */
export interface PolicyInput {
  by: Principal;
  target: Agent | Resource;
  /** For a handoff, with the delegate. */
  chain: string[];
  depth: number;
  scope: string[];
  skill?: string | null;
  room?: string;
  /** The root delegation, unless this handoff is to be one. */
  tree?: string;
  /** What is left of the budget. It is asked for only if a policy reads it. */
  left(sql: Sql): Amounts | Promise<Amounts>;
}

/** The policies that decided, and the digest of their set. */
export interface DeterminingPolicies {
  policies: string[];
  policySet: string;
  /** What log-only policies would have done, if anything. */
  logOnly?: Logged[];
}

export type Verdict =
  | (Denial & { determining?: DeterminingPolicies })
  | { outcome: "allow" | "wait"; gates: Gate[]; determining: DeterminingPolicies };

/** By selection, and by what its policies observed. A selection belongs to one set, so no answer outlasts a reload. */
const answers = new LRUCache<string, { forbidding: Policy[] }>({
  max: 5_000,
  maxSize: 8 * 1024 * 1024,
  sizeCalculation: ({ forbidding }, key) => key.length + 8 * forbidding.length,
});

/** A library agent runs only the skill that its token names. To any other, the name is just a caller's claim. */
export function enforcesSkill(card: AgentCard | undefined): boolean {
  return card !== undefined && extensionOf(card)?.skills !== undefined;
}

function possibleSkills(card: AgentCard | undefined, named: string | null | undefined, literals: string[]): string[] {
  if (named && enforcesSkill(card)) return [named];
  // Where not all skills are known, it may have any that a policy asks about, and others: "*".
  const unknown = !card?.skills.length || card.capabilities.extendedAgentCard ? [...literals, "*"] : [];
  return [...(card?.skills.map(({ id }) => id) ?? []), ...(named ? [named] : []), ...unknown];
}

function entityOf(principal: Principal): Entity {
  const { id } = principal;
  if (principal.kind === "user") {
    const { groups } = principal;
    return { uid: { type: "User", id }, attrs: { groups }, parents: groups.map((id) => ({ type: "Group", id })) };
  }
  const { labels } = principal;
  if (principal.kind === "resource") return { uid: { type: "Resource", id }, attrs: { labels }, parents: [] };
  return { uid: { type: "Agent", id }, attrs: { labels, signature: "none" }, parents: [] };
}

const actionOn = (target: PolicyInput["target"]): string => (target.kind === "agent" ? "delegate" : "access");

/** The policies whose head matches a handoff or an access or, with an `action`, a call of that operation. */
export const selectionFor = (set: Evaluator, { by, target }: PolicyInput, action = actionOn(target)): Selection =>
  set.select(action, entityOf(by), entityOf(target));

/** What a request must hold. The rest of it may be left out, since no policy that is asked could tell. */
export type Needs = Pick<Selection, "scopes" | "skills" | "readsHistory" | "readsPeers" | "budget">;

const UNREAD = {};

export async function requestFor(
  sql: Sql,
  needs: Needs,
  { by, target, chain, depth, scope, skill, room, tree, left }: PolicyInput,
  alsoTouched: string[] = [],
): Promise<PolicyRequest> {
  const [rootId, lastId] = [chain[0] as string, chain[chain.length - 1] as string];
  const root = await findPrincipal(sql, rootId);
  const last = await adoptedCard(sql, lastId);
  const entities = [entityOf(by), entityOf(target)] as [Entity, Entity];
  for (const { uid, attrs } of entities)
    if (uid.type === "Agent")
      attrs.signature = (uid.id === lastId ? last : await adoptedCard(sql, uid.id))?.signature ?? "none";
  const overlapped = needs.scopes.filter((named) => overlaps(scope, named) || overlaps(alsoTouched, named));
  const history = room !== undefined && needs.readsHistory ? await historyIn(sql, room, rootId, tree) : undefined;
  return {
    principal: entities[0].uid,
    action: { type: "Action", id: actionOn(target) },
    resource: entities[1].uid,
    entities,
    context: {
      root: { id: rootId, groups: root?.kind === "user" ? root.groups : [] },
      chain,
      peers: needs.readsPeers ? peersIn(chain) : [],
      depth,
      scope: overlapped.length > 0 ? [...scope, ...overlapped] : scope,
      exactScope: scope,
      skills: possibleSkills(last?.card, skill, needs.skills),
      room: history?.room ?? NO_HISTORY,
      tree: history?.tree ?? NO_HISTORY,
      budget: needs.budget ? budgetContext(needs.budget, await left(sql)) : UNREAD,
    },
  };
}

/** An error with no policy is the engine's own. */
type Answer = ReturnType<Evaluator["evaluate"]> | { policy?: undefined; error: string };

const MAX_KEY_LENGTH = 1_024;

/** All that the selected policies can observe of a request. */
function observation({ probes }: Selection, request: PolicyRequest): string {
  const [principal, resource] = request.entities as [Entity, Entity];
  // Cedar refuses an entity that is given twice in two ways, whatever the policies read.
  if (!probes || principal.uid.id === resource.uid.id) return JSON.stringify(request);
  let seen = "";
  for (const probe of probes) seen += probe(request);
  return seen;
}

/** Cedar's answer to this request, or to an earlier one that the selected policies cannot tell from it. */
export function answerTo(set: Evaluator, selection: Selection, request: PolicyRequest, skipErrors = false): Answer {
  const seen = observation(selection, request);
  const key = `${selection.id}${skipErrors ? "?" : ":"}${seen.length > MAX_KEY_LENGTH ? `#${digest(seen)}` : seen}`;
  const known = answers.get(key);
  if (known) return known;
  try {
    const answer = set.evaluate(request, skipErrors, selection);
    // An error's text may quote more of the request than the policies observe.
    if (!("error" in answer)) answers.set(key, answer);
    return answer;
  } catch (error) {
    // The next request gets a new instance of the engine.
    return { error: (error as Error).message };
  }
}

export const unreadable = ({ faults }: { faults: string[] }): Denial =>
  deny("policy_error", `the policies in force cannot be read: ${faults[0]}`);

/** An error's text may quote a call's arguments, so only the outcome is kept. */
async function wouldDo(ask: () => Promise<Verdict>): Promise<Logged["would"] | undefined> {
  try {
    const verdict = await ask();
    if (verdict.outcome === "deny") return verdict.rule === "policy_forbids" ? "deny" : "fail";
    return verdict.outcome === "wait" ? "wait" : undefined;
  } catch (error) {
    if (error instanceof StoreError) throw error;
    return "fail";
  }
}

/**
 * The verdict of the enforced policies. Once that stands, each log-only policy whose head matches is asked in the same
 * way. `action` is the operation of a call.
 */
export async function judge(
  sql: Sql,
  input: PolicyInput,
  ask: (policies: Evaluator) => Promise<Verdict>,
  action?: string,
): Promise<Verdict> {
  const set = await policiesInForce(sql);
  if ("faults" in set) return unreadable(set);
  const verdict = set.isEmpty ? verdictOf(set, { forbidding: [] }) : await ask(set);
  const logOnly: Logged[] = [];
  for (const trial of set.trials) {
    if (!(action && trial.byOperation.has(action)) && selectionFor(trial, input).policies.length === 0) continue;
    const would = await wouldDo(() => ask(trial));
    if (would) logOnly.push({ policy: trial.policy.id, would });
  }
  if (logOnly.length > 0 && verdict.determining) verdict.determining.logOnly = logOnly;
  return verdict;
}

/** What policy says of a handoff or an access. */
export function evaluatePolicy(sql: Sql, input: PolicyInput): Promise<Verdict> {
  return judge(sql, input, async (set) => {
    const selection = selectionFor(set, input);
    return verdictOf(set, answerTo(set, selection, await requestFor(sql, selection, input)));
  });
}

/** For a request that no gate holds, or whose gates were met with its handoff. */
export function withoutGates(logOnly: Logged[] | undefined): Logged[] | undefined {
  const rest = logOnly?.filter(({ would }) => would !== "wait");
  return rest?.length ? rest : undefined;
}

/** A refusal by a later check still records what log-only policies would have done. Any other outcome is left as it is. */
export function withLogged<T extends { outcome: string }>(decision: T, logOnly: Logged[] | undefined): T {
  return logOnly && decision.outcome === "deny" ? { determining: { logOnly }, ...decision } : decision;
}

/** A plain `forbid` wins over any gate, and a policy that cannot be evaluated is a refusal. */
export function verdictOf(set: Evaluator, answer: Answer): Verdict {
  const determining = (policies: string[]): DeterminingPolicies => ({ policies, policySet: set.digest });
  if ("error" in answer) {
    const { policy, error } = answer;
    const reason = policy === undefined ? error : `the policy ${policy} failed: ${error}`;
    return { ...deny("policy_error", reason), determining: determining(policy === undefined ? [] : [policy]) };
  }
  if (answer.forbidding.length === 0) return { outcome: "allow", gates: [], determining: determining([BASE]) };
  const plain = answer.forbidding.filter(({ gate }) => !gate).map(({ id }) => id);
  if (plain.length > 0)
    return { ...deny("policy_forbids", `forbidden by policy: ${plain.join(", ")}`), determining: determining(plain) };
  const gates = answer.forbidding.flatMap(({ gate }) => gate ?? []);
  return { outcome: "wait", gates, determining: determining(gates.map(({ policy }) => policy)) };
}

/** What policy is asked about something done under a delegation that already stands. */
export function policyInputOf(
  delegation: Delegation,
  by: PolicyInput["by"],
  target: PolicyInput["target"],
  scope: string[],
): PolicyInput {
  const { chain, depth, skill, room } = delegation;
  const left = async (sql: Sql): Promise<Amounts> => leftOf(await countersOf(sql, delegation, Date.now()));
  return { by, target, chain, depth, scope, skill, room, tree: rootOf(delegation), left };
}
