import type { FastifyReply } from "fastify";
import { APPROVE, AUDIT, type Power } from "../../../../authority/powers.ts";
import { type Consent, digestOfConsent } from "../../../domain/credentials/consent.ts";
import type { Grant } from "../../../domain/credentials/grants.ts";
import { signInDue } from "../../../domain/credentials/providers/confirmation-view.ts";
import { isAdmin, type User } from "../../../domain/directory/principal.ts";
import { lengthOf } from "../../../platform/config/budgets.ts";
import { isLoopbackUri, isPrivateUseUri } from "../../../platform/config/redirect-uri.ts";
import { type Html, html } from "../pages/html.ts";
import { sendPage } from "../pages/page.ts";
import { type BrowserRequest, NOT_YOU, nameOf } from "../sign-in/browser-request.ts";

const UNITS = [
  ["day", 86_400, Number.POSITIVE_INFINITY],
  ["hour", 3_600, 24],
  ["minute", 60, 60],
  ["second", 1, 60],
] as const;

function inWords(ms: number): string {
  return UNITS.map(([unit, seconds, wrap]) => [unit, Math.floor(ms / 1000 / seconds) % wrap] as const)
    .filter(([, count]) => count > 0)
    .map(([unit, count]) => `${count} ${unit}${count === 1 ? "" : "s"}`)
    .join(" ");
}

function inPlainWords(power: Power, user: User): string {
  if (power === APPROVE) return "Approve and deny requests in your name.";
  if (power === AUDIT)
    return "Read and export the whole journal, with all that was written in every room, whenever you are an audit reader or an admin.";
  const own = "revoke your API keys and grants, and add people to your rooms or remove them";
  return isAdmin(user)
    ? `Administer this hub: read every room, add users and agents, issue API keys, ${own}. What it creates remains after you revoke this sign-in.`
    : `It can ${own}. If you become an admin, it can administer this hub.`;
}

const everyInWords = (ms: number): string => `every ${inWords(ms).replace(/^1 (?=\w+$)/, "")}`;

function periodInWords(per: string): string {
  if (per === "request") return "in each run";
  if (per === "month") return "in each calendar month";
  return everyInWords(lengthOf(per));
}

function spendingOf({ budget = {}, budgets = [] }: Consent): Html | string {
  const limits = [
    ...budgets.map(({ limit, unit, per }) => html`<li>At most ${limit} ${unit} ${periodInWords(per)}</li>`),
    ...Object.entries(budget).map(([unit, limit]) => html`<li>At most ${limit} ${unit} in all</li>`),
  ];
  return limits.length > 0 ? html`<ul>${limits}</ul>` : "This grant sets no limit";
}

function whoAsks({ client, audience }: Consent, hub: string): Html {
  if (client.agent)
    return html`<p>The agent <b>${client.id}</b>, which is registered at this hub, asks to act on your behalf.</p>`;
  const powers = `${audience === hub ? "" : "use the hub's MCP tools to "}hand work to agents, read your rooms and answer questions`;
  return html`<p>A program that calls itself <b><bdi>${client.name}</bdi></b> asks for a login token. With it, it can do as you: ${powers}.</p>
    ${client.publisher && html`<p>Its description comes from <b>${client.publisher}</b>.</p>`}
    <p class="notice">This name is unverified: any program can claim it. Go on only if you started this yourself, just now.</p>`;
}

/** In an app's own scheme, the host is any text that the app likes, and so is not shown. */
function placeOf(redirectUri: string): string {
  const { host, protocol } = new URL(redirectUri);
  if (isPrivateUseUri(redirectUri)) return `the program on this computer that opens ${protocol} links`;
  return isLoopbackUri(redirectUri) ? `${host}, a program on this computer` : host;
}

/** A grant ends with its user's confirmation, which may take a new sign-in to renew. */
async function conditionOf({ context }: BrowserRequest, { user, ttl }: Consent): Promise<string | undefined> {
  const due = await signInDue(context, user.id);
  if (!due || due.by >= Date.now() + ttl) return undefined;
  const left = inWords(Math.floor((due.by - Date.now()) / 60_000) * 60_000);
  return `. To keep it that long, sign in to this hub again through ${due.provider} ${left ? `within ${left}` : "now"}, and then at least ${everyInWords(due.every)}.`;
}

/** `from` is how the request came: the page to show again, and either where the answer goes or the device's code. */
export async function consentPage(
  browser: BrowserRequest,
  consent: Consent,
  from: { path: string; query: string; redirectUri?: string; userCode?: string; again?: string },
): Promise<FastifyReply> {
  const { client, user, scope, powers, intent, ttl } = consent;
  const { path, query, redirectUri, userCode, again } = from;
  const scopes = scope.map((one) => html`<li><code>${one}</code></li>`);
  const more = powers.map((power) => html`<li><code>${power}</code> ${inPlainWords(power, user)}</li>`);
  const place = redirectUri && placeOf(redirectUri);
  const buttons = html`<button class="primary" name="decision" value="allow">Allow</button><button name="decision" value="deny">Deny</button>`;
  const body = html`<p>You are signed in as ${nameOf(user)}. ${NOT_YOU}</p>${whoAsks(consent, browser.context.config.url)}
    <dl>
      ${userCode && html`<dt>Your device must show this code</dt><dd><code>${userCode}</code></dd>`}
      <dt>Scope</dt><dd>${scopes.length > 0 ? html`<ul>${scopes}</ul>` : "None, so it can hand no work to agents"}</dd>
      ${more.length > 0 ? html`<dt>It also asks for these powers</dt><dd><ul>${more}</ul></dd>` : undefined}
      ${client.agent && html`<dt>How much it may spend</dt><dd>${spendingOf(consent)}</dd>`}
      <dt>For how long</dt><dd>${inWords(ttl)}, unless you revoke it sooner${await conditionOf(browser, consent)}</dd>
      ${intent && html`<dt>Why, in the agent's own words</dt><dd><bdi>${intent}</bdi></dd>`}
      ${place && html`<dt>Your answer goes to</dt><dd>${place}</dd>`}
    </dl>
    ${browser.form(path, { query, shown: digestOfConsent(consent), ...(again && { again }) }, buttons)}`;
  return sendPage(browser.reply, {
    title: client.agent ? `Let ${client.id} act for you?` : "Let a program sign in as you?",
    body,
    footer: browser.signOutForm(user, `${path}?${query}`, { namedAbove: true }),
    leadsAway: redirectUri !== undefined,
  });
}

/** For Back, or a second click, once the client has its code. Asking again leads to the consent page. */
export function allowedPage(
  browser: BrowserRequest,
  user: User,
  grant: Grant,
  { path, query }: { path: string; query: string },
): FastifyReply {
  const anew = browser.form(path, { query, again: grant.id, decision: "allow" }, html`<button>Answer again</button>`);
  return sendPage(browser.reply, {
    title: "You have allowed this",
    body: html`<p><b><bdi>${grant.client_name}</bdi></b> has received your answer. You can close this page and go back to it.</p>
      <p>To take your answer back, revoke it on the <a href="${browser.context.config.url}/grants">Grants page</a>. Answer again only if the app says that it is still waiting.</p>${anew}`,
    footer: browser.signOutForm(user, `${path}?${query}`),
    leadsAway: true,
  });
}
