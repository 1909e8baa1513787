import type { FastifyInstance, FastifyReply } from "fastify";
import { DEVICE_COOKIE_SECONDS, signInByPassword } from "../../../domain/credentials/password-sign-in.ts";
import {
  leaveForProvider,
  type ProviderVisit,
  providersOf,
  returnFromProvider,
} from "../../../domain/credentials/providers/code-flow.ts";
import { closeSession, signOut } from "../../../domain/credentials/sessions.ts";
import type { Services } from "../../../domain/services.ts";
import { notFound, Problem } from "../../../platform/problem.ts";
import { statusOf } from "../../http/problems.ts";
import { Form } from "../form.ts";
import { html } from "../pages/html.ts";
import { alert, sendPage } from "../pages/page.ts";
import { BrowserRequest } from "./browser-request.ts";
import { isHubPath } from "./next.ts";

const HOME = "/sign-in";
const CONSOLE = "/";

function nextOf(form: Form): string {
  const next = form.get("next") ?? "";
  return isHubPath(next) ? next : CONSOLE;
}

function signInPage(browser: BrowserRequest, next: string, failed?: { id: string; problem: Problem }): FastifyReply {
  const { context } = browser;
  const providers = providersOf(context).map(({ id, name }) => {
    const link = `${context.config.url}/sign-in/with/${encodeURIComponent(id)}?${new URLSearchParams({ next })}`;
    return html`<a class="button" href="${link}">Continue with ${name}</a>`;
  });
  const controls = html`
    <label for="user">User name</label>
    <input id="user" name="user" value="${failed?.id}" autocomplete="username" autocapitalize="none" spellcheck="false" required autofocus>
    <label for="password">Password</label>
    <input id="password" name="password" type="password" autocomplete="current-password" required>
    <button class="primary">Sign in</button>`;
  const body = html`${alert(failed?.problem.message)}${providers}${browser.form(HOME, { next }, controls)}`;
  return sendPage(browser.reply, {
    title: "Sign in",
    body,
    status: failed && statusOf(failed.problem),
    leadsAway: next !== CONSOLE,
  });
}

/** The cookie is always new, so that one planted before the sign-in is worth nothing after it. */
async function enter(browser: BrowserRequest, session: string, location: string): Promise<FastifyReply> {
  const { store } = browser.context;
  const earlier = browser.cookie("session");
  if (earlier) await store.write((batch) => closeSession(batch, earlier));
  browser.setCookie("session", session);
  return browser.redirect(location);
}

export function signInRoutes(app: FastifyInstance, context: Services): void {
  function visitOf(browser: BrowserRequest): ProviderVisit {
    const { provider } = browser.reply.request.params as { provider: string };
    if (!providersOf(context).some(({ id }) => id === provider)) throw notFound("identity provider");
    return { provider, browser: browser.browser, address: browser.address };
  }

  app.get(HOME, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const [user, next] = [await browser.user(), nextOf(new Form(browser.query))];
    if (!user) return signInPage(browser, next);
    // The console takes no cookie from a user who must prove a key, and they still need a place to sign out.
    if (next !== HOME && !(user.binding && next === CONSOLE)) return browser.redirect(context.config.url + next);
    const body = html`<p>You can close this page.</p>`;
    return sendPage(reply, { title: "You are signed in", body, footer: browser.signOutForm(user) });
  });

  app.post(HOME, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const form = await browser.posted();
    const [id, password, next] = [(form.get("user") ?? "").trim(), form.get("password") ?? "", nextOf(form)];
    try {
      const attempt = { id, password, address: browser.address, device: browser.cookie("device") };
      const cookies = await signInByPassword(context, attempt);
      if (!cookies) throw new Problem("forbidden", "wrong_password", "The user name or the password is wrong.");
      browser.setCookie("device", cookies.device, DEVICE_COOKIE_SECONDS);
      return await enter(browser, cookies.session, context.config.url + next);
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      return signInPage(browser, next, { id, problem });
    }
  });

  app.get("/sign-in/with/:provider", async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    return browser.redirect(await leaveForProvider(context, visitOf(browser), nextOf(new Form(browser.query))));
  });

  app.get("/sign-in/callback/:provider", async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const { session, location } = await returnFromProvider(context, visitOf(browser), browser.query);
    return session === undefined ? browser.redirect(location) : enter(browser, session, location);
  });

  app.post("/sign-out", async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const form = await browser.posted();
    await signOut(context.store, browser.cookie("session"));
    browser.setCookie("session", undefined);
    return browser.toSignIn(nextOf(form));
  });
}
