import type { FastifyInstance } from "fastify";
import { OAuthError } from "../../domain/credentials/oauth-error.ts";
import { providerNamed } from "../../domain/credentials/providers/code-flow.ts";
import { logOutByToken } from "../../domain/credentials/providers/logout.ts";
import type { Services } from "../../domain/services.ts";
import { Problem } from "../../platform/problem.ts";
import { addressOf } from "../http/request.ts";
import { formOf } from "./form.ts";

/** @limit Requests: A back-channel logout from an identity provider is at most {MAX_LOGOUT_BYTES}. */
const MAX_LOGOUT_BYTES = 32 * 1024;

/** OpenID Connect Back-Channel Logout 1.0 §2.5 and §2.8. The token's signature is what authenticates the provider. */
export function backChannelLogoutRoute(app: FastifyInstance, context: Services): void {
  app.post<{ Params: { provider: string } }>(
    "/sign-out/back-channel/:provider",
    { bodyLimit: MAX_LOGOUT_BYTES },
    async (request, reply) => {
      try {
        const form = formOf(request);
        if (form.fault) throw form.fault;
        await logOutByToken(context, providerNamed(context, request.params.provider), form.require("logout_token"));
      } catch (error) {
        if (!(error instanceof Problem || error instanceof OAuthError)) throw error;
        const failure = { route: "back-channel logout", address: addressOf(context.config, request.raw) };
        context.limits.refusals.recordFailure({ rule: "invalid_logout_token", ...failure });
        // A logout that failed is a 400 too.
        throw error instanceof OAuthError ? error : new OAuthError("invalid_request", error.message, error.rule);
      }
      return reply.header("cache-control", "no-store").send();
    },
  );
}
