import type { FastifyError, FastifyInstance } from "fastify";
import type { Context } from "../../context.ts";
import { Problem } from "../../problem.ts";
import { DiskFull, StoreError } from "../../store/index.ts";
import { authorizeRoutes } from "../consent/authorize.ts";
import { deviceRoutes } from "../consent/device-page.ts";
import { OAuthError } from "../error.ts";
import { signInRoutes } from "../sign-in/routes.ts";
import { html } from "./html.ts";
import { alert, PAGE_HEADERS, sendPage } from "./page.ts";

function problemOf({ log }: Context, error: FastifyError): Problem {
  if (error instanceof Problem) return error;
  if (error instanceof OAuthError) return new Problem(400, error.code, error.message);
  if (error.statusCode !== undefined && error.statusCode < 500)
    return new Problem(error.statusCode, "invalid_request", error.message);
  log.error({ err: error }, "a page failed");
  if (error instanceof DiskFull) return new Problem(503, "store_unavailable", "the database's disk is full");
  if (error instanceof StoreError) return new Problem(503, "store_unavailable", "the hub cannot reach its database");
  return new Problem(500, "internal", "the hub failed; its log has the cause");
}

/** What a person sees in a browser. */
export async function pageRoutes(app: FastifyInstance, context: Context): Promise<void> {
  app.addHook("onRequest", async (_, reply) => void reply.headers(PAGE_HEADERS));
  app.setErrorHandler((error: FastifyError, _, reply) => {
    const { status, rule, message, headers } = problemOf(context, error);
    const body = html`${alert(message)}<p>Go back to where you came from, and start again. Error: <code>${rule}</code></p>`;
    return sendPage(reply.headers(headers), { title: "That did not work", body, status });
  });
  signInRoutes(app, context);
  authorizeRoutes(app, context);
  deviceRoutes(app, context);
}
