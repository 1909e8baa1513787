import type { JWTPayload } from "jose";
import { isObject } from "../../../../net/json.ts";
import { bare, type Provider } from "../../../platform/config/providers.ts";
import { append } from "../../../platform/journal/append.ts";
import { type Batch, query } from "../../../platform/store/index.ts";
import { endLogins } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";
import { revokeGrant } from "../grants.ts";
import { OAuthError } from "../oauth-error.ts";
import { recordUse } from "../replay-cache.ts";
import { RECHECKS, sidDigest } from "./confirmations.ts";
import { CLOCK_SKEW_SECONDS, discover, isTokenFault, unavailable } from "./discovery.ts";

/** OpenID Connect Back-Channel Logout 1.0. */

const EVENT = "http://schemas.openid.net/event/backchannel-logout";
/** @limit Tokens and sign-in: A provider's logout token counts for at most {MAX_AGE_SECONDS} after it was issued. */
const MAX_AGE_SECONDS = 600;

interface Logout {
  sub?: string;
  sid?: string;
  jti: string;
  iat: number;
}

const refuse = (why: string): OAuthError =>
  new OAuthError("invalid_request", `the logout token is refused: ${why}`, "invalid_logout_token");

function identifier(claims: JWTPayload, name: string): string | undefined {
  const value = claims[name];
  if (value === undefined || (typeof value === "string" && /^[ -~]{1,1024}$/.test(value))) return value;
  throw refuse(`its ${name} is not 1 to 1024 characters of ASCII`);
}

/** §2.6, steps 2 to 7. The hub registers no key for encryption, so step 1 has nothing to decrypt. */
async function validate(provider: Provider, token: string): Promise<Logout> {
  const { client, verify } = await discover(provider);
  const { payload: claims, protectedHeader: header } = await verify(token, {
    issuer: client.serverMetadata().issuer,
    audience: provider.clientId,
    requiredClaims: ["iat", "exp", "jti"],
    maxTokenAge: MAX_AGE_SECONDS,
  }).catch((error: Error) => {
    throw isTokenFault(error) ? refuse(error.message) : unavailable(provider, error);
  });
  // Step 3: only an algorithm that an ID token may have.
  if (!(client.serverMetadata().id_token_signing_alg_values_supported ?? ["RS256"]).includes(header.alg))
    throw refuse(`its alg is not one that ${provider.id} lists for ID tokens`);
  // §4.1: providers need not type it, but one of another type is something else.
  if (!/^(application\/)?(logout\+)?jwt$/i.test(String(header.typ ?? "jwt"))) throw refuse("its typ is not logout+jwt");
  if ([claims.aud].flat().length > 1 && claims.azp !== provider.clientId)
    throw refuse("it has other audiences too, and its azp is not the hub");
  const [sub, sid, jti] = ["sub", "sid", "jti"].map((name) => identifier(claims, name));
  if (sub === undefined && sid === undefined) throw refuse("it has neither sub nor sid");
  if (!isObject(claims.events) || !isObject(claims.events[EVENT])) throw refuse(`its events lack ${EVENT}`);
  if ("nonce" in claims) throw refuse("it has a nonce, as an ID token does");
  return { sub, sid, jti: jti as string, iat: claims.iat as number };
}

/** By `sub` if the token has one, so that a `sid` of someone else's ends nothing. */
async function usersOf(
  batch: Batch,
  provider: Provider,
  sub: string | undefined,
  sid: string | undefined,
): Promise<Set<string>> {
  const issuer = bare(provider.issuer);
  const found: { user_id: string }[] = [];
  if (sub === undefined) {
    for (const table of ["sessions", "grants", "confirmations"] as const)
      found.push(
        ...(await batch.all(
          query
            .selectFrom(table)
            .select("user_id")
            .where("provider_sid", "=", sid as string),
        )),
      );
  } else {
    const signedIn = query.selectFrom("confirmations").select("user_id");
    found.push(...(await batch.all(signedIn.where((where) => where.and({ issuer, sub })))));
    // Those who signed in before the upgrade, or only exchange access tokens.
    const known = query.selectFrom("outside_users").select("principal_id as user_id");
    if (provider.subjectClaim === "sub")
      found.push(...(await batch.all(known.where((where) => where.and({ issuer, subject: sub })))));
  }
  return new Set(found.map(({ user_id }) => user_id));
}

/**
 * Ends the sessions and logins that came from one session at the provider, or may have. Work ends only with a login that
 * is known to have. A grant to an agent was given to outlast the session, as offline access is in §2.7.
 */
async function logOut(batch: Batch, provider: Provider, user: string, sid: string | undefined): Promise<void> {
  const cause = `${user} logged out at ${provider.id}`;
  const mayBeOfIt = (row: { provider_sid?: string | null }): boolean =>
    sid === undefined || (row.provider_sid ?? sid) === sid;
  const theirs = await batch.all(query.selectFrom("sessions").selectAll().where("user_id", "=", user));
  const grants = await batch.all(query.selectFrom("grants").selectAll().where("user_id", "=", user));
  const sessions = theirs.filter(mayBeOfIt);
  const logins = grants.filter((grant) => grant.delegation_id === null && mayBeOfIt(grant));
  const data = { provider: provider.id, by: sid ? "sid" : "sub", sessions: sessions.length, logins: logins.length };
  await append(batch, { type: "user.logged_out", target: user, data });
  for (const { digest } of sessions) await batch.all(query.deleteFrom("sessions").where("digest", "=", digest));
  for (const login of logins) {
    if (login.provider_sid === sid) await revokeGrant(batch, login, cause);
    else await dropLogin(batch, login, cause);
  }
  if (sid === undefined) await endLogins(batch, user);
}

/** Ends a login, and leaves the work that was started with it. */
async function dropLogin(batch: Batch, { id, user_id }: { id: string; user_id: string }, cause: string): Promise<void> {
  await batch.all(query.deleteFrom("grants").where("id", "=", id));
  await append(batch, { type: "grant.revoked", target: user_id, data: { grant: id, cause } });
}

/**
 * A token that names nobody whom the hub knows has succeeded too (§2.7).
 * @throws OAuthError if the token is not valid, and Problem if the provider's keys cannot be read.
 */
export async function logOutByToken(
  context: Uses<"store" | "config">,
  provider: Provider,
  token: string,
): Promise<void> {
  const { sub, sid, jti, iat } = await validate(provider, token);
  const [owner, session] = [`logout ${bare(provider.issuer)}`, sid && sidDigest(provider, sid)];
  const forgetAt = Math.ceil(iat + MAX_AGE_SECONDS + 2 * CLOCK_SKEW_SECONDS) * 1000;
  await context.store.write(async (batch) => {
    // Step 8. When the cache is full, it is safer to log someone out twice than not at all.
    if (!(await recordUse(batch, context, owner, `${owner} ${jti}`, forgetAt))) throw refuse("it was used before");
    for (const user of await usersOf(batch, provider, sub, session)) {
      await logOut(batch, provider, user, session);
      // A provider sends the same token for someone who was disabled, so the hub asks which it was.
      const askNow = query.updateTable("confirmations").set({ check_at: batch.now }).where("user_id", "=", user);
      await batch.all(askNow.where("check_at", "is not", null));
      batch.notify(RECHECKS);
    }
  });
}
