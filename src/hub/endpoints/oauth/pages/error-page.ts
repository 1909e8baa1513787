import type { FastifyReply } from "fastify";
import { OAuthError } from "../../../domain/credentials/oauth-error.ts";
import type { Problem } from "../../../platform/problem.ts";
import { retryHeaders, statusOf } from "../../http/problems.ts";
import type { BrowserRequest } from "../sign-in/browser-request.ts";
import { isHubPath } from "../sign-in/next.ts";
import { html } from "./html.ts";
import { alert, sendPage } from "./page.ts";
import { inPlainWords } from "./plain-words.ts";

/** The page that the person was on, from which they can start the step again. */
function pageBefore(browser: BrowserRequest): string | undefined {
  const { method, routeOptions, body } = browser.reply.request;
  const path = routeOptions.url as string;
  if (path.startsWith("/accounts/")) return "/accounts";
  const given = new URLSearchParams(method === "GET" ? browser.query : typeof body === "string" ? body : "");
  if (path.startsWith("/sign-")) return `/sign-in?${new URLSearchParams({ next: given.get("next") ?? "/" })}`;
  const typed = new URLSearchParams({ user_code: given.get("user_code") ?? "" });
  const before = `${path}?${method === "GET" ? given : new URLSearchParams(given.get("query") ?? typed)}`;
  return isHubPath(before) ? before : undefined;
}

/** Says what went wrong on any of the hub's own pages, and offers the ways on. */
export async function errorPage(browser: BrowserRequest, problem: Problem): Promise<FastifyReply> {
  const { reply, context } = browser;
  // The database may be what has failed.
  const user = await browser.user().catch(() => undefined);
  const before = pageBefore(browser);
  const ofAccount = before === "/accounts";
  const ofApp = problem instanceof OAuthError;
  const advice = ofApp
    ? html`<p>Nothing was allowed. Go back to the app and start again. If that does not help, pass this message on to whoever runs the app.</p>`
    : ofAccount && html`<p>You can start again from your accounts.</p>`;
  const link = (path: string, text: string) => html`<a class="button" href="${context.config.url + path}">${text}</a>`;
  const again = before && !ofApp && link(before, ofAccount ? "Go to your accounts" : "Try again");
  return sendPage(reply.headers(retryHeaders(problem)), {
    title: ofApp
      ? "The hub cannot accept this app's request"
      : ofAccount
        ? "No account was connected"
        : "That did not work",
    body: html`${alert(inPlainWords(problem))}${advice}<p>The code of this error is <code>${problem.rule}</code>.</p>${again}${link("/", "Open the console")}`,
    footer: user && browser.signOutForm(user, before),
    status: statusOf(problem),
  });
}

/** For a person who opens an address that the hub does not serve. */
export const notFoundPage = (reply: FastifyReply, hubUrl: string): FastifyReply =>
  sendPage(reply, {
    title: "No such page",
    body: html`<p>There is nothing at this address.</p><a class="button" href="${hubUrl}/">Open the console</a>`,
    status: 404,
  });
