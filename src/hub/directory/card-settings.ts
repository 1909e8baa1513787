import { createPublicKey, type JsonWebKey } from "node:crypto";
import type { JWK } from "jose";
import { z } from "zod";
import { MAX_CARD_BYTES, readCard } from "../../a2a/card/read.ts";
import { MAX_KEYS } from "../../a2a/card/signature.ts";
import { isObject } from "../../net/json.ts";

const publicKey = z.record(z.string(), z.unknown()).superRefine((key, context) => {
  if ("d" in key || "k" in key) return context.addIssue("is a private key; give the public one");
  try {
    createPublicKey({ key: key as JsonWebKey, format: "jwk" });
  } catch {
    context.addIssue("is not a public key in JWK form");
  }
});

/** A key set (RFC 7517 §5), or its list of keys. */
export const pinnedKeys = z.preprocess(
  (value) => (isObject(value) ? (value.keys ?? [value]) : value),
  z.array(publicKey).min(1).max(MAX_KEYS),
) as unknown as z.ZodType<JWK[], JWK[] | { keys: JWK[] }>;

export const givenCard = z.record(z.string(), z.unknown()).superRefine((card, context) => {
  if (Buffer.byteLength(JSON.stringify(card)) > MAX_CARD_BYTES)
    context.addIssue(`is larger than ${MAX_CARD_BYTES} bytes`);
  else for (const error of readCard(card).errors) context.addIssue(error);
});
