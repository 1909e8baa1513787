import { existsSync } from "node:fs";
import type { Statement } from "better-sqlite3";
import { LRUCache } from "lru-cache";
import { batches } from "./batches.ts";
import { forPostgres } from "./clock.ts";
import { type Driver, StoreError } from "./driver.ts";
import type { Execute, Send } from "./execute.ts";
import { isPostgres, type Store } from "./index.ts";
import { Notices } from "./notices.ts";
import { findOne, storeEach } from "./sets.ts";
import { sqlOver } from "./sql.ts";

/**
 * @limit Database and nodes: A backup or a move reads {FETCH_ROWS} rows at a time from PostgreSQL, and one at a time
 * from SQLite.
 */
const FETCH_ROWS = 128;

/** One connection for work on a whole database. It migrates nothing, and has no time limit, since a copy may be long. */
export interface Connection {
  engine: Driver["engine"];
  execute: Execute;
  /** A table's rows, never all at once. It needs a transaction, and the connection to itself. */
  rows(table: string, columns: string[]): AsyncGenerator<unknown[]>;
  /** Of any program. */
  tables(): Promise<string[]>;
  /** Rolls back what was not committed. */
  close(): Promise<void>;
}

export const quoted = (names: string[]): string => names.map((name) => `"${name}"`).join(", ");
const namesIn = (rows: unknown[]): string[] => (rows as { name: string }[]).map(({ name }) => name);

function fail(error: unknown): never {
  throw StoreError.from(error);
}

async function toSqlite(file: string): Promise<Connection> {
  if (file !== ":memory:" && !existsSync(file)) throw new StoreError(`there is no database at ${file}`);
  const { default: Database } = await import("better-sqlite3");
  const connection = await (async () => new Database(file, { fileMustExist: true }))().catch(fail);
  // A statement holds memory that the garbage collector does not count.
  const statements = new LRUCache<string, Statement>({ max: 64, memoMethod: (sql) => connection.prepare(sql) });
  const execute: Execute = async (sql, parameters) => {
    try {
      // A pragma does its work as it is prepared.
      const statement = sql.startsWith("pragma") ? connection.prepare(sql) : statements.memo(sql);
      if (statement.reader) return statement.all(parameters);
      statement.run(parameters);
      return [];
    } catch (error) {
      return fail(error);
    }
  };
  return {
    engine: "sqlite",
    execute,
    async *rows(table, columns) {
      try {
        yield* connection
          .prepare<[], unknown[]>(`select ${quoted(columns)} from "${table}"`)
          .raw()
          .iterate();
      } catch (error) {
        fail(error);
      }
    },
    tables: async () => namesIn(await execute("select name from sqlite_schema where type = 'table'", [])),
    close: async () => void connection.close(),
  };
}

/** A connected client, which reads 64-bit integers as numbers. */
export async function postgresClient(url: string): Promise<import("pg").Client> {
  const { connectClient } = await import("./postgres-client.ts");
  return connectClient(url).catch(fail);
}

async function toPostgres(url: string): Promise<Connection> {
  const client = await postgresClient(url);
  const execute: Execute = (sql, parameters) =>
    client.query(forPostgres(sql), [...parameters]).then(({ rows }) => rows, fail);
  return {
    engine: "postgres",
    execute,
    async *rows(table, columns) {
      await execute(`declare reading no scroll cursor for select ${quoted(columns)} from "${table}"`, []);
      for (let more = true; more; ) {
        const { rows } = await client.query({ text: `fetch ${FETCH_ROWS} from reading`, rowMode: "array" }).catch(fail);
        yield* rows;
        more = rows.length === FETCH_ROWS;
      }
      await execute("close reading", []);
    },
    tables: async () =>
      namesIn(await execute("select tablename as name from pg_tables where schemaname = current_schema()", [])),
    close: () => client.end().catch(() => {}),
  };
}

export const connect = (database: string): Promise<Connection> =>
  isPostgres(database) ? toPostgres(database) : toSqlite(database);

/** From here on the connection sees one moment, and cannot write. No writer waits for it. */
export async function beginSnapshot({ engine, execute }: Connection): Promise<void> {
  const statements =
    engine === "postgres"
      ? ["begin isolation level repeatable read read only"]
      : ["pragma query_only = on", "begin", "select count(*) from sqlite_schema"];
  for (const statement of statements) await execute(statement, []);
}

/** The hub's own queries and batches, inside the connection's open transaction: nothing is on disk until that commits. */
export function storeWithin({ engine, execute }: Connection): Store {
  const driver: Driver = {
    engine,
    read: execute,
    find: (lookup, values) => findOne(execute, lookup, values),
    async transaction(work) {
      await execute("savepoint batch", []);
      let sent: Promise<unknown> = Promise.resolve();
      const inTurn: Execute = (sql, parameters) => {
        const answer = sent.then(() => execute(sql, parameters));
        sent = Promise.all([sent, answer.catch(() => {})]);
        sent.catch(() => {});
        return answer;
      };
      const send: Send = (sql, parameters) => {
        sent = sent.then(() => execute(sql, parameters));
        sent.catch(() => {});
      };
      try {
        const result = await work({
          execute: inTurn,
          send,
          forUpdate: engine === "postgres" ? " for update" : "",
          isRemote: false,
          find: (lookup, values) => findOne(inTurn, lookup, values),
          store: (table, changes) => storeEach(table, changes, send),
        });
        await sent;
        await execute("release savepoint batch", []);
        return result;
      } catch (error) {
        await execute("rollback to savepoint batch", []).catch(() => {});
        throw error;
      }
    },
    close: async () => {},
  };
  const { drain, ...writing } = batches(driver, undefined, () => {});
  const notices = new Notices();
  return { ...sqlOver(execute), ...writing, watch: notices.watch.bind(notices), announce: () => {}, close: drain };
}
