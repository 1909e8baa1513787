import * as oidc from "openid-client";
import { NetworkError } from "../../../../net/network-error.ts";
import type { Provider } from "../../../platform/config/providers.ts";
import { type Discovered, discover, unavailable } from "./discovery.ts";
import { type Person, personFrom } from "./person.ts";
import { withUserInfo } from "./user-info.ts";

/** Asks a provider about a user by redeeming their refresh token (OpenID Connect Core §12). */

export type Answer =
  /** Without an ID token, the claims are `partial`. */
  | { is: "confirmed"; person: Person; partial: boolean }
  | { is: "refused" }
  /** With `maybeSpent`, the provider may have replaced the token in a reply that was lost. */
  | { is: "missing"; problem: string; maybeSpent: boolean };

function statusOf(error: unknown): number | undefined {
  if (error instanceof oidc.ResponseBodyError || error instanceof oidc.WWWAuthenticateChallengeError)
    return error.status;
  const { cause } = error as Error;
  return cause instanceof Response ? cause.status : undefined;
}

/** Only the code of the provider's reply is repeated, since its description may quote the token. */
function problemOf(provider: Provider, error: unknown): string {
  const status = statusOf(error);
  if (status === undefined) return unavailable(provider, error).message;
  const code = error instanceof oidc.ResponseBodyError && /^[a-z_]{1,64}$/.test(error.error) ? ` ${error.error}` : "";
  const advice = status === 401 || code === " invalid_client" ? "; check clientId and clientSecret" : "";
  return `${provider.id} answered ${status}${code}${advice}`;
}

function answerFrom(provider: Provider, error: unknown): Answer {
  const status = statusOf(error);
  // RFC 6749 §5.2: no other code is about the grant.
  if (error instanceof oidc.ResponseBodyError && error.error === "invalid_grant" && error.status < 500)
    return { is: "refused" };
  const turnedAway = status !== undefined && ((status >= 300 && status < 500) || status === 503);
  const { cause } = error as Error;
  const neverSent = cause instanceof Error && !new NetworkError(provider.issuer, cause).maybeSent;
  return { is: "missing", problem: problemOf(provider, error), maybeSpent: !turnedAway && !neverSent };
}

/** `keep` is given the token that counts from now on, before anything else can fail. */
export async function askProvider(
  provider: Provider,
  { sub, token }: { sub: string; token: string },
  keep: (token: string) => Promise<void>,
): Promise<Answer> {
  let discovered: Discovered;
  try {
    discovered = await discover(provider);
  } catch (error) {
    return { is: "missing", problem: (error as Error).message, maybeSpent: false };
  }
  const { client, verify } = discovered;
  let tokens: Awaited<ReturnType<typeof oidc.refreshTokenGrant>>;
  try {
    tokens = await oidc.refreshTokenGrant(client, token);
  } catch (error) {
    return answerFrom(provider, error);
  }
  await keep(tokens.refresh_token ?? token);
  try {
    if (tokens.id_token) await verify(tokens.id_token);
    const idToken = tokens.claims();
    if (idToken && idToken.sub !== sub) throw new Error("its ID token names another subject");
    const claims = await withUserInfo(
      provider,
      client,
      tokens.access_token,
      idToken ?? { sub, iat: Date.now() / 1000 },
    );
    return { is: "confirmed", person: personFrom(provider, claims, "sub"), partial: !idToken };
  } catch (error) {
    return { is: "missing", problem: problemOf(provider, error), maybeSpent: false };
  }
}
