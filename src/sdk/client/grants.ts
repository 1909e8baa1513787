import { randomBytes, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { decodeJwt } from "jose";
import { MAX_REPORTED_TEXT } from "../../a2a/abridge.ts";
import { digest } from "../../authority/claims.ts";
import { cutText } from "../../authority/cut-text.ts";
import { writeExact } from "../../authority/exact-json.ts";
import { readBalance, reportUsage } from "../agent/budget.ts";
import { type Authority, authorityOf, type TaskContext } from "../agent/context.ts";
import { Leases } from "../agent/leases.ts";
import { isTransient, LegateError } from "../error.ts";
import type { HubLink } from "../hub-link.ts";
import { untilAnswered, untilApproved } from "../polling.ts";
import { budgetOf } from "./route.ts";

/** @limit Library and CLI: While the hub is away, starting or closing a run is tried {ATTEMPTS} times. */
const ATTEMPTS = 12;

interface Terms {
  /** Default: all that the user and the agent have in common or, for a run, all that was granted. */
  scope?: string | string[];
  /** What the work is for, in words. A run's default is the grant's. */
  intent?: string;
  /** In seconds. Default: the hub's `delegations.ttl` and, for a run, an hour at most. */
  ttl?: number;
  /** The most that may be spent in all, by unit. */
  budget?: Record<string, number | string>;
}

export interface GrantOptions extends Terms {
  /** One of the agent's `redirectUris`. Default: its only one. */
  redirectUri?: string;
  /** `per` is `request` for each run, `month`, or a time such as `1d`. */
  budgets?: { unit: string; limit: number | string; per: string }[];
}

/** JSON to keep in the user's session until they come back. Only `url` is for their browser. */
export interface GrantRequest {
  url: string;
  verifier: string;
}

/** JSON to store. It is of use only beside the agent's own credentials. */
export interface Grant {
  /** Who consented. */
  user: string;
  scope: string[];
  refreshToken: string;
}

export interface RunOptions extends Terms {
  /** Aborting cancels what the run is waiting for. */
  signal?: AbortSignal;
  /** The hub ends the run this long after its process has died. Default: 30. */
  leaseSeconds?: number;
}

/** What a run can do for the user. */
export interface RunContext extends Authority, Pick<TaskContext, "budget" | "reportUsage"> {
  readonly delegation: string;
  readonly room: string;
  readonly scope: readonly string[];
  /** Aborts with the `signal` option, when the run's function has ended, and soon after the hub has ended the run. */
  readonly signal: AbortSignal;
}

type Job<Result> = (run: RunContext) => Result | Promise<Result>;

/** For an agent that a user lets work while they are away. */
export interface Grants {
  /** Makes the URL at which a user consents. */
  requestGrant(options?: GrantOptions): GrantRequest;
  /** Takes the URL, or the path and query, that the user came back to. It waits if the consent needs approval. */
  redeemGrant(request: GrantRequest, callback: string | URL, options?: { signal?: AbortSignal }): Promise<Grant>;
  /** Calls `job` under a new delegation in a new room, and closes that with the outcome. */
  run<Result>(grant: Grant, job: Job<Result>, options?: RunOptions): Promise<Result>;
}

function fieldsOf(terms: Terms): Record<string, string | undefined> {
  const [{ scope, intent, ttl }, budget] = [terms, budgetOf(terms)];
  const scopes = Array.isArray(scope) ? scope.join(" ") : scope;
  // The hub reads an empty scope as none named, which would give more, not less.
  if (scopes === "") throw new LegateError("invalid_scope", "scope is empty; name one, or leave it out");
  return { scope: scopes, intent, delegation_ttl: ttl?.toString(), budget: budget && writeExact(budget) };
}

function requestGrant(link: HubLink, options: GrantOptions = {}): GrantRequest {
  const verifier = randomBytes(32).toString("base64url");
  const fields = Object.entries({
    response_type: "code",
    client_id: link.id,
    redirect_uri: options.redirectUri,
    state: randomBytes(16).toString("base64url"),
    code_challenge: digest(verifier),
    code_challenge_method: "S256",
    ...fieldsOf(options),
    budgets: options.budgets && writeExact(options.budgets),
  }).filter((field): field is [string, string] => field[1] !== undefined);
  return { url: `${link.url}/authorize?${new URLSearchParams(fields)}`, verifier };
}

async function redeemGrant(
  link: HubLink,
  request: GrantRequest,
  callback: string | URL,
  { signal }: { signal?: AbortSignal } = {},
): Promise<Grant> {
  const asked = URL.parse(request?.url)?.searchParams;
  const answer = URL.parse(String(callback), link.url)?.searchParams;
  // RFC 9700 §4.7 and RFC 9207: the answer is to this request, and from this hub.
  if (!asked?.has("state") || answer?.get("state") !== asked.get("state") || answer.get("iss") !== link.url)
    throw new LegateError("invalid_request", "the callback does not answer this request; ask for consent again");
  const error = answer.get("error");
  if (error) throw new LegateError(error, answer.get("error_description") ?? error);
  const fields = {
    grant_type: "authorization_code",
    code: answer.get("code") ?? undefined,
    code_verifier: request.verifier,
    redirect_uri: asked.get("redirect_uri") ?? undefined,
  };
  const reply = await untilApproved(() => link.form("/token", fields), { signal });
  const user = decodeJwt(reply.access_token).sub as string;
  return { user, scope: reply.scope.split(" "), refreshToken: reply.refresh_token as string };
}

/** For a request that the hub recognises when it is repeated. */
function retrying<T>(request: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  return untilAnswered(request, signal, (error, failures) => isTransient(error) && failures < ATTEMPTS);
}

/** Aborts `over` once the hub has ended the run, or no longer lets this agent read it. */
async function watch(link: HubLink, delegation: string, everyMs: number, over: AbortController): Promise<void> {
  const { signal } = over;
  while (!signal.aborted) {
    try {
      await sleep(everyMs, undefined, { signal, ref: false });
      const { status } = await link.api<{ status: string }>("GET", `delegations/${delegation}`, undefined, signal);
      if (status !== "active") over.abort(new LegateError("parent_ended", `the run has ended: it is ${status}`));
    } catch (error) {
      if (!isTransient(error)) over.abort(error);
    }
  }
}

async function run<Result>(link: HubLink, grant: Grant, job: Job<Result>, options: RunOptions = {}): Promise<Result> {
  if (typeof grant?.refreshToken !== "string" || typeof job !== "function")
    throw new LegateError("invalid_request", "run takes the value that redeemGrant gave, and then a function");
  const [task, leases, over] = [randomUUID(), new Leases(link, options.leaseSeconds), new AbortController()];
  const start = { grant_type: "run", refresh_token: grant.refreshToken, task, lease: String(leases.seconds) };
  const fields = { ...fieldsOf(options), ...start };
  const held = link.renewing(() => retrying(() => link.form("/token", fields), options.signal));
  const started = await held.reply();
  const [delegation, room] = [started.delegation_id as string, started.room as string];
  const signal = AbortSignal.any([over.signal, ...(options.signal ? [options.signal] : [])]);

  let outcome: { state: string; text?: string } = { state: "completed" };
  leases.hold(delegation);
  void watch(link, delegation, (leases.seconds * 1000) / 3, over);
  try {
    signal.throwIfAborted();
    const authority = authorityOf(link, { signal }, () => held.get());
    return await job({
      ...authority,
      delegation,
      room,
      scope: started.scope.split(" "),
      signal,
      budget: () => readBalance(link, delegation),
      reportUsage: (usage) => reportUsage(link, delegation, usage),
    });
  } catch (error) {
    const text = cutText(error instanceof Error ? error.message : String(error), MAX_REPORTED_TEXT);
    outcome = { state: signal.aborted ? "canceled" : "failed", text };
    throw error;
  } finally {
    over.abort(new Error("the run is over"));
    const report = { event: "ended", task, ...outcome };
    // The work is done, so its caller gets the result. If the hub never hears of it, the lease ends the run.
    await retrying(() => link.api("POST", `delegations/${delegation}/reports`, report)).catch(() => {});
    leases.close();
  }
}

export const grantsFor = (link: HubLink): Grants => ({
  requestGrant: (options) => requestGrant(link, options),
  redeemGrant: (request, callback, options) => redeemGrant(link, request, callback, options),
  run: (grant, job, options) => run(link, grant, job, options),
});
