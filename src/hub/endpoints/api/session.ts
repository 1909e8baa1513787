import { z } from "zod";
import { authorize } from "../../domain/access/authorize.ts";
import { closeSession, issueLink, signInByLink } from "../../domain/credentials/sessions.ts";
import type { Services } from "../../domain/services.ts";
import { Problem } from "../../platform/problem.ts";
import { VIEWS } from "../console/routes.ts";
import { challengeFor } from "../http/authenticate.ts";
import { BrowserRequest } from "../oauth/sign-in/browser-request.ts";
import { crossOrigin, csrfOf } from "../oauth/sign-in/by-cookie.ts";
import { isHubPath } from "../oauth/sign-in/next.ts";
import { principalView } from "./principals.ts";
import type { Api } from "./route.ts";

const tags = ["session"];

const sessionView = z.object({
  user: principalView,
  csrf: z.string().describe("For the header Legate-CSRF of every call but a GET"),
});

const consolePath = z
  .string()
  .refine(
    (path) => isHubPath(path) && ["", ...VIEWS].includes(path.split(/[/?]/)[1] as string),
    "must be a path of the console, such as /rooms/<id>",
  );

/** The one route that takes no credential but what is in its body. */
export function linkSignInRoute(api: Api, context: Services): void {
  const schema = {
    tags,
    summary: "From a page of the hub's, spend a one-time link's code and get the session cookie",
    security: [],
    body: z.strictObject({ code: z.string().max(128) }),
    response: { 200: sessionView.extend({ next: z.string().describe("The console's path to go to") }) },
  };
  api.post("/session", { schema }, async ({ body }, reply) => {
    const browser = new BrowserRequest(context, reply);
    const refusal = crossOrigin(browser);
    if (refusal) throw refusal;
    const attempt = { code: body.code, address: browser.address, earlier: browser.cookie("session") };
    const { user, session, next } = await signInByLink(context, attempt);
    browser.setCookie("session", session);
    return { user, csrf: csrfOf(context, session), next };
  });
}

export function sessionRoutes(api: Api, context: Services): void {
  const security = [{ session: [] }];
  const current = sessionView.extend({ readsJournal: z.boolean().describe("The user is an admin or an audit reader") });

  function sessionOf({ reply }: BrowserRequest): string {
    const { session } = reply.request.caller;
    if (session !== undefined) return session;
    const reason = "this request has a token, and so no session";
    reply.headers(challengeFor({ rule: "no_token", reason }));
    throw new Problem("unauthenticated", "no_session", reason);
  }

  api.get(
    "/session",
    { schema: { tags, security, summary: "Who is signed in in this browser", response: { 200: current } } },
    async ({ caller }, reply) => ({
      user: caller.principal,
      readsJournal: !authorize(caller, "journal.read", context.config.audit),
      csrf: csrfOf(context, sessionOf(new BrowserRequest(context, reply))),
    }),
  );

  const signOut = { tags, security, summary: "Sign out", response: { 204: z.undefined() } };
  api.delete("/session", { schema: signOut }, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const session = sessionOf(browser);
    await context.store.write((batch) => closeSession(batch, session));
    browser.setCookie("session", undefined);
    return reply.code(204).send();
  });

  const schema = {
    tags,
    security: [{ token: [] }],
    summary: "With a user's own login token, get a one-time link that opens the console signed in",
    body: z.strictObject({ next: consolePath.optional().describe("The console's path to open. Default: /") }).nullish(),
    response: { 201: z.object({ url: z.string(), expiresAt: z.string() }) },
  };
  api.post("/sign-in-links", { schema }, async ({ caller, body }, reply) =>
    reply.code(201).send(await issueLink(context, caller, body?.next ?? "/")),
  );
}
