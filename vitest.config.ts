import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const source = (path: string): string => fileURLToPath(new URL(`./src/${path}/index.ts`, import.meta.url));

export default defineConfig({
  resolve: {
    alias: {
      "legate/agent": source("sdk/agent"),
      "legate/client": source("sdk/client"),
      "legate/guard": source("sdk/guard"),
      "legate/hub": source("hub"),
    },
  },
  test: {
    include: ["{src,console,examples,tests}/**/*.test.ts"],
    globalSetup: ["tests/support/services.ts"],
    setupFiles: ["tests/support/each-file.ts"],
    testTimeout: 90_000,
    hookTimeout: 90_000,
    maxWorkers: 2,
    // Loading the hub anew for each file would take a third of the whole run.
    isolate: false,
    expect: { requireAssertions: true, poll: { timeout: 10_000, interval: 20 } },
  },
});
