import type { FastifyInstance, FastifyReply } from "fastify";
import { DEVICE_COOKIE_SECONDS, signInByPassword } from "../../../domain/credentials/password-sign-in.ts";
import {
  leaveForProvider,
  type ProviderVisit,
  providersOf,
  returnFromProvider,
  takeVisit,
} from "../../../domain/credentials/providers/code-flow.ts";
import { closeSession, findSession, signOut } from "../../../domain/credentials/sessions.ts";
import type { User } from "../../../domain/directory/principal.ts";
import type { Services } from "../../../domain/services.ts";
import { notFound, Problem } from "../../../platform/problem.ts";
import { retryHeaders, statusOf } from "../../http/problems.ts";
import { Form, formOf } from "../form.ts";
import { html } from "../pages/html.ts";
import { alert, sendPage } from "../pages/page.ts";
import { inPlainWords, NO_COOKIES } from "../pages/plain-words.ts";
import { BrowserRequest, nameOf } from "./browser-request.ts";
import { isHubPath } from "./next.ts";

const HOME = "/sign-in";
const CONSOLE = "/";

const isSwitching = (form: Form): boolean => form.get("switch") !== undefined;

function nextOf(form: Form): string {
  const next = form.get("next") ?? "";
  return isHubPath(next) ? next : CONSOLE;
}

interface Shown {
  /** The user name that was typed. */
  id?: string;
  problem?: Problem;
  /** Why the person is here, where that is no error. */
  notice?: string;
  /** They have said that the account is not theirs, so a provider must not sign them in to it unasked. */
  switching?: boolean;
}

function signInPage(
  browser: BrowserRequest,
  next: string,
  { id, problem, notice, switching }: Shown = {},
): FastifyReply {
  const { context } = browser;
  const providers = providersOf(context).map(({ id, name }) => {
    const link = `${context.config.url}/sign-in/with/${encodeURIComponent(id)}?${new URLSearchParams({ next })}`;
    if (switching) return html`<a class="button" href="${link}&amp;switch=1">Continue with ${name}</a>`;
    return html`<a class="button" href="${link}">Continue with ${name}</a><p><a href="${link}&amp;switch=1">Use another ${name} account</a></p>`;
  });
  const controls = html`
    <label for="user">User name</label>
    <input id="user" name="user" value="${id}" autocomplete="username" autocapitalize="none" spellcheck="false" required autofocus>
    <label for="password">Password</label>
    <input id="password" name="password" type="password" autocomplete="current-password" required>
    <button class="primary">Sign in</button>`;
  const help =
    problem &&
    (problem.rule === "wrong_password"
      ? html`<p>Type your user name as it was given to you: capitals count. If you have forgotten your password, an administrator of this hub can set a new one.</p>`
      : html`<p>The code of this error is <code>${problem.rule}</code>.</p>`);
  const body = html`${alert(problem && inPlainWords(problem))}${notice && html`<p class="notice" role="status">${notice}</p>`}${providers}${browser.form(HOME, { next }, controls)}${help}`;
  return sendPage(browser.reply, {
    title: "Sign in",
    body,
    status: problem && statusOf(problem),
    leadsAway: next !== CONSOLE,
  });
}

/** Why a browser that has a session cookie is asked to sign in. */
async function whySignedOut(browser: BrowserRequest): Promise<string | undefined> {
  const cookie = browser.cookie("session");
  if (cookie === undefined) return undefined;
  return (await findSession(browser.context.store, cookie))
    ? "A one-time link opens only the console. Sign in here to go on."
    : "Your session has ended: it expired, or your account was changed, disabled or suspended. Sign in again to go on.";
}

/** A refusal on the way to a provider or back is shown where the person can try again, or use another account. */
function refused(browser: BrowserRequest, next: string, problem: unknown): FastifyReply {
  if (!(problem instanceof Problem)) throw problem;
  browser.reply.headers(retryHeaders(problem));
  return signInPage(browser, next, { problem });
}

function signedInPage(browser: BrowserRequest, user: User, { replayed = false } = {}): FastifyReply {
  const ignored = html`<p>The hub ignored an answer from your identity provider that was used already or was not for this browser (<code>wrong_state</code>).</p>`;
  const open = html`<a class="button" href="${browser.context.config.url}/">Open the console</a>`;
  const body = html`<p>You are signed in as ${nameOf(user)}. You can close this page.</p>${replayed && ignored}${!user.binding && open}`;
  return sendPage(browser.reply, {
    title: "You are signed in",
    body,
    footer: browser.signOutForm(user),
    status: replayed ? 400 : 200,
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
    const asked = new Form(browser.query);
    const [user, next] = [await browser.user(), nextOf(asked)];
    if (!user) return signInPage(browser, next, { notice: await whySignedOut(browser), switching: isSwitching(asked) });
    // The console takes no cookie from a user who must prove a key, and they still need a place to sign out.
    if (next !== HOME && !(user.binding && next === CONSOLE)) return browser.redirect(context.config.url + next);
    return signedInPage(browser, user);
  });

  app.post(HOME, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    // The first half of a double click has signed them in already, which put the form out of date.
    const sent = formOf(reply.request);
    if (browser.postsFromHub && !browser.postsOwnForm && (await browser.user())?.id === (sent.get("user") ?? "").trim())
      return browser.toSignIn(nextOf(sent));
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
    const asked = new Form(browser.query);
    const next = nextOf(asked);
    try {
      return browser.redirect(
        await leaveForProvider(context, { ...visitOf(browser), switching: isSwitching(asked) }, next),
      );
    } catch (problem) {
      return refused(browser, next, problem);
    }
  });

  app.get("/sign-in/callback/:provider", async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    let next = CONSOLE;
    try {
      const visit = visitOf(browser);
      if (!browser.cookie("browser")) throw new Problem("invalid", "wrong_state", NO_COOKIES);
      const begun = await takeVisit(context, visit, browser.query);
      next = begun?.next ?? next;
      const user = !begun && (await browser.user());
      // Back, or a reload, brings the answer that signed them in. It is refused, and they have nothing to mend.
      if (user) return signedInPage(browser, user, { replayed: true });
      const { session, location } = await returnFromProvider(context, visit, browser.query, begun);
      return session === undefined ? browser.redirect(location) : await enter(browser, session, location);
    } catch (problem) {
      return refused(browser, next, problem);
    }
  });

  app.post("/sign-out", async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    // The second half of a double click finds nobody to sign out.
    const isOut = browser.postsFromHub && !(await findSession(context.store, browser.cookie("session")));
    const form = isOut ? formOf(reply.request) : await browser.posted();
    await signOut(context.store, browser.cookie("session"));
    browser.setCookie("session", undefined);
    return browser.toSignIn(nextOf(form), isSwitching(form));
  });
}
