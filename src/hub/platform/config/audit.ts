import { z } from "zod";
import { isLoopback } from "../../../net/address-guard.ts";
import { isWebhookSecret } from "../../../net/webhook-signature.ts";
import { count, duration, flag, httpUrl, id, listOf } from "./fields.ts";

/** @limit Rooms and the journal: A hub has at most {MAX_SINKS} sinks. */
const MAX_SINKS = 16;

const OWN_HEADERS = /^(content-|webhook-|(host|connection|transfer-encoding)$)/i;

const sink = z
  .strictObject({
    id: id.describe("The name under which the hub stores how far this sink has got. A new name starts anew."),
    type: z
      .enum(["otlp", "http"])
      .describe("`otlp` sends OTLP/HTTP logs in protobuf. `http` sends JSON, signed as Standard Webhooks."),
    url: httpUrl.describe("Where batches are posted. For `otlp`, the hub adds `/v1/logs` unless the path ends so."),
    secret: z
      .string()
      .refine(isWebhookSecret, "must be 24 to 64 bytes in base64; make one with `openssl rand -base64 32`")
      .optional()
      .describe("For `http`: the key that signs each batch, in base64, with or without `whsec_` in front."),
    headers: z
      .record(z.string().regex(/^[\w-]{1,64}$/), z.string().regex(/^[ -~]{1,4096}$/, "must be a header's value"))
      .default({})
      .describe("Headers to send, such as `authorization`."),
    content: flag.default(false).describe("Also sends what people and agents wrote, unless it has been erased."),
    start: z
      .union(
        [z.enum(["beginning", "now"]), count(1, Number.MAX_SAFE_INTEGER)],
        "must be beginning, now or an entry's id",
      )
      .default("beginning")
      .describe("Where a new sink starts: at the `beginning` of the journal, `now`, or at the entry with this id."),
    checkpoints: duration("0s", "24h")
      .prefault("1m")
      .describe("The least time between two signed checkpoints. One is sent only if the journal has grown."),
    allowPlainHttp: flag.default(false).describe("Allows an `http://` URL beyond loopback."),
  })
  .superRefine(({ type, url, secret, headers, allowPlainHttp }, context) => {
    const fault = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
    if (type === "http" && secret === undefined)
      fault("secret", "is required; make one with `openssl rand -base64 32`");
    if (type === "otlp" && secret !== undefined) fault("secret", "is for the type http; give a collector headers");
    const own = Object.keys(headers).find((name) => OWN_HEADERS.test(name));
    if (own) fault("headers", `must not hold ${own}, which the hub sets`);
    const parsed = URL.parse(url);
    if (parsed?.protocol === "http:" && !allowPlainHttp && !isLoopback(parsed.hostname))
      fault("url", "is plain HTTP beyond loopback; use https://, or set allowPlainHttp: true on this sink");
  });

export type Sink = z.output<typeof sink>;

export const audit = z
  .strictObject({
    readers: listOf(id, 64)
      .default([])
      .describe("The groups whose members read, search and export the whole journal. That lets them change nothing."),
    sinks: z
      .array(sink)
      .max(MAX_SINKS)
      .superRefine((sinks, context) => {
        for (const [index, { id }] of sinks.entries())
          if (sinks.findIndex((other) => other.id === id) < index)
            context.addIssue({ code: "custom", path: [index, "id"], message: `${id} is the id of another sink` });
      })
      .default([])
      .describe("Where the journal's entries and signed checkpoints are sent."),
  })
  .prefault({});
