import swagger from "@fastify/swagger";
import type { FastifyError, FastifyInstance } from "fastify";
import {
  jsonSchemaTransform,
  jsonSchemaTransformObject,
  serializerCompiler,
  validatorCompiler,
  type ZodTypeProvider,
} from "fastify-type-provider-zod";
import { parseJson } from "../../net/json.ts";
import type { Context } from "../context.ts";
import type { Relays } from "../gateway/relays.ts";
import { callerOf, challengeFor, recordRefusal } from "../oauth/tokens.ts";
import { presentedTo } from "../presented.ts";
import { Problem } from "../problem.ts";
import { StoreError } from "../store/index.ts";
import { agentRoutes } from "./agents.ts";
import { apiKeyRoutes } from "./api-keys.ts";
import { approvalRoutes } from "./approvals.ts";
import { auditRoutes } from "./audit.ts";
import { delegationRoutes } from "./delegations.ts";
import { entryRoutes } from "./entries.ts";
import { grantRoutes } from "./grants.ts";
import { keyRoutes } from "./keys.ts";
import { policyRoutes } from "./policies.ts";
import { principalRoutes } from "./principals.ts";
import { sendProblem } from "./problem.ts";
import { questionRoutes } from "./questions.ts";
import { roomRoutes } from "./rooms.ts";
import { verifierRoutes } from "./verifiers.ts";

function problemOf(context: Context, error: FastifyError): Problem {
  if (error instanceof Problem) return error;
  if (error.validation) {
    const faults = error.validation.map(
      ({ instancePath, message }) =>
        `${instancePath.slice(1).replaceAll("/", ".") || error.validationContext}: ${message}`,
    );
    return new Problem(400, "invalid_request", faults.slice(0, 10).join("; "));
  }
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Problem(error.statusCode, "invalid_request", error.message);
  context.log.error({ err: error }, "an API request failed");
  if (error instanceof StoreError) return new Problem(503, "store_unavailable", error.message);
  return new Problem(500, "internal", "the hub failed; its log has the cause");
}

async function guardedRoutes(app: FastifyInstance, context: Context, relays: Relays): Promise<void> {
  app.decorateRequest("caller");
  app.addHook("onRequest", async (request, reply) => {
    reply.header("cache-control", "no-store");
    const caller = await callerOf(context, presentedTo(context.config, request.raw));
    if ("rule" in caller) {
      await recordRefusal(context, { ...caller, route: `${request.method} ${request.routeOptions.url}` });
      reply.headers(challengeFor(caller));
      throw new Problem(401, caller.rule, caller.reason);
    }
    request.caller = caller;
  });

  app.setErrorHandler(async (error: FastifyError, { caller, method, routeOptions }, reply) => {
    const problem = problemOf(context, error);
    if (caller && [403, 404, 409].includes(problem.status)) {
      const { rule, message: reason } = problem;
      await recordRefusal(context, {
        actor: caller.principal.id,
        claims: caller.claims,
        route: `${method} ${routeOptions.url}`,
        rule,
        reason,
      });
    }
    return sendProblem(reply, problem);
  });

  const api = app.withTypeProvider<ZodTypeProvider>();
  principalRoutes(api, context);
  apiKeyRoutes(api, context);
  keyRoutes(api, context);
  agentRoutes(api, context);
  delegationRoutes(api, context);
  grantRoutes(api, context);
  roomRoutes(api, context, relays);
  questionRoutes(api, context, relays);
  approvalRoutes(api, context);
  policyRoutes(api, context);
  entryRoutes(api, context);
  auditRoutes(api, context);
  verifierRoutes(api, context);
}

/** The door for people and their tools, at /api/v1. */
export async function apiRoutes(app: FastifyInstance, context: Context, relays: Relays): Promise<void> {
  app.setValidatorCompiler(validatorCompiler);
  app.setSerializerCompiler(serializerCompiler);
  app.setErrorHandler((error: FastifyError, _, reply) => sendProblem(reply, problemOf(context, error)));
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("application/json", { parseAs: "string" }, (_, text: string, done) => {
    const parsed = text === "" ? { value: undefined } : parseJson(text);
    if ("fault" in parsed) done(new Problem(400, "invalid_request", `the body ${parsed.fault}`));
    else done(null, parsed.value);
  });

  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "Legate", version: "1" },
      servers: [{ url: context.config.url }],
      components: { securitySchemes: { token: { type: "http", scheme: "bearer", bearerFormat: "JWT" } } },
      security: [{ token: [] }],
    },
    stripBasePath: false,
    transform: jsonSchemaTransform,
    transformObject: jsonSchemaTransformObject,
  });
  app.get("/openapi.json", { schema: { hide: true } }, () => app.swagger());
  await app.register((guarded) => guardedRoutes(guarded, context, relays));
}
