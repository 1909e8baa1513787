import { findChromium } from "./chromium.ts";
import { DATABASES } from "./memory.ts";
import { findPgbouncer, findPostgres, startPostgres } from "./postgres.ts";

/** Starts what the suites share. What is missing is named: a warning on a laptop, a failure in CI. */
export default async function setup(project) {
  const [bin, chromium] = [findPostgres(), findChromium()];
  const notices = [
    !bin &&
      "PostgreSQL was not found, so the suites marked [postgres] are left out. " +
        "Install it (apt-get install postgresql, or brew install postgresql), or set POSTGRES_BIN to the folder of initdb.",
    !findPgbouncer() && "PgBouncer was not found, so its suite is left out. Install it (apt-get install pgbouncer).",
    !chromium &&
      "Chromium was not found, so the suites marked [chromium] are left out. " +
        "Install it (apt-get install chromium-headless-shell), or set CHROMIUM_BIN to the program of Chromium or Chrome.",
  ].filter(Boolean);
  if (notices.length > 0 && process.env.CI === "true") throw new Error(notices.join("\n"));
  const postgres = bin && (await startPostgres(bin, { parent: DATABASES }));
  project.provide("postgres", postgres?.url ?? "");
  project.provide("chromium", chromium ?? "");
  // After Ctrl-C, Vitest exits with no teardown.
  if (postgres) process.once("exit", postgres.stop);
  return () => {
    if (postgres) process.off("exit", postgres.stop);
    postgres?.stop();
    for (const notice of notices) console.warn(notice);
  };
}
