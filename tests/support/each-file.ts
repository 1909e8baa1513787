import fc from "fast-check";
import { afterAll, beforeEach, expect, vi } from "vitest";
import { closeAll } from "./closing.ts";

// A worker keeps its modules from one test file to the next, and this is the one that it runs anew for each.

fc.configureGlobal({ seed: Number(process.env.SEED ?? 7420) });

// The global `expect.poll` needs a current test, and there is none once the first of some concurrent tests has ended.
// It would fail now and then, so here it fails always.
const { poll } = expect;
function refusePoll(): never {
  throw new Error("in a concurrent test, poll with the test's own `expect`, or with `eventually` in a helper");
}
beforeEach(({ task }) => {
  expect.poll = task.concurrent ? refusePoll : poll;
});

afterAll(async () => {
  expect.poll = poll;
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs().unstubAllGlobals();
  await closeAll();
});
