import { defineConfig } from "vite";

export default defineConfig({
  root: import.meta.dirname,
  // The hub may sit under a path, which it writes into the page's <base>.
  base: "./",
  logLevel: "warn",
  build: {
    outDir: "../dist/console",
    emptyOutDir: true,
    assetsInlineLimit: 0,
    cssCodeSplit: false,
    cssTarget: ["chrome123", "firefox120", "safari17.5"],
    modulePreload: { polyfill: false },
    license: { fileName: "licenses.md" },
    chunkSizeWarningLimit: 800,
    rolldownOptions: { checks: { moduleLevelDirective: false, pluginTimings: false } },
  },
});
