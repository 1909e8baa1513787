import * as oidc from "openid-client";
import type { Provider } from "../../../platform/config/providers.ts";
import type { Config } from "../../../platform/config/schema.ts";
import { append } from "../../../platform/journal/append.ts";
import type { Keys } from "../../../platform/keys/index.ts";
import { newSecret } from "../../../platform/keys/secret.ts";
import { notFound, Problem } from "../../../platform/problem.ts";
import { query } from "../../../platform/store/index.ts";
import { destinationsOf, isPersonal } from "../../approvals/destinations.ts";
import type { User } from "../../directory/principal.ts";
import { activePrincipal } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";
import { type Allowance, countAttempt, refundAttempt } from "../attempts.ts";
import { openSession } from "../sessions.ts";
import { noteSignIn, type ProviderSession, sidDigest } from "./confirmations.ts";
import { discover, isTokenFault, unavailable } from "./discovery.ts";
import { OFFLINE_ACCESS, offlineAccessAt } from "./offline-access.ts";
import { personFrom } from "./person.ts";
import { withUserInfo } from "./user-info.ts";
import { provisionUser } from "./users.ts";

/** Sign-in through an outside OpenID Connect provider: the code flow, with PKCE and a nonce (RFC 9700 §2.1.1). */

const VISIT_LIFETIME_MS = 10 * 60_000;

/**
 * How a trip to the provider asks for a refresh token. The `first` asks without a prompt, which most providers take.
 * If that is refused, a `plain` one does not ask. If it is ignored, the user is signed in, and one more asks for their
 * `consent`, as OpenID Connect Core §11 has it.
 */
type Trip = "first" | "plain" | "consent";

/** The provider refused a sign-in that asked for offline access, and may take one that does not. */
class OfflineRefused extends Problem {}

interface Secrets {
  /** By the scope, or in another way. */
  askedOffline: boolean;
  askedScope: boolean;
  provider: string;
  redirectUri: string;
  verifier: string;
  nonce: string;
}

export function providersOf({ config }: Uses<"config">): { id: string; name: string }[] {
  return config.identityProviders.map(({ id, name = id }) => ({ id, name }));
}

export function providerNamed({ config }: Uses<"config">, id: string): Provider {
  const provider = config.identityProviders.find((one) => one.id === id);
  if (!provider) throw notFound("identity provider");
  return provider;
}

/**
 * OpenID Connect Core §3.1.2.1. Every provider must take `login`, and some refuse `select_account`, so that is for those
 * that list it. Google lists no prompts, and documents only `select_account`.
 */
function promptToSwitch({ issuer, prompt_values_supported: listed }: oidc.ServerMetadata): string {
  const selects = Array.isArray(listed) ? listed.includes("select_account") : issuer === "https://accounts.google.com";
  return selects ? "select_account" : "login";
}

/** Where to send the browser. The caller keeps `secrets` encrypted, and tied to that browser, until the callback. */
export async function beginSignIn(
  context: Uses<"config">,
  providerId: string,
  {
    redirectUri,
    state,
    trip = "first",
    switching,
  }: { redirectUri: string; state: string; trip?: Trip; switching?: boolean },
): Promise<{ url: string; secrets: string }> {
  const provider = providerNamed(context, providerId);
  const { client } = await discover(provider);
  const [verifier, nonce] = [oidc.randomPKCECodeVerifier(), oidc.randomNonce()];
  const { askBy } = offlineAccessAt(client.serverMetadata(), provider.recheck.offlineAccess);
  const byAccessType = askBy === "access_type" && trip !== "plain";
  const scope = new Set(["openid", ...provider.request]);
  if (askBy === "scope") scope.add(OFFLINE_ACCESS);
  if (trip === "plain") scope.delete(OFFLINE_ACCESS);
  const url = oidc.buildAuthorizationUrl(client, {
    ...(switching && { prompt: promptToSwitch(client.serverMetadata()) }),
    ...(trip === "consent" && { prompt: "consent" }),
    ...(byAccessType && { access_type: "offline" }),
    redirect_uri: redirectUri,
    scope: [...scope].join(" "),
    state,
    nonce,
    code_challenge: await oidc.calculatePKCECodeChallenge(verifier),
    code_challenge_method: "S256",
  });
  const secrets: Secrets = {
    provider: providerId,
    redirectUri,
    verifier,
    nonce,
    askedOffline: byAccessType || scope.has(OFFLINE_ACCESS),
    askedScope: scope.has(OFFLINE_ACCESS),
  };
  return { url: url.href, secrets: JSON.stringify(secrets) };
}

function failure(provider: Provider, error: unknown, { askedOffline }: Secrets): Problem {
  const answered = error instanceof oidc.AuthorizationResponseError || error instanceof oidc.ResponseBodyError;
  // Providers have no common code for refusing a scope.
  const mayBeScope = askedOffline && answered && !["invalid_client", "invalid_grant"].includes(error.error);
  const failed = (why: string): Problem =>
    new (mayBeScope ? OfflineRefused : Problem)(
      "invalid",
      "sign_in_failed",
      `signing in with ${provider.id} failed: ${why}`,
    );
  // Whoever makes the callback URL writes the description, so only the code is repeated.
  if (answered) return failed(/^[a-z_]{1,64}$/.test(error.error) ? error.error : "the provider refused");
  if (isTokenFault(error)) return failed(error.message);
  if (!(error instanceof oidc.ClientError) || error.code === "OAUTH_TIMEOUT") return unavailable(provider, error);
  return failed(error.cause instanceof Error ? error.cause.message : error.message);
}

/** @throws Problem if the provider does not vouch for anyone, or the hub does not admit them. */
export async function finishSignIn(
  context: Uses<"store" | "config" | "keys">,
  providerId: string,
  callbackUrl: URL,
  { state, secrets }: { state: string; secrets: string },
): Promise<User & { at: ProviderSession }> {
  const provider = providerNamed(context, providerId);
  const begun: Secrets = JSON.parse(secrets);
  // RFC 9700 §4.4.2: against a mix-up, the answer must come to the callback of the provider that was asked.
  if (begun.provider !== providerId)
    throw new Problem("invalid", "sign_in_failed", "the sign-in began at another provider");
  const { client, verify } = await discover(provider);
  let claims: Record<string, unknown>;
  let at: ProviderSession;
  try {
    const tokens = await oidc.authorizationCodeGrant(client, new URL(callbackUrl.search, begun.redirectUri), {
      expectedState: state,
      expectedNonce: begun.nonce,
      pkceCodeVerifier: begun.verifier,
    });
    // The library has checked its claims. Its own check of the signature would refuse a new key for a minute.
    await verify(tokens.id_token as string);
    const idToken = tokens.claims() as oidc.IDToken;
    const needsEmail = destinationsOf(context.config).some(isPersonal);
    claims = await withUserInfo(provider, client, tokens.access_token, idToken, needsEmail);
    // RFC 6749 §5.1: a reply that names no scope grants what was asked for.
    const granted = tokens.scope?.split(" ").includes(OFFLINE_ACCESS) ?? begun.askedScope;
    const { askBy, outlastsSessions } = offlineAccessAt(client.serverMetadata(), provider.recheck.offlineAccess);
    at = {
      sub: idToken.sub,
      sid: typeof idToken.sid === "string" ? sidDigest(provider, idToken.sid) : null,
      refreshToken: tokens.refresh_token,
      offline: granted || (outlastsSessions && (begun.askedOffline || askBy === undefined)),
      askedOffline: begun.askedOffline,
    };
  } catch (error) {
    throw failure(provider, error, begun);
  }
  const user = await provisionUser(context, provider, personFrom(provider, claims, provider.subjectClaim), "sign-in");
  return { ...user, at };
}

/** A browser on its way to a provider, or back from it. */
export interface ProviderVisit {
  provider: string;
  /** The cookie that tells this browser from others. */
  browser: string;
  address: string;
  /** The person wants to choose their account at the provider. */
  switching?: boolean;
}

/** What the hub kept while the browser was away. */
interface Begun {
  secrets: string;
  next: string;
  trip?: Trip;
  switching?: boolean;
  expiresAt: number;
}

/** RFC 9700 §4.4.2.2: a redirect URI for each provider, so that one cannot answer for another. */
const callbackOf = ({ url }: Config, provider: string): string =>
  `${url}/sign-in/callback/${encodeURIComponent(provider)}`;

/** RFC 9700 §4.7.1: `state` counts only in the browser that was given it. */
const digestOf = (keys: Keys, { browser, provider }: ProviderVisit, state: string): string =>
  keys.mac("state", JSON.stringify([browser, provider, state]));

const allowancesOf = ({ signIn }: Config, address: string): Allowance[] => [
  [`provider from ${address}`, signIn.attemptsPerAddress],
];

/** Where to send the browser. */
export async function leaveForProvider(
  context: Uses<"store" | "config" | "keys">,
  visit: ProviderVisit,
  next: string,
  trip: Trip = "first",
): Promise<string> {
  const { store, keys, config } = context;
  const { provider, address, switching } = visit;
  await countAttempt(context, "unfinished sign-ins", allowancesOf(config, address));
  const state = newSecret();
  const { url, secrets } = await beginSignIn(context, provider, {
    redirectUri: callbackOf(config, provider),
    state,
    trip,
    switching,
  });
  const row = {
    digest: digestOf(keys, visit, state),
    encrypted: keys.encrypt(JSON.stringify({ secrets, next, trip, switching })),
    expires_at: Date.now() + VISIT_LIFETIME_MS,
  };
  await store.write((batch) => batch.all(query.insertInto("provider_visits").values(row)));
  return url;
}

/** Consumes the `state` that a browser brings back. Undefined if this browser was not given it, or has brought it before. */
export async function takeVisit(
  { store, keys }: Uses<"store" | "keys">,
  visit: ProviderVisit,
  responseQuery: string,
): Promise<Begun | undefined> {
  const digest = digestOf(keys, visit, new URLSearchParams(responseQuery).get("state") ?? "");
  const known = query.selectFrom("provider_visits").select("digest").where("digest", "=", digest);
  const taken = query.deleteFrom("provider_visits").where("digest", "=", digest).returningAll();
  // A guess costs a read, and no turn at the journal's lock.
  const row = (await store.one(known)) && (await store.write((batch) => batch.one(taken)));
  return row && { ...JSON.parse(keys.decrypt(row.encrypted)), expiresAt: row.expires_at };
}

/** Opens a session for whoever the provider vouches for, and says where the browser goes next. */
export async function returnFromProvider(
  context: Uses<"store" | "config" | "keys">,
  visit: ProviderVisit,
  responseQuery: string,
  begun: Begun | undefined,
): Promise<{ session?: string; location: string }> {
  const { store, keys, config } = context;
  const { provider, address } = visit;
  const callback = new URL(`${callbackOf(config, provider)}?${responseQuery}`);
  const state = callback.searchParams.get("state") ?? "";
  if (!begun || begun.expiresAt <= Date.now()) {
    const why = begun ? "took too long" : "was used already, took too long, or was not begun in this browser";
    throw new Problem("invalid", "wrong_state", `This sign-in ${why}. Sign in again.`);
  }
  const { secrets, next, trip, switching } = begun;
  let user: Awaited<ReturnType<typeof finishSignIn>>;
  try {
    user = await finishSignIn(context, provider, callback, { state, secrets });
  } catch (error) {
    if (error instanceof OfflineRefused) {
      await store.write((batch) => refundAttempt(batch, context, allowancesOf(config, address)));
      // Someone who declines to consent is signed in already.
      return {
        location:
          trip === "consent"
            ? config.url + next
            : await leaveForProvider(context, { ...visit, switching }, next, "plain"),
      };
    }
    if (error instanceof Problem) {
      const data = { rule: error.rule, provider };
      await store.write((batch) => append(batch, { type: "sign_in.refused", data, content: { address } }));
    }
    throw error;
  }
  const { id, epoch, at } = user;
  const { session, needsConsent } = await store.write(async (batch) => {
    const current = await activePrincipal(batch, id);
    if (!current) throw new Problem("forbidden", "disabled", `${id} is disabled.`);
    if (current.epoch !== epoch) throw new Problem("forbidden", "signed_out", "You were signed out meanwhile.");
    await refundAttempt(batch, context, allowancesOf(config, address));
    return {
      needsConsent: await noteSignIn(batch, keys, providerNamed(context, provider), id, at),
      session: await openSession(batch, context, id, { method: `provider ${provider}`, address, providerSid: at.sid }),
    };
  });
  const again = needsConsent && (await leaveForProvider(context, visit, next, "consent").catch(() => undefined));
  return { session, location: again || config.url + next };
}
