import type { Compilable, FromNode, OperationNode, RootOperationNode, TableNode } from "kysely";
import type { HubSpan } from "../monitoring/span.ts";
import { type DirectoryCache, type DirectoryTable, isDirectory } from "./directory-cache.ts";
import type { Transaction } from "./driver.ts";
import { Memory } from "./memory.ts";
import type { Sql } from "./sql.ts";
import type { Changer, Finder } from "./table.ts";
import { WorkingSet } from "./working-set.ts";

/** One member's view of a write transaction. It holds the journal's head, so no other write runs beside it. */
export interface Batch extends Sql, Changer {
  readonly now: number;
  /** The next journal position. The caller must store an entry there. */
  nextSeq(): number;
  /** Wakes the topic's watchers once the batch is on disk. */
  notify(topic: string): void;
  /** Tells metrics and the log of something, once the batch is on disk. */
  note(event: CommitEvent): void;
}

/** A journal entry, or a decision. */
export interface CommitEvent {
  type: string;
  seq?: number;
  actor?: string | null;
  target?: string | null;
  room?: string | null;
  delegation?: string | null;
  data?: Record<string, unknown>;
  span?: HubSpan;
}

/** A change. It runs once, under the journal's lock, so it does no network I/O. */
export type Work<T> = (batch: Batch) => Promise<T>;

/**
 * Looks up the rows that a change will need, together with those of the other members. It only saves round trips: the
 * change gets the same rows without it.
 */
export type Load = (rows: Loading) => Promise<unknown>;

export interface Loading extends Finder {
  /** What `shared` last gave, if this node still has it. It may be stale, so it only serves to choose what to load. */
  peek<T>(table: DirectoryTable, key: string): Promise<T> | undefined;
}

export interface Member {
  work: Work<unknown>;
  load?: Load;
}

export interface MemberOutcome {
  result: PromiseSettledResult<unknown>;
  topics: string[];
  changedDirectory: boolean;
  journaled: boolean;
}

export interface Outcome {
  members: MemberOutcome[];
  events: CommitEvent[];
  /** The directory's new version, if it has changed. */
  directory?: number;
}

function tableChangedBy(node: RootOperationNode): string | undefined {
  if (node.kind === "SelectQueryNode") return undefined;
  const { into, table, from } = node as { into?: OperationNode; table?: OperationNode; from?: FromNode };
  const target = into ?? table ?? from?.froms[0];
  if (target?.kind !== "TableNode") throw new Error("a batch can only select, insert, update and delete");
  return (target as TableNode).table.identifier.name;
}

/**
 * Runs a batch in its transaction: load, decide, write. `altered` gets the tables that statements have changed; the
 * schema has no view, trigger or cascade by which one could reach another.
 */
export async function runBatch(
  transaction: Transaction,
  members: Member[],
  cache: DirectoryCache | undefined,
  altered: Set<string>,
): Promise<Outcome> {
  const rows = new WorkingSet((lookup, values) => transaction.find(lookup, values, altered.has(lookup.table.name)));

  // 1. Take the lock, and load what the members will need. The first lookups travel with the lock.
  const askedAt = performance.now();
  const locking = transaction.execute(`select seq, directory from journal_head${transaction.forUpdate}`, []);
  const loading: Loading = {
    find: (lookup, values) => rows.find(lookup, values),
    peek: (table, key) => cache?.memory.peek(table, key),
  };
  const loads = transaction.isRemote ? members.map(async ({ load }) => load?.(loading)) : [];
  const [[head]] = (await Promise.all([locking, Promise.allSettled(loads)])) as [
    [{ seq: number; directory: number }],
    unknown,
  ];
  cache?.confirm(head.directory, askedAt);

  const events: CommitEvent[] = [];
  const remembered = new Memory();
  let seq = head.seq;
  let member = { savepoint: "", opened: false, topics: [] as string[], changedDirectory: false };
  let unanswered: Promise<unknown>[] = [];

  function flush(onlyKept: boolean): void {
    for (const [table, changes] of rows.take(onlyKept)) transaction.store(table, changes);
  }

  /** A statement sees all changes before it. Only a member that runs one needs a savepoint. */
  async function all<Row>(statement: Compilable<Row>): Promise<Row[]> {
    const { sql, parameters, query } = statement.compile();
    const table = tableChangedBy(query);
    if (!member.opened) {
      flush(true);
      transaction.send(`savepoint ${member.savepoint}`, []);
      member.opened = true;
    }
    flush(false);
    const answer = transaction.execute(sql, parameters) as Promise<Row[]>;
    if (table === undefined) return answer;
    altered.add(table);
    rows.forget(table);
    remembered.forget(table);
    member.changedDirectory ||= isDirectory(table);
    if ("returning" in query && query.returning) return answer;
    answer.catch(() => {});
    unanswered.push(answer);
    return [];
  }

  const batch: Batch = {
    all,
    one: async (statement) => (await all(statement))[0],
    find: (lookup, values) => rows.find(lookup, values),
    change(change) {
      transaction.check?.(change);
      rows.change(change);
    },
    shared: (table, key, read) =>
      ((isDirectory(table) && !altered.has(table) && cache?.memory) || remembered).recall(table, key, read),
    now: Date.now(),
    nextSeq: () => ++seq,
    notify: (topic) => void member.topics.push(topic),
    note: (event) => void events.push(event),
  };

  // 2. Each member decides in turn, on the rows as those before it have left them. One that fails is taken back alone.
  const outcomes: MemberOutcome[] = [];
  for (const { work } of members) {
    const before = { seq, events: events.length };
    member = { savepoint: `member_${outcomes.length}`, opened: false, topics: [], changedDirectory: false };
    try {
      const value = await work(batch);
      if (unanswered.length > 0) await Promise.all(unanswered);
      rows.keep();
      outcomes.push({
        result: { status: "fulfilled", value },
        topics: member.topics,
        changedDirectory: member.changedDirectory,
        journaled: seq !== before.seq,
      });
    } catch (thrown) {
      // On PostgreSQL, all that follows a failed statement fails too, and does not name the cause.
      const failed = (await Promise.allSettled(unanswered)).find((answer) => answer.status === "rejected");
      const reason = failed ? failed.reason : thrown;
      // If the whole transaction is lost (a full disk, a dead connection), the member's error names the cause.
      if (member.opened)
        await transaction.execute(`rollback to savepoint ${member.savepoint}`, []).catch(() => Promise.reject(reason));
      rows.undo(member.opened);
      remembered.clear();
      [seq, events.length] = [before.seq, before.events];
      outcomes.push({ result: { status: "rejected", reason }, topics: [], changedDirectory: false, journaled: false });
    }
    unanswered = [];
    if (member.opened) transaction.send(`release savepoint ${member.savepoint}`, []);
  }

  // 3. One statement for each table stores the changes. They travel with the commit.
  flush(false);
  const directory = outcomes.some(({ changedDirectory }) => changedDirectory) ? head.directory + 1 : undefined;
  if (seq !== head.seq || directory !== undefined)
    transaction.send("update journal_head set seq = ?, directory = ?", [seq, directory ?? head.directory]);
  return { members: outcomes, events, directory };
}
