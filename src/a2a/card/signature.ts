import type { KeyObject } from "node:crypto";
import { canonicalizeAgentCard } from "@a2a-js/sdk";
import canonicalize from "canonicalize";
import {
  calculateJwkThumbprint,
  decodeProtectedHeader,
  FlattenedSign,
  flattenedVerify,
  importJWK,
  type JWK,
} from "jose";
import { exactly, parseExact, replaceNumerals, writeExact } from "../../authority/exact-json.ts";
import { isObject, withPlainNumbers } from "../../net/json.ts";
import type { Metadata } from "../model.ts";
import { quoted } from "./fields.ts";
import type { AgentCard } from "./model.ts";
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

/** The same JSON in ASCII, which is what the Python SDK signs and verifies up to its release 1.1.2. */
const escaped = (json: string): string =>
  json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** What a signature may be over, if the card has that form. */
type Form = (card: Metadata) => string[];

const sdkForm: Form = (card) => attempt(() => canonicalizeAgentCard(card as never));
const SDK_FORMS: Form[] = [sdkForm, (card) => sdkForm(card).map(escaped)];

/** The SDKs' form drops what is written as 0.3 writes it, so that anyone could then change an endpoint or a scheme. */
function sdkCovers({ supportedInterfaces, securitySchemes }: Metadata): boolean {
  const schemes = Object.values(isObject(securitySchemes) ? securitySchemes : {});
  return (
    Array.isArray(supportedInterfaces) &&
    schemes.every((scheme) => isObject(scheme) && Object.keys(SCHEME_TYPES).some((kind) => kind in scheme))
  );
}

const PLAIN_FORMS: Form[] = [
  ({ signatures: _, ...card }) => attempt(() => canonicalize(card)),
  ({ signatures: _, ...card }) => attempt(() => canonicalize(withoutDefaults(card))),
];

/**
 * What verifiers take a card's signature to be over, the fullest first: RFC 8785 of the JSON as sent, the same
 * without defaults, and the official SDKs' form, which also lacks empty values and fields that 1.0 does not have.
 */
function payloadsToSign(card: Metadata): string[] {
  return [...new Set([...PLAIN_FORMS, ...(sdkCovers(card) ? SDK_FORMS : [])].flatMap((form) => form(card)))];
}

/** Given a typed card, the official SDK also leaves out the security schemes. Legate never signs so little. */
const FORMS_TO_VERIFY: Form[] = [
  ...PLAIN_FORMS,
  ...SDK_FORMS,
  ...SDK_FORMS.map(
    (form): Form =>
      (card) =>
        form({ ...card, securitySchemes: undefined }),
  ),
];

/** What a form keeps of a card, with each number as it was written. The SDK's form does not heed `toJSON` itself. */
const withDigits = (form: Form, card: Metadata): unknown =>
  parseExact(exactly(() => form(replaceNumerals(card, (numeral) => numeral.toJSON()) as Metadata)[0] ?? "{}"));

export const SIGNATURE_STATES = ["valid", "invalid", "unverified", "none"] as const;
export type SignatureState = (typeof SIGNATURE_STATES)[number];

/** @limit Registry: A key set has at most {MAX_KEYS} keys, and a card has at most {MAX_SIGNATURES} signatures. */
export const MAX_KEYS = 32;
const MAX_SIGNATURES = 8;
const ALGORITHMS = /^((ES|RS|PS)(256|384|512)|EdDSA|Ed25519)$/;

/** The keys that may vouch for a signature with this header, or why there are none. */
export type KeySource = (header: { kid?: string; jku?: string }) => Promise<JWK[] | string>;

type Verdict =
  | { state: "none" }
  | { state: "invalid" | "unverified"; reason: string }
  /** `signed` is the card as far as the signature covers it; `key` is a thumbprint (RFC 7638). */
  | { state: "valid"; signed: unknown; key: string };

export const keysNamed = (keys: JWK[], kid: string | undefined): JWK[] =>
  keys.filter((key) => key.use !== "enc" && (key.kid === undefined || kid === undefined || key.kid === kid));

/** The keys of a key set, or a single key. */
export function keysIn(value: unknown): JWK[] {
  const keys: unknown[] = isObject(value) && Array.isArray(value.keys) ? value.keys : [value];
  return keys.filter((key) => isObject(key) && typeof key.kty === "string").slice(0, MAX_KEYS) as JWK[];
}

/**
 * Signs a card's JSON (A2A §8.4), once for each form that verifiers compute. Earlier signatures are replaced.
 * RFC 8785 is defined on doubles, so a longer number keeps its digits in the card, and is signed as the nearest double.
 */
export async function signCard<Card extends object>(
  card: Card,
  key: KeyObject,
  header: { alg: string; kid: string; jku?: string },
): Promise<Card & Required<Pick<AgentCard, "signatures">>> {
  const wire = parseExact(writeExact(card, (_, value) => (typeof value === "string" ? value.toWellFormed() : value)));
  const signatures = await Promise.all(
    payloadsToSign(withPlainNumbers(wire)).map(async (payload) => {
      const jws = await new FlattenedSign(Buffer.from(payload))
        .setProtectedHeader({ typ: "JOSE", ...header })
        .sign(key);
      return { protected: jws.protected, signature: jws.signature };
    }),
  );
  return { ...wire, signatures };
}

interface Candidate {
  jws: { protected: string; signature: string };
  alg: string;
  key: JWK;
}

async function candidatesFor(entry: unknown, source: KeySource): Promise<Candidate[] | Verdict> {
  const malformed = { state: "invalid", reason: "a signature is not a well-formed JWS" } as const;
  if (!isObject(entry) || typeof entry.protected !== "string" || typeof entry.signature !== "string") return malformed;
  // The unprotected header is anyone's to write, so it is not read.
  const jws = { protected: entry.protected, signature: entry.signature };
  let header: Metadata;
  try {
    header = decodeProtectedHeader(jws);
  } catch {
    return malformed;
  }
  const { alg, kid, jku } = header;
  if (typeof alg !== "string" || !ALGORITHMS.test(alg))
    return { state: "invalid", reason: `a signature's algorithm, ${quoted(alg)}, is not a public-key one` };
  if ([kid, jku].some((value) => value !== undefined && typeof value !== "string")) return malformed;
  const keys = await source({ kid, jku } as Parameters<KeySource>[0]);
  return typeof keys === "string" ? { state: "unverified", reason: keys } : keys.map((key) => ({ jws, alg, key }));
}

async function verifies({ jws, alg, key }: Candidate, payload: string): Promise<boolean> {
  try {
    if (key.alg !== undefined && key.alg !== alg) return false;
    await flattenedVerify({ ...jws, payload }, await importJWK(key, alg), { algorithms: [alg] });
    return true;
  } catch {
    return false;
  }
}

/** One good signature is enough, since a card may carry several while its key is rotated. */
export async function verifyCard(card: unknown, source: KeySource): Promise<Verdict> {
  const entries = isObject(card) ? [card.signatures ?? []].flat() : [];
  if (entries.length === 0) return { state: "none" };
  if (entries.length > MAX_SIGNATURES)
    return { state: "invalid", reason: `the card has more than ${MAX_SIGNATURES} signatures` };
  const found = (await Promise.all(entries.map((entry) => candidatesFor(entry, source)))).flat();
  const candidates = found.filter((item) => "jws" in item);
  const verdicts = found.filter((item) => "state" in item);
  if (candidates.length === 0) return verdicts.find(({ state }) => state === "invalid") ?? (verdicts[0] as Verdict);
  const [plain, tried] = [withPlainNumbers(card as Metadata), new Set<string>()];
  for (const form of FORMS_TO_VERIFY) {
    const [payload] = form(plain);
    if (payload === undefined || tried.has(payload)) continue;
    tried.add(payload);
    const encoded = Buffer.from(payload).toString("base64url");
    for (const candidate of candidates) {
      if (await verifies(candidate, encoded))
        return {
          state: "valid",
          signed: withDigits(form, card as Metadata),
          key: await calculateJwkThumbprint(candidate.key),
        };
    }
  }
  return { state: "invalid", reason: "the card was changed after it was signed, or was signed with another key" };
}
