import { X509Certificate } from "node:crypto";
import {
  createLocalJWKSet,
  decodeJwt,
  decodeProtectedHeader,
  errors,
  type JWK,
  type JWTPayload,
  jwtVerify,
} from "jose";
import { PROOF_ALGORITHMS } from "../../../authority/dpop.ts";
import { ID_PATTERN } from "../../../authority/ids.ts";
import { isCurrent, isIssuedBy } from "../../../net/presented.ts";
import type { Principal } from "../directory/principal.ts";
import { activePrincipal, authenticate } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { OAuthError } from "./oauth-error.ts";
import { isFirstUse } from "./replay-cache.ts";

/** The ways in which a client proves who it is: a secret, a signed assertion or a certificate. */

export const ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const MAX_LIFETIME_SECONDS = 600;
const CLOCK_SKEW_SECONDS = 30;

const refuse = (why: string): OAuthError => new OAuthError("invalid_client", `the client assertion is refused: ${why}`);

export interface ClientSecret {
  /** Undefined if what was sent can be nobody's id. */
  id: string | undefined;
  /** Each reading of what was sent. */
  secrets: string[];
}

/** RFC 6749 §2.3.1. `clientId` is the request's `client_id`, which must not name another client. */
export async function clientOfSecret(
  { store, keys, limits }: Uses<"store" | "keys" | "limits">,
  { id, secrets }: ClientSecret,
  clientId: string | undefined,
  address: string,
): Promise<Principal> {
  const client =
    id !== undefined &&
    (clientId ?? id) === id &&
    (await limits.guesses.check({ client: id, address, secrets }, (secret) => authenticate(store, keys, id, secret)));
  if (!client) throw new OAuthError("invalid_client", "the client is unknown or disabled, or its secret is wrong");
  return client;
}

/** The client that an assertion names. Nothing is verified yet. */
export function subjectOf(assertion: string): string | undefined {
  try {
    const { sub } = decodeJwt(assertion);
    return typeof sub === "string" && ID_PATTERN.test(sub) ? sub : undefined;
  } catch {
    return undefined;
  }
}

/** An assertion need not name its key, so each that could be the one is tried. */
async function verify(assertion: string, keys: JWK[], id: string): Promise<{ payload: JWTPayload; typ?: string }> {
  const expected = {
    algorithms: PROOF_ALGORITHMS,
    issuer: id,
    subject: id,
    requiredClaims: ["exp", "jti", "aud"],
    clockTolerance: CLOCK_SKEW_SECONDS,
  };
  let failure: unknown;
  for (const key of keys) {
    try {
      const { payload, protectedHeader } = await jwtVerify(
        assertion,
        createLocalJWKSet({ keys: [{ ...key, kid: decodeProtectedHeader(assertion).kid }] }),
        expected,
      );
      return { payload, typ: protectedHeader.typ };
    } catch (error) {
      if (error instanceof errors.JWTClaimValidationFailed || error instanceof errors.JWTExpired) failure = error;
    }
  }
  // Only someone who has the key learns more than this.
  throw failure
    ? refuse((failure as Error).message)
    : refuse("the client is unknown or disabled, or it is not signed with one of its keys");
}

/** `private_key_jwt` (RFC 7523 §2.2 and §3). */
export async function clientOfAssertion(
  context: Uses<"store" | "config">,
  { type, assertion }: { type?: string; assertion: string },
  clientId: string | undefined,
): Promise<Principal> {
  if (type !== ASSERTION_TYPE) throw refuse(`client_assertion_type must be ${ASSERTION_TYPE}`);
  const id = subjectOf(assertion);
  if (id === undefined || (clientId ?? id) !== id) throw refuse("its sub must be the client's id");
  const client = await activePrincipal(context.store, id);
  const { payload, typ } = await verify(assertion, client?.jwks ?? [], id);
  if (typ !== undefined && !/^(jwt|client-authentication\+jwt)$/i.test(typ))
    throw refuse("it is a JWT of another type");
  // With a second audience, whoever that is could use the assertion here.
  const [audience, ...others] = [payload.aud].flat();
  const { url } = context.config;
  if (others.length > 0 || (audience !== url && audience !== `${url}/token`))
    throw refuse(`its only audience must be ${url}`);
  const exp = payload.exp as number;
  if (exp > Date.now() / 1000 + MAX_LIFETIME_SECONDS + CLOCK_SKEW_SECONDS)
    throw refuse(`it may last at most ${MAX_LIFETIME_SECONDS} s`);
  const until = Math.ceil((exp + 2 * CLOCK_SKEW_SECONDS) * 1000);
  if (!(await isFirstUse(context, id, `assertion ${id} ${payload.jti}`, until)))
    throw refuse("it has been used before");
  return client as Principal;
}

/** The subject as RFC 4514 writes it, and each alternative name as "DNS:host" or "URI:spiffe://…". */
function namesOn({ subject = "", subjectAltName = "" }: X509Certificate): string[] {
  // Node puts a name that holds a comma in quotes, so such a name matches nothing here.
  const alternatives = subjectAltName.includes('"') ? [] : subjectAltName.split(", ");
  return [subject.split("\n").reverse().join(","), ...alternatives];
}

/** Mutual TLS (RFC 8705 §2): a pinned certificate, or a name on one from the client CA. Undefined if the client has neither set. */
export async function clientOfCertificate(
  { store, tls }: Uses<"store" | "tls">,
  id: string,
  certificate: X509Certificate | undefined,
): Promise<Principal | undefined> {
  const client = ID_PATTERN.test(id) ? await activePrincipal(store, id) : undefined;
  if (!certificate || (client?.certificate === undefined && client?.certificateName === undefined)) return undefined;
  const clientCa = tls().ca;
  const pinned =
    client.certificate !== undefined &&
    new X509Certificate(client.certificate).raw.equals(certificate.raw) &&
    isCurrent(certificate);
  const named =
    client.certificateName !== undefined &&
    namesOn(certificate).includes(client.certificateName) &&
    clientCa !== undefined &&
    isIssuedBy(certificate, clientCa);
  if (pinned || named) return client;
  throw new OAuthError("invalid_client", "the client certificate is not this client's, or is out of date");
}
