import { isDeepStrictEqual } from "node:util";
import type { JWK } from "jose";
import { NetworkError } from "../../net/network-error.ts";
import { A2AError } from "../errors.ts";
import { JWKS_PATH } from "../signer.ts";
import { addressWarnings } from "./addresses.ts";
import { type Connection, downloadCard, jsonIn, NoCardError, redactUrl } from "./download.ts";
import { quoted } from "./fields.ts";
import { searchKeySet } from "./key-set.ts";
import type { AgentCard } from "./model.ts";
import { type Reading, readCard } from "./read.ts";
import { type KeySource, keysNamed, type SignatureState, verifyCard } from "./signature.ts";

export interface Trust extends Connection {
  keys?: JWK[];
  /** Where the card came from. Keys on that origin count too; without it, nothing is fetched. */
  url?: string;
}

export interface Checked extends Reading {
  signature: SignatureState;
  /** The thumbprint of the key behind a valid signature. */
  key?: string;
}

/** What `legate card check` and the API's preview say of a card. */
interface Report extends Pick<Checked, "signature" | "warnings" | "errors"> {
  usable: boolean;
  name: string | null;
  interfaces: { url: string; binding: string; version: string }[];
}

function keySource({ keys = [], url, ...connection }: Trust): KeySource {
  const fetched = new Map<string, Promise<JWK[] | string>>();
  return async ({ kid, jku }) => {
    const pinned = keysNamed(keys, kid);
    if (pinned.length > 0) return pinned;
    if (url === undefined) return `no trusted key has the id ${quoted(kid)}`;
    const place = URL.parse(jku ?? JWKS_PATH, url);
    // Whoever forges a card can also publish a key and point to it.
    if (place?.origin !== new URL(url).origin)
      return "its key set (jku) is not on the card's own origin, and so proves nothing";
    const wanted = `${place.href} ${kid}`;
    if (!fetched.has(wanted)) fetched.set(wanted, searchKeySet(place.href, kid, connection));
    const set = await (fetched.get(wanted) as Promise<JWK[] | string>);
    if (typeof set === "string") return set;
    const named = keysNamed(set, kid);
    return named.length > 0 ? named : `the key set at ${redactUrl(place.href)} has no key ${quoted(kid)}`;
  };
}

/** Reads and verifies a card. Of a validly signed card, only what the signature covers is read. */
export async function checkCard(bytes: Buffer, trust: Trust = {}): Promise<Checked> {
  const parsed = jsonIn(bytes);
  if ("fault" in parsed) return { signature: "none", warnings: [], errors: [`the card ${parsed.fault}`] };
  const verdict = await verifyCard(parsed.value, keySource(trust));
  const reading = readCard(parsed.value);
  if (verdict.state === "invalid") reading.errors.push(`the signature is invalid: ${verdict.reason}`);
  if (verdict.state === "unverified") reading.warnings.push(`the signature is unverified: ${verdict.reason}`);
  if (verdict.state !== "valid") return { ...reading, signature: verdict.state };

  const signed = readCard(verdict.signed);
  if (reading.card && !signed.card) signed.errors = ["no A2A endpoint is covered by the signature"];
  const covered: object = signed.card ?? {};
  const ignored = Object.entries(signed.card ? (reading.card ?? {}) : {})
    .filter(([field, value]) => !isDeepStrictEqual(value, Reflect.get(covered, field)))
    .map(([field]) => field);
  if (ignored.length > 0)
    signed.warnings.push(`what the signature does not cover is ignored, in: ${ignored.join(", ")}`);
  return { ...signed, signature: "valid", key: verdict.key };
}

/** Adds the warnings about endpoints that may not answer. `cardUrl` is where the card came from, if it was fetched. */
export function withAddressWarnings(checked: Checked, cardUrl?: string): Checked {
  return { ...checked, warnings: [...addressWarnings(checked.card, cardUrl), ...checked.warnings] };
}

export function reportOf({ card, name, signature, warnings, errors }: Checked): Report {
  const interfaces = (card?.supportedInterfaces ?? []).map(({ url, protocolBinding, protocolVersion }) => ({
    url,
    binding: protocolBinding,
    version: protocolVersion,
  }));
  return { usable: card !== undefined, name: name ?? null, interfaces, signature, warnings, errors };
}

/** Fetches a card and checks it. One that cannot be had is reported like any other unusable card. */
export async function checkCardAt(
  location: string,
  trust: Trust = {},
): Promise<Checked & { cardUrl?: string; unauthorized?: boolean }> {
  try {
    const { url, bytes } = await downloadCard(location, trust);
    return { ...withAddressWarnings(await checkCard(bytes, { url, ...trust }), url), cardUrl: url };
  } catch (error) {
    const unauthorized =
      error instanceof NoCardError && error.statuses.some((status) => status === 401 || status === 403);
    return { signature: "none", warnings: [], errors: [(error as Error).message], unauthorized };
  }
}

/** Reads the card of the agent at a base URL, or at the card's own URL. One with an invalid signature is refused. */
export async function fetchCard(
  location: string,
  connection: Connection = {},
): Promise<{ card: AgentCard; url: string; signature: SignatureState }> {
  const { url, bytes } = await downloadCard(location, connection).catch((error: Error) => {
    throw error instanceof NetworkError ? error : new A2AError("INVALID_AGENT_RESPONSE", error.message);
  });
  const { card, errors, signature } = await checkCard(bytes, { url, ...connection });
  if (!card || errors.length > 0)
    throw new A2AError("INVALID_AGENT_RESPONSE", `the card at ${redactUrl(url)} is refused: ${errors.join("; ")}`);
  return { card, url, signature };
}
