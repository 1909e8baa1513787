import { existsSync } from "node:fs";
import { liveNodes } from "../platform/cluster/lease.ts";
import type { Config } from "../platform/config/schema.ts";
import { append } from "../platform/journal/append.ts";
import { type EncryptionKey, readEncryptionKey } from "../platform/keys/encryption-key.ts";
import { opensKeys, readKeys, rewrapKeys, storedKeys } from "../platform/keys/index.ts";
import { type Connection, connect, storeWithin } from "../platform/store/connection.ts";
import { formatOf } from "../platform/store/dump.ts";
import { isPostgres } from "../platform/store/index.ts";
import { lockFormat, upgrade } from "../platform/store/migrations.ts";
import { refuseIfMoved } from "../platform/store/moved.ts";
import { BEGIN, lockFile } from "./backup/target.ts";

/**
 * Changes the encryption key. In the database it encrypts the rows of `keys` and nothing else: every other ciphertext
 * and digest comes from the MAC key among those rows, and stays as it is.
 */

export interface Rekeyed {
  /** False if the database was under the new key already. */
  changed: boolean;
  /** The new key's file was made just now. */
  made: boolean;
}

async function change(database: Connection, config: Config, file: string, create: boolean): Promise<Rekeyed> {
  const { engine, execute } = database;
  const store = storeWithin(database);
  for (const statement of BEGIN[engine]) await execute(statement, []);
  // A node that starts meanwhile waits here, as does a second change.
  await lockFormat(engine, execute);
  if ((await formatOf(database)) === 0) throw new Error("no hub has been started on this database");
  if (engine === "sqlite") await refuseIfMoved(execute);
  const live = engine === "postgres" ? (await liveNodes(store)).length : 0;
  if (live > 0) throw new Error(`the database is in use by ${live} running node(s); stop them first`);

  const readNew = (): Promise<EncryptionKey> => readEncryptionKey({ ...config, encryptionKey: { file, create } }, true);
  // So that a command which was cut short can be repeated, whichever key the config names by now.
  const given = existsSync(file) ? await readNew() : undefined;
  if (given && opensKeys(given, await storedKeys(store))) {
    await execute("rollback", []);
    return { changed: false, made: false };
  }
  await readKeys(store, config);
  // The new key is on disk before anything is encrypted under it.
  const [from, to] = [await readEncryptionKey(config, false), given ?? (await readNew())];
  await upgrade(engine, execute);
  await store.write(async (batch) => {
    const keys = await rewrapKeys(database, from, to);
    await append(batch, { type: "hub.rekeyed", data: { keys } });
  });
  await readKeys(store, { ...config, encryptionKey: { file } });
  await execute("commit", []);
  return { changed: true, made: to.made === true };
}

/** Free pages and the log may hold any earlier form of a row, so the file is written anew and the log emptied. */
async function scrub({ execute }: Connection): Promise<void> {
  try {
    await execute("pragma busy_timeout = 1000", []);
    await execute("vacuum", []);
    const [{ busy }] = (await execute("pragma wal_checkpoint(truncate)", [])) as [{ busy: number }];
    if (busy) throw new Error("another process is reading it");
  } catch (error) {
    throw new Error(
      `the database is now under the new key, but its file still holds what the old key opens (${(error as Error).message}); run this command again`,
    );
  }
}

/** Puts a stopped hub's database under the key in `file`, in one transaction. With `create`, a missing file is made. */
export async function rekey(config: Config, file: string, create: boolean = false): Promise<Rekeyed> {
  const database = await connect(config.database);
  let release: (() => void) | undefined;
  try {
    if (!isPostgres(config.database)) release = await lockFile(config.database);
    const rekeyed = await change(database, config, file, create);
    if (database.engine === "sqlite") await scrub(database);
    return rekeyed;
  } finally {
    await database.close();
    release?.();
  }
}
