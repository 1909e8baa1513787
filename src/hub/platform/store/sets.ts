import { StoreError } from "./driver.ts";
import type { Execute, Send } from "./execute.ts";
import { type Change, type Changes, keyIn, keyOf, type Lookup, NOT_NULL, type Row, type TableShape } from "./table.ts";

/** The SQL for lookups and changes: one statement for a set on PostgreSQL, and one for each row on SQLite, where a statement is a function call. */

/** Gives the rows for each of these keys. */
export type FindAll = (lookup: Lookup, keys: (readonly unknown[])[]) => Promise<Row[][]>;

export type StoreAll = (table: TableShape, changes: Changes, send: Send) => void;

function once<Key extends object, Value, Args extends unknown[]>(make: (key: Key, ...args: Args) => Value) {
  const made = new WeakMap<Key, Value>();
  return (key: Key, ...args: Args): Value => made.get(key) ?? (made.set(key, make(key, ...args)).get(key) as Value);
}

const list = (columns: readonly string[], each = (name: string): string => name, between = ", "): string =>
  columns.map((column) => each(`"${column}"`)).join(between);

/** Literal, since a partial index serves only a query that repeats its condition. */
function condition([column, value]: [string, unknown]): string {
  if (value === null || value === NOT_NULL) return ` and "${column}" is ${value ? "not " : ""}null`;
  return ` and "${column}" = '${value}'`;
}

function selectText({ table, by, where, select, first }: Lookup, value: (column: string) => string): string {
  const matching =
    list(by, (name) => `${name} = ${value(name)}`, " and ") + Object.entries(where).map(condition).join("");
  const order = first ? ` order by "${first[0]}" ${first[1]} limit 1` : "";
  return `select ${select ? list(select) : "*"} from "${table.name}" where ${matching}${order}`;
}

/** A row may leave out a column that is null, unless that can be updated. */
const columnsOf = once(({ mutable }: TableShape, row: Row) => [...new Set([...Object.keys(row), ...mutable])]);

const selectOne = once((lookup: Lookup) => selectText(lookup, () => "?"));

export const findOne = (execute: Execute, lookup: Lookup, values: readonly unknown[]): Promise<Row[]> =>
  execute(selectOne(lookup), values) as Promise<Row[]>;

const rowStatements = once((table: TableShape, row: Row) => {
  const { name, key, mutable, keepsFirst } = table;
  const [columns, matching] = [columnsOf(table, row), list(key, (column) => `${column} = ?`, " and ")];
  const values = `values (${list(columns, () => "?")})${keepsFirst ? " on conflict do nothing" : ""}`;
  return {
    delete: { sql: `delete from "${name}" where ${matching}`, columns: key },
    insert: { sql: `insert into "${name}" (${list(columns)}) ${values}`, columns },
    update: {
      sql: `update "${name}" set ${list(mutable, (column) => `${column} = ?`)} where ${matching}`,
      columns: [...mutable, ...key],
    },
  };
});

export const storeEach: StoreAll = (table, changes, send) => {
  for (const kind of ["delete", "insert", "update"] as const)
    for (const row of changes[kind]) {
      const { sql, columns } = rowStatements(table, row)[kind];
      send(
        sql,
        columns.map((column) => row[column] ?? null),
      );
    }
};

/** PostgreSQL's text holds no NUL, and its JSON no half of a surrogate pair, which `pg` sends as U+FFFD. */
function jsonOf(rows: Row[]): string {
  const json = JSON.stringify(rows);
  if (!/\\ud[89a-f]/.test(json)) return json;
  return JSON.stringify(rows, (_, value) => (typeof value === "string" ? value.toWellFormed() : value));
}

const isStorable = (value: unknown): boolean =>
  typeof value === "string"
    ? !value.includes("\0")
    : value === null || value === undefined || Number.isSafeInteger(value);

/** Refuses a row as it is changed, since PostgreSQL would refuse the whole statement, with the rows of others in it. */
export function checkStorable({ table, row }: Change): void {
  for (const column in row)
    if (!isStorable(row[column]))
      throw new StoreError(`the database cannot store this value in ${table.name}.${column}`);
}

const rowsOf = ({ name }: TableShape): string => `json_populate_recordset(null::"${name}", ?)`;

/** A lateral subquery with an offset is run for each key, by the index, whatever the statistics say of a young table. */
const selectAll = once(
  (lookup: Lookup) =>
    `select found.* from ${rowsOf(lookup.table)} as given, lateral (${selectText(lookup, (column) => `given.${column}`)} offset 0) as found`,
);

export const findTogether =
  (execute: Execute): FindAll =>
  async (lookup, keys) => {
    const given = keys
      .filter((values) => values.every(isStorable))
      .map((values) => Object.fromEntries(lookup.by.map((column, at) => [column, values[at]])));
    const found = new Map(keys.map((values) => [keyOf(values), [] as Row[]]));
    for (const row of (await execute(selectAll(lookup), [jsonOf(given)])) as Row[])
      found.get(keyIn(row, lookup.by))?.push(row);
    return keys.map((values) => found.get(keyOf(values)) as Row[]);
  };

const setStatements = once((table: TableShape, row: Row) => {
  const { name, key, mutable, keepsFirst } = table;
  const columns = list(columnsOf(table, row));
  const updating = `(${list(key)}) do update set ${list(mutable, (column) => `${column} = excluded.${column}`)}`;
  const onConflict = keepsFirst ? " on conflict do nothing" : mutable.length > 0 ? ` on conflict ${updating}` : "";
  const matching = list(key, (column) => `${column} = given.${column}`, " and ");
  return {
    put: `insert into "${name}" (${columns}) select ${columns} from ${rowsOf(table)}${onConflict}`,
    delete: `delete from "${name}" where ctid = any(array(select (select ctid from "${name}" where ${matching}) from ${rowsOf(table)} as given))`,
  };
});

export const storeTogether: StoreAll = (table, { insert, update, delete: deleted }, send) => {
  const put = insert.concat(update);
  if (deleted[0]) send(setStatements(table, deleted[0]).delete, [jsonOf(deleted)]);
  if (put[0]) send(setStatements(table, put[0]).put, [jsonOf(put)]);
};
