import { sql } from "kysely";
import type { Logger } from "pino";
import { type Backoff, backoffMs } from "../../../net/backoff.ts";
import { type Lease, living } from "../cluster/lease.ts";
import type { Job } from "../cluster/scheduler.ts";
import { Counter } from "../limits/counter.ts";
import { type Batch, databaseNow, databaseNowPlus, query, type Store, type Tables } from "../store/index.ts";
import { type Destination, dequeue, OUTBOX, updateDestination } from "./queue.ts";

/** One kind of outgoing message. It says what to send next and how, and the outbox does the rest. */
export interface Sender {
  /** Stored with each of its destinations, so it must never change. */
  name: string;
  backoff: Backoff;
  /** How long a destination may go on failing. Without it, the outbox tries until the destination is dequeued. */
  giveUpMs?: number;
  /** How many of one owner's destinations a node sends to at once, so that a silent receiver holds up nobody else's. */
  perOwner: number;
  /** The oldest message that the destination has not taken, if there is one. */
  next(destination: Destination): Promise<Message | undefined>;
  close?(): Promise<void>;
}

export interface Message {
  /** It is not to be sent yet, which is no failure. `next` is asked again after this long. */
  waitMs?: number;
  /**
   * Makes one attempt, within a deadline of its own. It fails by throwing or by giving the cause. `failures` counts the
   * attempts before it that failed in a row. Without it, the message is skipped.
   */
  send?(failures: number): Promise<string | undefined>;
  /** Stores that it was taken, so that `next` moves on. Without it, this was the destination's only message. */
  sent?(batch: Batch): Promise<unknown>;
  /** Called in the write that schedules the retry, or that gives up. */
  failed?(batch: Batch, failure: { cause: string; first: boolean; abandoned: boolean }): Promise<unknown>;
}

interface Dependencies {
  store: Store;
  node: string;
  lease: Pick<Lease, "mayTakeOver">;
  log: Logger;
  closing: AbortSignal;
}

type Row = Tables["outbox"];

/**
 * Each sender has its own, so that push receivers that hang hold up no receipt.
 * @limit Database and nodes: A node makes at most {PER_SENDER} deliveries of one kind at once, such as push
 * notifications.
 */
const PER_SENDER = 512;
const PAGE = 1_024;

/** Claims a destination, and sends its messages in order until none is left, one fails or the hub shuts down. */
async function drain({ store, node, closing }: Dependencies, sender: Sender, due: Row): Promise<void> {
  const update = updateDestination(due).returningAll();
  const claimed = update.where("node", "=", node);
  /** Fenced by the claim, which another node may have taken over. Gives the row, if the claim is still held. */
  const whileClaimed = (work: (batch: Batch, row: Row) => Promise<boolean>): Promise<Row | undefined> =>
    store.write(async (batch) => {
      const row = await batch.one(claimed.set({ node }));
      return row && (await work(batch, row)) ? row : undefined;
    });

  /** It stays if something was enqueued after `next` had looked. */
  async function finish(batch: Batch, row: Row, seen: Row): Promise<boolean> {
    if (row.version === seen.version) await dequeue(batch, row.sender, [row.subject], row.recipient);
    return row.version !== seen.version;
  }

  async function retryLater(batch: Batch, row: Row, message: Message, cause: string): Promise<boolean> {
    const since = row.failing_since ?? batch.now;
    const abandoned = batch.now - since >= (sender.giveUpMs ?? Number.POSITIVE_INFINITY);
    const due_at = abandoned ? null : databaseNowPlus(backoffMs(sender.backoff, row.failures));
    await batch.all(claimed.set({ node: null, due_at, failures: row.failures + 1, failing_since: since }));
    await message.failed?.(batch, { cause, first: row.failures === 0, abandoned });
    return false;
  }

  const unchanged = update.where("node", due.node === null ? "is" : "=", due.node);
  let held = await store.write((batch) => batch.one(unchanged.where("due_at", "<=", databaseNow).set({ node })));
  while (held && !closing.aborted) {
    const seen = held;
    const message = await sender.next(seen);
    if (message?.waitMs !== undefined) {
      const due_at = databaseNowPlus(message.waitMs);
      return void (await store.write((batch) => batch.all(claimed.set({ node: null, due_at }))));
    }
    const cause = await message?.send?.(seen.failures).catch((error: Error) => error.message);
    // The shutdown cut it short, which is no failure of the receiver's.
    if (cause !== undefined && closing.aborted) break;
    held = await whileClaimed(async (batch, row) => {
      if (message && cause !== undefined) return retryLater(batch, row, message, cause);
      if (row.failures > 0) Object.assign(row, await batch.one(claimed.set({ failures: 0, failing_since: null })));
      if (!message?.sent) return finish(batch, row, seen);
      await message.sent(batch);
      return true;
    });
  }
  // So that the next node need not wait until it may take over.
  if (held) await store.write((batch) => batch.all(claimed.set({ node: null })));
}

/** Delivers what is due, at least once. A turn waits for no delivery. */
export function outboxJob(context: Dependencies, senders: Sender[]): Job {
  const { store, node, lease, log } = context;
  const draining = new Map<string, Promise<void>>();
  const lanes = senders.map((sender) => ({ sender, owners: new Counter(), open: 0 }));

  /** The longest due first, without those that another live node has or that there is no room for. */
  function dueRows(): Promise<Row[]> {
    const free = lanes.filter(({ open }) => open < PER_SENDER);
    if (free.length === 0) return Promise.resolve([]);
    const orphaned = lease.mayTakeOver ? [sql<boolean>`node not in ${living().select("id")}`] : [];
    return store.all(
      query
        .selectFrom("outbox")
        .selectAll()
        .where("due_at", "<=", databaseNow)
        .where(({ eb, or }) => or([eb("node", "is", null), eb("node", "=", node), ...orphaned]))
        .where(({ eb, or }) =>
          or(
            free.map(({ sender, owners }) =>
              eb("sender", "=", sender.name).and("owner", "not in", ["", ...owners.reaching(sender.perOwner)]),
            ),
          ),
        )
        .orderBy("due_at")
        .limit(PAGE + draining.size),
    );
  }

  async function run(): Promise<void> {
    for (const row of await dueRows()) {
      const key = JSON.stringify([row.sender, row.subject, row.recipient]);
      const lane = lanes.find(({ sender }) => sender.name === row.sender);
      if (!lane || draining.has(key)) continue;
      if (lane.open >= PER_SENDER || lane.owners.of(row.owner) >= lane.sender.perOwner) continue;
      const count = (change: 1 | -1): void => {
        lane.open += change;
        lane.owners.add(row.owner, change);
      };
      count(1);
      const drained = drain(context, lane.sender, row)
        .finally(() => {
          count(-1);
          draining.delete(key);
        })
        .then(
          () => store.announce(OUTBOX),
          // It keeps its claim, and a later turn takes it up again.
          (err: unknown) => log.warn({ err, sender: row.sender, subject: row.subject }, "a delivery was interrupted"),
        );
      draining.set(key, drained);
    }
  }

  async function stop(): Promise<void> {
    await Promise.all(draining.values());
    await Promise.all(senders.map((sender) => sender.close?.()));
  }
  return { topic: OUTBOX, everyMs: 250, run, stop };
}
