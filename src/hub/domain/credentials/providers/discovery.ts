import { setTimeout as sleep } from "node:timers/promises";
import { createRemoteJWKSet, customFetch, errors, type JWTVerifyOptions, type JWTVerifyResult, jwtVerify } from "jose";
import * as oidc from "openid-client";
import { outboundFetch } from "../../../../net/http.ts";
import { bare, type Provider } from "../../../platform/config/providers.ts";
import { Problem } from "../../../platform/problem.ts";

/** @limit Tokens and sign-in: A call to an identity provider may take {TIMEOUT_SECONDS}. */
const TIMEOUT_SECONDS = 10;
const REMEMBER_MS = { found: 3_600_000, failed: 2_000 };
/** @limit Tokens and sign-in: A provider's keys are read again at most once in {KEYS_COOLDOWN_MS}. */
const KEYS_COOLDOWN_MS = 1_000;
const ALGORITHMS = [
  "RS256",
  "RS384",
  "RS512",
  "PS256",
  "PS384",
  "PS512",
  "ES256",
  "ES384",
  "ES512",
  "EdDSA",
  "Ed25519",
];
export const CLOCK_SKEW_SECONDS = 30;

export interface Discovered {
  client: oidc.Configuration;
  /** Verifies a JWT with the provider's keys. */
  verify(token: string, expected?: JWTVerifyOptions): Promise<JWTVerifyResult>;
}

const known = new WeakMap<Provider, Map<string, { until: number; found: Promise<Discovered> }>>();

export function unavailable({ id }: Provider, error: unknown): Problem {
  const { message, cause } = error as Error;
  const detail = cause instanceof Error ? `${message}: ${cause.message}` : message;
  return new Problem("bad_upstream", "provider_unavailable", `the identity provider ${id} cannot be used: ${detail}`);
}

/** Whether an error of `verify` is the token's fault, and not a failure to read the keys. */
export const isTokenFault = (error: unknown): error is errors.JOSEError =>
  error instanceof errors.JOSEError && !/GENERIC|TIMEOUT|JWKS_INVALID/.test(error.code);

/** A token that fits no cached key may have a new one, so it is refused only by keys that were read after it came. */
function verifierFor(jwks: URL): Discovered["verify"] {
  const keys = createRemoteJWKSet(jwks, {
    timeoutDuration: TIMEOUT_SECONDS * 1000,
    cooldownDuration: Infinity,
    [customFetch]: outboundFetch,
  });
  let rereading: Promise<void> | undefined;
  let readAt = 0;
  // Tokens wait together for the next reading, so that forged ones cannot flood the provider.
  async function reread(): Promise<void> {
    await sleep(Math.min(Math.max(0, readAt + KEYS_COOLDOWN_MS - Date.now()), KEYS_COOLDOWN_MS));
    [rereading, readAt] = [undefined, Date.now()];
    await keys.reload();
  }
  return async (token, expected) => {
    const options = { algorithms: ALGORITHMS, clockTolerance: CLOCK_SKEW_SECONDS, ...expected };
    try {
      return await jwtVerify(token, keys, options);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey || error instanceof errors.JWSSignatureVerificationFailed))
        throw error;
      rereading ??= reread();
      await rereading;
      return jwtVerify(token, keys, options);
    }
  };
}

async function read({ clientId, clientSecret }: Provider, issuer: string): Promise<Discovered> {
  // The settings allow plain HTTP on loopback only.
  const plain = new URL(issuer).protocol === "http:";
  const url = new URL(`${bare(issuer)}/.well-known/openid-configuration`);
  const options = {
    timeout: TIMEOUT_SECONDS,
    execute: plain ? [oidc.allowInsecureRequests] : [],
    [oidc.customFetch]: outboundFetch,
  };
  const server = (await oidc.discovery(url, clientId, undefined, undefined, options)).serverMetadata();
  // OpenID Connect Discovery §4.3.
  if (bare(server.issuer) !== bare(issuer)) throw new Error(`its metadata names another issuer than ${issuer}`);
  const jwks = URL.parse(server.jwks_uri ?? "");
  if (!jwks || (!plain && jwks.protocol !== "https:")) throw new Error("its metadata has no HTTPS jwks_uri");

  // Providers disagree on how to decode a secret in Basic, so it goes in the form where that is offered.
  const post = server.token_endpoint_auth_methods_supported?.includes("client_secret_post");
  const secret = post ? oidc.ClientSecretPost : oidc.ClientSecretBasic;
  const client = new oidc.Configuration(server, clientId, undefined, clientSecret ? secret(clientSecret) : oidc.None());
  client[oidc.customFetch] = outboundFetch;
  client.timeout = TIMEOUT_SECONDS;
  if (plain) oidc.allowInsecureRequests(client);
  return { client, verify: verifierFor(jwks) };
}

/** Read at first use, so that a hub starts while its provider is down. */
export function discover(provider: Provider, issuer: string = provider.issuer): Promise<Discovered> {
  const byIssuer = known.get(provider) ?? new Map();
  known.set(provider, byIssuer);
  if (!(byIssuer.get(issuer)?.until > Date.now())) {
    const found = read(provider, issuer).catch((error: unknown) => {
      byIssuer.set(issuer, { until: Date.now() + REMEMBER_MS.failed, found });
      throw unavailable(provider, error);
    });
    byIssuer.set(issuer, { until: Date.now() + REMEMBER_MS.found, found });
  }
  return byIssuer.get(issuer).found;
}
