import { randomBytes } from "node:crypto";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { describe, inject } from "vitest";
import { removeAfter } from "./closing.ts";

/** The database of a test that names none. `npm run test:postgres` changes it. */
export const ENGINE = process.env.TEST_DATABASE ?? "sqlite";

export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), "legate-test-"));
  removeAfter(folder);
  return folder;
}

/** The `database` setting of a new, empty database. */
export async function newDatabase(engine = "sqlite") {
  if (engine === "sqlite") return join(tempFolder(), "legate.db");
  const name = `test_${randomBytes(8).toString("hex")}`;
  const admin = new pg.Client(inject("postgres"));
  await admin.connect();
  await admin.query(`create database ${name}`);
  await admin.end();
  return inject("postgres").replace(/postgres$/, name);
}

const encryptionKey = randomBytes(32).toString("base64url");

/** The key setting that a database needs. SQLite makes its own file. */
export const keyFor = (database) => (database.startsWith("postgres") ? { encryptionKey } : {});

/** Runs a suite once on each database. */
export function onEachDatabase(name, suite) {
  describe(`${name} [sqlite]`, () => suite("sqlite"));
  describe.skipIf(!inject("postgres"))(`${name} [postgres]`, () => suite("postgres"));
}
