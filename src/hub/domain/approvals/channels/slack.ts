import type { Channel, Notice } from "./channel.ts";
import { post } from "./post.ts";

/** Slack reads these three as the syntax of mentions and links. */
const escaped = (text: string): string => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const plain = (text: string): object => ({ type: "plain_text", text: escaped(text), emoji: false });

/** Only the hub's own link is `mrkdwn`. It is no button, since a click on one needs an app that answers it. */
export function slackMessage({ title, lines, link }: Pick<Notice, "title" | "lines" | "link">): object {
  const open = `<${escaped(link).replaceAll("|", "%7C")}|Open in Legate>`;
  return {
    // What a phone shows. Slack would find URLs and mentions in it, so it holds nobody's words.
    text: "Legate has a message for you",
    unfurl_links: false,
    unfurl_media: false,
    blocks: [
      { type: "section", text: plain(title) },
      ...(lines.length > 0 ? [{ type: "section", fields: lines.map(plain) }] : []),
      { type: "section", text: { type: "mrkdwn", text: open, verbatim: true } },
    ],
  };
}

/** Posts to an incoming webhook. */
export const slack: Channel = {
  atOnce: 1,
  pace: { perSecond: 1, burst: 5 },
  send: (_, { destination, notice, signal }) =>
    post({ url: destination.slack as string, body: JSON.stringify(slackMessage(notice)), signal }, (status) =>
      [400, 403, 404, 410].includes(status),
    ),
};
