import { v7 as uuid } from "uuid";
import type { Budget } from "../../../authority/budget.ts";
import type { Config } from "../../platform/config/schema.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, dryRun, type Sql } from "../../platform/store/index.ts";
import { enforce } from "../access/authorize.ts";
import { type Authority, actsAsAdmin, type Caller } from "../access/caller.ts";
import { usesAccounts } from "../accounts/accounts.ts";
import { markSettled, waitingText } from "../approvals/approvals.ts";
import { checkInput } from "../calls/input.ts";
import { findDefinition } from "../calls/mcp/definitions.ts";
import { allOperations, type Input } from "../calls/operations.ts";
import { adoptedCard } from "../directory/card-records.ts";
import { startingScope } from "../directory/principal.ts";
import { activePrincipal, findPrincipal } from "../directory/principals.ts";
import { BASE } from "../policy/compile.ts";
import type { DeterminingPolicies } from "../policy/evaluate.ts";
import type { Gate, Logged } from "../policy/policy.ts";
import { enter } from "../rooms/rooms.ts";
import type { Uses } from "../services.ts";
import { decide } from "./decide.ts";
import { declaredIn } from "./declared.ts";
import { activate } from "./open.ts";
import type { CallRequest, Decision, DecisionRequest } from "./request.ts";
import { type Denial, deny, hubStopped, unknownResource } from "./rules.ts";
import { liftStop, stopInForce } from "./stop.ts";

/** "Would this be allowed?" Each hop is put to `decide` as a real request, in a write that is then taken back. */

/** A chain that might be asked for: the root principal, then agents, and perhaps a resource at the end. */
interface HypotheticalChain {
  chain: string[];
  /** Every hop asks for it. Without it, each gets all that it can. */
  scope?: string[];
  /** Of the last agent. */
  skill?: string;
  /** The room that the work is to start in. */
  room?: string;
  /** The budget that the first handoff is given. */
  budget?: Budget;
  /** A call at the resource that ends the chain, and its arguments. */
  operation?: string;
  input?: Input;
}

type CheckedCall = Omit<CallRequest, "by"> | Denial;

interface Trial extends Omit<HypotheticalChain, "operation" | "input"> {
  call?: CheckedCall;
}

interface Hop {
  from: string;
  to: string;
  outcome: "allow" | "wait" | "deny";
  scope: string[];
  rule?: string;
  reason?: string;
  policies: string[];
  gates: Gate[];
  logOnly?: Logged[];
}

export const worstOutcome = (hops: Hop[]): Hop["outcome"] =>
  (["deny", "wait"] as const).find((worst) => hops.some((hop) => hop.outcome === worst)) ?? "allow";

const denied = (from: string, to: string, { rule, reason }: Denial): Hop => ({
  from,
  to,
  outcome: "deny",
  scope: [],
  rule,
  reason,
  policies: [],
  gates: [],
});

/** Reads a call as the tool gateway does before it asks the decision, but without a word to the resource. */
async function checkCall(sql: Sql, caller: Caller, asked: HypotheticalChain): Promise<CheckedCall> {
  const { chain, operation: name, input: given = {} } = asked;
  const id = chain.at(-1) as string;
  const resource = await activePrincipal(sql, id);
  if (!resource) return unknownResource(id);
  const operation = (await allOperations(sql)).find((one) => one.resource === id && one.name === name);
  if (!operation || resource.kind !== "resource")
    return deny("unknown_operation", `${id} is no resource with an operation of that name`);
  const state = resource.protocol === "mcp" && (await findDefinition(sql, id, operation.name)).state;
  if (state === "missing") return deny("unknown_operation", `the server behind ${id} does not offer ${name}`);
  if (state === "changed")
    return deny("definition_changed", `${name} is held until an admin accepts the change to its definition`);
  // Only an admin's arguments are judged by a schema that some user's own account was shown.
  if (state && usesAccounts(resource) && !actsAsAdmin(caller)) operation.input = undefined;
  // The arguments of a path or a query arrive as text.
  const isText = (key: string): boolean =>
    /^(GET|HEAD) /.test(operation.route ?? "") ||
    !!operation.route?.includes(`{${key}}`) ||
    !!operation.query?.includes(key);
  const checked = checkInput(operation, given, Object.keys(given).filter(isText));
  if ("outcome" in checked) return checked;
  return { action: "call", id: uuid(), node: "", resource: id, asRead: resource, operation, ...checked };
}

/** The request by which the hop to `chain[index]` would be made. */
async function requestFor(sql: Sql, by: Authority, trial: Trial, index: number): Promise<DecisionRequest | Denial> {
  const { chain, scope, room, budget, call } = trial;
  const to = chain[index] as string;
  const endsAtAgent = (await findPrincipal(sql, chain.at(-1) as string))?.kind === "agent";
  const isLast = index === chain.length - 1;
  if (isLast && call) return "outcome" in call ? call : { ...call, by };
  if (isLast && !endsAtAgent) return { action: "access", by, resource: to, scope };
  const skill = index === chain.length - (endsAtAgent ? 1 : 2) ? trial.skill : undefined;
  const declared = declaredIn((await adoptedCard(sql, to))?.card, skill, []);
  const first = index === 1 && { room, budget };
  return { action: "delegate", endpoint: "gateway", by, to, scope, skill, declared, ...first };
}

/** The decision, and the policies that its journal entries name. */
async function decideNoting(
  batch: Batch,
  config: Config,
  request: DecisionRequest,
): Promise<{ decision: Decision } & Partial<DeterminingPolicies>> {
  const recorded: Partial<DeterminingPolicies> = {};
  const note: Batch["note"] = ({ data }) => {
    recorded.policies ??= data?.policies as string[] | undefined;
    recorded.logOnly ??= data?.logOnly as Logged[] | undefined;
  };
  const decision = await decide({ ...batch, note }, config, request);
  return { decision, ...recorded };
}

/** Goes down the chain as far as its first refusal. What follows a gate is told as if that had been approved. */
async function walk(batch: Batch, config: Config, trial: Trial): Promise<Hop[]> {
  const [rootId = "", ...onward] = trial.chain;
  const root = await findPrincipal(batch, rootId);
  if (!root) return [denied(rootId, onward[0] as string, deny("may_not_delegate", `${rootId} is not registered`))];
  const hops: Hop[] = [];
  let by: Authority = { principal: rootId, scope: startingScope(root) };
  for (const to of onward) {
    const from = by.principal;
    const request = await requestFor(batch, by, trial, hops.length + 1);
    if ("outcome" in request) return [...hops, denied(from, to, request)];
    const { decision, policies = [], logOnly } = await decideNoting(batch, config, request);
    if (decision.outcome === "deny")
      return [...hops, { ...denied(from, to, decision), scope: request.scope ?? [], policies, logOnly }];

    const { delegation } = decision;
    if (decision.outcome === "allow") {
      // The token for a resource that the hub serves lets nobody past a gate.
      const reason = policies.includes(BASE) ? undefined : "the token is issued, but each call waits for approval";
      hops.push({ from, to, outcome: "allow", scope: decision.scope, reason, policies, gates: [], logOnly });
    } else {
      const { approval } = decision;
      const { scope, gates } = approval;
      const reason = gates.length === 0 ? waitingText(approval) : undefined;
      hops.push({ from, to, outcome: "wait", scope, reason, policies: gates.map((one) => one.policy), gates, logOnly });
      if (request.action === "delegate") {
        await markSettled(batch, approval, delegation, "approved", "supposed");
        await activate(batch, delegation);
      }
    }
    by = { principal: to, scope: delegation.scope, delegation: delegation.id };
  }
  return hops;
}

/** A stop refuses every chain. What lies behind it is told too, so that a policy can be tried before the resume. */
async function walkPastStop(batch: Batch, config: Config, trial: Trial): Promise<Hop[]> {
  const stop = await stopInForce(batch);
  if (!stop) return walk(batch, config, trial);
  await liftStop(batch);
  const hops = await walk(batch, config, trial);
  const afterwards = { allow: "be allowed", wait: "wait for approval", deny: `be denied: ${hops.at(-1)?.reason}` };
  const { rule, reason } = hubStopped(stop.reason);
  const { from, to } = hops[0] as Hop;
  return [
    denied(from, to, deny(rule, `${reason} (after a resume, this chain would ${afterwards[worstOutcome(hops)]})`)),
  ];
}

/** A room that the caller may not read is answered for as one that does not exist. */
async function roomSeenBy(sql: Sql, caller: Caller, room: string): Promise<string> {
  try {
    await enter(sql, room, caller);
    return room;
  } catch (error) {
    if (error instanceof Problem) return uuid();
    throw error;
  }
}

/** An admin may ask about anyone's chain, and anyone else about their own. */
export async function explain(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  asked: HypotheticalChain,
): Promise<Hop[]> {
  enforce(caller, "user.read", { id: asked.chain[0] as string });
  // A schema can take long to compile and to apply, and the dry run holds the journal's lock.
  const call = asked.operation === undefined ? undefined : await checkCall(store, caller, asked);
  return dryRun(store, async (batch) => {
    const room = asked.room === undefined ? undefined : await roomSeenBy(batch, caller, asked.room);
    return walkPastStop(batch, config, { ...asked, room, call });
  });
}
