import { z } from "zod";
import { checkTls, httpUrl, pem, text } from "../fields.ts";

/** What the hub shows an agent that has authentication of its own. It is stored encrypted, and never shown again. */

const headerValue = z
  .string()
  .max(8192)
  .regex(/^[\x20-\x7e]+$/, "must be printable ASCII");

const apiKey = z.strictObject({
  value: headerValue,
  name: z
    .string()
    .regex(/^[\w.-]{1,128}$/, "must be a header, query parameter or cookie name")
    .optional(),
  in: z.enum(["header", "query", "cookie"]).optional(),
});

export const agentAuth = z
  .strictObject({
    apiKey: z
      .preprocess((value: string | z.input<typeof apiKey>) => (typeof value === "string" ? { value } : value), apiKey)
      .optional(),
    bearer: headerValue.optional(),
    basic: z
      .strictObject({ username: text(256).regex(/^[^:]*$/, "must not hold a colon"), password: text(1024) })
      .optional(),
    oauth: z
      .strictObject({
        tokenUrl: httpUrl.optional(),
        issuer: httpUrl.optional(),
        clientId: text(512),
        clientSecret: text(1024),
        method: z.enum(["client_secret_basic", "client_secret_post"]).optional(),
        scope: text(2048).optional(),
        audience: text(2048).optional(),
      })
      // The card is not asked: whoever can change it would then choose where the client secret goes.
      .refine(
        ({ tokenUrl, issuer }) => (tokenUrl === undefined) !== (issuer === undefined),
        "needs either tokenUrl or issuer",
      )
      .optional(),
    tls: z
      .strictObject({ cert: pem.optional(), key: pem.optional(), ca: pem.optional() })
      .superRefine(checkTls)
      .optional(),
  })
  .refine(
    ({ bearer, basic, oauth }) => [bearer, basic, oauth].filter(Boolean).length <= 1,
    "takes only one of bearer, basic and oauth",
  );

export type AgentAuth = z.output<typeof agentAuth>;
