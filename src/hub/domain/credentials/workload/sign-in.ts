import { type CryptoKey, compactVerify, decodeJwt, decodeProtectedHeader, errors, type JWTPayload } from "jose";
import { ID_PATTERN } from "../../../../authority/ids.ts";
import type { Config } from "../../../platform/config/schema.ts";
import { isTrustDomain, type WorkloadIssuer } from "../../../platform/config/workload.ts";
import type { Principal } from "../../directory/principal.ts";
import { activePrincipal } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";
import { ASSERTION_TYPE } from "../client-authentication.ts";
import { OAuthError } from "../oauth-error.ts";
import { type KeySet, keysOf } from "./keys.ts";

/**
 * Client authentication by a platform's token (RFC 7521 §4.2). A workload cannot have a new token for each request, so
 * one may be used again. That is why this shares neither keys nor checks with `private_key_jwt`.
 */

const ALGORITHMS = "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519".split(" ");
const SPIFFE_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-spiffe";
const CLOCK_SKEW_SECONDS = 30;

const refuse = (why: string): OAuthError =>
  new OAuthError("invalid_client", `the workload's token is refused: ${why}`, "wrong_workload_token");

/** A JWT-SVID need have no `iss`: its subject names its trust domain. Two clusters may share one `iss`. */
function issuersOf({ workloadIssuers }: Config, { iss, sub }: JWTPayload): WorkloadIssuer[] {
  return workloadIssuers.filter(({ issuer }) =>
    isTrustDomain(issuer) ? typeof sub === "string" && sub.startsWith(`${issuer}/`) : iss === issuer,
  );
}

/** Whether an assertion claims to be a platform's, and not one that the client signed. Nothing is verified yet. */
export function isWorkloadToken(config: Config, assertion: string, clientId: string | undefined): boolean {
  let claims: JWTPayload;
  try {
    claims = decodeJwt(assertion);
  } catch {
    return false;
  }
  const { iss, sub } = claims;
  if (typeof sub !== "string" || iss === sub) return false;
  if (issuersOf(config, claims).length > 0) return true;
  // It is refused either way, and this method can name the cause.
  return sub !== clientId && (!ID_PATTERN.test(sub) || (typeof iss === "string" && iss.includes("://")));
}

async function isSignedBy(keys: KeySet | CryptoKey, token: string): Promise<boolean> {
  try {
    await compactVerify(token, keys as KeySet, { algorithms: ALGORITHMS });
    return true;
  } catch (error) {
    // A token need not name its key.
    if (error instanceof errors.JWKSMultipleMatchingKeys)
      for await (const key of error) if (await isSignedBy(key, token)) return true;
    return false;
  }
}

async function checkSignature(issuer: WorkloadIssuer, token: string): Promise<void> {
  const keys = keysOf(issuer);
  const { known } = keys;
  // A token that fits no known key may have a new one.
  if ((known && (await isSignedBy(known, token))) || (await isSignedBy(await keys.fresh(), token))) return;
  throw refuse("it is not signed with one of its issuer's keys");
}

/** Gives the time at which the token expires. */
function checkClaims(url: string, { maxLifetime }: WorkloadIssuer, { aud, exp, nbf, iat }: JWTPayload): number {
  // With a second audience, whoever that is could use the token here.
  const [audience, ...others] = [aud].flat();
  if (others.length > 0 || (audience !== url && audience !== `${url}/token`))
    throw refuse(`its only audience must be ${url}; ask the platform for a token with that audience`);
  if (typeof exp !== "number") throw refuse("it has no exp, and a token that never expires is a static secret");
  const now = Math.floor(Date.now() / 1000);
  // No skew is allowed here, since the login would be over before it began.
  if (Math.floor(exp) <= now) throw refuse("it has expired; read the token's file again at each use");
  if ([nbf, iat].some((time) => time !== undefined && !(typeof time === "number" && time <= now + CLOCK_SKEW_SECONDS)))
    throw refuse("it is not valid yet; check the clocks");
  if ((exp - (iat ?? now + CLOCK_SKEW_SECONDS)) * 1000 > maxLifetime)
    throw refuse(`it lasts longer than its issuer's maxLifetime of ${maxLifetime / 1000} s`);
  return exp * 1000;
}

/** The principal `clientId`, if a token that `isWorkloadToken` is that of its workload. */
export async function clientOfWorkload(
  { store, config }: Uses<"store" | "config">,
  { type, assertion }: { type?: string; assertion: string },
  clientId: string | undefined,
): Promise<Principal> {
  if (type !== ASSERTION_TYPE && type !== SPIFFE_ASSERTION_TYPE)
    throw refuse(`client_assertion_type must be ${ASSERTION_TYPE}`);
  if (clientId === undefined) throw refuse("send the principal's id as client_id beside it");
  const claims = decodeJwt(assertion);
  const client = ID_PATTERN.test(clientId) ? await activePrincipal(store, clientId) : undefined;
  const issuers = issuersOf(config, claims);
  const issuer = issuers.find(({ id }) => id === client?.workload?.issuer) ?? issuers[0];
  if (!issuer) throw refuse("its iss, or its SPIFFE trust domain, is not exactly that of one of workloadIssuers");
  await checkSignature(issuer, assertion);
  const { typ = "JWT" } = decodeProtectedHeader(assertion);
  if (typeof typ !== "string" || !/^(application\/)?(jwt|jose|at\+jwt)$/i.test(typ))
    throw refuse("it is a JWT of another type");
  const provenUntil = checkClaims(config.url, issuer, claims);
  // Any workload of the platform gets this far, so it is not told which principals exist.
  if (client?.workload?.issuer !== issuer.id || client.workload.subject !== claims.sub)
    throw refuse(`the client is unknown or disabled, or its workload is not ${claims.sub} of the issuer ${issuer.id}`);
  return Object.assign({}, client, { provenUntil });
}
