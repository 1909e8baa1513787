import { isDeepStrictEqual } from "node:util";
import canonicalize from "canonicalize";
import { exactly } from "../../../authority/exact-json.ts";
import type { Config } from "../../platform/config/schema.ts";
import type { Batch } from "../../platform/store/index.ts";
import { hasAccount, usesAccounts } from "../accounts/accounts.ts";
import {
  type Approval,
  approvalOfRequest,
  askApproval,
  collect,
  findApproval,
  tooManyPending,
} from "../approvals/approvals.ts";
import { cannotShow, earlierAsking, requestDigest } from "../approvals/gates.ts";
import { count, countersOf } from "../budgets/counters.ts";
import { NOTHING } from "../budgets/holders.ts";
import { chargeFor, journaled } from "../budgets/prices.ts";
import { addAttempt, paidBefore } from "../budgets/retries.ts";
import { leftOf, overdrawn, shortfall } from "../budgets/rules.ts";
import { recordCallStart } from "../calls/record.ts";
import type { Resource } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { evaluateCall } from "../policy/call.ts";
import { policyInputOf, withLogged } from "../policy/evaluate.ts";
import type { Gate, Logged } from "../policy/policy.ts";
import type { Delegation } from "./delegations.ts";
import type { CallRequest, Decision, Subject, Wait } from "./request.ts";
import { callTooWide, type Denial, deny, needsBinding, unknownResource } from "./rules.ts";

/** The settings by which a call is read and sent. */
const servedAs = (resource: Resource, operation: string): unknown[] => [
  resource.protocol,
  resource.url,
  resource.headers,
  resource.operations?.[operation],
  usesAccounts(resource),
];

/** The decision's checks for a proxied call, in order. */
export async function decideCall(
  batch: Batch,
  config: Config,
  { principal, parent, effectiveScope }: Subject,
  request: CallRequest,
): Promise<Decision> {
  const { operation, scope, input, retryId } = request;

  // 1. The resource exists as it did when the call was read, and the caller acts under a delegation.
  const resource = await activePrincipal(batch, request.resource);
  if (resource?.kind !== "resource") return unknownResource(request.resource);
  const { asRead } = request;
  if (asRead !== resource && !isDeepStrictEqual(servedAs(asRead, operation.name), servedAs(resource, operation.name)))
    return deny(
      "definition_changed",
      `an admin changed ${operation.name} of ${resource.id} while this call waited, so it has not run; make it again`,
    );
  if (!parent)
    return deny(
      "no_delegation",
      `${resource.id} is called under a task: send the task's token, or your own credentials with the task's reference in Legate-Reference`,
    );

  // 2. The call lies within the caller's scope and the resource's ceiling.
  const refusal =
    needsBinding(resource, request.unbound) ?? callTooWide(request, effectiveScope, principal.id, resource);
  if (refusal) return refusal;

  // 3. Policy: access to the resource, and then the operation with its input.
  const counters = await countersOf(batch, parent, batch.now);
  const verdict = await evaluateCall(
    batch,
    Object.assign(policyInputOf(parent, principal, resource, scope), { left: () => leftOf(counters) }),
    operation,
    input,
    request.paths,
  );
  if (verdict.outcome === "deny") return verdict;
  const { logOnly } = verdict.determining;

  // 4. The call fits in every budget above it. Nobody is asked to approve one that does not.
  const retryOf = retryId && (await paidBefore(batch, retryId))?.call_id;
  const charge = chargeFor(retryOf ? NOTHING : request.price);
  const over = overdrawn(counters) ?? shortfall(counters, charge, "this call needs");
  if (over) return withLogged(over, logOnly);

  // 5. The root user has an account there, if the resource takes each user's own.
  const unconnected = usesAccounts(resource) && (await needsAccount(batch, config, parent, resource, scope));
  if (unconnected) return withLogged(unconnected, logOnly);

  // 6. An approval of this very call is used up, and the call is charged, in the transaction that starts it.
  const approved =
    verdict.outcome === "wait" ? await approvalFor(batch, config, parent, request, verdict.gates, logOnly) : undefined;
  if (approved && "outcome" in approved) return withLogged(approved, logOnly);
  if (approved) await collect(batch, approved);
  const countedIn = count(batch, counters, charge, "charged");
  const paidBy = retryId && (await addAttempt(batch, retryId, request, countedIn));

  const priced = retryOf ? { ...request, price: NOTHING } : request;
  await recordCallStart(batch, parent, priced, { approval: approved?.id, retryOf, ...verdict.determining });
  return {
    outcome: "allow",
    delegation: parent,
    scope,
    resources: [resource.id],
    used: approved,
    countedIn,
    paidBy,
  };
}

/** Asks the root user to connect their account, once for all of a delegation's calls. */
async function needsAccount(
  batch: Batch,
  config: Config,
  delegation: Delegation,
  resource: Resource,
  scope: string[],
): Promise<Wait | Denial | undefined> {
  const root = delegation.chain[0] as string;
  if (await hasAccount(batch, root, resource)) return undefined;
  if ((await activePrincipal(batch, root))?.kind !== "user")
    return deny(
      "account_not_connected",
      `${resource.id} takes each user's own account, and ${root} is no user of this hub`,
    );
  const digest = requestDigest("account", delegation.id, resource.id);
  // Declining holds for the rest of the delegation, or the next of its calls would ask again.
  if ((await approvalOfRequest(batch, digest))?.status === "denied")
    return deny("account_not_connected", `${root} declined to connect an account at ${resource.id}`);
  const earlier = await earlierAsking(batch, digest, []);
  if (earlier?.outcome === "wait") return earlier;
  if (earlier?.outcome === "deny")
    return deny("account_not_connected", `${root} has not connected an account at ${resource.id}`);
  // The account was connected, and has been disconnected since.
  if (earlier) await collect(batch, earlier.approval);
  const asking = { delegation, requester: delegation.to, target: resource.id, scope, gates: [], digest, content: {} };
  return (
    (await tooManyPending(batch, delegation)) ?? {
      outcome: "wait",
      delegation,
      approval: await askApproval(batch, config, { kind: "account", ...asking }),
    }
  );
}

/** The approval that lets this call run. The same call, made again while that is pending, joins it. */
async function approvalFor(
  batch: Batch,
  config: Config,
  delegation: Delegation,
  { resource, operation, scope, input, price, details, joined }: CallRequest,
  gates: Gate[],
  logOnly: Logged[] | undefined,
): Promise<Approval | Wait | Denial> {
  const digest = requestDigest(
    "call",
    delegation.id,
    resource,
    operation.name,
    exactly(() => canonicalize([input, details ?? null]) as string),
  );
  // Another request that was held with this one has collected the outcome. Asking anew could make one wish run twice.
  if (joined !== undefined && !(await approvalOfRequest(batch, digest))) {
    const { status, reason } = (await findApproval(batch, joined)) as Approval;
    return status === "approved"
      ? deny("approval_used", "this call was approved once, and another request that made the same call has run it")
      : deny(status === "expired" ? "approval_expired" : "approval_denied", `not approved: ${reason}`);
  }
  const earlier = await earlierAsking(batch, digest, gates);
  if (earlier) return earlier.outcome === "approved" ? earlier.approval : earlier;
  const content = { operation: operation.name, description: operation.description, input, ...details };
  const asking = { delegation, requester: delegation.to, target: resource, scope, gates, digest, content };
  return (
    cannotShow(content) ??
    (await tooManyPending(batch, delegation)) ?? {
      outcome: "wait",
      delegation,
      approval: await askApproval(batch, config, { kind: "call", charge: journaled(price), logOnly, ...asking }),
    }
  );
}
