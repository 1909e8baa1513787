import { v7 as uuid } from "uuid";
import { whenAborted } from "../../../net/abort.ts";
import { NetworkError } from "../../../net/network-error.ts";
import { waitUntil } from "../../platform/cluster/long-poll.ts";
import { sanitize } from "../../platform/journal/redact.ts";
import { Problem, type ProblemKind } from "../../platform/problem.ts";
import { type Batch, type Loading, StoreError } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { APPROVALS, findApproval, giveBack, waitingText } from "../approvals/approvals.ts";
import { loadCounted, refund } from "../budgets/counters.ts";
import { NOTHING } from "../budgets/holders.ts";
import { chargeFor, journaled } from "../budgets/prices.ts";
import { dropAttempt, loadRetry, retryIdOf } from "../budgets/retries.ts";
import { putToDecision } from "../delegation/decide.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import type { Allow, CallRequest } from "../delegation/request.ts";
import type { Denial, Rule } from "../delegation/rules.ts";
import type { Resource } from "../directory/principal.ts";
import type { Services, Uses } from "../services.ts";
import { type Credential, CredentialRefused, credentialFor } from "./credential.ts";
import { checkInput } from "./input.ts";
import type { Input, Operation } from "./operations.ts";
import { type CallOutcome, isOpen, recordCallEnd, recordRefusedCall } from "./record.ts";

/** A call that an endpoint has read from an authenticated caller. */
export interface ProxiedCall {
  caller: Caller;
  resource: Resource;
  operation: Operation;
  input: Input;
  /** The arguments that came in a URL or a form, and so as text. */
  textual?: string[];
  /** The rest of what will be sent, for the record and for approvers. */
  details?: Record<string, unknown>;
  /** The `Idempotency-Key` that will be sent. */
  idempotencyKey?: string;
  /** Aborts when the caller cancels. */
  signal: AbortSignal;
}

/** What a protocol needs to make a call that was allowed. */
export interface Attempt {
  delegation: Delegation;
  /** The arguments that were judged. Nothing else may be sent in their place. */
  input: Input;
  credential: Credential;
  /** Aborts when the caller cancels, or the authority behind the call ends. */
  signal: AbortSignal;
  /** Puts the resource's answer on record. The caller may be given it only after this. */
  record(outcome: CallOutcome): Promise<void>;
}

/**
 * Sends the call, once. It throws `CredentialRefused` for a 401, and `NotSent`, or a `NetworkError` that says so, if the
 * call certainly did not run. After any other error before `record`, the outcome is unknown.
 */
export type Send<T> = (attempt: Attempt) => Promise<T>;

/** The call certainly did not run. With a `Problem` as its cause, the caller is told that. */
export class NotSent extends Error {
  override name = "NotSent";
}

/**
 * The life of a proxied call, whatever its protocol.
 * @throws Problem if it is refused, is still waiting, or gets no answer.
 */
export async function makeCall<T>(services: Services, call: ProxiedCall, send: Send<T>): Promise<T> {
  const { caller, resource, operation, details } = call;

  // 1. Validate the arguments, and find the scope that they need and their price.
  const checked = checkInput(operation, call.input, call.textual);
  if ("outcome" in checked) throw await refuseCall(services, caller, resource, checked, operation.name);

  // 2. From here on, a cancel or the end of the delegation stops the call. No ending can fall between this and the decision.
  const [id, stop] = [uuid(), new AbortController()];
  const cancel = (): void => stop.abort(new Problem("gone", "cancelled", "the caller cancelled the call"));
  const forget = whenAborted(call.signal, cancel);
  if (call.signal.aborted) cancel();
  services.calls.set(id, {
    delegation: caller.authority.delegation,
    resource: resource.id,
    claims: caller.claims,
    stop,
  });
  try {
    const request: CallRequest = {
      action: "call",
      id,
      node: services.node,
      by: caller.authority,
      unbound: caller.claims.cnf === undefined,
      resource: resource.id,
      asRead: resource,
      operation,
      scope: checked.scope,
      paths: checked.paths,
      input: checked.input,
      price: checked.price,
      details,
    };
    request.retryId = retryIdOf(request, call.idempotencyKey);
    const holdUntil = Date.now() + services.config.calls.hold;
    for (let tries = 1; ; tries++) {
      // 3. The decision. It journals the call before anything is sent.
      const { term } = services.lease;
      const allowed = await allowedWithin(services, request, stop.signal, holdUntil);
      // 4. Send it with the resource's credential, and journal its outcome.
      try {
        return await sendAllowed(services, resource, request, { allowed, term, signal: stop.signal }, send);
      } catch (error) {
        // The account has just stopped working, and nothing ran. The decision now asks the user to connect it again.
        if ((error as Problem).rule !== "account_not_connected" || tries > 1) throw error;
      }
    }
  } finally {
    forget();
    services.calls.delete(id);
  }
}

const KINDS: Partial<Record<Rule, ProblemKind>> = {
  unknown_operation: "not_found",
  unknown_resource: "not_found",
  invalid_input: "invalid",
  content_too_large: "too_large",
  definition_changed: "conflict",
  approval_used: "conflict",
};

const problemOf = ({ rule, reason, members }: Denial): Problem =>
  new Problem(KINDS[rule] ?? "forbidden", rule, reason, undefined, members);

/** Journals the refusal of a call that could not be put to the decision, and gives what to tell the caller. */
export async function refuseCall(
  { store }: Uses<"store">,
  { authority: { principal: actor, delegation } }: Caller,
  { id: resource }: Resource,
  denial: Denial,
  operation?: string,
): Promise<Problem> {
  await store.write(async (batch) => {
    const parent = delegation === undefined ? undefined : await findDelegation(batch, delegation);
    await recordRefusedCall(
      batch,
      parent,
      { actor, resource, operation },
      { rule: denial.rule, reason: denial.reason },
    );
  });
  return problemOf(denial);
}

/** Seconds. The call is held again when it comes back, so a short pause is enough. */
const RETRY_AFTER = 5;

/** Puts the call to the decision, and again whenever what it waits for is settled, until the hold is over. */
async function allowedWithin(
  context: Uses<"store" | "config" | "closing">,
  request: CallRequest,
  signal: AbortSignal,
  until: number,
): Promise<Allow> {
  const { store, config } = context;
  for (let asked = request; ; ) {
    signal.throwIfAborted();
    const decision = await putToDecision(context, asked);
    if (decision.outcome === "allow") return decision;
    if (decision.outcome === "deny") throw problemOf(decision);
    const { approval } = decision;
    const isSettled = async (): Promise<boolean> => (await findApproval(store, approval.id))?.status !== "pending";
    await waitUntil({ context, signal }, APPROVALS, Math.max(0, until - Date.now()) / 1000, isSettled);
    signal.throwIfAborted();
    if (!(await isSettled())) {
      const rule = approval.kind === "account" ? "account_not_connected" : "approval_pending";
      const detail = `the call has not run: it is ${waitingText(approval)}, at ${config.url}/inbox/approvals/${approval.id}. Make the same call again to go on waiting.`;
      throw new Problem("forbidden", rule, detail, RETRY_AFTER);
    }
    if (approval.kind === "call") asked = { ...request, joined: approval.id };
  }
}

async function sendAllowed<T>(
  services: Services,
  resource: Resource,
  { id, node, operation, input, price, retryId }: CallRequest,
  {
    allowed: { delegation, used, countedIn = [], paidBy },
    term,
    signal,
  }: { allowed: Allow; term: number; signal: AbortSignal },
  send: Send<T>,
): Promise<T> {
  const { store, lease } = services;
  const row = { id, node, delegation_id: delegation.id, resource_id: resource.id, operation: operation.name };
  let credential: Credential | undefined;
  let recorded: CallOutcome | undefined;
  let sent = false;
  const safe = (text: string): string => sanitize(credential?.masker.text(text) ?? text);

  /** Gives the price that was refunded. One that attempts share comes back only when none of them can have run. */
  async function refundCall(batch: Batch): Promise<CallOutcome["refund"]> {
    const pricedIn = retryId ? await dropAttempt(batch, retryId, paidBy as string) : countedIn;
    await refund(batch, countedIn, chargeFor(NOTHING));
    if (pricedIn === undefined) return undefined;
    await refund(batch, pricedIn, price);
    return journaled(price);
  }
  const loadRefund = (rows: Loading): Promise<unknown> =>
    Promise.all([loadCounted(rows, countedIn), retryId && loadRetry(rows, retryId)]);

  async function record({ outcome, status, text }: CallOutcome): Promise<void> {
    const ending = { outcome, status, text: text && safe(text) };
    const isUnsent = outcome === "not_sent";
    await store.write(
      async (batch) => {
        // After a pause, another node may have recorded that the outcome is unknown.
        const type = lease.isHeldSince(term) || (await isOpen(batch, id)) ? "call.ended" : "call.resolved";
        if (type === "call.resolved" && outcome === "unknown") return;
        const refunded = isUnsent ? { ...ending, refund: await refundCall(batch) } : ending;
        await recordCallEnd(batch, delegation, row, refunded, type);
        if (isUnsent && used) await giveBack(batch, used);
      },
      isUnsent ? loadRefund : undefined,
    );
    recorded = ending;
  }

  try {
    for (let renewed = false; ; renewed = true) {
      credential = await credentialFor(services, resource, delegation.chain[0], delegation.id);
      signal.throwIfAborted();
      try {
        sent = true;
        return await send({ delegation, input, credential, signal, record });
      } catch (error) {
        if (!(error instanceof CredentialRefused)) throw error;
        sent = false;
        if (renewed || !credential.renew)
          throw new Problem(
            "bad_upstream",
            "resource_credentials",
            `${resource.id} refused the hub's credential for it; an admin must check its auth`,
          );
        await credential.renew();
      }
    }
  } catch (thrown) {
    if (thrown instanceof StoreError && sent)
      throw new Problem(
        "unavailable",
        "outcome_unknown",
        `the call may have run, but its outcome could not be recorded: ${thrown.message}`,
      );
    const cause: Error = signal.aborted
      ? signal.reason
      : thrown instanceof NotSent && thrown.cause instanceof Problem
        ? thrown.cause
        : thrown;
    const text = safe(cause.message);
    if (recorded) {
      const cut = { ...recorded, text };
      await store.write((batch) => recordCallEnd(batch, delegation, row, cut, "call.interrupted"));
      throw new Problem("bad_upstream", "interrupted", `the answer was cut short: ${text}`);
    }
    const certain = !sent || thrown instanceof NotSent || (thrown instanceof NetworkError && !thrown.maybeSent);
    await record({ outcome: certain ? "not_sent" : "unknown", text });
    const [kind, rule] =
      cause instanceof Problem
        ? [cause.kind, cause.rule]
        : (["bad_upstream", certain ? "resource_unavailable" : "outcome_unknown"] as const);
    throw new Problem(
      kind,
      rule,
      certain ? `the call did not run: ${text}` : `the call may have run, and the hub will not repeat it: ${text}`,
    );
  }
}
