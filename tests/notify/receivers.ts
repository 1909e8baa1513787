import { once } from "node:events";
import { text } from "node:stream/consumers";
import { simpleParser } from "mailparser";
import { SMTPServer } from "smtp-server";
import { z } from "zod";
import { serve } from "../support/agents.ts";
import { certificateFor } from "../support/certificates.ts";
import { closeAfter } from "../support/hub.ts";

const textObject = (max) =>
  z.discriminatedUnion("type", [
    z.strictObject({ type: z.literal("plain_text"), text: z.string().min(1).max(max), emoji: z.boolean().optional() }),
    z.strictObject({ type: z.literal("mrkdwn"), text: z.string().min(1).max(max), verbatim: z.boolean().optional() }),
  ]);

/** Block Kit's rules for a message of sections. */
export const slackPayload = z.looseObject({
  text: z.string().min(1).max(40_000),
  blocks: z
    .array(
      z
        .strictObject({
          type: z.literal("section"),
          text: textObject(3_000).optional(),
          fields: z.array(textObject(2_000)).min(1).max(10).optional(),
        })
        .refine(({ text, fields }) => text || fields),
    )
    .max(50),
});

/** What a reader would see, and all that Slack could take for a mention, a link or formatting. */
export function asSlackShows({ text, blocks }) {
  const texts = blocks.flatMap((block) => [block.text ?? [], block.fields ?? []].flat());
  const all = [{ type: "mrkdwn", text }, ...texts];
  const active = all.flatMap(({ type, text, verbatim }) => {
    const rest = text.replace(/<[^>]*>/g, "");
    const styled = type === "mrkdwn" ? rest.match(verbatim ? /[*_~`]/g : /[*_~`@#]|\w\.\w/g) : null;
    return [...(text.match(/<[^>]*>?/g) ?? []), ...(styled ?? [])];
  });
  const shown = texts.map(({ text }) => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&"));
  return { active, shown: shown.join("\n") };
}

/** Takes posts at any path, and under /slack only what Slack would. `answers` holds each path's next replies. */
export async function httpReceiver() {
  const [posts, answers] = [[], {}];
  const url = await serve(async (request, response) => {
    const [path, body] = [request.url, await text(request)];
    const json = JSON.parse(body);
    const invalid = path.startsWith("/slack") && !slackPayload.safeParse(json).success;
    const [status, said, headers] = invalid ? [400, "invalid_blocks"] : (answers[path]?.shift() ?? [200, "ok"]);
    posts.push({ path, body, json, headers: request.headers, status, at: Date.now() });
    if (status) response.writeHead(status, headers).end(said);
  });
  const at = (path, about = "") => posts.filter((post) => post.path === path && post.body.includes(about));
  return { url, posts, answers, at };
}

export const SMTP_PASSWORD = "smtp-password-0123456789";
const identity = certificateFor("/CN=mail");

/** A real SMTP server, which demands TLS and a password. It knows no mailbox named gone. */
export async function smtpServer(options = {}) {
  const [mails, logins] = [[], []];
  const server = new SMTPServer({
    ...identity,
    disableReverseLookup: true,
    closeTimeout: 1,
    onAuth({ username, password }, _, done) {
      logins.push(username);
      done(password === SMTP_PASSWORD ? null : new Error(`bad password ${password}`), { user: username });
    },
    onRcptTo: ({ address }, _, done) => done(address.startsWith("gone@") ? new Error(`no ${address}`) : null),
    async onData(stream, { envelope, secure }, done) {
      const to = envelope.rcptTo.map(({ address }) => address).join();
      mails.push({ ...(await simpleParser(stream)), to, secure });
      done();
    },
    ...options,
  }).on("error", () => {});
  await once(server.listen(0, "127.0.0.1"), "listening");
  closeAfter({ close: () => new Promise((done) => server.close(done)) });
  const { port } = server.server.address();
  const login = { user: "hub", password: SMTP_PASSWORD };
  const settings = { host: "127.0.0.1", port, ca: identity.cert, from: "legate@hub.example", ...login };
  return { settings, logins, about: (words) => mails.filter(({ text }) => text.includes(words)) };
}
