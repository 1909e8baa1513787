import { setTimeout as sleep } from "node:timers/promises";
import { isTransient, LegateError } from "./error.ts";
import type { HubLink } from "./hub-link.ts";

/** Waiting for people, which may outlast a restart of the hub. */

const POLL_MS = { first: 100, most: 1_000 };
const LONG_POLL_SECONDS = 20;

/** Told that someone's approval is awaited. Returns what to call when the wait is over. */
export type OnWaiting = (text: string) => () => void;

/** Makes a token request again for as long as the hub answers `authorization_pending`. */
export async function untilApproved<T>(
  request: () => Promise<T>,
  { signal, onWaiting }: { signal?: AbortSignal; onWaiting?: OnWaiting },
  abandon?: (pending: LegateError) => Promise<unknown>,
): Promise<T> {
  let pending: LegateError | undefined;
  let over: (() => void) | undefined;
  try {
    for (let pause = POLL_MS.first; ; pause = Math.min(2 * pause, POLL_MS.most)) {
      try {
        return await request();
      } catch (error) {
        if (error instanceof LegateError && error.code === "authorization_pending") pending = error;
        else if (!pending || !isTransient(error)) throw error;
      }
      over ??= onWaiting?.(pending.message);
      await sleep(pause, undefined, { signal }).catch(async () => {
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
  for (;;) {
    signal.throwIfAborted();
    try {
      const found = await link.api<T>("GET", `${path}?wait=${LONG_POLL_SECONDS}`, undefined, signal);
      if (found.status !== open) return found;
    } catch (error) {
      if (!isTransient(error)) throw error;
    }
    await sleep(POLL_MS.first, undefined, { signal }).catch(() => {});
  }
}
