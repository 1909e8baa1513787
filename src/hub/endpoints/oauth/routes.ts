import type { FastifyError, FastifyInstance, FastifyReply } from "fastify";
import type { Logger } from "pino";
import { PROOF_ALGORITHMS } from "../../../authority/dpop.ts";
import { DELEGATE } from "../../../authority/powers.ts";
import { parseJson } from "../../../net/json.ts";
import { type Caller, callerWith } from "../../domain/access/caller.ts";
import { callerOfToken } from "../../domain/credentials/callers.ts";
import { registerClient, takesClientDocuments } from "../../domain/credentials/clients.ts";
import { audienceOf } from "../../domain/credentials/consent.ts";
import {
  checkDeviceClient,
  DEVICE_CODE_LIFETIME_MS,
  issueDeviceCode,
  POLL_INTERVAL_SECONDS,
} from "../../domain/credentials/device-authorization.ts";
import { readCodeOrRefreshToken } from "../../domain/credentials/grants.ts";
import { introspect, revoke, revokeOwnGrant } from "../../domain/credentials/introspect-revoke.ts";
import { loginClaims } from "../../domain/credentials/mint.ts";
import { OAuthError } from "../../domain/credentials/oauth-error.ts";
import type { Services, Uses } from "../../domain/services.ts";
import type { Config } from "../../platform/config/schema.ts";
import type { Keys } from "../../platform/keys/index.ts";
import { Problem } from "../../platform/problem.ts";
import { DiskFull, StoreError } from "../../platform/store/index.ts";
import { problemOf, retryHeaders, statusOf } from "../http/problems.ts";
import { accountCallbackRoute } from "./account-callback.ts";
import { backChannelLogoutRoute } from "./back-channel-logout.ts";
import { authorizeRoutes } from "./consent/authorize.ts";
import { deviceRoutes } from "./consent/device-page.ts";
import { formOf } from "./form.ts";
import { JWT_TYPE } from "./grants/grant-type.ts";
import { errorPage } from "./pages/error-page.ts";
import { PAGE_HEADERS } from "./pages/page.ts";
import {
  admitClient,
  admitOnce,
  authenticateRequest,
  clientOf,
  type OAuthRequest,
  recordFailure,
  requireClient,
} from "./request.ts";
import { BrowserRequest } from "./sign-in/browser-request.ts";
import { signInRoutes } from "./sign-in/routes.ts";
import { GRANT_TYPES, serveToken } from "./token.ts";

/** The authorization server's routes. The token endpoint is in `token.ts`. */

const MAX_REGISTRATION_BYTES = 16 * 1024;
/**
 * @limit Requests: A body at the token endpoint is at most {MAX_FORM_BYTES}, and one at `/register` is at most
 * {MAX_REGISTRATION_BYTES}.
 */
const MAX_FORM_BYTES = 256 * 1024;
// RFC 6749 §5.1.
const UNCACHED = { "cache-control": "no-store", pragma: "no-cache" };

const CLIENT_AUTHENTICATION_METHODS = [
  "client_secret_basic",
  "client_secret_post",
  "private_key_jwt",
  "tls_client_auth",
  "self_signed_tls_client_auth",
];

/** RFC 8414. */
function metadata(config: Config): object {
  const { url: issuer, signIn, outbound } = config;
  return {
    issuer,
    authorization_endpoint: `${issuer}/authorize`,
    device_authorization_endpoint: `${issuer}/device_authorization`,
    registration_endpoint: signIn.registration ? `${issuer}/register` : undefined,
    // A client that sees this does not register, so it is left out where most documents could not be fetched.
    client_id_metadata_document_supported: takesClientDocuments(config) && !outbound.allowOnly,
    // Some clients ask for all that is listed, so the powers are not.
    scopes_supported: [DELEGATE],
    token_endpoint: `${issuer}/token`,
    jwks_uri: `${issuer}/.well-known/jwks.json`,
    introspection_endpoint: `${issuer}/introspect`,
    revocation_endpoint: `${issuer}/revoke`,
    grant_types_supported: [...GRANT_TYPES.keys()],
    identity_chaining_requested_token_types_supported: [JWT_TYPE],
    response_types_supported: ["code"],
    response_modes_supported: ["query"],
    code_challenge_methods_supported: ["S256"],
    authorization_response_iss_parameter_supported: true,
    dpop_signing_alg_values_supported: PROOF_ALGORITHMS,
    tls_client_certificate_bound_access_tokens: true,
    token_endpoint_auth_signing_alg_values_supported: PROOF_ALGORITHMS,
    token_endpoint_auth_methods_supported: [...CLIENT_AUTHENTICATION_METHODS, "none"],
    introspection_endpoint_auth_signing_alg_values_supported: PROOF_ALGORITHMS,
    revocation_endpoint_auth_signing_alg_values_supported: PROOF_ALGORITHMS,
    introspection_endpoint_auth_methods_supported: CLIENT_AUTHENTICATION_METHODS,
    revocation_endpoint_auth_methods_supported: [...CLIENT_AUTHENTICATION_METHODS, "none"],
  };
}

/** Introspection and revocation take client credentials, or a login token. */
async function authenticatedCaller(
  context: Uses<"store" | "config" | "keys" | "limits">,
  request: OAuthRequest,
): Promise<Caller> {
  const { client, bearer, presented } = request;
  if (client || bearer === undefined) {
    const principal = requireClient(client, "this endpoint");
    return callerWith(principal, loginClaims(context.config, principal));
  }
  const caller = await callerOfToken(context, presented);
  if ("rule" in caller) throw new OAuthError("invalid_client", caller.reason, caller.rule);
  if (caller.claims.kind !== "login")
    throw new OAuthError("invalid_client", "this endpoint needs client credentials or a login token");
  admitOnce(context, request, { kind: "principal", id: caller.principal.id });
  return caller;
}

/** RFC 7009. A public client has only its id and the token to present. */
async function serveRevocation(
  context: Uses<"store" | "config" | "keys" | "limits">,
  request: OAuthRequest,
): Promise<void> {
  const { form, client, bearer } = request;
  const token = form.require("token");
  const isPublic = !client && bearer === undefined && form.get("client_id")?.includes(":");
  if (isPublic || readCodeOrRefreshToken(context.keys, token))
    return revokeOwnGrant(context, await clientOf(context, request), token);
  const caller = await authenticatedCaller(context, request);
  return context.limits.stopping(caller.principal.id, () => revoke(context, caller, token));
}

/** RFC 8628 §3.1 and §3.2. */
async function serveDeviceAuthorization(context: Services, request: OAuthRequest): Promise<object> {
  const [{ config }, { form, address }] = [context, request];
  const client = await clientOf(context, request);
  checkDeviceClient(client);
  form.refuseBudget();
  const asked = { client, scope: form.signInScope(), audience: audienceOf(config, form.get("resource")) };
  const { deviceCode, userCode } = await issueDeviceCode(context, asked, address);
  return {
    device_code: deviceCode,
    user_code: userCode,
    verification_uri: `${config.url}/device`,
    verification_uri_complete: `${config.url}/device?user_code=${userCode}`,
    expires_in: DEVICE_CODE_LIFETIME_MS / 1000,
    interval: POLL_INTERVAL_SECONDS,
  };
}

/** RFC 7591. */
async function registrationRoute(app: FastifyInstance, keys: Keys): Promise<void> {
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "string" }, (_, body, done) => done(null, body));
  app.post("/register", { bodyLimit: MAX_REGISTRATION_BYTES }, ({ body }, reply) => {
    const parsed = parseJson((body as string | undefined) ?? "");
    if ("fault" in parsed) throw new OAuthError("invalid_client_metadata", `the body ${parsed.fault}`);
    const { id, name, redirectUris } = registerClient(keys, parsed.value);
    reply.code(201).header("cache-control", "no-store");
    return {
      client_id: id,
      client_name: name,
      redirect_uris: redirectUris,
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      response_types: ["code"],
    };
  });
}

function problemOnPage(context: Uses<"log">, error: unknown): Problem {
  if (error instanceof OAuthError) return new OAuthError(error.code, error.message);
  const problem = problemOf(context, error);
  if (!(error instanceof StoreError)) return problem;
  // Anyone may be looking, and the store's own words may name its host.
  const cause = error instanceof DiskFull ? "the database's disk is full" : "the hub cannot reach its database";
  return new Problem(problem.kind, problem.rule, cause);
}

/** What a person sees in a browser. */
async function pageRoutes(app: FastifyInstance, context: Services): Promise<void> {
  app.addHook("onRequest", async (_, reply) => void reply.headers(PAGE_HEADERS));
  app.setErrorHandler((error: FastifyError, _, reply) =>
    errorPage(new BrowserRequest(context, reply), problemOnPage(context, error)),
  );
  signInRoutes(app, context);
  authorizeRoutes(app, context);
  deviceRoutes(app, context);
  accountCallbackRoute(app, context);
}

/** RFC 6749 §5.2. */
function sendError(log: Logger, error: FastifyError, reply: FastifyReply): FastifyReply {
  const send = (status: number, code: string, description: string, rule?: string, members?: object): FastifyReply =>
    reply
      .code(status)
      .headers(UNCACHED)
      .send({ error: code, error_description: description, rule, ...members });
  if (error instanceof OAuthError) {
    const { code, message, rule, details } = error;
    if (details.nonce) reply.header("dpop-nonce", details.nonce);
    // A client that used the Authorization header gets a challenge.
    if (code === "invalid_client" && /^basic /i.test(reply.request.headers.authorization ?? ""))
      reply.header("www-authenticate", 'Basic realm="legate"');
    const status = code === "invalid_client" ? 401 : code === "temporarily_unavailable" ? 503 : 400;
    return send(status, code, message, rule === code ? undefined : rule, details.members);
  }
  if (error instanceof Problem && error.retryAfter !== undefined) {
    reply.headers(retryHeaders(error));
    const code = error.kind === "rate_limited" ? "slow_down" : "temporarily_unavailable";
    return send(statusOf(error), code, error.message, error.rule);
  }
  if (error.statusCode === 415)
    return send(400, "invalid_request", "the body must be application/x-www-form-urlencoded");
  if (error.statusCode === 413)
    return send(413, "invalid_request", `the body is larger than ${reply.request.routeOptions.bodyLimit} bytes`);
  if (error.statusCode === 400) return send(400, "invalid_request", error.message);
  log.error({ err: error }, "an OAuth request failed");
  if (error instanceof StoreError) return send(503, "temporarily_unavailable", error.message);
  return send(500, "server_error", "the hub failed; its log has the cause");
}

export async function oauthRoutes(app: FastifyInstance, context: Services): Promise<void> {
  const issuer = context.config.url;
  // RFC 8414 §3.1 puts the issuer's path after the well-known part.
  for (const path of new Set(["", new URL(issuer).pathname.replace(/\/$/, "")])) {
    app.get(`/.well-known/oauth-authorization-server${path}`, () => metadata(context.config));
  }
  // RFC 8414 §5. Where a proxy passes on only the base path, this is the one address that MCP clients try and can reach.
  // They require these two members there, although the hub issues no ID token.
  if (new URL(issuer).pathname !== "/")
    app.get("/.well-known/openid-configuration", () => ({
      ...metadata(context.config),
      subject_types_supported: ["public"],
      id_token_signing_alg_values_supported: [],
    }));
  app.get("/.well-known/jwks.json", (_, reply) => reply.header("cache-control", "max-age=60").send(context.keys.jwks));

  app.register((pages) => pageRoutes(pages, context));
  if (context.config.signIn.registration) app.register((open) => registrationRoute(open, context.keys));

  app.removeAllContentTypeParsers();
  app.addContentTypeParser("application/x-www-form-urlencoded", { parseAs: "string" }, (_, body, done) =>
    done(null, body),
  );

  app.setErrorHandler((error: FastifyError, _, reply) => sendError(context.log, error, reply));

  const options = { bodyLimit: MAX_FORM_BYTES };
  app.post("/token", options, (_, reply) => serveToken(context, reply.headers(UNCACHED)));

  backChannelLogoutRoute(app, context);

  function endpoint(path: string, serve: (context: Services, request: OAuthRequest) => Promise<unknown>): void {
    app.post(path, options, async (_, reply) => {
      const request = await authenticateRequest(context, formOf(reply.request), reply.headers(UNCACHED));
      try {
        await admitClient(context, request);
        return await serve(context, request);
      } catch (error) {
        await recordFailure(context, request, error);
        throw error;
      }
    });
  }
  endpoint("/introspect", async (_, request) =>
    introspect(context, await authenticatedCaller(context, request), request.form.require("token")),
  );
  endpoint("/revoke", serveRevocation);
  endpoint("/device_authorization", serveDeviceAuthorization);
}
