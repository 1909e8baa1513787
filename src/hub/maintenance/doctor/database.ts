import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { accessSync, constants, existsSync, statfsSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { stopInForce } from "../../domain/delegation/stop.ts";
import type { Config } from "../../platform/config/schema.ts";
import { journalHead, lastEntry } from "../../platform/journal/read.ts";
import { lastSealed } from "../../platform/journal/seal.ts";
import { readEncryptionKey } from "../../platform/keys/encryption-key.ts";
import { type Keys, readKeys, storedKeys } from "../../platform/keys/index.ts";
import {
  beginSnapshot,
  type Connection,
  connect,
  postgresClient,
  storeWithin,
} from "../../platform/store/connection.ts";
import { formatOf, layoutOf } from "../../platform/store/dump.ts";
import { isPostgres, type Store } from "../../platform/store/index.ts";
import { FORMAT } from "../../platform/store/migrations.ts";
import { refuseIfMoved } from "../../platform/store/moved.ts";
import { compareClocks, type Finding, findingsOf } from "./finding.ts";

const { ok, warn, fail } = findingsOf("database");
const key = findingsOf("keys");
const QUERY_MS = 15_000;
const NEW = warn("no hub has been started on it", "`legate serve` sets it up; if one has run, check database");

/** What the later checks read, where it could be had. */
export interface Opened {
  store?: Store;
  keys?: Keys;
}

const MIB = 1024 * 1024;
const FREE_BYTES = { warn: 1024 * MIB, fail: 64 * MIB };
/** Linux's numbers for them, from statfs(2). */
const UNSAFE_FILE_SYSTEMS: Record<number, string> = {
  26985: "NFS, where SQLite's locks do not hold",
  4283649346: "CIFS, where SQLite's locks do not hold",
  4266872130: "SMB, where SQLite's locks do not hold",
  16914836: "tmpfs, which a restart empties",
};

const isReadByAll = (file: string): boolean =>
  process.platform !== "win32" && ((statSync(file, { throwIfNoEntry: false })?.mode ?? 0) & 0o004) !== 0;

function isWritable(path: string): boolean {
  try {
    accessSync(path, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** The file need not be there yet, nor its folder. */
function* checkSqliteFile(file: string): Generator<Finding> {
  let folder = dirname(file);
  while (!existsSync(folder)) folder = dirname(folder);
  const closed = [folder, file, `${file}-wal`].find((path) => existsSync(path) && !isWritable(path));
  if (closed) yield fail(`this user cannot write to ${closed}`, "give it to the user that runs the hub");
  else yield ok("this user can write to it, and the hub syncs every commit");
  if (isReadByAll(file)) yield warn(`any user of this machine can read ${file}`, "chmod 600 it");
  const { type, bavail, bsize } = statfsSync(folder);
  const unsafe = UNSAFE_FILE_SYSTEMS[type];
  if (unsafe) yield warn(`${folder} is on ${unsafe}`, "keep the database on a local disk, or use PostgreSQL");
  const free = bavail * bsize;
  const message = `${Math.floor(free / MIB)} MiB are free in ${folder}`;
  if (free >= FREE_BYTES.warn) yield ok(message);
  else yield (free < FREE_BYTES.fail ? fail : warn)(message, "free some space; the hub refuses work when none is left");
}

const NOTICE_MS = 3_000;

const SETTINGS = `select current_setting('fsync') as fsync, current_setting('full_page_writes') as whole_pages,
  current_setting('server_encoding') as encoding, current_setting('default_transaction_read_only') as read_only,
  pg_is_in_recovery() as standby, has_schema_privilege(current_schema(), 'create') as may_create,
  pg_size_pretty(pg_database_size(current_database())) as size`;
const CLOSED_TABLES = `select tablename as name from pg_tables, unnest(array['select', 'insert', 'update', 'delete']) as act
  where schemaname = current_schema() and not has_table_privilege(format('%I.%I', schemaname, tablename), act)`;

/** On a channel of its own, so that no node hears it. A pooler in transaction mode lets the LISTEN pass, and drops it. */
async function hearsNotices(url: string): Promise<boolean> {
  const channel = `legate_doctor_${randomUUID().replaceAll("-", "")}`;
  const clients: Awaited<ReturnType<typeof postgresClient>>[] = [];
  try {
    const listener = await postgresClient(url);
    clients.push(listener);
    const sender = await postgresClient(url);
    clients.push(sender);
    await listener.query(`listen ${channel}`);
    const heard = once(listener, "notification", { signal: AbortSignal.timeout(NOTICE_MS) });
    await Promise.all([heard, sender.query(`notify ${channel}`)]);
    return true;
  } catch {
    return false;
  } finally {
    await Promise.allSettled(clients.map((client) => client.end()));
  }
}

async function checkWritable({ execute }: Connection, server: Record<string, unknown>): Promise<Finding> {
  if (server.standby) return fail("the server is a standby", "point database at the primary");
  if (server.read_only === "on") return fail("it is read-only", "turn default_transaction_read_only off");
  if (!server.may_create) return fail("this role may not create tables", "make it the owner of the database");
  const [denied, layout] = [(await execute(CLOSED_TABLES, [])) as { name: string }[], await layoutOf(FORMAT)];
  const closed = denied.find(({ name }) => layout.some(({ table }) => table === name));
  if (closed) return fail(`this role may not change the table ${closed.name}`, "make it the owner of the hub's tables");
  return ok("this role can write to it");
}

async function* checkPostgres(connection: Connection, url: string): AsyncGenerator<Finding> {
  const [server] = (await connection.execute(SETTINGS, [])) as [Record<string, unknown>];
  yield await checkWritable(connection, server);
  if (server.encoding !== "UTF8") yield fail(`its encoding is ${server.encoding}`, "create it with the encoding UTF8");
  if (server.fsync !== "on") yield fail("fsync is off, so a power cut loses acknowledged work", "set fsync = on");
  else if (server.whole_pages !== "on")
    yield warn("full_page_writes is off", "turn it on, unless the file system never writes half a page");
  else yield ok("fsync and full_page_writes are on");
  yield ok(`it takes ${server.size}; the server's free space cannot be seen from here`);
  yield (await hearsNotices(url))
    ? ok("LISTEN and NOTIFY work")
    : warn("a NOTIFY was not heard, so nodes will poll", "connect directly, or through a pooler in session mode");
  const before = Date.now();
  const [{ now }] = (await connection.execute("select clock_timestamp() as now", [])) as [{ now: Date }];
  yield compareClocks("the database", [now.getTime(), now.getTime() + 1], [before, Date.now()]);
}

async function* checkKeys(config: Config, opened: Opened): AsyncGenerator<Finding> {
  const given = config.encryptionKey ?? { file: `${config.database}.key`, create: true };
  const file = typeof given === "string" ? undefined : given.file;
  try {
    if (opened.store && (await storedKeys(opened.store)).length > 0) {
      opened.keys = await readKeys(opened.store, config);
      yield key.ok(`the encryption key opens the stored keys, and ${opened.keys.signer.kid} signs`);
    } else if (typeof given !== "string" && given.create && !existsSync(given.file)) {
      yield key.warn(`there is no ${given.file}`, "the first start makes it; back it up, and give every node the same");
    } else {
      await readEncryptionKey(config, false);
      yield key.ok("the encryption key is well formed");
    }
  } catch (error) {
    yield key.fail((error as Error).message, "set encryptionKey to the hub's key; see docs/reference/keys.md");
  }
  if (file && isReadByAll(file)) yield key.warn(`any user of this machine can read ${file}`, "chmod 600 it");
}

async function* checkContents(connection: Connection, opened: Opened): AsyncGenerator<Finding> {
  if (connection.engine === "sqlite") await refuseIfMoved(connection.execute);
  const format = await formatOf(connection);
  if (format === 0) return yield NEW;
  if (format < FORMAT) return yield warn(`it has the older format ${format}`, "back it up; the next start upgrades it");
  const store = storeWithin(connection);
  const [head, { size }] = [await journalHead(store), await lastSealed(store)];
  const last = await lastEntry(store);
  opened.store = store;
  if (head < size || (last?.seq ?? 0) !== head)
    yield fail("the journal has lost its latest entries", "restore a backup; see docs/reference/data.md");
  else yield ok(`it has format ${format}, and ${head} journal entries`);
  const stop = await stopInForce(store);
  if (stop)
    yield findingsOf("hub").warn(
      `all work has been stopped since ${new Date(stop.at).toISOString()}, by ${stop.actor}: ${stop.reason}`,
      "`legate resume` lets new work start",
    );
  const now = Date.now();
  if (last && last.at > now) yield compareClocks("the node that last wrote", [last.at, last.at], [now, now]);
}

/** Checks the database and its keys, on a connection that cannot write. It stays open for `rest`. */
export async function* checkDatabase(
  config: Config,
  rest: (opened: Opened) => AsyncGenerator<Finding>,
): AsyncGenerator<Finding> {
  const opened: Opened = {};
  const onPostgres = isPostgres(config.database);
  let connection: Connection | undefined;
  try {
    if (!onPostgres) yield* checkSqliteFile(config.database);
    if (onPostgres || existsSync(config.database)) {
      connection = await connect(config.database);
      await beginSnapshot(connection);
      if (onPostgres) await connection.execute(`set local statement_timeout = ${QUERY_MS}`, []);
      if (onPostgres) yield* checkPostgres(connection, config.database);
      yield* checkContents(connection, opened);
      // Leases would run out in a snapshot while the other checks wait for the network.
      await connection.execute(onPostgres ? "rollback; begin read only" : "rollback", []);
    } else yield NEW;
  } catch (error) {
    const advice = onPostgres ? "that the server is up, and the URL in database" : "the path in database";
    yield fail((error as Error).message, `check ${advice}`);
  }
  try {
    yield* checkKeys(config, opened);
    yield* rest(opened);
  } finally {
    await connection?.close();
  }
}
