import { closeSync, existsSync, mkdirSync, openSync, rmSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { liveNodes } from "../../platform/cluster/lease.ts";
import { type Connection, connect, storeWithin } from "../../platform/store/connection.ts";
import { layoutOf } from "../../platform/store/dump.ts";
import { isPostgres } from "../../platform/store/index.ts";
import { FORMAT, lockFormat } from "../../platform/store/migrations.ts";

export const BEGIN: Record<Connection["engine"], string[]> = {
  sqlite: ["pragma synchronous = full", "pragma secure_delete = on", "begin immediate"],
  postgres: [
    "begin isolation level read committed",
    "select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off'",
  ],
};

/** Keeps hubs off a SQLite file, and gives what releases it. */
export async function lockFile(file: string): Promise<() => void> {
  const { lockDatabase } = await import("../../platform/store/sqlite-lock.ts");
  try {
    return lockDatabase(file);
  } catch (error) {
    if ((error as Error).name !== "StoreError") throw error;
    throw new Error(`the database ${file} is in use; stop the hub first`);
  }
}

async function refuseUnlessEmpty(target: Connection): Promise<void> {
  const [present, layout] = [await target.tables(), await layoutOf(FORMAT)];
  // A PostgreSQL schema may be shared with another program.
  const taken = present.filter((name) => target.engine === "sqlite" || layout.some(({ table }) => table === name));
  if (taken.length === 0) return;
  const live = target.engine === "postgres" && taken.includes("nodes") ? await liveNodes(storeWithin(target)) : [];
  if (live.length > 0) throw new Error(`the database is in use by ${live.length} running node(s); name a new one`);
  throw new Error("the database is not empty, and is never overwritten; name a new one in the config");
}

async function inTransaction<T>(database: string, work: (target: Connection) => Promise<T>): Promise<T> {
  const target = await connect(database);
  try {
    for (const statement of BEGIN[target.engine]) await target.execute(statement, []);
    // A node that starts meanwhile waits here, and then finds all or nothing.
    await lockFormat(target.engine, target.execute);
    await refuseUnlessEmpty(target);
    const result = await work(target);
    // After a failed statement, PostgreSQL answers a commit by rolling back, with no error. It refuses a select.
    await target.execute("select 1", []);
    await target.execute("commit", []);
    return result;
  } finally {
    await target.close();
  }
}

/** Runs `work` on an empty database that no hub is using, in one transaction. After a failure it is still empty. */
export async function fillEmpty<T>(database: string, work: (target: Connection) => Promise<T>): Promise<T> {
  if (isPostgres(database)) return inTransaction(database, work);
  const sizeOf = (file: string): number => statSync(file, { throwIfNoEntry: false })?.size ?? 0;
  // SQLite would delete that log, and with it the latest changes to a database that was moved aside.
  if (sizeOf(database) === 0 && sizeOf(`${database}-wal`) > 0)
    throw new Error(`${database}-wal belongs to the database that was here; stop its hub, and move the two together`);
  const isNew = !existsSync(database);
  if (isNew) {
    mkdirSync(dirname(database), { recursive: true });
    closeSync(openSync(database, "wx", 0o600));
  }
  const release = await lockFile(database);
  try {
    return await inTransaction(database, work);
  } finally {
    if (isNew && sizeOf(database) === 0) rmSync(database, { force: true });
    release();
  }
}
