import { randomUUID } from "node:crypto";
import { SignJWT } from "jose";
import type { Dispatcher } from "undici";
import { digest, digestOfPieces } from "../authority/claims.ts";
import { writeExact } from "../authority/exact-json.ts";
import { type OutboundRules, urlFault } from "../net/address-guard.ts";
import type { Expand } from "../net/body.ts";
import { withDeadline } from "../net/deadline.ts";
import { send } from "../net/http.ts";
import { isHttpx, isJavaClient } from "./bindings/parameters.ts";
import { A2AError, invalidParams } from "./errors.ts";
import type { PushConfig, PushConfigPage } from "./model.ts";
import type { Call } from "./operations.ts";
import type { Signer } from "./signer.ts";

/** Push notifications (§4.3), as both the gateway and a library agent send them. */

export const SIGNATURE_HEADER = "legate-signature";
export const SIGNATURE_TYPE = "legate-push+jwt";
/** @limit Gateway: A task has at most {MAX_PUSH_CONFIGS} push configs, and one delivery may take {TIMEOUT_MS}. */
const MAX_PUSH_CONFIGS = 10;

const TIMEOUT_MS = 10_000;

/**
 * The Python and Java SDKs give a config that has no id its task's, and their callers count on that. A further one gets its
 * own. So does any other caller's, since a later config from a message or in 0.3 may replace the one with the task's id.
 */
export function pushConfigId(given: PushConfig, task: string, configs: PushConfig[], headers: Call["headers"]): string {
  const takesTasks = (isJavaClient(headers) || isHttpx(headers)) && !configs.some(({ id }) => id === task);
  return given.id ?? (takesTasks ? task : randomUUID());
}

/** Refuses a config that could never be delivered to, or one too many. */
export function checkPushConfig(rules: OutboundRules, config: PushConfig, others: number): void {
  const fault = urlFault(rules, config.url);
  if (fault) throw invalidParams({ field: "url", description: fault });
  if (others >= MAX_PUSH_CONFIGS)
    throw invalidParams({ field: "id", description: `a task has at most ${MAX_PUSH_CONFIGS} push configs` });
}

export function pushConfigNotFound(): A2AError {
  return new A2AError("TASK_NOT_FOUND", "the task has no push config with that id");
}

export function pushConfigPage(
  configs: PushConfig[],
  { pageSize, pageToken = "" }: { pageSize?: number; pageToken?: string },
): PushConfigPage {
  const rest = configs.filter(({ id = "" }) => id > pageToken).sort((a, b) => (String(a.id) < String(b.id) ? -1 : 1));
  const page = rest.slice(0, pageSize || MAX_PUSH_CONFIGS);
  return { configs: page, nextPageToken: page.length < rest.length ? (page.at(-1)?.id ?? "") : "" };
}

export interface Notification {
  task: string;
  /** The event's number. Delivery is at least once, and a repeat has the same one. */
  event: number;
  contentType: string;
  body: unknown;
}

/** The value of `SIGNATURE_HEADER`, for a body that goes to `url`. */
export function pushSignature(
  signer: Signer,
  url: string,
  { task, event }: Pick<Notification, "task" | "event">,
  bodyDigest: string,
): Promise<string> {
  return new SignJWT({ event, body_digest: bodyDigest })
    .setProtectedHeader({ alg: "ES256", typ: SIGNATURE_TYPE, kid: signer.kid })
    .setIssuer(signer.issuer)
    .setSubject(task)
    .setAudience(url)
    .setIssuedAt()
    .setExpirationTime("5m")
    .sign(signer.privateKey);
}

/** Makes one attempt, and gives the cause if it failed. The cause never holds the URL's path or a credential. */
export async function notify(
  config: PushConfig,
  notification: Notification,
  via: { signer: Signer; dispatcher: Dispatcher; signal: AbortSignal; expand?: Expand; trace?: Record<string, string> },
): Promise<string | undefined> {
  const { signer, dispatcher } = via;
  const json = writeExact(notification.body);
  // The signature goes first, so large parts are read twice and never held.
  const body = via.expand?.(json) ?? json;
  const bodyDigest = typeof body === "string" ? digest(body) : await digestOfPieces(body).catch(() => undefined);
  if (!bodyDigest) return "a large part of the task could not be read";
  const signature = await pushSignature(signer, config.url, notification, bodyDigest);
  const headers: Record<string, string> = { "content-type": notification.contentType, [SIGNATURE_HEADER]: signature };
  Object.assign(headers, via.trace);
  if (config.token) headers["x-a2a-notification-token"] = config.token;
  const { scheme, credentials } = config.authentication ?? {};
  if (credentials) headers.authorization = `${scheme} ${credentials}`;
  async function post(signal: AbortSignal): Promise<string | undefined> {
    const reply = await send({
      url: config.url,
      method: "POST",
      headers,
      body,
      dispatcher,
      signal,
      timeoutMs: TIMEOUT_MS,
    });
    await reply.discard();
    return reply.statusCode < 300 ? undefined : `the receiver answered HTTP ${reply.statusCode}`;
  }
  const tooLate = `the receiver took more than ${TIMEOUT_MS} ms`;
  return withDeadline(TIMEOUT_MS, tooLate, via.signal, post).catch((error: Error) => error.message);
}
