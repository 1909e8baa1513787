import type { FastifyInstance, FastifyReply } from "fastify";
import { recordRefusal } from "../../../domain/access/refusals.ts";
import { digestOfConsent } from "../../../domain/credentials/consent.ts";
import {
  answerDevice,
  consentForUserCode,
  ownAnswer,
  UNKNOWN_USER_CODE,
} from "../../../domain/credentials/device-authorization.ts";
import type { User } from "../../../domain/directory/principal.ts";
import type { Services } from "../../../domain/services.ts";
import { Form } from "../form.ts";
import { html } from "../pages/html.ts";
import { alert, sendPage } from "../pages/page.ts";
import { BrowserRequest } from "../sign-in/browser-request.ts";
import { consentPage } from "./consent-page.ts";

const PATH = "/device";

function codePage(browser: BrowserRequest, user: User, typed: string | undefined, fault?: string): FastifyReply {
  const controls = html`<label for="code">The code that your device shows</label>
    <input id="code" name="user_code" value="${typed}" autocomplete="off" autocapitalize="characters" spellcheck="false" required autofocus>
    <button class="primary">Continue</button>`;
  return sendPage(browser.reply, {
    title: "Sign in a device",
    body: html`${alert(fault)}${fault && html`<p>Check the code, or start again on your device to get a new one.</p>`}<p>Never enter a code that someone else sent you.</p>${browser.form(PATH, {}, controls)}`,
    footer: browser.signOutForm(user, typed ? `${PATH}?${new URLSearchParams({ user_code: typed })}` : PATH),
    status: fault ? 400 : 200,
  });
}

function answeredPage(browser: BrowserRequest, user: User, allowed: boolean): FastifyReply {
  const next = allowed
    ? html`To take that back, revoke it on the <a href="${browser.context.config.url}/grants">Grants page</a>.`
    : html`To sign the device in after all, start again there.`;
  return sendPage(browser.reply, {
    title: allowed ? "Your device is signed in" : "The device was refused",
    body: html`<p>You can close this page. ${next}</p>`,
    footer: browser.signOutForm(user),
  });
}

/** Takes a typed code, and then the answer to the consent page. */
async function review(browser: BrowserRequest, user: User, form: Form): Promise<FastifyReply> {
  const { context } = browser;
  const typed = form.get("user_code") ?? new Form(form.get("query") ?? "").get("user_code") ?? "";
  // A double click, or Back, brings a code that this user has answered, perhaps only a moment ago.
  const answered = () => ownAnswer(context.store, user, typed);
  const found = (await answered()) === undefined && (await consentForUserCode(context, user, typed, browser.address));
  if (!found) {
    const earlier = await answered();
    if (earlier !== undefined) return answeredPage(browser, user, earlier);
    const refusal = { route: `POST ${PATH}`, rule: "wrong_user_code", reason: UNKNOWN_USER_CODE };
    await recordRefusal(context, { actor: user.id, ...refusal });
    return codePage(browser, user, typed, UNKNOWN_USER_CODE);
  }
  const { consent, userCode } = found;
  if (form.get("shown") !== digestOfConsent(consent))
    return consentPage(browser, consent, { path: PATH, query: `user_code=${userCode}`, userCode });

  const allowed = form.get("decision") === "allow";
  const problem = await answerDevice(context, browser.cookie("session"), userCode, allowed ? consent : undefined);
  const taken = problem ? await answered() : allowed;
  return taken === undefined ? codePage(browser, user, typed, problem?.message) : answeredPage(browser, user, taken);
}

/** RFC 8628 §3.3. A link only fills the code in, so that another site cannot use up a user's guesses. */
export function deviceRoutes(app: FastifyInstance, context: Services): void {
  app.get(PATH, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const user = await browser.user();
    if (!user) return browser.toSignIn(`${PATH}?${browser.query}`);
    return codePage(browser, user, new Form(browser.query).get("user_code"));
  });
  app.post(PATH, async (_, reply) => {
    const browser = new BrowserRequest(context, reply);
    const [form, user] = [await browser.posted(), await browser.user()];
    return user ? review(browser, user, form) : browser.toSignIn(PATH);
  });
}
