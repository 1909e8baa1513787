import fc from "fast-check";
import { afterAll, vi } from "vitest";
import { closeAll } from "./closing.ts";

// A worker keeps its modules from one test file to the next, and this is the one that it runs anew for each.

fc.configureGlobal({ seed: Number(process.env.SEED ?? 7420) });

afterAll(async () => {
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs().unstubAllGlobals();
  await closeAll();
});
