import { insideOf } from "../../../authority/scope-template.ts";
import type { Sql } from "../../platform/store/index.ts";
import { inputSchema } from "../calls/input-schema.ts";
import type { Input, Operation } from "../calls/operations.ts";
import type { Shape } from "../calls/shape.ts";
import { deny } from "../delegation/rules.ts";
import { allBudgetReads } from "./budget.ts";
import type { Evaluator } from "./compile.ts";
import {
  answerTo,
  judge,
  type Needs,
  type PolicyInput,
  requestFor,
  selectionFor,
  type Verdict,
  verdictOf,
} from "./evaluate.ts";
import { actionOf, misfitOf } from "./fit.ts";
import { policiesInForce } from "./in-force.ts";
import type { Parsed, PolicyRequest } from "./policy.ts";
import { type SlotValue, slotReader } from "./slots.ts";

/** Policy on a proxied call. */

type Misfit = { policy: string; why: string } | undefined;

const misfits = new WeakMap<Parsed[], WeakMap<Shape, Misfit>>();

/** A schema may arrive, or change, after the policies were loaded. */
function misfitAmong(policies: Parsed[], shape: Shape): Misfit {
  const known = misfits.get(policies) ?? new WeakMap<Shape, Misfit>();
  if (!known.has(shape)) {
    const found = policies.map(({ policy, slots }) => ({ policy: policy.id, why: misfitOf(slots, shape) }));
    misfits.set(policies, known.set(shape, found.find(({ why }) => why) as Misfit));
  }
  return known.get(shape);
}

const forOperation = (access: PolicyRequest, id: string, input: Record<string, SlotValue>): PolicyRequest => ({
  ...access,
  action: { type: "Action", id },
  context: { input, ...access.context },
});

/** One request serves both the access and the operation. */
const needsOf = (access: Needs, operation: Needs): Needs => ({
  scopes: access.scopes.concat(operation.scopes),
  skills: access.skills.concat(operation.skills),
  readsHistory: access.readsHistory || operation.readsHistory,
  readsPeers: access.readsPeers || operation.readsPeers,
  budget: access.budget ? allBudgetReads([access.budget, operation.budget]) : operation.budget,
});

/**
 * A call must pass `access`, and then its operation's own action, whose context adds the typed input. The gates of
 * both add up. `paths` are those of its scopes that end in a path.
 */
export function evaluateCall(
  sql: Sql,
  access: PolicyInput,
  operation: Operation,
  input: Input,
  paths: string[] = [],
): Promise<Verdict> {
  return judge(sql, access, (set) => askOfCall(sql, set, access, operation, input, paths), actionOf(operation));
}

async function askOfCall(
  sql: Sql,
  set: Evaluator,
  access: PolicyInput,
  operation: Operation,
  input: Input,
  paths: string[],
): Promise<Verdict> {
  // 1. Access to the resource.
  const action = actionOf(operation);
  const policies = set.byOperation.get(action);
  const [onAccess, onOperation] = [selectionFor(set, access), policies && selectionFor(set, access, action)];
  const needs = onOperation ? needsOf(onAccess, onOperation) : onAccess;
  const request = await requestFor(sql, needs, access, insideOf(paths));
  const first = answerTo(set, onAccess, request);
  const verdict = verdictOf(set, first);
  if (!policies || !onOperation || verdict.outcome === "deny" || "error" in first) return verdict;

  // 2. The operation's policies still fit its schema.
  const determining = (policy: string) => ({ determining: { policies: [policy], policySet: set.digest } });
  const schema = operation.input && inputSchema(operation.input);
  const shape = schema && "shape" in schema ? schema.shape : undefined;
  const misfit = shape && misfitAmong(policies, shape);
  if (misfit) {
    const reason = `the policy ${misfit.policy} does not fit ${action}, and an admin must correct it: ${misfit.why}`;
    return { ...deny("policy_error", reason), ...determining(misfit.policy) };
  }

  // 3. The operation. A slot that cannot be filled is left out, and is an error only to a policy that gets that far.
  const read = slotReader(input, shape, onOperation.budget && (await access.left(sql)));
  const [values, unread]: [Record<string, SlotValue>, Map<string, string>] = [{}, new Map()];
  for (const [name, slot] of onOperation.slots) {
    const filled = read(slot);
    if ("value" in filled) values[name] = filled.value;
    else unread.set(name, filled.unread);
  }
  const second = answerTo(set, onOperation, forOperation(request, action, values));
  if (!("error" in second))
    return verdictOf(set, { forbidding: [...new Set([...first.forbidding, ...second.forbidding])] });
  const why = unread.get(/argument_\w+/.exec(second.error)?.[0] ?? "");
  const { policy } = second;
  if (why === undefined || policy === undefined) return verdictOf(set, second);
  return { ...deny("invalid_input", `the policy ${policy} reads the argument ${why}`), ...determining(policy) };
}

/**
 * False only if policy forbids the operation whatever its input. Policy is asked without the arguments, and without the
 * scope if that depends on them, so a policy that forbids all the same has not looked at either. `access.scope` is not read.
 */
export async function mayCall(sql: Sql, access: PolicyInput, operation: Operation): Promise<boolean> {
  const set = await policiesInForce(sql);
  if ("faults" in set || set.isEmpty) return true;
  const scope = [operation.scope].flat();
  const isFixed = !scope.some((template) => template.includes("{"));
  const action = actionOf(operation);
  const onAccess = selectionFor(set, access);
  const onOperation = set.byOperation.has(action) ? selectionFor(set, access, action) : undefined;
  const needs = onOperation ? needsOf(onAccess, onOperation) : onAccess;
  const request = await requestFor(sql, needs, { ...access, scope: isFixed ? scope : [] });
  const { scope: _, exactScope: __, ...unscoped } = request.context;
  if (!isFixed) request.context = unscoped;
  const answers = [answerTo(set, onAccess, request, true)];
  if (onOperation) answers.push(answerTo(set, onOperation, forOperation(request, action, {}), true));
  return answers.every((answer) => "error" in answer || answer.forbidding.every(({ gate }) => gate));
}
