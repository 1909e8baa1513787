import { z } from "zod";
import { isLoopback } from "../../../net/address-guard.ts";
import { isWebhookSecret } from "../../../net/webhook-signature.ts";
import { certificate, count, emailAddress, flag, httpUrl, id, listOf, text } from "./fields.ts";

/** @limit Config file: `approvals.notify` has at most {MAX_DESTINATIONS} destinations. */
const MAX_DESTINATIONS = 64;

/** The id that `approvals.webhook` has among the destinations. */
export const DEFAULT_DESTINATION = "default";

const email = z
  .strictObject({
    host: z
      .string()
      .regex(
        /^([\w.-]{1,253}|[\da-f]*:[\da-f]*:[\da-f:.]*)$/i,
        "must be a host name or an address, with no scheme or port",
      )
      .describe("The SMTP server's host name."),
    port: count(1, 65_535).default(587).describe("The SMTP server's port."),
    tls: z
      .enum(["starttls", "implicit", "none"])
      .optional()
      .describe(
        "How the connection is encrypted. The default is `implicit` on port 465, and `starttls` on any other. Both verify the server's certificate, and send nothing without TLS.",
      ),
    ca: certificate.optional().describe("The authority of a private certificate, as PEM text or the path of a file."),
    user: text(512).min(1).optional().describe("The name with which the hub signs in to the server."),
    password: text(4_096).min(1).optional().describe("The password of `user`."),
    from: emailAddress.describe("The sender's address."),
    to: emailAddress
      .optional()
      .describe("A shared address, such as a mailing list. Without it, each person gets mail at their own `email`."),
  })
  .superRefine(({ host, tls, user, password }, context) => {
    if ((user === undefined) !== (password === undefined)) context.addIssue("needs both user and password, or neither");
    if (tls === "none" && password !== undefined && !isLoopback(host))
      context.addIssue("would send its password in the clear; take out tls: none");
  });

const destination = z
  .strictObject({
    id: id.describe("The destination's name in the journal, the log and `legate notify test`."),
    groups: listOf(z.union([z.literal("*"), id]), 256)
      .optional()
      .describe(
        "The groups whose approvals, and whose members' own questions and approvals, are announced here. `*` stands for everyone. Only email without `to` may leave it out, and then serves everyone.",
      ),
    slack: httpUrl
      .refine((url) => !/^http:/i.test(url) || isLoopback(URL.parse(url)?.hostname ?? ""), "must start with https://")
      .optional()
      .describe("The URL of a Slack incoming webhook. It is a secret."),
    email: email.optional().describe("An SMTP server that sends email."),
    webhook: httpUrl.optional().describe("A URL to which the hub posts JSON."),
    secret: z
      .string()
      .refine(isWebhookSecret, "must be 24 to 64 bytes in base64; make one with `openssl rand -base64 32`")
      .optional()
      .describe("Signs each post to `webhook` as Standard Webhooks describes. It may start with `whsec_`."),
    content: flag
      .default(false)
      .describe("Adds the start of the request's intent, reason or question. Erasure cannot reach what was sent."),
    perMinute: count(1, 1e6)
      .optional()
      .describe(
        "The most messages a minute that one user's work causes here, or in one person's mailbox, on each node. The rest wait. The default is 10, or 600 for a webhook.",
      ),
  })
  .superRefine(({ groups, slack, email, webhook, secret }, context) => {
    const fault = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    if ([slack, email, webhook].filter((way) => way !== undefined).length !== 1)
      return context.addIssue("needs exactly one of slack, email and webhook");
    if (secret !== undefined && webhook === undefined) fault("secret", "signs only a webhook");
    if (groups ? groups.length === 0 : !email || email.to !== undefined)
      fault("groups", 'must name the groups that read this destination, or be ["*"] for all');
  });

export const notify = z
  .array(destination)
  .max(MAX_DESTINATIONS)
  .superRefine((destinations, context) => {
    for (const [index, { id }] of destinations.entries()) {
      const fault = (message: string): void => context.addIssue({ code: "custom", path: [index, "id"], message });
      if (id === DEFAULT_DESTINATION) fault("is the id of approvals.webhook; choose another");
      else if (destinations.findIndex((other) => other.id === id) < index) fault(`${id} is defined twice`);
    }
  })
  .default([]);

export type NotifySettings = z.output<typeof destination>;
