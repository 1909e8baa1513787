import { randomBytes } from "node:crypto";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import pg from "pg";
import { describe, inject } from "vitest";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { closeAfter, removeAfter } from "./closing.ts";
import { DATABASES } from "./memory.ts";

/** The database of a test that names none. `npm run test:postgres` changes it. */
export const ENGINE = process.env.TEST_DATABASE ?? "sqlite";

function folderIn(parent) {
  const folder = mkdtempSync(join(parent, "legate-test-"));
  removeAfter(folder);
  return folder;
}

export const tempFolder = () => folderIn(tmpdir());

async function connected(url, work) {
  const client = new pg.Client(url);
  await client.connect();
  return work(client).finally(() => client.end());
}

const urlOf = (name) => inject("postgres").replace(/postgres$/, name);

async function createDatabase(template = "template1") {
  const name = `test_${randomBytes(8).toString("hex")}`;
  await connected(inject("postgres"), (admin) => admin.query(`create database ${name} template ${template}`));
  return name;
}

/** Databases whose tests are done. One that still has a connection waits for a later turn. */
const spent = new Set();
const [IN_USE, TIMED_OUT] = ["55006", "57014"];

async function dropSpent(admin) {
  const { rows } = await admin.query("select datname from pg_stat_activity");
  // A drop waits for every backend of the server, and some tests leave one stuck. The server's folder is removed in the end.
  await admin.query("set statement_timeout = '5s'");
  for (const name of spent) {
    if (rows.some(({ datname }) => datname === name)) continue;
    spent.delete(name);
    await admin.query(`drop database if exists ${name}`).catch((error) => {
      if (error.code !== IN_USE && error.code !== TIMED_OUT) throw error;
    });
  }
}

/** The `database` setting of a new database, which is empty unless it copies a PostgreSQL `template`. */
export async function newDatabase(engine = "sqlite", template?) {
  if (engine === "sqlite") return join(folderIn(DATABASES), "legate.db");
  const name = await createDatabase(template);
  closeAfter({ close: () => spent.add(name) && connected(inject("postgres"), dropSpent) });
  return urlOf(name);
}

/** Each worker runs the migrations once. A SQLite template is the file's bytes, and PostgreSQL's is a name. */
const templates = {};

async function makeTemplate(engine) {
  const name = engine === "postgres" && (await createDatabase());
  const database = name ? urlOf(name) : await newDatabase();
  await (await openStore(database)).close();
  return name || readFileSync(database);
}

/** A new database, as the migrations would leave it now. */
export async function migratedDatabase(engine) {
  templates[engine] ??= makeTemplate(engine);
  const template = await templates[engine];
  const database = await newDatabase(engine, template);
  const justMade = `update sealed set at = ${Date.now()}`;
  if (engine === "postgres") await connected(database, (client) => client.query(justMade));
  else {
    writeFileSync(database, template, { mode: 0o600 });
    new Sqlite(database).exec(justMade).close();
  }
  return database;
}

const encryptionKey = randomBytes(32).toString("base64url");

/** The key setting that a database needs. SQLite makes its own file. */
export const keyFor = (database) => (database.startsWith("postgres") ? { encryptionKey } : {});

/** Runs a suite once on each database. */
export function onEachDatabase(name, suite) {
  describe(`${name} [sqlite]`, () => suite("sqlite"));
  describe.skipIf(!inject("postgres"))(`${name} [postgres]`, () => suite("postgres"));
}
