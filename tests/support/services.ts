import { findPostgres, startPostgres } from "./postgres.ts";

/** Starts what the suites share. What is missing is named: a warning on a laptop, a failure in CI. */
export default async function setup(project) {
  const bin = findPostgres();
  if (!bin) {
    const notice =
      "PostgreSQL was not found, so the suites marked [postgres] are left out. " +
      "Install it (apt-get install postgresql, or brew install postgresql), or set POSTGRES_BIN to the folder of initdb.";
    if (process.env.CI === "true") throw new Error(notice);
    project.provide("postgres", "");
    return () => console.warn(notice);
  }
  const postgres = await startPostgres(bin);
  project.provide("postgres", postgres.url);
  return postgres.stop;
}
