import type { Notices } from "./notices.ts";
import type { Execute } from "./sql.ts";

export function isPostgres(database: string): boolean {
  return /^postgres(ql)?:\/\//.test(database);
}

/** Carries change notices to and from the other nodes. */
export interface Channel {
  send(topics: Iterable<string>): void;
  close(): Promise<void>;
}

/** What the store needs of a database. */
export interface Driver {
  engine: "sqlite" | "postgres";
  /** Sees only what is committed. */
  read: Execute;
  /** Commits, durably, unless `work` throws. The store runs one at a time. */
  transaction<T>(work: (execute: Execute) => Promise<T>): Promise<T>;
  /** Where there can be other nodes. */
  channel?(notices: Notices): Channel;
  close(): Promise<void>;
}

/** The database failed or is out of reach. The message names the cause and holds no stored value. */
export class StoreError extends Error {
  override name = "StoreError";

  static from(cause: unknown): StoreError {
    const { message, code } = cause as { message?: string; code?: string };
    if (code === "SQLITE_FULL" || code === "53100") return new DiskFull(`the database's disk is full: ${message}`);
    // SQLite's word for a quota, a limit on a file's size, and a disk that says it is full only when it is synced.
    if (code === "SQLITE_IOERR_WRITE" || code === "SQLITE_IOERR_FSYNC" || code === "SQLITE_IOERR_SHMSIZE")
      return new DiskFull(`the database's disk is full, over a quota or failing: ${message}`);
    return new StoreError(`the database failed: ${message || code}`);
  }
}

export class DiskFull extends StoreError {}
