import { onTestFinished, vi } from "vitest";
import { Buckets } from "../../src/hub/limits/buckets.ts";

/** Stops the buckets' clock for one test, so that what is let through does not depend on how fast the machine is. */
export function stillClock() {
  const { take } = Buckets.prototype;
  const clock = { now: performance.now() };
  const spy = vi.spyOn(Buckets.prototype, "take").mockImplementation(function (key, rate, burst) {
    return take.call(this, key, rate, burst, clock.now);
  });
  onTestFinished(() => spy.mockRestore());
  return clock;
}

/** The replies to a request that is made so many times, one after another. */
export async function repeat(times, request) {
  const replies = [];
  while (replies.length < times) replies.push(await request());
  return replies;
}

export const statuses = (replies) => replies.map(({ status }) => status);
