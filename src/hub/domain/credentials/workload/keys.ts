import { setTimeout as sleep } from "node:timers/promises";
import { createLocalJWKSet, type JWK } from "jose";
import { withDeadline } from "../../../../net/deadline.ts";
import { newDispatcher, send } from "../../../../net/http.ts";
import { isObject, parseJson } from "../../../../net/json.ts";
import { readTextFile } from "../../../../net/text-file.ts";
import type { Job } from "../../../platform/cluster/scheduler.ts";
import { isPem, isSafeUrl, isUrl, type WorkloadIssuer } from "../../../platform/config/workload.ts";
import { OAuthError } from "../oauth-error.ts";

/** The keys of a workload issuer: from a file, a URL or discovery. Each node keeps its own copy. */

/** @limit Tokens and sign-in: A workload issuer's key set is at most {MAX_BYTES} and {MAX_KEYS} keys, and may take {TIMEOUT_MS} to fetch. */
const MAX_BYTES = 1024 * 1024;
const MAX_KEYS = 128;
const TIMEOUT_MS = 10_000;
/**
 * @limit Tokens and sign-in: A workload issuer's keys are read every {REFRESH_MS}, and for an unknown key at most once in
 * {COOLDOWN_MS}. While they cannot be read, the last ones serve for {STALE_MS}.
 */
const REFRESH_MS = 60_000;
const COOLDOWN_MS = 1_000;
const STALE_MS = 3_600_000;

export type KeySet = ReturnType<typeof createLocalJWKSet>;

function objectIn(text: string, source: string): Record<string, unknown> {
  const parsed = parseJson(text);
  if ("value" in parsed && isObject(parsed.value)) return parsed.value;
  throw new Error(`${source} holds no JSON object`);
}

async function fetchObject(
  url: string,
  { ca, tokenFile }: WorkloadIssuer,
  signal: AbortSignal,
): Promise<Record<string, unknown>> {
  const headers: Record<string, string> = { accept: "application/json, application/jwk-set+json" };
  if (tokenFile) headers.authorization = `Bearer ${readTextFile(tokenFile, MAX_BYTES).trim()}`;
  const dispatcher = ca ? newDispatcher({ ca: isPem(ca) ? ca : readTextFile(ca, MAX_BYTES) }) : undefined;
  const { origin, pathname } = new URL(url);
  try {
    const reply = await send({ url, headers, dispatcher, signal });
    const body = await reply.bytes(MAX_BYTES);
    if (reply.statusCode === 200) return objectIn(body.toString(), origin + pathname);
    const advice = [401, 403].includes(reply.statusCode) ? "; set tokenFile to a token that may read it" : "";
    throw new Error(`${origin}${pathname} answered HTTP ${reply.statusCode}${advice}`);
  } finally {
    await dispatcher?.destroy();
  }
}

async function discoverKeys(settings: WorkloadIssuer, signal: AbortSignal): Promise<string> {
  const { issuer } = settings;
  const metadata = await fetchObject(`${issuer.replace(/\/$/, "")}/.well-known/openid-configuration`, settings, signal);
  // OpenID Connect Discovery §4.3.
  if (metadata.issuer !== issuer) throw new Error(`its metadata names another issuer than ${issuer}`);
  const url = String(metadata.jwks_uri);
  if (!isSafeUrl(url) || (/^https:/i.test(issuer) && !/^https:/i.test(url)))
    throw new Error("its metadata has no HTTPS jwks_uri");
  return url;
}

async function readKeys(issuer: WorkloadIssuer, signal: AbortSignal): Promise<KeySet> {
  const source = issuer.jwks ?? (await discoverKeys(issuer, signal));
  const { keys } = isUrl(source)
    ? await fetchObject(source, issuer, signal)
    : objectIn(readTextFile(source, MAX_BYTES), source);
  if (!Array.isArray(keys)) throw new Error('its key set has no list "keys"');
  if (keys.length > MAX_KEYS) throw new Error(`its key set has more than ${MAX_KEYS} keys`);
  // A SPIFFE bundle marks the keys of tokens `jwt-svid`, and also holds certificate authorities, which sign none.
  const signing = keys.filter((key) => isObject(key) && [undefined, "sig", "jwt-svid"].includes(key.use as string));
  return createLocalJWKSet({ keys: signing.map((key: JWK) => ({ ...key, use: "sig" })) });
}

class IssuerKeys {
  readonly #issuer: WorkloadIssuer;
  #last: { keys: KeySet; askedAt: number } | undefined;
  #askedAt = 0;
  #next: Promise<KeySet> | undefined;

  constructor(issuer: WorkloadIssuer) {
    this.#issuer = issuer;
  }

  get known(): KeySet | undefined {
    return this.#last && Date.now() - this.#last.askedAt < STALE_MS ? this.#last.keys : undefined;
  }

  /** Keys that were read after this call. Callers wait together, so that forged tokens cannot flood the issuer. */
  fresh(closing?: AbortSignal): Promise<KeySet> {
    this.#next ??= this.#read(closing);
    return this.#next;
  }

  async #read(closing?: AbortSignal): Promise<KeySet> {
    await sleep(Math.min(Math.max(0, this.#askedAt + COOLDOWN_MS - Date.now()), COOLDOWN_MS));
    const askedAt = Date.now();
    [this.#next, this.#askedAt] = [undefined, askedAt];
    const keys = await withDeadline(TIMEOUT_MS, "it did not answer in time", closing, (signal) =>
      readKeys(this.#issuer, signal),
    ).catch((error: Error) => {
      const reason = `the keys of the workload issuer ${this.#issuer.id} cannot be read: ${error.message}`;
      throw new OAuthError("temporarily_unavailable", reason, "workload_issuer_unavailable");
    });
    // A slow answer must not bring back a key that a later one has withdrawn.
    if (askedAt >= (this.#last?.askedAt ?? 0)) this.#last = { keys, askedAt };
    return keys;
  }
}

const kept = new WeakMap<WorkloadIssuer, IssuerKeys>();

export function keysOf(issuer: WorkloadIssuer): IssuerKeys {
  const keys = kept.get(issuer) ?? new IssuerKeys(issuer);
  kept.set(issuer, keys);
  return keys;
}

/** Drops withdrawn keys, and puts a wrong setting in the log before anyone signs in. */
export const workloadKeysJob = (issuer: WorkloadIssuer, closing: AbortSignal): Job => ({
  topic: `workload keys of ${issuer.id}`,
  everyMs: REFRESH_MS,
  run: () => keysOf(issuer).fresh(closing),
});
