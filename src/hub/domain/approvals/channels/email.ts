import { once } from "node:events";
import { connect } from "node:net";
import type { NotifySettings } from "../../../platform/config/notify.ts";
import type { Channel, Outcome } from "./channel.ts";

interface SmtpError extends Error {
  command?: string;
  response?: string;
  responseCode?: number;
}

/** A server's own words may repeat an address or a credential, so only its codes are kept. */
const codesIn = (response: string): string =>
  `SMTP ${/^\d{3}( \d\.\d{1,3}\.\d{1,3})?/.exec(response)?.[0] ?? "reply that cannot be read"}`;

function failureOf({ message, command = "", response, responseCode = 0 }: SmtpError): Outcome {
  if (response === undefined) return { delivered: false, answer: message };
  // A refusal at any earlier step is about the hub's settings, which an operator can mend while the request waits.
  const permanent = responseCode >= 500 && responseCode !== 530 && ["RCPT TO", "DATA"].includes(command);
  return { delivered: false, answer: `${codesIn(response)} to ${command}`, permanent };
}

/** Sends plain text over SMTP. */
export const email: Channel = {
  atOnce: 4,
  async send(_, { destination, address, notice, signal }) {
    const { host, port, ca, user, password, from, to, ...settings } = destination.email as NonNullable<
      NotifySettings["email"]
    >;
    const { tls = port === 465 ? "implicit" : "starttls" } = settings;
    const { createTransport } = await import("nodemailer");
    // The socket is the hub's own, so that a deadline or a shutdown can cut it.
    const connection = connect({ host, port, signal }).on("error", () => {});
    try {
      await once(connection, "connect");
      const { response } = await createTransport({
        connection,
        host,
        port,
        secure: tls === "implicit",
        requireTLS: tls === "starttls",
        ignoreTLS: tls === "none",
        tls: { ca, rejectUnauthorized: true },
        auth: user === undefined ? undefined : { user, pass: password },
      }).sendMail({
        from: { name: "Legate", address: from },
        to: { name: "", address: (to ?? address) as string },
        subject: notice.title,
        messageId: `<${notice.id}@${from.split("@").at(-1)}>`,
        // RFC 3834: an absent person's mailbox is not to reply.
        headers: { "Auto-Submitted": "auto-generated" },
        text: [notice.title, notice.lines.join("\n"), `Open in Legate: ${notice.link}\n`].filter(Boolean).join("\n\n"),
      });
      return { delivered: true, answer: codesIn(response ?? "") };
    } catch (error) {
      return failureOf(signal.aborted ? signal.reason : error);
    } finally {
      connection.destroy();
    }
  },
};
