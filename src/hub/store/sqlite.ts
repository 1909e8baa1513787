import { closeSync, mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import Database from "better-sqlite3";
import { LRUCache } from "lru-cache";
import { type Driver, StoreError } from "./driver.ts";
import type { Execute } from "./sql.ts";

function executeOn(connection: Database.Database): Execute {
  const statements = new LRUCache<string, Database.Statement>({
    max: 500,
    memoMethod: (sql) => connection.prepare(sql),
  });
  return async (sql, parameters) => {
    try {
      const statement = statements.memo(sql);
      if (statement.reader) return statement.all(parameters);
      statement.run(parameters);
      return [];
    } catch (error) {
      throw StoreError.from(error);
    }
  };
}

export function openSqlite(file: string): Driver {
  let writer: Database.Database;
  let reader: Database.Database;
  try {
    mkdirSync(dirname(file), { recursive: true });
    // The file holds signing keys. SQLite gives its side files the same mode.
    closeSync(openSync(file, "a", 0o600));
    writer = new Database(file);
    writer.pragma("journal_mode = WAL");
    writer.pragma("synchronous = FULL");
    // A second connection, so that a read in the middle of a batch cannot see what may yet be rolled back.
    reader = new Database(file, { readonly: true });
  } catch (error) {
    throw new StoreError(`cannot open the database ${file}: ${(error as Error).message}`);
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
    },
  };
}
