import type { FastifyReply } from "fastify";
import { type Claims, chainOf } from "../../../authority/claims.ts";
import { ID_PATTERN } from "../../../authority/ids.ts";
import { certificateThumbprint, proofIn, tokenIn } from "../../../net/possession.ts";
import type { Presented } from "../../../net/presented.ts";
import { recordRefusal } from "../../domain/access/refusals.ts";
import { callerOfApiKey } from "../../domain/credentials/callers.ts";
import {
  type ClientSecret,
  clientOfAssertion,
  clientOfCertificate,
  clientOfSecret,
  subjectOf,
} from "../../domain/credentials/client-authentication.ts";
import { type Client, findClient } from "../../domain/credentials/clients.ts";
import { OAuthError } from "../../domain/credentials/oauth-error.ts";
import { noncesOf, Possession } from "../../domain/credentials/possession.ts";
import { clientOfWorkload, isWorkloadToken } from "../../domain/credentials/workload/sign-in.ts";
import type { Principal } from "../../domain/directory/principal.ts";
import { findPrincipal } from "../../domain/directory/principals.ts";
import type { Uses } from "../../domain/services.ts";
import type { Keys } from "../../platform/keys/index.ts";
import type { RateLimitKey } from "../../platform/limits/key.ts";
import type { Failure } from "../../platform/limits/refusals.ts";
import { Problem } from "../../platform/problem.ts";
import { admitUntilClosed } from "../http/admission.ts";
import { presentsSecret } from "../http/authenticate.ts";
import { isStopping } from "../http/load-shedding.ts";
import { addressOf, presentedTo } from "../http/request.ts";
import type { Form } from "./form.ts";
/** The steps that the token, introspection, revocation and device authorization endpoints share. */

export interface OAuthRequest {
  form: Form;
  presented: Presented;
  possession: Possession;
  /** Who authenticated with client credentials. */
  client: Principal | undefined;
  /** The token in `Authorization`. */
  bearer: string | undefined;
  route: string;
  address: string;
  reply: FastifyReply;
  /** The genuine token that the request builds on, once it has been read. */
  claims?: Claims;
  /** Whether it has been counted against a limit. */
  admitted: boolean;
}

async function possessionOf(context: Uses<"keys">, presented: Presented): Promise<Possession> {
  const token = tokenIn(presented);
  const bound = token?.scheme === "DPoP" ? token.token : undefined;
  const needed = presented.headers.dpop !== undefined || bound !== undefined;
  const proof = needed ? await proofIn(presented, noncesOf(context), bound) : undefined;
  if (proof && "error" in proof) {
    const code = proof.error === "use_dpop_nonce" ? proof.error : "invalid_dpop_proof";
    throw new OAuthError(code, proof.reason, code, { nonce: proof.nonce });
  }
  const certificate = presented.certificate?.();
  return new Possession(proof, certificate && certificateThumbprint(certificate));
}

const idIn = (...readings: string[]): string | undefined => readings.find((id) => ID_PATTERN.test(id));

/** RFC 6749 §2.3.1 form-encodes both halves. `curl -u` and many clients do not, so both readings are tried. */
function basicCredentials(encoded: string): ClientSecret {
  const [, id = "", secret = ""] = /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, "base64").toString()) ?? [];
  const decode = (part: string): string => new URLSearchParams(`v=${part.replaceAll("&", "%26")}`).get("v") ?? "";
  return { id: idIn(decode(id), id), secrets: [...new Set([decode(secret), secret])] };
}

async function clientOfApiKey(
  context: Uses<"store" | "config" | "keys" | "limits" | "tls">,
  apiKey: string,
  clientId: string | undefined,
  address: string,
): Promise<Principal> {
  const found = await callerOfApiKey(context, apiKey, address);
  if ("rule" in found) throw new OAuthError("invalid_client", found.reason, found.rule);
  if ((clientId ?? found.principal.id) === found.principal.id) return found.principal;
  throw new OAuthError("invalid_client", "client_id is not the holder of the API key", "wrong_client");
}

/** The client that the request's credentials prove, or undefined if it has none. Wrong ones are an error, on record. */
async function authenticateClient(
  context: Uses<"store" | "config" | "keys" | "limits" | "tls">,
  form: Form,
  presented: Presented,
  { route, address }: Pick<Failure, "route" | "address">,
): Promise<Principal | undefined> {
  const basic = /^basic +(\S*)/i.exec(presented.headers.authorization ?? "")?.[1];
  const [formId, formSecret] = [form.get("client_id"), form.get("client_secret")];
  const assertion = form.get("client_assertion");
  const methods = [basic, formSecret, assertion].filter((given) => given !== undefined).length;
  // RFC 6749 §2.3. A certificate beside another method only binds the token.
  if (methods > 1)
    throw new OAuthError("invalid_request", "authenticate in one way: the Authorization header or the form, not both");

  async function failed(error: unknown, wrong: Failure["rule"], id: string | undefined): Promise<never> {
    const throttled = error instanceof Problem && error.rule === "too_many_guesses";
    if (throttled || (error instanceof OAuthError && error.code === "invalid_client")) {
      // A name that is nobody's may be a secret in the wrong field, so it stays off the record.
      const target = id && (await findPrincipal(context.store, id))?.id;
      context.limits.refusals.recordFailure({ rule: throttled ? "too_many_guesses" : wrong, route, address, target });
    }
    throw error;
  }

  if (assertion !== undefined && isWorkloadToken(context.config, assertion, formId))
    return clientOfWorkload(context, { type: form.get("client_assertion_type"), assertion }, formId).catch((error) =>
      failed(error, "wrong_workload_token", idIn(formId ?? "")),
    );
  if (assertion !== undefined)
    return clientOfAssertion(context, { type: form.get("client_assertion_type"), assertion }, formId).catch((error) =>
      failed(error, "wrong_assertion", subjectOf(assertion)),
    );
  const apiKey = presented.headers["x-api-key"];
  if (methods === 0 && typeof apiKey === "string" && !tokenIn(presented))
    return clientOfApiKey(context, apiKey, formId, address).catch((error) => failed(error, "invalid_api_key", formId));
  if (methods === 0) {
    if (formId === undefined) return undefined;
    return clientOfCertificate(context, formId, presented.certificate?.()).catch((error) =>
      failed(error, "wrong_certificate", formId),
    );
  }
  const given = basic === undefined ? { id: idIn(formId ?? ""), secrets: [formSecret ?? ""] } : basicCredentials(basic);
  return clientOfSecret(context, given, formId, address).catch((error) => failed(error, "wrong_secret", given.id));
}

/** The proof comes before the client's credentials, so that being asked for a nonce does not consume an assertion. */
export async function authenticateRequest(
  context: Uses<"store" | "config" | "keys" | "limits" | "tls">,
  form: Form,
  reply: FastifyReply,
): Promise<OAuthRequest> {
  const { raw, routeOptions } = reply.request;
  const [route, address] = [`POST ${routeOptions.url}`, addressOf(context.config, raw)];
  const presented = presentedTo(context.config, raw);
  try {
    const possession = await possessionOf(context, presented);
    const client = await authenticateClient(context, form, presented, { route, address });
    const bearer = tokenIn(presented)?.token;
    return { form, presented, possession, client, bearer, route, address, reply, admitted: false };
  } catch (error) {
    if (error instanceof OAuthError && error.code !== "use_dpop_nonce") context.limits.countFailure(address);
    throw error;
  }
}

/**
 * Counts a request once: against the first key that it proves, or with none against its address.
 * @throws Problem if that is over a limit.
 */
export function admitOnce(context: Uses<"limits">, request: OAuthRequest, limitKey?: RateLimitKey): void {
  const { admitted, reply, address } = request;
  if (!admitted && !isStopping("POST", reply.request.routeOptions.url))
    admitUntilClosed(context, limitKey ?? { kind: "address", id: address }, reply.raw);
  request.admitted = true;
}

/** A client that builds on a token made for it is at work for that token's root principal. */
function clientLimitKey(keys: Keys, id: string, { form, bearer }: OAuthRequest): RateLimitKey {
  if (form.get("grant_type") === "client_credentials") return { kind: "principal", id, apart: "login" };
  const token = form.get("subject_token") ?? bearer;
  const check = token === undefined ? undefined : keys.checkToken(token);
  const claims = check?.fault === undefined ? check?.claims : undefined;
  const chain = claims?.kind === "handoff" || claims?.kind === "held" ? chainOf(claims) : [];
  return { kind: "principal", id, for: chain.at(-1) === id ? chain[0] : undefined };
}

/** Holds a client to its limits and consumes its proof. A malformed form is refused only now, so that it is on record. */
export async function admitClient(
  context: Uses<"store" | "config" | "keys" | "limits" | "tls">,
  request: OAuthRequest,
): Promise<void> {
  const { client, possession, form } = request;
  if (client) {
    admitOnce(context, request, clientLimitKey(context.keys, client.id, request));
    await possession.consumeFor(context, client.id);
  }
  if (form.fault) throw form.fault;
}

/**
 * Puts a refusal on record. If the request proved nothing, it also counts as a failure of its address.
 * @throws Problem if that address has had too many.
 */
export async function recordFailure(
  context: Uses<"store" | "config" | "limits">,
  request: OAuthRequest,
  error: unknown,
): Promise<void> {
  if (!(error instanceof OAuthError)) return;
  const { client, claims, presented, route, address, admitted } = request;
  if (!client && presentsSecret(presented.headers))
    context.limits.refusals.recordFailure({ rule: "invalid_api_key", route, address });
  if (!admitted) context.limits.countFailure(address);
  if (!error.details.recorded)
    await recordRefusal(context, { actor: client?.id, claims, route, rule: error.rule, reason: error.message });
}

export function requireClient(client: Principal | undefined, purpose: string): Principal {
  if (!client) throw new OAuthError("invalid_client", `${purpose} needs the client's credentials`);
  return client;
}

/** Who is at an OAuth endpoint: an agent by its credentials, or a public client by its word. */
export async function clientOf(
  context: Uses<"store" | "config" | "keys">,
  { client, form }: OAuthRequest,
): Promise<Client> {
  const found = await findClient(context, client?.id ?? form.get("client_id") ?? "");
  if (!found || (found.agent && !client))
    throw new OAuthError("invalid_client", "the client is unknown, or is an agent that sent no credentials");
  return found;
}
