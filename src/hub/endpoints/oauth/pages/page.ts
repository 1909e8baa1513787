import { hash } from "node:crypto";
import type { FastifyReply } from "fastify";
import { type Html, html } from "./html.ts";

const STYLE = html`
:root { color-scheme: light dark; --ink: light-dark(#1c2430, #e6e9ee); --soft: light-dark(#525c6b, #a6afbd);
  --line: light-dark(#858e9b, #6b7686); --accent: light-dark(#24509a, #9dbcf5); --card: light-dark(#fff, #1d232c);
  --ground: light-dark(#f3f4f6, #14181e) }
* { box-sizing: border-box }
body { margin: 0; padding: 8vh 1rem; font: 1rem/1.5 system-ui, sans-serif; color: var(--ink); background: var(--ground) }
header, main, footer { max-width: 30rem; margin: 0 auto; overflow-wrap: anywhere }
header, footer { padding: .75rem .25rem; color: var(--soft); font-size: .9rem }
main { padding: 1.75rem; border-radius: .5rem; background: var(--card) }
h1 { margin: 0 0 1rem; font-size: 1.35rem; line-height: 1.3 }
label, dt { display: block; margin-top: 1rem; font-weight: 600 }
dd, ul { margin: 0; padding: 0; list-style: none; white-space: pre-line }
input { width: 100%; padding: .55rem; font: inherit; border: 1px solid var(--line); border-radius: .3rem }
button, .button { display: inline-block; margin: 1.25rem .5rem 0 0; padding: .55rem 1.25rem; font: inherit; cursor: pointer;
  color: var(--ink); background: none; border: 1px solid var(--line); border-radius: .3rem; text-decoration: none }
a { color: var(--accent) }
.primary { color: var(--card); background: var(--accent); border-color: var(--accent) }
footer button, .link { margin: 0 .25rem 0 0; padding: .25rem; border: 0; color: var(--accent); text-decoration: underline }
:focus-visible { outline: 3px solid var(--accent); outline-offset: 2px }
.notice { padding: .6rem .9rem; border-left: 4px solid #b7791f; background: var(--ground) }
`;

const STYLE_HASH = hash("sha256", STYLE.markup, "base64");

interface Page {
  title: string;
  body: Html;
  footer?: Html;
  status?: number;
  /**
   * Its form's answer may redirect to a client. Chromium holds every later redirect to `form-action` too, and where a
   * client's callback leads cannot be known, so such a page goes without.
   */
  leadsAway?: boolean;
}

/** For redirects too. RFC 9700 §4.2.4 and §4.16. With `no-referrer`, a browser would hide the Origin of our own forms. */
export const PAGE_HEADERS = {
  "cache-control": "no-store",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "x-frame-options": "DENY",
};

export function sendPage(reply: FastifyReply, { title, body, footer, status = 200, leadsAway }: Page): FastifyReply {
  const policy = [
    "default-src 'none'",
    `style-src 'sha256-${STYLE_HASH}'`,
    ...(leadsAway ? [] : ["form-action 'self'"]),
    "frame-ancestors 'none'",
    "base-uri 'none'",
  ];
  const { markup } = html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title} · Legate</title>
<style>${STYLE}</style>
</head>
<body>
<header>Legate</header>
<main><h1>${title}</h1>${body}</main>
${footer && html`<footer>${footer}</footer>`}
</body>
</html>`;
  return reply
    .code(status)
    .header("content-security-policy", policy.join("; "))
    .type("text/html; charset=utf-8")
    .send(markup);
}

export const alert = (text: string | undefined): Html | undefined =>
  text === undefined ? undefined : html`<p class="notice" role="alert">${text}</p>`;
