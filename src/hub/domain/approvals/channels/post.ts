import { retryAfterIn, send } from "../../../../net/http.ts";
import type { Outcome } from "./channel.ts";

/** @limit Delegations and policies: A notification waits out a `Retry-After` of up to {MAX_RETRY_AFTER_SECONDS}. */
const MAX_RETRY_AFTER_SECONDS = 3_600;

/** Posts JSON. `isPermanent` says which statuses are not worth another attempt. */
export async function post(
  request: { url: string; body: string; headers?: Record<string, string>; signal: AbortSignal },
  isPermanent: (status: number) => boolean,
): Promise<Outcome> {
  const headers = { "content-type": "application/json", ...request.headers };
  const reply = await send({ ...request, method: "POST", headers }).catch((error: Error) => error);
  if (reply instanceof Error) {
    // Some services put the secret in the host name.
    const { origin, hostname } = new URL(request.url);
    const answer = reply.message.replaceAll(origin, "the receiver").replaceAll(hostname, "[host]");
    return { delivered: false, answer };
  }
  const { statusCode: status } = reply;
  const said = await reply.bytes(4_096).then(String, () => "");
  // Slack names a fault in one word. Anything longer may repeat the request.
  const isWord = /^[a-z_]{1,48}$/.test(said) && !request.url.includes(said);
  const answer = `HTTP ${status}${isWord ? ` ${said}` : ""}`;
  if (status < 300) return { delivered: true, answer };
  const seconds = retryAfterIn(reply.headers) ?? (status === 429 ? 1 : 0);
  const retryAfterMs = Math.min(seconds, MAX_RETRY_AFTER_SECONDS) * 1_000;
  return { delivered: false, answer, permanent: isPermanent(status), retryAfterMs };
}
