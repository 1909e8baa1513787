import { createHmac } from "node:crypto";

/** Standard Webhooks' symmetric signatures, which receivers check with that project's libraries. */

const keyOf = (secret: string): Buffer => Buffer.from(secret.replace(/^whsec_/, ""), "base64");

/** A secret is 24 to 64 bytes in base64, with or without `whsec_` in front. */
export function isWebhookSecret(secret: string): boolean {
  const { length } = keyOf(secret);
  return /^(whsec_)?[A-Za-z0-9+/]+={0,2}$/.test(secret) && length >= 24 && length <= 64;
}

/** The headers that sign one attempt. `id` is the same in every attempt at one message, and holds no full stop. */
export function signatureHeaders(secret: string, id: string, body: string | Uint8Array): Record<string, string> {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const signature = createHmac("sha256", keyOf(secret)).update(`${id}.${timestamp}.`).update(body).digest("base64");
  return { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": `v1,${signature}` };
}
