import { MAX_WAIT_SECONDS, waitUntil } from "../../platform/cluster/long-poll.ts";
import { append } from "../../platform/journal/append.ts";
import { sameDigest } from "../../platform/keys/index.ts";
import { newSecret } from "../../platform/keys/secret.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, query, type Sql } from "../../platform/store/index.ts";
import { enforce } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { markSettled, pendingApprovals } from "../approvals/approvals.ts";
import { findSession } from "../credentials/sessions.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import type { Resource } from "../directory/principal.ts";
import { activePrincipal, findPrincipal, listPrincipals } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { usesAccounts } from "./accounts.ts";
import { ACCOUNTS, forgetAccounts } from "./forget.ts";
import { authorizationUrl, type Revocation, redeemCode, revokeTokens } from "./provider.ts";
import { columnsFor, findAccount, maskIssued, perUserOf, type Tokens, tokensOf } from "./stored.ts";

/** A person sees, connects and disconnects their own accounts. */

type Context = Uses<"store" | "config" | "keys">;

/** @limit Tokens and sign-in: A user has {VISIT_LIFETIME_MS} to connect an account at a resource's OAuth provider. */
const VISIT_LIFETIME_MS = 10 * 60_000;

export interface AccountSummary {
  resource: string;
  kind: "oauth" | "token";
  origin: string;
  issuer: string | null;
  scopes: string[];
  help: string | null;
  connectedAt: string | null;
  url: string;
}

async function summaryOf({ store, config, keys }: Context, user: string, resource: Resource): Promise<AccountSummary> {
  const { oauth, token } = perUserOf(keys, resource);
  const account = await findAccount(store, user, resource);
  return {
    resource: resource.id,
    kind: oauth ? "oauth" : "token",
    origin: new URL(resource.url as string).origin,
    issuer: oauth?.issuer ?? null,
    scopes: oauth?.scopes ?? [],
    help: token?.help ?? null,
    connectedAt: account ? new Date(account.connected_at).toISOString() : null,
    url: `${config.url}/accounts`,
  };
}

/** Every resource that takes users' own accounts. A disabled one is listed while there is an account to disconnect. */
export async function listAccounts(context: Context, caller: Caller): Promise<AccountSummary[]> {
  enforce(caller, "accounts.read");
  const listed: AccountSummary[] = [];
  for (const resource of (await listPrincipals(context.store, "resource")).filter(usesAccounts)) {
    const summary = await summaryOf(context, caller.principal.id, resource);
    if (!resource.disabled || summary.connectedAt) listed.push(summary);
  }
  return listed;
}

async function resourceNamed({ store }: Context, id: string): Promise<Resource> {
  const resource = await findPrincipal(store, id);
  if (resource?.kind === "resource" && usesAccounts(resource)) return resource;
  throw new Problem("not_found", "not_found", "there is no such resource that takes users' own accounts");
}

/** Stores the account, and lets all the calls go on that are waiting for it. */
async function saveAccount(
  batch: Batch,
  context: Context,
  user: string,
  resource: Resource,
  tokens: Tokens,
): Promise<void> {
  const [person, now] = [await activePrincipal(batch, user), await activePrincipal(batch, resource.id)];
  if (!person || !now) throw new Problem("conflict", "disabled", `${person ? resource.id : user} is disabled`);
  if ((now as Resource).accountBinding !== resource.accountBinding)
    throw new Problem("conflict", "resource_changed", `an admin has just changed ${resource.id}; connect again`);
  const owner = { user_id: user, resource_id: resource.id, binding: resource.accountBinding as string };
  const row = { ...owner, ...columnsFor(context.keys, owner, tokens), connected_at: batch.now };
  const insert = query.insertInto("accounts").values(row);
  await batch.all(insert.onConflict((conflict) => conflict.columns(["user_id", "resource_id"]).doUpdateSet(row)));
  const kind = perUserOf(context.keys, resource).oauth ? "oauth" : "token";
  await append(batch, { type: "account.connected", actor: user, target: resource.id, data: { user, kind } });
  batch.notify(ACCOUNTS);
  for (const approval of await pendingApprovals(batch, { user })) {
    if (approval.target !== resource.id) continue;
    const delegation = (await findDelegation(batch, approval.delegation_id)) as Delegation;
    await markSettled(batch, approval, delegation, "approved", `${user} connected their account`);
  }
}

export async function pasteToken(context: Context, caller: Caller, id: string, token: string): Promise<AccountSummary> {
  enforce(caller, "accounts.manage");
  const [user, resource] = [caller.principal.id, await resourceNamed(context, id)];
  if (perUserOf(context.keys, resource).oauth)
    throw new Problem("invalid", "oauth_required", `${id} takes no token; connect at ${context.config.url}/accounts`);
  await context.store.write((batch) => saveAccount(batch, context, user, resource, { access: token }));
  return summaryOf(context, user, resource);
}

/** RFC 9700 §4.4.2.2: a redirect URI for each resource, so that one provider cannot answer for another. */
const callbackOf = ({ config }: Context, id: string): string => `${config.url}/accounts/callback/${id}`;

/** Where to send the browser. A user has one visit at a time to each resource's provider, which bounds their number. */
export async function leaveToConnect(context: Context, caller: Caller, id: string): Promise<string> {
  enforce(caller, "accounts.manage");
  const { store, config, keys } = context;
  const resource = await resourceNamed(context, id);
  const { oauth } = perUserOf(keys, resource);
  if (!oauth) throw new Problem("invalid", "token_required", `${id} takes a pasted token, and has no OAuth provider`);
  if (caller.session === undefined)
    throw new Problem("forbidden", "session_required", `connect this account in a browser, at ${config.url}/accounts`);
  const [state, verifier] = [newSecret(), newSecret()];
  const url = await authorizationUrl(oauth, { redirectUri: callbackOf(context, id), state, verifier });
  const session = keys.mac("account session", caller.session);
  const row = {
    user_id: caller.principal.id,
    resource_id: id,
    digest: keys.mac("account state", state),
    encrypted: keys.encrypt(JSON.stringify({ verifier, session, binding: resource.accountBinding })),
    expires_at: Date.now() + VISIT_LIFETIME_MS,
  };
  const insert = query.insertInto("account_visits").values(row);
  await store.write((batch) =>
    batch.all(insert.onConflict((conflict) => conflict.columns(["user_id", "resource_id"]).doUpdateSet(row))),
  );
  return url;
}

/** What a visit holds, encrypted. Once the browser is back, only `session`, `stage` and `failure` are left. */
interface Begun {
  verifier: string;
  session: string;
  binding: string;
  stage?: "returned" | "connected" | "failed";
  failure?: Failure;
}

type Failure = Pick<Problem, "kind" | "rule" | "message">;

/** An error that is no refusal may hold anything, so its words are not kept. */
const failureOf = (error: unknown): Failure =>
  error instanceof Problem
    ? { kind: error.kind, rule: error.rule, message: error.message }
    : { kind: "internal", rule: "internal", message: "the hub failed while it connected the account; connect again" };

/** Why a callback that came again cannot say that the account is connected. */
function whyNotConnected(visit: Begun | undefined): Problem {
  if (visit?.failure) return new Problem(visit.failure.kind, visit.failure.rule, visit.failure.message);
  if (visit)
    return new Problem(
      "conflict",
      "request_in_progress",
      "the hub is still connecting the account; reload this page",
      1,
    );
  const why =
    "this attempt to connect was replaced by a newer one, or the account or its resource was changed meanwhile";
  return new Problem("conflict", "resource_changed", why);
}

const notBegun = (): Problem =>
  new Problem(
    "invalid",
    "wrong_state",
    "No account was connected: this was not begun in this browser's session, or it took too long.",
  );

/**
 * The provider's callback. Its state is used up by whichever browser brings it. So if someone is tricked into approving
 * another's request, the code is useless even if they hand the callback over afterwards.
 */
export async function returnToConnect(
  context: Context & Uses<"closing">,
  { id, session, responseQuery }: { id: string; session: string | undefined; responseQuery: string },
): Promise<void> {
  const { store, keys } = context;
  const state = new URLSearchParams(responseQuery).get("state") ?? "";
  const digest = keys.mac("account state", state);
  const known = query.selectFrom("account_visits").selectAll().where("digest", "=", digest);
  const forget = query.deleteFrom("account_visits").where("digest", "=", digest);
  const read = async (sql: Sql) => {
    const row = await sql.one(known);
    return row && { ...row, ...(JSON.parse(keys.decrypt(row.encrypted)) as Begun) };
  };
  const mark = (batch: Batch, { session }: Begun, stage: Begun["stage"], failure?: Failure) => {
    const encrypted = keys.encrypt(JSON.stringify({ session, stage, failure }));
    return batch.all(query.updateTable("account_visits").set({ encrypted }).where("digest", "=", digest));
  };
  // A guess costs a read, and no turn at the journal's lock.
  const visit =
    (await store.one(known)) &&
    (await store.write(async (batch) => {
      const found = await read(batch);
      const isOwn =
        found?.resource_id === id &&
        (found.expires_at > batch.now || found.stage === "connected" || found.stage === "failed") &&
        sameDigest(found.session, keys.mac("account session", session ?? "")) &&
        (await findSession(batch, session))?.user.id === found.user_id;
      if (found && !found.stage) await (isOwn ? mark(batch, found, "returned") : batch.all(forget));
      return isOwn ? found : undefined;
    }));
  if (!visit) throw notBegun();
  if (visit.stage) {
    // A double click at the provider, or Back, brings the state again. It shares the outcome of its first use.
    const isOver = async (): Promise<boolean> => (await read(store))?.stage !== "returned";
    await waitUntil({ context, signal: context.closing }, ACCOUNTS, MAX_WAIT_SECONDS, isOver);
    const outcome = await read(store);
    if (outcome?.stage !== "connected") throw whyNotConnected(outcome);
    return;
  }
  try {
    const resource = await resourceNamed(context, id);
    const { oauth } = perUserOf(keys, resource);
    if (!oauth || resource.accountBinding !== visit.binding)
      throw new Problem("conflict", "resource_changed", `an admin has just changed ${id}; connect again`);
    const request = { redirectUri: callbackOf(context, id), state, verifier: visit.verifier };
    const tokens = await redeemCode(oauth, request, responseQuery);
    maskIssued(id, tokens);
    await store.write(async (batch) => {
      await saveAccount(batch, context, visit.user_id, resource, tokens);
      await mark(batch, visit, "connected");
    });
  } catch (error) {
    await store.write(async (batch) => {
      await mark(batch, visit, "failed", failureOf(error));
      batch.notify(ACCOUNTS);
    });
    throw error;
  }
}

/** The hub forgets the account first, so that a provider that is down cannot keep it in use. */
export async function disconnect(context: Context, caller: Caller, id: string): Promise<Revocation> {
  enforce(caller, "accounts.manage");
  const { store, keys } = context;
  const [user, resource] = [caller.principal.id, await resourceNamed(context, id)];
  const account = await store.write(async (batch) => {
    const found = await findAccount(batch, user, resource);
    if (found) await forgetAccounts(batch, { user, resource: id }, "its user disconnected it", user);
    return found;
  });
  if (!account) throw new Problem("not_found", "not_found", `you have not connected an account at ${id}`);
  const { oauth } = perUserOf(keys, resource);
  return oauth ? revokeTokens(oauth, tokensOf(keys, account)) : "unsupported";
}
