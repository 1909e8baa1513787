import { once } from "node:events";
import { expect, test } from "vitest";
import { withDeadline } from "./deadline.ts";

const causeOf = (signal) => once(signal, "abort").then(() => signal.reason.message);

test("work is stopped by its deadline, or by the outer signal, with that one's cause", async () => {
  expect(await withDeadline(1, "too late", undefined, causeOf)).toBe("too late");
  const outer = new AbortController();
  const stopped = withDeadline(60_000, "too late", outer.signal, causeOf);
  outer.abort(new Error("closing"));
  expect(await stopped).toBe("closing");
  await expect(withDeadline(60_000, "too late", outer.signal, causeOf)).rejects.toThrow("closing");
});

test("work that has ended hears no more of the outer signal", async () => {
  const outer = new AbortController();
  const signal = await withDeadline(60_000, "too late", outer.signal, async (own) => own);
  outer.abort();
  expect(signal.aborted).toBe(false);
});
