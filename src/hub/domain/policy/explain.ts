import { amountsIn, type Budget } from "../../../authority/budget.ts";
import type { Config } from "../../platform/config/schema.ts";
import type { Sql } from "../../platform/store/index.ts";
import { usesAccounts } from "../accounts/accounts.ts";
import { countersOf } from "../budgets/counters.ts";
import { leftOf, within } from "../budgets/rules.ts";
import { checkInput } from "../calls/input.ts";
import { findDefinition } from "../calls/mcp/definitions.ts";
import { allOperations, type Input } from "../calls/operations.ts";
import {
  type Bounds,
  boundsOf,
  callTooWide,
  type Denial,
  deny,
  hubStopped,
  narrow,
  unknownResource,
} from "../delegation/rules.ts";
import { stopInForce } from "../delegation/stop.ts";
import { type Principal, startingScope } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { evaluateCall } from "./call.ts";
import { evaluatePolicy, type PolicyInput, type Verdict } from "./evaluate.ts";
import type { Gate, Logged } from "./policy.ts";

/** A chain that might be asked for: the root principal, then agents, and perhaps a resource at the end. */
interface HypotheticalChain {
  chain: string[];
  /** Of the last hop or, with an operation, of the last handoff. Earlier ones get all that they can. */
  scope?: string[];
  skill?: string;
  /** A room whose history is to count. The tree's own is empty. */
  room?: string;
  /** What the work has left, for policies to read. The budgets of those in the chain count too. */
  budget?: Budget;
  /** A call at the resource that ends the chain, and its arguments. */
  operation?: string;
  input?: Input;
  /** Only an admin's arguments are judged by a schema that some user's own account was shown. */
  forAdmin?: boolean;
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

/** The checks of a proxied call, in the order in which a real one meets them. `access.scope` is what the caller holds. */
async function explainCall(
  sql: Sql,
  access: PolicyInput,
  name: string,
  given: Input,
  forAdmin: boolean,
): Promise<Verdict & { scope?: string[] }> {
  const { by, target } = access;
  const operation = (await allOperations(sql)).find((one) => one.resource === target.id && one.name === name);
  if (!operation || target.kind !== "resource")
    return deny("unknown_operation", `${target.id} is no resource with an operation of that name`);
  const state = target.protocol === "mcp" && (await findDefinition(sql, target.id, name)).state;
  if (state === "missing") return deny("unknown_operation", `the server behind ${target.id} does not offer ${name}`);
  if (state === "changed")
    return deny("definition_changed", `${name} is held until an admin accepts the change to its definition`);
  if (state && usesAccounts(target) && !forAdmin) operation.input = undefined;
  // The arguments of a path or a query arrive as text.
  const isText = (key: string): boolean =>
    /^(GET|HEAD) /.test(operation.route ?? "") ||
    !!operation.route?.includes(`{${key}}`) ||
    !!operation.query?.includes(key);
  const checked = checkInput(operation, given, Object.keys(given).filter(isText));
  if ("outcome" in checked) return checked;
  const { scope, paths, input } = checked;
  const verdict =
    callTooWide(checked, access.scope, by.id, target) ??
    (await evaluateCall(sql, { ...access, scope }, operation, input, paths));
  return { ...verdict, scope };
}

/** A stop refuses the first hop of a chain that nothing else does. What is behind it is told, so that a policy can be tried. */
async function underStop(sql: Sql, hops: Hop[]): Promise<Hop[]> {
  const [stop, [first]] = [await stopInForce(sql), hops];
  if (!stop || !first) return hops;
  const { rule, reason } = hubStopped(stop.reason);
  const afterwards = worstOutcome(hops) === "wait" ? "wait for approval" : "be allowed";
  const why = `${reason} (after a resume, this chain would ${afterwards})`;
  return [{ ...first, outcome: "deny", rule, reason: why, policies: [], gates: [] }];
}

/** Answers "would this be allowed, and why?" with the decision's own rules and policies, and changes nothing. */
export async function explain(
  sql: Sql,
  config: Config,
  {
    chain: [root = "", ...onward],
    scope,
    skill,
    room,
    budget = {},
    operation,
    input = {},
    forAdmin = false,
  }: HypotheticalChain,
): Promise<Hop[]> {
  const hops: Hop[] = [];
  let from = await activePrincipal(sql, root);
  let parent: Bounds | undefined;

  function boundsFor(
    by: Principal | undefined,
    target: Principal | undefined,
    id: string,
    last: boolean,
    wanted: string[] | undefined,
  ): Bounds | Denial {
    if (!by) return deny("may_not_delegate", `${root} is not a registered, enabled principal`);
    const effectiveScope = parent?.scope ?? startingScope(by);
    if (target?.kind === "agent")
      return boundsOf({
        from: by,
        to: target,
        parent,
        effectiveScope,
        wanted,
        ttl: undefined,
        now: Date.now(),
        config,
      });
    if (target?.kind !== "resource" || !last) return unknownResource(id);
    if (!parent) return deny("no_delegation", "a resource is reached only by an agent, under a delegation");
    if (operation !== undefined) return parent;
    const narrowed = narrow(effectiveScope, wanted, by.id, target);
    return Array.isArray(narrowed) ? { ...parent, scope: narrowed } : narrowed;
  }

  // An access is made under the handoff before it, so the two share their skill.
  const end = await activePrincipal(sql, onward.at(-1) ?? root);
  const lastAgent = onward.length - (end?.kind === "resource" ? 2 : 1);
  for (const [index, id] of onward.entries()) {
    const [target, last] = [await activePrincipal(sql, id), index === onward.length - 1];
    const isScoped = operation === undefined ? last : index === lastAgent;
    const bounds = boundsFor(from, target, id, last, isScoped ? scope : undefined);
    const left = async () => {
      const spender = { id: "", ancestors: [], chain: (bounds as Bounds).chain, intentId: null, drawsOn: null };
      return within(leftOf(await countersOf(sql, spender, Date.now())), amountsIn(budget));
    };
    const named = index >= lastAgent ? skill : undefined;
    const asked = { ...bounds, by: from, target, skill: named, room, left } as PolicyInput;
    const verdict: Verdict & { scope?: string[] } =
      "outcome" in bounds
        ? bounds
        : last && operation !== undefined
          ? { scope: [], ...(await explainCall(sql, asked, operation, input, forAdmin)) }
          : await evaluatePolicy(sql, asked);
    const logOnly = verdict.determining?.logOnly;
    const hop = {
      from: from?.id ?? root,
      to: id,
      logOnly,
      scope: verdict.scope ?? ("outcome" in bounds ? [] : bounds.scope),
    };
    const policies = verdict.determining?.policies ?? [];
    if (verdict.outcome === "deny")
      return [...hops, { ...hop, outcome: "deny", rule: verdict.rule, reason: verdict.reason, policies, gates: [] }];
    hops.push({ ...hop, outcome: verdict.outcome, policies, gates: verdict.gates });
    [from, parent] = [target, bounds as Bounds];
  }
  return underStop(sql, hops);
}

export const worstOutcome = (hops: Hop[]): Hop["outcome"] =>
  (["deny", "wait"] as const).find((worst) => hops.some((hop) => hop.outcome === worst)) ?? "allow";
