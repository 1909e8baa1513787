import { setTimeout as sleep } from "node:timers/promises";
import { backoffMs } from "../net/backoff.ts";
import { isTransient, LegateError } from "./error.ts";
import { HUB_BACKOFF, type HubLink } from "./hub-link.ts";

/** Waiting for people, which may outlast a restart of the hub. */

const LONG_POLL_SECONDS = 20;

/** Told that someone's approval is awaited, and for which delegation if that is known. Returns what to call when the wait is over. */
export type OnWaiting = (text: string, delegation?: string) => () => void;

/** Makes a token request again for as long as the hub answers `authorization_pending`. */
export async function untilApproved<T>(
  request: () => Promise<T>,
  { signal, onWaiting }: { signal?: AbortSignal; onWaiting?: OnWaiting },
  abandon?: (pending: LegateError) => Promise<unknown>,
): Promise<T> {
  let pending: LegateError | undefined;
  let over: (() => void) | undefined;
  try {
    for (let attempts = 0; ; attempts++) {
      try {
        return await request();
      } catch (error) {
        if (error instanceof LegateError && error.code === "authorization_pending") pending = error;
        else if (!pending || !isTransient(error)) throw error;
      }
      over ??= onWaiting?.(pending.message, pending.delegation);
      await sleep(backoffMs(HUB_BACKOFF, attempts), undefined, { signal }).catch(async () => {
        await abandon?.(pending as LegateError).catch(() => {});
        throw signal?.reason;
      });
    }
  } finally {
    over?.();
  }
}

/** Reads an approval or a question until its status is no longer `open`. */
export async function untilSettled<T extends { status: string }>(
  link: HubLink,
  path: string,
  open: string,
  signal: AbortSignal,
): Promise<T> {
  for (let failures = 0; ; ) {
    signal.throwIfAborted();
    try {
      const found = await link.api<T>("GET", `${path}?wait=${LONG_POLL_SECONDS}`, undefined, signal);
      if (found.status !== open) return found;
      failures = 0;
    } catch (error) {
      if (!isTransient(error)) throw error;
      failures++;
    }
    await sleep(backoffMs(HUB_BACKOFF, failures), undefined, { signal }).catch(() => {});
  }
}

/** Makes a request that is safe to repeat, until it succeeds or fails for good. */
export async function untilAnswered<T>(
  request: () => Promise<T>,
  signal: AbortSignal | undefined,
  mayRetry: (error: unknown, failures: number) => boolean,
): Promise<T> {
  for (let failures = 0; ; failures++) {
    signal?.throwIfAborted();
    try {
      return await request();
    } catch (error) {
      if (!mayRetry(error, failures + 1)) throw error;
    }
    await sleep(backoffMs(HUB_BACKOFF, failures), undefined, { signal }).catch(() => {});
  }
}
