import type { Execute } from "./execute.ts";
import { Memory } from "./memory.ts";

/** Small tables that every request reads, and that seldom change. A batch that changes one raises the directory's version. */
const DIRECTORY = [
  "principals",
  "cards",
  "policies",
  "revoked_logins",
  "api_keys",
  "tool_definitions",
  "revocations",
  "stops",
] as const;

export type DirectoryTable = (typeof DIRECTORY)[number];

export const isDirectory = (table: string): boolean => DIRECTORY.includes(table as DirectoryTable);

/**
 * Outside a batch, a node trusts its cache for this long after it asked for the version. A change to the directory is
 * acknowledged only this long after its commit, so a request that follows it sees it at every node.
 * @limit Database and nodes: On PostgreSQL, a change to a principal, a card, a key or the policies is acknowledged
 * {READ_LEASE_MS} after it is stored, when every node's cache has expired.
 */
export const READ_LEASE_MS = 25;

/** What this node has read of the directory. A batch checks the version under the lock, so it never decides on stale rows. */
export class DirectoryCache {
  readonly memory: Memory = new Memory();
  /** Other nodes may change the directory. One hub owns a SQLite file. */
  readonly isShared: boolean;
  readonly #read: Execute;
  #version: number | undefined;
  #trustedUntil = 0;
  #settledAt = 0;
  #check: { until: number; done: Promise<void> } | undefined;

  constructor(read: Execute, isShared: boolean) {
    this.#read = read;
    this.isShared = isShared;
  }

  /** How much longer another node may trust what it read before the latest change that this node knows of. */
  get unsettledMs(): number {
    return this.isShared ? Math.max(0, this.#settledAt - performance.now()) : 0;
  }

  /** The database gave this version, for a query that was sent at `askedAt`. */
  confirm(version: number, askedAt: number): void {
    if (version !== this.#version) {
      this.memory.clear();
      this.#settledAt = performance.now() + READ_LEASE_MS;
    }
    this.#version = version;
    this.#trustedUntil = Math.max(this.#trustedUntil, askedAt + READ_LEASE_MS);
  }

  /** This node's own batch has changed these tables, or may have. If it committed, the version is now `version`. */
  changed(tables: Iterable<string>, version?: number): void {
    for (const table of tables) this.memory.forget(table);
    if (version === undefined) return;
    this.#settledAt = performance.now() + READ_LEASE_MS;
    if (this.#version === version - 1) this.#version = version;
  }

  /** For a read outside a batch. */
  recall<T>(table: string, key: string, read: () => Promise<T>): Promise<T> {
    const now = this.isShared ? performance.now() : -1;
    if (now < this.#trustedUntil) return this.memory.recall(table, key, read);
    if (!this.#check || this.#check.until <= now) {
      const asking = this.#read("select directory from journal_head", []) as Promise<[{ directory: number }]>;
      this.#check = { until: now + READ_LEASE_MS, done: asking.then(([head]) => this.confirm(head.directory, now)) };
    }
    return this.#check.done.then(() => this.memory.recall(table, key, read));
  }
}
