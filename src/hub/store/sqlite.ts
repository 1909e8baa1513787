import { closeSync, mkdirSync, openSync, statSync } from "node:fs";
import { dirname } from "node:path";
import Database from "better-sqlite3";
import { LRUCache } from "lru-cache";
import { type Driver, StoreError } from "./driver.ts";
import type { Execute } from "./sql.ts";
import { lockDatabase } from "./sqlite-lock.ts";

/** After an install that skipped scripts, or under another version of Node. */
const NO_ADDON = /Could not locate the bindings file|NODE_MODULE_VERSION/;
const BUILD_IT = "SQLite's addon is not built for this Node; run `npm rebuild better-sqlite3`";

type Run = (parameters: readonly unknown[]) => unknown[];

function runnerFor(statement: Database.Statement): Run {
  if (!statement.reader) {
    return (parameters) => {
      statement.run(parameters);
      return [];
    };
  }
  // The addon takes several times as long to build a row's object as JavaScript does.
  const columns = statement
    .raw()
    .columns()
    .map(({ name }) => name);
  const blank = Object.fromEntries(columns.map((name) => [name, null]));
  return (parameters) =>
    (statement.all(parameters) as unknown[][]).map((values) => {
      const row: Record<string, unknown> = { ...blank };
      for (let index = 0; index < values.length; index++) row[columns[index] as string] = values[index];
      return row;
    });
}

function executeOn(connection: Database.Database): Execute {
  const runners = new LRUCache<string, Run>({ max: 500 });
  return async (sql, parameters) => {
    try {
      let run = runners.get(sql);
      if (!run) {
        run = runnerFor(connection.prepare(sql));
        runners.set(sql, run);
      }
      return run(parameters);
    } catch (error) {
      throw StoreError.from(error);
    }
  };
}

/** Of two processes that do this to a new file at once, SQLite may fail one without waiting, to avoid a deadlock. */
function turnOnLog(connection: Database.Database, tries: number = 3): void {
  try {
    connection.pragma("journal_mode = WAL");
  } catch (error) {
    if (tries === 0 || (error as { code?: string }).code !== "SQLITE_BUSY") throw error;
    // This does wait, until the other is done.
    connection.exec("begin immediate; rollback");
    turnOnLog(connection, tries - 1);
  }
}

export function openSqlite(file: string, exclusive: boolean = false): Driver {
  let unlock: (() => void) | undefined;
  let writer: Database.Database;
  let reader: Database.Database;
  try {
    mkdirSync(dirname(file), { recursive: true });
    // The file holds signing keys. SQLite gives its side files the same mode.
    // Closing any descriptor of a file drops the process's locks on it, so one that exists is left to SQLite.
    if (!statSync(file, { throwIfNoEntry: false })?.isFile()) closeSync(openSync(file, "a", 0o600));
    if (exclusive) unlock = lockDatabase(file);
    writer = new Database(file);
    turnOnLog(writer);
    writer.pragma("synchronous = FULL");
    // Every batch rewrites the same few pages, so a longer log means fewer of them to copy.
    writer.pragma("wal_autocheckpoint = 4000");
    // An update leaves copies in free space, where no later erasure could find them.
    writer.pragma("secure_delete = ON");
    // A second connection, so that a read in the middle of a batch cannot see what may yet be rolled back.
    reader = new Database(file, { readonly: true });
  } catch (error) {
    unlock?.();
    const { message } = error as Error;
    throw new StoreError(`cannot open the database ${file}: ${NO_ADDON.test(message) ? BUILD_IT : message}`);
  }
  const write = executeOn(writer);
  return {
    engine: "sqlite",
    read: executeOn(reader),
    async transaction(work) {
      await write("begin immediate", []);
      try {
        const result = await work(write);
        await write("commit", []);
        return result;
      } finally {
        if (writer.inTransaction) await write("rollback", []);
      }
    },
    async close() {
      reader.close();
      writer.close();
      unlock?.();
    },
  };
}
