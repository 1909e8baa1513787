import { afterEach, expect, test, vi } from "vitest";
import { LegateError } from "./error.ts";
import { RenewingToken } from "./renewing-token.ts";

afterEach(() => vi.useRealTimers());

/** A token that is due for renewal, and has some seconds left. */
async function due() {
  vi.useFakeTimers();
  const fetch = vi.fn().mockResolvedValueOnce({ access_token: "first", expires_in: 300 });
  const token = new RenewingToken(fetch);
  expect(await Promise.all([token.get(), token.get()])).toEqual(["first", "first"]);
  vi.advanceTimersByTime(280_000);
  return { token, fetch };
}

const away = new LegateError("unreachable", "the hub is away");

test("while the hub is away, a token is used until it expires", async () => {
  const { token, fetch } = await due();
  fetch.mockRejectedValue(away);
  expect(await token.get()).toBe("first");
  vi.advanceTimersByTime(20_000);
  await expect(token.get()).rejects.toBe(away);
});

test("after a refusal it is never used again, even if the hub then goes away", async () => {
  const { token, fetch } = await due();
  fetch.mockRejectedValueOnce(new LegateError("parent_ended", "ended", 400)).mockRejectedValue(away);
  await expect(token.get()).rejects.toThrow("ended");
  await expect(token.get()).rejects.toBe(away);
});
