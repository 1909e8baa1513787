import { type Amount, type Amounts, amountsIn, budgetFrom } from "../../../authority/budget.ts";
import {
  type Batch,
  type Finder,
  type Loading,
  query,
  type Sql,
  type Store,
  type Tables,
  table,
} from "../../platform/store/index.ts";
import type { Principal } from "../directory/principal.ts";
import { findPrincipal } from "../directory/principals.ts";
import { type CountedIn, type Counter, NOTHING, principalsOf, type Spender, unreadCounters } from "./holders.ts";
import { counted, type Movement, sum } from "./rules.ts";

/** Counters are read and changed under the journal's lock, in the transaction of the decision, so no two charges race. */

const rows = table("budget_counters", { key: ["id"], mutable: ["limits", "spent", "reported"] });
const byId = rows.by(["id"]);

/** What a counter's row says. The limits of any but a delegation's counter come from the directory. */
interface Stored extends Pick<Counter, "limits" | "spent" | "reported"> {
  row: Row;
}

export interface StoredCounter extends Counter {
  stored?: Stored;
}

/** Each charge of a batch reads what the one before it wrote, so a row keeps its parsed form under this key. */
const PARSED = Symbol("parsed");

type Row = Tables["budget_counters"] & { [PARSED]?: Stored };

const amountsOf = (json: string | null): Amounts => (json === null ? NOTHING : amountsIn(JSON.parse(json)));
const jsonOf = (amounts: Amounts): string | null => (amounts.size === 0 ? null : JSON.stringify(budgetFrom(amounts)));

function withRow(unread: Counter, row: Row | undefined): StoredCounter {
  if (!row) return unread;
  const stored = row[PARSED] ?? {
    limits: amountsOf(row.limits),
    spent: amountsOf(row.spent),
    reported: amountsOf(row.reported),
    row,
  };
  const { id, kind, holder, name, per, endsAt } = unread;
  const limits = kind === "delegation" ? stored.limits : unread.limits;
  return { id, kind, holder, name, per, endsAt, limits, spent: stored.spent, reported: stored.reported, stored };
}

export const readCounter = (finder: Finder, unread: Counter): Promise<StoredCounter> =>
  byId(finder, unread.id).then(([row]) => withRow(unread, row));

export async function unreadCountersOf(sql: Sql, spender: Spender, at: number): Promise<Counter[]> {
  const principals: (Principal | undefined)[] = [];
  for (const id of principalsOf(spender)) principals.push(await findPrincipal(sql, id));
  return unreadCounters(spender, principals, at);
}

/** All that a charge under this delegation counts against. Work with no budget has none, and costs no query. */
export async function countersOf(sql: Sql, spender: Spender, at: number): Promise<StoredCounter[]> {
  const unread = await unreadCountersOf(sql, spender, at);
  return unread.length === 0 ? unread : Promise.all(unread.map((counter) => readCounter(sql, counter)));
}

/** What `countersOf` looks up, so that a batch loads it for all of its members at once. */
export async function loadCounters(loading: Loading, spender: Spender): Promise<unknown> {
  const principals: (Principal | undefined)[] = [];
  for (const id of principalsOf(spender)) principals.push(await loading.peek<Principal>("principals", id));
  return Promise.all(unreadCounters(spender, principals, Date.now()).map(({ id }) => byId(loading, id)));
}

/** Only what has changed is written out anew. */
export function storeCounter(batch: Batch, counter: StoredCounter): void {
  const { id, kind, spent, reported, endsAt, stored } = counter;
  const limits = kind === "delegation" ? counter.limits : NOTHING;
  const row: Row = {
    id,
    limits: limits === stored?.limits ? stored.row.limits : jsonOf(limits),
    spent: jsonOf(spent),
    reported: reported === stored?.reported ? stored.row.reported : jsonOf(reported),
    ends_at: endsAt,
    [PARSED]: undefined,
  };
  row[PARSED] = { limits, spent, reported, row };
  rows[stored ? "update" : "insert"](batch, row);
}

/** The counters must have been read in this batch, and not changed since. */
export function count(batch: Batch, counters: readonly StoredCounter[], amounts: Amounts, how: Movement): CountedIn {
  const countedIn: CountedIn = [];
  for (const counter of counted(counters, amounts, how) as StoredCounter[]) {
    storeCounter(batch, counter);
    const units = [...amounts.keys()].filter((unit) => counter.spent.get(unit) !== counter.stored?.spent.get(unit));
    countedIn.push([counter.id, units]);
  }
  return countedIn;
}

export const loadCounted = (finder: Finder, countedIn: CountedIn): Promise<(readonly Row[])[]> =>
  Promise.all(countedIn.map(([id]) => byId(finder, id)));

/** Gives back these amounts of a charge. The counter of a period that ended long ago is gone, and gets nothing. */
export async function refund(batch: Batch, countedIn: CountedIn, amounts: Amounts): Promise<void> {
  const found = await loadCounted(batch, countedIn);
  for (const [nth, [, units]] of countedIn.entries()) {
    const row = found[nth]?.[0];
    if (!row) continue;
    const back = units.map((unit): [string, Amount] => [unit, -(amounts.get(unit) ?? 0n)]);
    const refunded: Row = { ...row, spent: jsonOf(sum(amountsOf(row.spent), back)), [PARSED]: undefined };
    rows.update(batch, refunded);
  }
}

/** A report with an id is kept as a counter of its own, which no charge draws on. */
const reportId = (delegation: string, report: string): string => `report ${delegation} ${report}`;

export async function earlierReport(finder: Finder, delegation: string, report: string): Promise<Amounts | undefined> {
  const [row] = await byId(finder, reportId(delegation, report));
  return row && amountsOf(row.reported);
}

export function rememberReport(batch: Batch, delegation: string, report: string, usage: Amounts, until: number): void {
  const id = reportId(delegation, report);
  rows.insert(batch, { id, limits: null, spent: null, reported: jsonOf(usage), ends_at: until });
}

/** Kept for a day, since a node whose clock is behind still charges to a period that has ended. */
const KEPT_MS = 86_400_000;

export async function sweepCounters(store: Store): Promise<void> {
  for (const name of ["budget_counters", "budget_retries"] as const) {
    const over = query
      .selectFrom(name)
      .select("id")
      .where("ends_at", "<", Date.now() - KEPT_MS)
      .limit(2_000);
    if (await store.one(over)) await store.write((batch) => batch.all(query.deleteFrom(name).where("id", "in", over)));
  }
}
