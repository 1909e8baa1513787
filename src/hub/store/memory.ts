import type { Tables } from "./tables.ts";

const MAX_VALUES = 10_000;

/** Small tables that every request reads, and that seldom change. */
export const SELDOM_CHANGED: ReadonlySet<keyof Tables> = new Set(["principals", "cards", "policies", "revoked_logins"]);

/** What has been read from each table, until that table changes. */
export class Memory {
  readonly #tables = new Map<string, Map<string, unknown>>();

  async recall<T>(table: string, key: string, read: () => Promise<T>): Promise<T> {
    let values = this.#tables.get(table);
    if (!values || values.size >= MAX_VALUES) {
      values = new Map();
      this.#tables.set(table, values);
    }
    const known = values.get(key) as T | undefined;
    if (known !== undefined) return known;
    // If the table changes during the read, the value lands in a map that has been thrown away.
    const value = await read();
    values.set(key, value);
    return value;
  }

  forget(table: string): void {
    this.#tables.delete(table);
  }

  clear(): void {
    this.#tables.clear();
  }
}
