import { vi } from "vitest";

/** Repeats a check until it passes. Unlike the global `expect.poll`, it works in tests that run side by side. */
export const eventually = (check) => vi.waitFor(check, { timeout: 10_000, interval: 20 });
