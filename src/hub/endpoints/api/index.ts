import swagger from "@fastify/swagger";
import type { FastifyError, FastifyInstance } from "fastify";
import {
  jsonSchemaTransform,
  serializerCompiler,
  validatorCompiler,
  type ZodTypeProvider,
} from "fastify-type-provider-zod";
import { A2AError } from "../../../a2a/errors.ts";
import { exactly } from "../../../authority/exact-json.ts";
import { parseExactJson } from "../../../net/json.ts";
import { MERGE_PATCH } from "../../../net/merge-patch.ts";
import { recordIfRefused } from "../../domain/access/refusals.ts";
import type { Services } from "../../domain/services.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { Problem } from "../../platform/problem.ts";
import { authenticateCaller } from "../http/authenticate.ts";
import { problemOf, sendProblem } from "../http/problems.ts";
import { BrowserRequest } from "../oauth/sign-in/browser-request.ts";
import { callerByCookie } from "../oauth/sign-in/by-cookie.ts";
import { accountRoutes } from "./accounts.ts";
import { limitCallers } from "./admission.ts";
import { agentRoutes } from "./agents.ts";
import { apiKeyRoutes } from "./api-keys.ts";
import { approvalRoutes } from "./approvals.ts";
import { artifactRoutes } from "./artifacts.ts";
import { auditRoutes } from "./audit.ts";
import { confirmationRoutes } from "./confirmations.ts";
import { delegationRoutes } from "./delegations.ts";
import { entryRoutes } from "./entries.ts";
import { grantRoutes } from "./grants.ts";
import { honourIdempotencyKeys, withKeyHeader } from "./idempotency.ts";
import { keyRoutes } from "./keys.ts";
import { notificationRoutes } from "./notifications.ts";
import { withOwnSchemas } from "./openapi.ts";
import { operationRoutes } from "./operations.ts";
import { peerRoutes } from "./peers.ts";
import { peopleRoutes } from "./people.ts";
import { policyRoutes } from "./policies.ts";
import { principalRoutes } from "./principals.ts";
import { questionRoutes } from "./questions.ts";
import { reportedUsageRoutes, USAGE_REPORT_PATH } from "./reported-usage.ts";
import { reportRoutes } from "./reports.ts";
import { roomRoutes } from "./rooms.ts";
import { linkSignInRoute, sessionRoutes } from "./session.ts";
import { stepRoutes } from "./steps.ts";
import { stopRoutes } from "./stop.ts";
import { taskRoutes } from "./tasks.ts";
import { usageRoutes } from "./usage.ts";
import { verifierRoutes } from "./verifiers.ts";

/** Replies hold agents' words, and share an origin with the console: a browser is to run, frame and embed none. */
const HEADERS = Object.entries({
  "cache-control": "no-store",
  "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
});

async function guardedRoutes(app: FastifyInstance, context: Services, relays: Relays): Promise<void> {
  app.decorateRequest("caller");
  app.addHook("onRequest", async (request, reply) => {
    const route = `${request.method} ${request.routeOptions.url}`;
    const { authorization, "x-api-key": apiKey } = request.headers;
    const signedIn =
      (authorization ?? apiKey) === undefined && (await callerByCookie(new BrowserRequest(context, reply), route));
    const outlastsTask = route.endsWith(USAGE_REPORT_PATH);
    request.caller = signedIn || (await authenticateCaller(context, request.raw, { route, outlastsTask }));
  });
  // First, so that its part of a handler is the innermost, and no queue of a limit runs within it.
  honourIdempotencyKeys(app, context);
  limitCallers(app, context);

  app.setErrorHandler(async (error: FastifyError, { caller, method, routeOptions }, reply) => {
    const problem = problemOf(context, error);
    // The decision has recorded its own refusal.
    const decided = (error as unknown) instanceof A2AError && problem.kind === "forbidden";
    if (caller && !decided) await recordIfRefused(context, caller, `${method} ${routeOptions.url}`, problem);
    return sendProblem(reply, problem);
  });

  const api = app.withTypeProvider<ZodTypeProvider>();
  sessionRoutes(api, context);
  principalRoutes(api, context);
  peopleRoutes(api, context);
  confirmationRoutes(api, context);
  operationRoutes(api, context);
  apiKeyRoutes(api, context);
  keyRoutes(api, context);
  peerRoutes(api, context);
  agentRoutes(api, context);
  delegationRoutes(api, context);
  reportRoutes(api, context);
  stepRoutes(api, context);
  reportedUsageRoutes(api, context);
  grantRoutes(api, context);
  accountRoutes(api, context);
  roomRoutes(api, context, relays);
  taskRoutes(api, context, relays);
  artifactRoutes(api, context);
  questionRoutes(api, context, relays);
  approvalRoutes(api, context);
  notificationRoutes(api, context);
  policyRoutes(api, context);
  stopRoutes(api, context);
  entryRoutes(api, context);
  auditRoutes(api, context);
  usageRoutes(api, context);
  verifierRoutes(api, context);
}

/** The endpoint for people and their tools, at /api/v1. */
export async function apiRoutes(app: FastifyInstance, context: Services, relays: Relays): Promise<void> {
  app.setValidatorCompiler(validatorCompiler);
  app.setSerializerCompiler<Parameters<typeof serializerCompiler>[0]["schema"]>((route) => {
    const serialize = serializerCompiler(route);
    return (data) => exactly(() => serialize(data));
  });
  app.setErrorHandler((error: FastifyError, _, reply) => sendProblem(reply, problemOf(context, error)));
  // On the raw response, so that an event stream has them too.
  app.addHook("onRequest", async (_, { raw }) => {
    for (const [name, value] of HEADERS) raw.setHeader(name, value);
  });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser(["application/json", MERGE_PATCH], { parseAs: "string" }, (_, text: string, done) => {
    const parsed = text === "" ? { value: undefined } : parseExactJson(text);
    if ("fault" in parsed) done(new Problem("invalid", "invalid_request", `the body ${parsed.fault}`));
    else done(null, parsed.value);
  });

  await app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "Legate", version: "1" },
      servers: [{ url: context.config.url }],
      components: {
        securitySchemes: {
          token: { type: "http", scheme: "bearer", bearerFormat: "JWT" },
          apiKey: { type: "apiKey", in: "header", name: "X-API-Key" },
          session: {
            type: "apiKey",
            in: "header",
            name: "Legate-CSRF",
            description: "With the session cookie, from a page of the hub's. A GET needs only the cookie.",
          },
        },
      },
      security: [{ token: [] }, { apiKey: [] }, { session: [] }],
    },
    stripBasePath: false,
    transform: (one) => jsonSchemaTransform({ ...one, schema: withKeyHeader(one.schema, one.route.method) }),
    transformObject: withOwnSchemas,
  });
  app.get("/openapi.json", { schema: { hide: true } }, () => app.swagger());
  linkSignInRoute(app.withTypeProvider<ZodTypeProvider>(), context);
  await app.register((guarded) => guardedRoutes(guarded, context, relays));
}
