import type { FastifyReply } from "fastify";
import { digest } from "../../../../authority/claims.ts";
import { recordRefusal } from "../../../domain/access/refusals.ts";
import { userOfSession } from "../../../domain/credentials/sessions.ts";
import type { User } from "../../../domain/directory/principal.ts";
import type { Services } from "../../../domain/services.ts";
import { sameDigest } from "../../../platform/keys/index.ts";
import { newSecret } from "../../../platform/keys/secret.ts";
import { Problem } from "../../../platform/problem.ts";
import { addressOf } from "../../http/request.ts";
import { type Form, formOf } from "../form.ts";
import { type Html, html } from "../pages/html.ts";
import { NO_COOKIES } from "../pages/plain-words.ts";

type Cookie = "browser" | "session" | "device";

/** Anyone can choose their name at a provider, so the id goes with it. */
export const nameOf = ({ id, name }: User): Html =>
  name ? html`<b><bdi>${name}</bdi></b> (${id})` : html`<b>${id}</b>`;

/** It signs out, and leads to a choice of account. It can stand anywhere on a page that has the sign-out form. */
export const NOT_YOU = html`<button class="link" form="sign-out" name="switch" value="1">Not you?</button>`;

/** One request of a browser: its cookies, who is signed in, and the forms that it is given and posts. */
export class BrowserRequest {
  readonly context: Services;
  readonly reply: FastifyReply;
  #browser: string | undefined;

  constructor(context: Services, reply: FastifyReply) {
    this.context = context;
    this.reply = reply;
    this.#browser = this.cookie("browser");
  }

  get address(): string {
    return addressOf(this.context.config, this.reply.request.raw);
  }

  /** The query, in one spelling. */
  get query(): string {
    return new URLSearchParams(/\?(.*)/s.exec(this.reply.request.url)?.[1]).toString();
  }

  /** Tells this browser from others, also before anyone is signed in. */
  get browser(): string {
    if (this.#browser === undefined) {
      this.#browser = newSecret();
      this.setCookie("browser", this.#browser);
    }
    return this.#browser;
  }

  /** Cookies ignore ports, so the name tells the hubs of one host apart. The prefix keeps other hosts from setting it. */
  #nameOf(cookie: Cookie): string {
    const { url } = this.context.config;
    const prefix = url.startsWith("http:") ? "" : new URL(url).pathname === "/" ? "__Host-" : "__Secure-";
    return `${prefix}legate-${cookie}-${digest(url).slice(0, 8)}`;
  }

  cookie(cookie: Cookie): string | undefined {
    const pattern = new RegExp(`(?:^|; *)${this.#nameOf(cookie)}=([\\w-]{43})(?:;|$)`);
    return pattern.exec(this.reply.request.headers.cookie ?? "")?.[1];
  }

  /** Lax, because a client or an identity provider sends the browser here from another site. */
  setCookie(cookie: Cookie, value: string | undefined, seconds?: number): void {
    const { protocol, pathname } = new URL(this.context.config.url);
    const parts = [`${this.#nameOf(cookie)}=${value ?? ""}`, `Path=${pathname}`, "HttpOnly", "SameSite=Lax"];
    if (protocol === "https:") parts.push("Secure");
    if (value === undefined) parts.push("Max-Age=0");
    else if (seconds !== undefined) parts.push(`Max-Age=${seconds}`);
    this.reply.header("set-cookie", parts.join("; "));
  }

  user(): Promise<User | undefined> {
    return userOfSession(this.context.store, this.cookie("session"));
  }

  /** RFC 9700 §4.12: after a 307, the browser would post the password again. */
  redirect(url: string): FastifyReply {
    return this.reply.redirect(url, 303);
  }

  /** `next` is a path of the hub's, to come back to. */
  toSignIn(next: string, switching: boolean = false): FastifyReply {
    const query = new URLSearchParams({ next, ...(switching && { switch: "1" }) });
    return this.redirect(`${this.context.config.url}/sign-in?${query}`);
  }

  #formToken(path: string): string {
    return this.context.keys.mac("form", `${path} ${this.browser} ${this.cookie("session") ?? ""}`);
  }

  /** Whether what it posts is a form that it was given in its present session. */
  get postsOwnForm(): boolean {
    const { request } = this.reply;
    return sameDigest(formOf(request).get("csrf") ?? "", this.#formToken(request.routeOptions.url as string));
  }

  get postsFromHub(): boolean {
    const { origin } = new URL(this.context.config.url);
    return (this.reply.request.headers.origin ?? origin) === origin;
  }

  /** A form that only this browser, in this session, can post to `path`. */
  form(path: string, hidden: Record<string, string | undefined>, controls: Html, id?: string): Html {
    const fields = Object.entries({ ...hidden, csrf: this.#formToken(path) }).map(
      ([name, value]) => html`<input type="hidden" name="${name}" value="${value}">`,
    );
    return html`<form method="post" action="${this.context.config.url + path}"${id && html` id="${id}"`}>${fields}${controls}</form>`;
  }

  /** @throws Problem unless a form that this browser was given is what it posts. */
  async posted(): Promise<Form> {
    const { routeOptions } = this.reply.request;
    const form = formOf(this.reply.request);
    const path = routeOptions.url as string;
    if (!this.postsFromHub || !this.postsOwnForm) {
      const [rule, reason] = ["forged_form", "The form is out of date, or did not come from a page of this hub."];
      await recordRefusal(this.context, { actor: (await this.user())?.id, route: `POST ${path}`, rule, reason });
      if (!this.postsFromHub)
        throw new Problem("forbidden", rule, `${reason} Open the hub at ${this.context.config.url}, and try again.`);
      const stale =
        "This page is out of date, because someone has signed in or out since it was shown. Nothing was done.";
      throw new Problem("forbidden", rule, this.cookie("browser") ? stale : NO_COOKIES);
    }
    if (form.fault) throw form.fault;
    return form;
  }

  /** The foot of a page for someone who is signed in. */
  signOutForm(user: User, next?: string, { namedAbove = false } = {}): Html {
    const who = !namedAbove && html`Signed in as ${nameOf(user)}. ${NOT_YOU}`;
    return this.form("/sign-out", { next }, html`${who}<button>Sign out</button>`, "sign-out");
  }
}
