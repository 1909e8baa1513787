import type { FastifyError, FastifyInstance, FastifyRequest } from "fastify";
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
  /** Whether the request was invalid or the logout failed, the answer is a 400. */
  function errorHandler(error: FastifyError, request: FastifyRequest): never {
    const isProblem = error instanceof Problem || error instanceof OAuthError;
    if (!isProblem && (error.statusCode ?? 500) >= 500) {
      context.log.error({ err: error }, "a back-channel logout failed");
      throw new OAuthError("invalid_request", "the logout failed at the hub; send it again");
    }
    const failure = { route: "back-channel logout", address: addressOf(context.config, request.raw) };
    context.limits.refusals.recordFailure({ rule: "invalid_logout_token", ...failure });
    if (error instanceof OAuthError) throw error;
    throw new OAuthError("invalid_request", error.message, isProblem ? error.rule : undefined);
  }

  app.post<{ Params: { provider: string } }>(
    "/sign-out/back-channel/:provider",
    { bodyLimit: MAX_LOGOUT_BYTES, errorHandler },
    async (request, reply) => {
      const form = formOf(request, ["logout_token"]);
      if (form.fault) throw form.fault;
      await logOutByToken(context, providerNamed(context, request.params.provider), form.require("logout_token"));
      return reply.header("cache-control", "no-store").send();
    },
  );
}
