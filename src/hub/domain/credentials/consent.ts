import { v7 as uuid } from "uuid";
import type { Budget } from "../../../authority/budget.ts";
import { digest } from "../../../authority/claims.ts";
import { ID_PATTERN, proxiedMcpUrl } from "../../../authority/ids.ts";
import { type Power, splitPowers } from "../../../authority/powers.ts";
import { sameUrl } from "../../../net/same-url.ts";
import type { PrincipalBudget } from "../../platform/config/budgets.ts";
import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { type Batch, query, type Sql } from "../../platform/store/index.ts";
import { decide } from "../delegation/decide.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { narrow } from "../delegation/rules.ts";
import type { User } from "../directory/principal.ts";
import type { Uses } from "../services.ts";
import type { Client } from "./clients.ts";
import { authorizationCodeFor, type Grant, grantsOf } from "./grants.ts";
import { scopeForConsent } from "./login-scope.ts";
import { denied, OAuthError } from "./oauth-error.ts";
import { requireSession } from "./sessions.ts";

/** RFC 6749 §4.1.2: a code is short-lived. */
const CODE_LIFETIME_MS = 60_000;
/** @limit Tokens and sign-in: A user has at most {MAX_GRANTS} grants to clients. */
const MAX_GRANTS = 256;

/** What a client asks a user for. */
export interface ConsentRequest {
  client: Client;
  scope?: string[];
  /** Where a login token is to be good. */
  audience: string;
  /** For an agent. */
  intent?: string;
  ttl?: number;
  /** For the whole of the grant's life. */
  budget?: Budget;
  /** For each period, or for each run. */
  budgets?: PrincipalBudget[];
}

/** The same, made exact for one user. It is what the page shows, and what consent gives. */
export interface Consent extends ConsentRequest {
  user: User;
  scope: string[];
  /** Only those that a public client asked for by name. */
  powers: Power[];
  ttl: number;
}

/** What an authorization code can be redeemed only with. */
type CodeBinding = Pick<Grant, "redirect_uri" | "redirect_implied" | "challenge" | "cnf" | "request_digest">;

/** RFC 8707. A token for any other resource comes from a token exchange, under a delegation. */
export function audienceOf({ url }: Config, resource: string | undefined, fallback: string = url): string {
  if (resource === undefined) return fallback;
  const id = resource.replace(/\/$/, "").split("/").at(-2) ?? "";
  const served = [url, `${url}/mcp`, ...(ID_PATTERN.test(id) ? [proxiedMcpUrl(url, id)] : [])];
  const audience = served.find((one) => sameUrl(one, resource));
  if (audience !== undefined) return audience;
  throw new OAuthError(
    "invalid_target",
    `resource must be ${url}, ${url}/mcp or ${proxiedMcpUrl(url, "<id>")}; a token for any other comes from a token exchange`,
  );
}

/** An agent asks for a delegation, whose held token is for the whole hub. */
export function requestOfAgent(
  { url, delegations: { maxTtl } }: Config,
  request: ConsentRequest,
  { intent, ttl, budget, budgets }: Pick<ConsentRequest, "intent" | "ttl" | "budget" | "budgets">,
): ConsentRequest {
  if (ttl !== undefined && ttl > maxTtl)
    throw new OAuthError("invalid_request", `delegation_ttl must be at most ${maxTtl / 1000}`, "ttl_too_long");
  return { ...request, audience: url, intent, ttl, budget, budgets };
}

export function consentFor({ signIn, delegations }: Config, request: ConsentRequest, user: User): Consent {
  const { agent } = request.client;
  if (!agent) return { ...request, user, ...scopeForConsent(user, request.scope), ttl: signIn.loginTtl };
  const { scope: wanted, powers } = splitPowers(request.scope ?? [], user.scope);
  if (powers.length > 0)
    throw new OAuthError("invalid_scope", `an agent cannot be given ${powers.join(" or ")}`, "scope_too_wide");
  const scope = narrow(user.scope, request.scope && wanted, user.id, agent);
  if (!Array.isArray(scope)) throw new OAuthError("invalid_scope", scope.reason, scope.rule);
  return { ...request, user, scope, powers, ttl: request.ttl ?? delegations.ttl };
}

/** By which the answer to a page is held to what that page showed. */
export function digestOfConsent(consent: Consent): string {
  const { client, user, scope, powers, audience, intent, ttl, budget, budgets } = consent;
  return digest(JSON.stringify([client.id, user.id, scope, powers, audience, intent, ttl, budget, budgets]));
}

/** Stores a user's consent. For an agent it is a handoff like any other, so the decision may refuse it or hold it. */
export async function storeGrant(
  batch: Batch,
  config: Config,
  { client, user, scope, powers, audience, intent, ttl, budget, budgets }: Consent,
  code: CodeBinding,
  providerSid: string | null,
): Promise<Grant | OAuthError> {
  if ((await grantsOf(batch, user.id, { limit: MAX_GRANTS })).length >= MAX_GRANTS)
    return new OAuthError("access_denied", `${user.id} has ${MAX_GRANTS} grants; revoke some first`, "too_many");
  const [id, granted] = [uuid(), [...scope, ...powers]];
  const by = { principal: user.id, scope: user.scope };
  const handoff = { by, to: client.id, scope, intent, ttl, budget, grant: { id, budgets: budgets ?? [] } };
  const decision =
    client.agent &&
    (await decide(batch, config, { action: "delegate", endpoint: "token", consented: true, ...handoff }));
  if (decision?.outcome === "deny") return denied(decision);
  const [delegation, ends] = [decision?.delegation.id ?? null, batch.now + ttl];
  const seq = await append(batch, {
    type: "grant.given",
    actor: user.id,
    target: client.agent?.id,
    data: { grant: id, scope: granted, audience, delegation, budgets, expiresAt: new Date(ends).toISOString() },
    content: client.agent ? null : { client: client.name, redirectUri: code.redirect_uri },
  });
  const grant: Grant = {
    seq,
    id,
    user_id: user.id,
    client_id: client.id,
    client_name: client.name,
    scope: granted.join(" "),
    audience,
    delegation_id: delegation,
    ...code,
    provider_sid: providerSid,
    turn: 0,
    rotated_at: null,
    bound_from: 0,
    created_at: batch.now,
    ends_at: ends,
    expires_at: Math.min(
      ends,
      (decision?.outcome === "wait" ? decision.approval.deadline : batch.now) + CODE_LIFETIME_MS,
    ),
  };
  await batch.all(query.insertInto("grants").values(grant));
  return grant;
}

/** The latest grant that this very request was given in this session, unless it has ended. */
export async function grantForRequest(sql: Sql, user: User, requestDigest: string): Promise<Grant | undefined> {
  const given = query.selectFrom("grants").selectAll().where("user_id", "=", user.id);
  const live = given.where("request_digest", "=", requestDigest).where("expires_at", ">", Date.now());
  const grant = await sql.one(live.orderBy("seq", "desc").limit(1));
  const delegation = grant?.delegation_id ? await findDelegation(sql, grant.delegation_id) : undefined;
  return !delegation || ["pending", "active"].includes(delegation.status) ? grant : undefined;
}

/** Whether its client has brought its code to the token endpoint. */
export const hasReachedClient = ({ turn, presented_at }: Grant): boolean => turn > 0 || Boolean(presented_at);

/**
 * RFC 6749 §4.1.2: the authorization code for a consent that was given in a browser's `session`. A second answer to the
 * same request makes no second grant, unless it is meant to follow the one that is named as `after`.
 */
export async function issueCode(
  { store, config, keys }: Uses<"store" | "config" | "keys">,
  session: string | undefined,
  consent: Consent,
  code: CodeBinding & { request_digest: string },
  after?: string,
): Promise<{ code: string; isRepeat: boolean }> {
  let isRepeat = false;
  const grant = await store.write(async (batch) => {
    const { providerSid } = await requireSession(batch, session);
    const earlier = await grantForRequest(batch, consent.user, code.request_digest);
    isRepeat = earlier !== undefined && earlier.id !== after;
    return isRepeat ? (earlier as Grant) : storeGrant(batch, config, consent, code, providerSid);
  });
  if (grant instanceof OAuthError) throw grant;
  return { code: authorizationCodeFor(keys, grant.id), isRepeat };
}
