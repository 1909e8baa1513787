import { LRUCache } from "lru-cache";
import * as oidc from "openid-client";
import { outboundFetch } from "../../../net/http.ts";
import type { AccountProvider } from "../../platform/config/per-user.ts";
import { bare } from "../../platform/config/providers.ts";
import { Problem } from "../../platform/problem.ts";
import type { Tokens } from "./stored.ts";

/** The hub as an OAuth client of a resource's provider. No error from here repeats the provider's words. */

/**
 * Long, because giving up on a slow refresh can lose the only copy of the new refresh token.
 * @limit Tokens and sign-in: A resource's OAuth provider has {TIMEOUT_SECONDS} to answer.
 */
export const TIMEOUT_SECONDS = 30;
const MAX_RENEW_AHEAD_MS = 60_000;

async function metadataOf({ issuer, clientId }: AccountProvider, plain: boolean): Promise<oidc.ServerMetadata> {
  const { origin, pathname } = new URL(issuer);
  const options = {
    timeout: 10,
    execute: plain ? [oidc.allowInsecureRequests] : [],
    [oidc.customFetch]: outboundFetch,
  };
  const read = (url: string) => oidc.discovery(new URL(url), clientId, undefined, undefined, options);
  const found = await read(`${bare(issuer)}/.well-known/openid-configuration`).catch(() =>
    read(`${origin}/.well-known/oauth-authorization-server${bare(pathname)}`),
  );
  const metadata = found.serverMetadata();
  // RFC 8414 §3.3.
  if (bare(metadata.issuer) !== bare(issuer))
    throw new Problem("bad_upstream", "provider_unavailable", `the metadata of ${issuer} names another issuer`);
  return metadata;
}

async function configure(provider: AccountProvider): Promise<oidc.Configuration> {
  const { issuer, clientId, clientSecret, method, authorizationUrl, tokenUrl, revocationUrl } = provider;
  // The settings allow plain HTTP on loopback only.
  const plain = new URL(issuer).protocol === "http:";
  const server: oidc.ServerMetadata = {
    ...(tokenUrl
      ? { issuer, authorization_endpoint: authorizationUrl, token_endpoint: tokenUrl }
      : await metadataOf(provider, plain)),
    ...(revocationUrl && { revocation_endpoint: revocationUrl }),
  };
  // Providers disagree on how to decode a secret in Basic.
  const inForm = method
    ? method === "client_secret_post"
    : (server.token_endpoint_auth_methods_supported?.includes("client_secret_post") ?? true);
  const secret = inForm ? oidc.ClientSecretPost : oidc.ClientSecretBasic;
  const client = new oidc.Configuration(server, clientId, undefined, clientSecret ? secret(clientSecret) : oidc.None());
  client[oidc.customFetch] = outboundFetch;
  client.timeout = TIMEOUT_SECONDS;
  if (plain) oidc.allowInsecureRequests(client);
  return client;
}

const clients = new LRUCache<AccountProvider, oidc.Configuration>({
  max: 1_000,
  ttl: 3_600_000,
  ignoreFetchAbort: true,
  fetchMethod: configure,
});

/** The provider's OAuth error. Some send it with status 200, where the library finds only that a token is missing. */
function refusalIn(error: unknown): { error?: unknown; error_description?: unknown } {
  if (error instanceof oidc.AuthorizationResponseError || error instanceof oidc.ResponseBodyError) return error;
  if (error instanceof oidc.WWWAuthenticateChallengeError) return { error: "invalid_client" };
  return (error as { cause?: { cause?: { body?: object } } }).cause?.cause?.body ?? {};
}

function failure({ issuer }: AccountProvider, error: unknown): Problem {
  if (error instanceof Problem) return error;
  const code = refusalIn(error).error;
  if (typeof code === "string") {
    const kind = error instanceof oidc.AuthorizationResponseError ? "invalid" : "bad_upstream";
    return new Problem(kind, "provider_refused", `${issuer} refused${/^[a-z_]{1,64}$/.test(code) ? `: ${code}` : ""}`);
  }
  const { message, cause } = error as Error;
  const why = cause instanceof Error ? `${message}: ${cause.message}` : message;
  return new Problem("bad_upstream", "provider_unavailable", `the provider ${issuer} cannot be used: ${why}`);
}

/** The metadata is read at first use, so that a hub starts while a provider is down. */
async function using<T>(provider: AccountProvider, act: (client: oidc.Configuration) => Promise<T>): Promise<T> {
  try {
    return await act(await clients.forceFetch(provider));
  } catch (error) {
    throw failure(provider, error);
  }
}

const indicatorOf = ({ resource }: AccountProvider): Record<string, string> => (resource ? { resource } : {});

function tokensFrom({ access_token, refresh_token, expires_in }: oidc.TokenEndpointResponse, kept?: string): Tokens {
  // RFC 6749 §6: a provider that does not rotate sends no new refresh token.
  const tokens = { access: access_token, refresh: refresh_token ?? kept };
  if (!expires_in) return tokens;
  const expiresAt = Date.now() + expires_in * 1000;
  return { ...tokens, expiresAt, renewAt: expiresAt - Math.min(MAX_RENEW_AHEAD_MS, expires_in * 200) };
}

export interface CodeRequest {
  redirectUri: string;
  state: string;
  verifier: string;
}

export function authorizationUrl(provider: AccountProvider, request: CodeRequest): Promise<string> {
  const { scopes = [], parameters } = provider;
  return using(provider, async (client) => {
    const url = oidc.buildAuthorizationUrl(client, {
      // OpenID Connect Core §11: without this prompt, offline_access is ignored.
      ...(scopes.includes("offline_access") && { prompt: "consent" }),
      ...parameters,
      ...indicatorOf(provider),
      ...(scopes.length > 0 && { scope: scopes.join(" ") }),
      redirect_uri: request.redirectUri,
      state: request.state,
      code_challenge: await oidc.calculatePKCECodeChallenge(request.verifier),
      code_challenge_method: "S256",
    });
    return url.href;
  });
}

/** The library refuses an `iss` of another issuer, and a missing one if the metadata promises it (RFC 9207). */
export function redeemCode(provider: AccountProvider, request: CodeRequest, responseQuery: string): Promise<Tokens> {
  const callback = new URL(`${request.redirectUri}?${responseQuery}`);
  const checks = { expectedState: request.state, pkceCodeVerifier: request.verifier };
  return using(provider, async (client) =>
    tokensFrom(await oidc.authorizationCodeGrant(client, callback, checks, indicatorOf(provider))),
  );
}

/** Beside RFC 6749's code, these are GitHub's, Slack's and Gitea's ways to say that a refresh token is dead. */
function isDeadGrant({ error, error_description: text }: ReturnType<typeof refusalIn>): boolean {
  if (error === "unauthorized_client") return /parse refresh token|token was already used/.test(String(text));
  return error === "invalid_grant" || error === "bad_refresh_token" || error === "invalid_refresh_token";
}

/**
 * Gives undefined if the user must connect again.
 * @throws Problem for any other failure, such as an outage or a wrong client secret, which says nothing of the account.
 */
export function refreshTokens(provider: AccountProvider, refresh: string): Promise<Tokens | undefined> {
  return using(provider, async (client) => {
    try {
      return tokensFrom(await oidc.refreshTokenGrant(client, refresh, indicatorOf(provider)), refresh);
    } catch (error) {
      if (isDeadGrant(refusalIn(error))) return undefined;
      throw error;
    }
  });
}

export type Revocation = "revoked" | "unsupported" | "failed";

/** RFC 7009. Revoking a refresh token need not end the access token, so both are sent. */
export function revokeTokens(provider: AccountProvider, { access, refresh }: Tokens): Promise<Revocation> {
  return using<Revocation>(provider, async (client) => {
    if (!client.serverMetadata().revocation_endpoint) return "unsupported";
    const revokeAccess = () => oidc.tokenRevocation(client, access, { token_type_hint: "access_token" });
    if (!refresh) await revokeAccess();
    else {
      await oidc.tokenRevocation(client, refresh, { token_type_hint: "refresh_token" });
      // A provider need not be able to revoke access tokens, and may have done so just now.
      await revokeAccess().catch(() => {});
    }
    return "revoked";
  }).catch(() => "failed");
}
