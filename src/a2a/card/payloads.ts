import { canonicalizeAgentCard } from "@a2a-js/sdk";
import canonicalize from "canonicalize";
import { isObject } from "../../net/json.ts";
import type { Metadata } from "../model.ts";
import { SCHEME_TYPES } from "./security.ts";

/** The fields that are neither REQUIRED nor `optional` in a2a.proto. */
const IMPLICIT = new Set([
  ...["tenant", "securitySchemes", "securityRequirements", "extensions", "required", "examples", "inputModes"],
  ...["outputModes", "list", "bearerFormat", "oauth2MetadataUrl", "refreshUrl", "pkceRequired"],
]);

const isDefault = (value: unknown): boolean => !value || (typeof value === "object" && Object.keys(value).length === 0);

/** A2A §8.4.1. Only the card and its skills, which have a `name` and no `location`, require a `description`. */
function withoutDefaults(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutDefaults);
  if (!isObject(value)) return value;
  const implicit = (key: string): boolean =>
    IMPLICIT.has(key) || (key === "description" && !("name" in value && !("location" in value)));
  return Object.fromEntries(
    Object.entries(value)
      .filter(([key, item]) => !(implicit(key) && isDefault(item)))
      .map(([key, item]) => [key, key === "params" || key === "scopes" ? item : withoutDefaults(item)]),
  );
}

/** Nothing if the card has no such form: RFC 8785 refuses half a surrogate pair, and the SDK a field of the wrong type. */
function attempt(form: () => string | undefined): string[] {
  try {
    return [form() ?? []].flat();
  } catch {
    return [];
  }
}

const sdkForm = (card: Metadata): string[] => attempt(() => canonicalizeAgentCard(card as never));

/** The SDKs' form drops what is written as 0.3 writes it, so that anyone could then change an endpoint or a scheme. */
function sdkCovers({ supportedInterfaces, securitySchemes }: Metadata): boolean {
  const schemes = Object.values(isObject(securitySchemes) ? securitySchemes : {});
  return (
    Array.isArray(supportedInterfaces) &&
    schemes.every((scheme) => isObject(scheme) && Object.keys(SCHEME_TYPES).some((kind) => kind in scheme))
  );
}

const plainForms = ({ signatures: _, ...card }: Metadata): string[] => [
  ...attempt(() => canonicalize(card)),
  ...attempt(() => canonicalize(withoutDefaults(card))),
];

/**
 * What verifiers take a card's signature to be over, the fullest first: RFC 8785 of the JSON as sent, the same
 * without defaults, and the official SDKs' form, which also lacks empty values and fields that 1.0 does not have.
 */
export function payloadsToSign(card: Metadata): string[] {
  return [...new Set([...plainForms(card), ...(sdkCovers(card) ? sdkForm(card) : [])])];
}

/** Given a typed card, the official SDK also leaves out the security schemes. Legate never signs so little. */
export function payloadsToVerify(card: Metadata): string[] {
  return [...new Set([...plainForms(card), ...sdkForm(card), ...sdkForm({ ...card, securitySchemes: undefined })])];
}
