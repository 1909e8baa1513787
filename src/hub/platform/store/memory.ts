const MAX_VALUES = 10_000;

async function remember<T>(values: Map<string, Promise<unknown>>, key: string, reading: Promise<T>): Promise<T> {
  const value = await reading;
  if (value !== undefined) values.set(key, reading);
  return value;
}

/** What has been read from each table, until that table changes. */
export class Memory {
  readonly #tables = new Map<string, Map<string, Promise<unknown>>>();

  recall<T>(table: string, key: string, read: () => Promise<T>): Promise<T> {
    let values = this.#tables.get(table);
    if (!values || values.size >= MAX_VALUES) {
      values = new Map();
      this.#tables.set(table, values);
    }
    // If the table changes during the read, the value lands in a map that has been thrown away.
    return (values.get(key) as Promise<T> | undefined) ?? remember(values, key, read());
  }

  /** The value, only if it has been read already. */
  peek<T>(table: string, key: string): Promise<T> | undefined {
    return this.#tables.get(table)?.get(key) as Promise<T> | undefined;
  }

  forget(table: string): void {
    this.#tables.delete(table);
  }

  clear(): void {
    this.#tables.clear();
  }
}
