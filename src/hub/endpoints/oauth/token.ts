import type { FastifyReply } from "fastify";
import { JWT_BEARER } from "../../../authority/federation.ts";
import { checkClientId } from "../../domain/credentials/callers.ts";
import { OAuthError } from "../../domain/credentials/oauth-error.ts";
import { tokenType } from "../../domain/credentials/possession.ts";
import type { Services } from "../../domain/services.ts";
import { formOf } from "./form.ts";
import { authorizationCode } from "./grants/authorization-code.ts";
import { clientCredentials } from "./grants/client-credentials.ts";
import { delegation } from "./grants/delegation.ts";
import { deviceCode } from "./grants/device-code.ts";
import { type GrantType, JWT_TYPE } from "./grants/grant-type.ts";
import { jwtBearer } from "./grants/jwt-bearer.ts";
import { refreshToken } from "./grants/refresh-token.ts";
import { run } from "./grants/run.ts";
import { tokenExchange } from "./grants/token-exchange.ts";
import { admitClient, admitOnce, authenticateRequest, recordFailure } from "./request.ts";

/** By `grant_type`. The server's metadata lists these. */
export const GRANT_TYPES = new Map<string, GrantType>([
  ["client_credentials", clientCredentials],
  ["delegation", delegation],
  ["urn:ietf:params:oauth:grant-type:token-exchange", tokenExchange],
  [JWT_BEARER, jwtBearer],
  ["refresh_token", refreshToken],
  ["authorization_code", authorizationCode],
  ["urn:ietf:params:oauth:grant-type:device_code", deviceCode],
  ["run", run],
]);

/** The token endpoint (RFC 6749 §3.2): every step of a request, in order. */
export async function serveToken(context: Services, reply: FastifyReply): Promise<object> {
  // 1. Read the form. An overloaded node serves only logins: they write nothing, and whoever would revoke needs one.
  const form = formOf(reply.request);
  const shed = form.get("grant_type") !== "client_credentials" && context.limits.overload.refusal("POST");
  if (shed) throw shed;

  // 2. Verify the DPoP proof or the client certificate, and the client's credentials if there are any.
  const request = await authenticateRequest(context, form, reply);
  const grantType = GRANT_TYPES.get(form.get("grant_type") ?? "");
  try {
    // 3. Hold the client to its limits, and refuse a malformed form or an unknown grant type.
    await admitClient(context, request);
    form.require("grant_type");
    if (!grantType)
      throw new OAuthError("unsupported_grant_type", `grant_type must be one of ${[...GRANT_TYPES.keys()].join(", ")}`);
    if (!grantType.readsBudget) form.refuseBudget();

    // 4. Verify what the grant presents: a parent token, a peer's assertion or a refresh token.
    const verified = await grantType.verify(context, request);

    // 5. With no client, hold whoever that proved to their limits. A `client_id` must agree with a parent token.
    admitOnce(context, request, verified.limitKey);
    if (request.claims) checkClientId(request.claims, form.get("client_id"));

    // 6. Issue the token. One under a delegation passes the decision, which journals it.
    const issued = await grantType.issue(context, request, verified);

    // 7. Respond (RFC 6749 §5.1). By RFC 8693 §2.2.1, what is not an access token has the type N_A.
    return {
      access_token: issued.token,
      token_type: issued.forPeer ? "N_A" : tokenType(issued.cnf),
      issued_token_type: issued.forPeer ? JWT_TYPE : issued.issuedTokenType,
      expires_in: issued.lifetime,
      scope: issued.scope.join(" "),
      refresh_token: issued.refreshToken,
      delegation_id: issued.delegation?.id,
      room: issued.delegation?.room,
    };
  } catch (error) {
    // 8. Or put the refusal on record. `routes.ts` turns it into the error response.
    await recordFailure(context, request, error);
    const code = grantType?.invalidGrantCode;
    if (code && error instanceof OAuthError && error.code === "invalid_grant")
      throw new OAuthError(code, error.message, error.rule);
    throw error;
  }
}
