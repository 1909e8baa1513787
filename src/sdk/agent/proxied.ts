import { setTimeout as sleep } from "node:timers/promises";
import { backoffMs } from "../../net/backoff.ts";
import { readChunks } from "../../net/body.ts";
import { retryAfterIn } from "../../net/http.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { NetworkError } from "../../net/network-error.ts";
import { LegateError, withShortfall } from "../error.ts";
import { HUB_BACKOFF } from "../hub-link.ts";
import type { OnWaiting } from "../polling.ts";

/** What is particular to a resource that the hub serves: the hub's own refusals, and calls that wait for a person. */

const MAX_PROBLEM_BYTES = 1024 * 1024;

/** Throws what the hub itself answered. A resource cannot send `Legate-Rule`, so its own answer is never taken for that. */
export async function unlessRefused(response: Response): Promise<Response> {
  const rule = response.headers.get("legate-rule");
  if (rule === null) return response;
  const parsed = response.body && parseJson(String(await readChunks(response.body, MAX_PROBLEM_BYTES)));
  const body = parsed && "value" in parsed && isObject(parsed.value) ? parsed.value : {};
  const detail = body.detail ?? (isObject(body.error) ? body.error.message : `the hub refused the call: ${rule}`);
  const error = new LegateError(rule, String(detail), response.status);
  error.retryAfter = retryAfterIn(Object.fromEntries(response.headers));
  throw withShortfall(error, body);
}

/** An account that the user has declined to connect has the same rule, but no time to come back at. */
const isPending = (error: unknown): error is LegateError =>
  error instanceof LegateError &&
  (error.code === "approval_pending" || (error.code === "account_not_connected" && error.retryAfter !== undefined));

/** The hub's advice to the caller, which the people who read the task's status are not to follow. */
const ASK_AGAIN = / Make the same call again.*/;

const neverSent = (error: unknown): boolean =>
  error instanceof LegateError && error.cause instanceof NetworkError && !error.cause.maybeSent;

/** Makes a call again while it waits for a person, also across a restart of the hub. One that may have run is not repeated. */
export async function untilRun<T>(call: () => Promise<T>, signal: AbortSignal, onWaiting: OnWaiting): Promise<T> {
  let over: (() => void) | undefined;
  try {
    for (let attempts = 0; ; attempts++) {
      try {
        return await call();
      } catch (error) {
        if (isPending(error)) over ??= onWaiting(error.message.replace(ASK_AGAIN, ""));
        else if (!over || !neverSent(error)) throw error;
      }
      await sleep(backoffMs(HUB_BACKOFF, attempts), undefined, { signal }).catch(() => signal.throwIfAborted());
    }
  } finally {
    over?.();
  }
}
