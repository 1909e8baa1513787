import { enqueue } from "../monitoring/span.ts";
import { queueWrite } from "./around.ts";
import { type Batches, batches, type Commit } from "./batches.ts";
import { DirectoryCache, isDirectory } from "./directory-cache.ts";
import { type Driver, isPostgres } from "./driver.ts";
import { migrate } from "./migrations.ts";
import { Notices } from "./notices.ts";
import { type Sql, sqlOver } from "./sql.ts";

export type { Batch, CommitEvent, Loading } from "./batch.ts";
export type { Commit } from "./batches.ts";
export { databaseNow, databaseNowPlus } from "./clock.ts";
export { DiskFull, isPostgres, StoreError } from "./driver.ts";
export { prepared, query, type Sql } from "./sql.ts";
export { type Finder, NOT_NULL, table } from "./table.ts";
export type { Tables } from "./tables.ts";

/** Reads see what is committed. Every change goes through `write`. */
export interface Store extends Sql, Omit<Batches, "drain"> {
  watch: Notices["watch"];
  /** Wakes this node's watchers of a topic, with no change stored. */
  announce(topic: string): void;
  close(): Promise<void>;
}

interface Opening {
  /** Refuses a SQLite file that a hub holds, and holds it. */
  exclusive?: boolean;
  /** Shares change notices with the other nodes. */
  listening?: boolean;
  onCommit?(commit: Commit): void;
}

/** Opens a SQLite file or a PostgreSQL URL, and brings it up to the current format. */
export async function openStore(database: string, { exclusive, listening, onCommit }: Opening = {}): Promise<Store> {
  const driver: Driver = isPostgres(database)
    ? (await import("./postgres.ts")).openPostgres(database)
    : await (await import("./sqlite.ts")).openSqlite(database, exclusive);
  try {
    await migrate(driver);
  } catch (error) {
    await driver.close();
    throw error;
  }
  const cache = new DirectoryCache(driver.read, driver.engine === "postgres");
  const notices = new Notices();
  const channel = listening ? driver.channel?.(notices) : undefined;
  const { write, drain, ...writing } = batches(
    driver,
    cache,
    (topics) => {
      notices.announce(topics);
      channel?.send(topics);
    },
    onCommit,
  );
  return {
    ...sqlOver(driver.read),
    find: driver.find,
    shared: (table, key, read) => (isDirectory(table) ? cache.recall(table, key, read) : read()),
    write: (work, load) => queueWrite((whole) => enqueue((traced) => write(traced, load), whole), work),
    ...writing,
    watch: notices.watch.bind(notices),
    announce: (topic) => notices.announce([topic]),
    async close() {
      await drain();
      await channel?.close();
      await driver.close();
    },
  };
}
export { dryRun } from "./dry-run.ts";
