import {
  type Change,
  type Changes,
  type Finder,
  keyIn,
  keyOf,
  type Lookup,
  NOT_NULL,
  type Row,
  type TableShape,
} from "./table.ts";

interface Found {
  /** What the database gave for each key. */
  stored: Map<unknown, Promise<readonly Row[]>>;
  /** The changed rows under each key, for the first `indexed` changes. */
  changed: Map<unknown, Set<unknown>>;
  indexed: number;
}

class TableRows {
  /** Each changed row as it is now, by its primary key. Null was deleted. */
  readonly now = new Map<unknown, Row | null | undefined>();
  readonly changes: Row[] = [];
  readonly lookups = new Map<Lookup, Found>();
}

function matches({ by, where }: Lookup, key: unknown, row: Row): boolean {
  for (const column in where)
    if (where[column] === NOT_NULL ? row[column] === null : row[column] !== where[column]) return false;
  return keyIn(row, by) === key;
}

function withChanges(
  lookup: Lookup,
  key: unknown,
  stored: readonly Row[],
  changed: Set<unknown>,
  { now }: TableRows,
): Row[] {
  const { table, first } = lookup;
  if (first) {
    const [column, order] = first;
    let [best] = stored;
    for (const id of changed) {
      const row = now.get(id);
      const isAhead = row && (!best || (row[column] as number) < (best[column] as number) === (order === "asc"));
      if (isAhead && matches(lookup, key, row)) best = row;
    }
    return best ? [best] : [];
  }
  const rows = new Map(stored.map((row) => [keyIn(row, table.key), row]));
  for (const id of changed) {
    const row = now.get(id);
    if (row === undefined || (table.keepsFirst && rows.has(id))) continue;
    if (row && matches(lookup, key, row)) rows.set(id, row);
    else rows.delete(id);
  }
  return [...rows.values()];
}

/** The rows that a batch has loaded, with its own changes laid over them. Members decide on these, with no I/O. */
export class WorkingSet implements Finder {
  readonly #load: Finder["find"];
  readonly #tables = new Map<string, TableRows>();
  #unsent: Change[] = [];
  /** How many of the unsent changes are those of earlier members. */
  #kept = 0;
  #undo: [rows: TableRows, id: unknown, before: Row | null | undefined][] = [];

  constructor(load: Finder["find"]) {
    this.#load = load;
  }

  #rowsOf({ name }: TableShape): TableRows {
    return this.#tables.get(name) ?? (this.#tables.set(name, new TableRows()).get(name) as TableRows);
  }

  find(lookup: Lookup, values: readonly unknown[]): Promise<readonly Row[]> {
    const [rows, key] = [this.#rowsOf(lookup.table), keyOf(values)];
    let found = rows.lookups.get(lookup);
    if (!found) {
      found = { stored: new Map(), changed: new Map(), indexed: 0 };
      rows.lookups.set(lookup, found);
    }
    for (; found.indexed < rows.changes.length; found.indexed++) {
      const row = rows.changes[found.indexed] as Row;
      const under = keyIn(row, lookup.by);
      found.changed.set(under, (found.changed.get(under) ?? new Set()).add(keyIn(row, lookup.table.key)));
    }
    let stored = found.stored.get(key);
    if (!stored) {
      stored = this.#load(lookup, values);
      found.stored.set(key, stored);
    }
    const changed = found.changed.get(key);
    return changed ? stored.then((before) => withChanges(lookup, key, before, changed, rows)) : stored;
  }

  change(change: Change): void {
    const { kind, table, row } = change;
    this.#unsent.push(change);
    if (!table.isLookedUp) return;
    const [rows, id] = [this.#rowsOf(table), keyIn(row, table.key)];
    const before = rows.now.get(id);
    if (table.keepsFirst && before) return;
    this.#undo.push([rows, id, before]);
    rows.now.set(id, kind === "delete" ? null : row);
    rows.changes.push(row);
  }

  /** The changes so far stand, whatever becomes of the next member. */
  keep(): void {
    this.#kept = this.#unsent.length;
    this.#undo = [];
  }

  /** Takes back the changes since `keep`. With `rolledBack`, the database has too, so what it gave since is void. */
  undo(rolledBack: boolean): void {
    for (const [rows, id, before] of this.#undo.reverse()) rows.now.set(id, before);
    this.#undo = [];
    this.#unsent.length = this.#kept;
    if (rolledBack) for (const { lookups } of this.#tables.values()) lookups.clear();
  }

  /** A statement has changed this table, after its unsent changes were taken. */
  forget(table: string): void {
    this.#tables.delete(table);
  }

  /** Takes the unsent changes, or only those that stand already, as one set for each table. */
  take(onlyKept: boolean): Map<TableShape, Changes> {
    const taken = this.#unsent.splice(0, onlyKept ? this.#kept : this.#unsent.length);
    this.#kept = 0;
    const byTable = new Map<TableShape, Change[]>();
    for (const change of taken) byTable.get(change.table)?.push(change) ?? byTable.set(change.table, [change]);
    return new Map([...byTable].map(([table, changes]) => [table, netOf(table, changes)]));
  }
}

/** What one table's changes come to. Deletions are stored first. */
function netOf(table: TableShape, changes: Change[]): Changes {
  const net: Changes = { insert: [], update: [], delete: [] };
  if (changes.every(({ kind }) => kind === "insert")) return { ...net, insert: changes.map(({ row }) => row) };
  const last = new Map<unknown, Change>();
  for (const change of changes) {
    const id = keyIn(change.row, table.key);
    const isNew = last.get(id)?.kind === "insert";
    if (change.kind !== "delete") last.set(id, isNew ? { ...change, kind: "insert" } : change);
    else {
      last.delete(id);
      if (!isNew) net.delete.push(change.row);
    }
  }
  for (const { kind, row } of last.values()) net[kind].push(row);
  return net;
}
