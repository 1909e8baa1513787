import { type Batch, databaseNow, databaseNowPlus, query, type Sql, type Store } from "../store/index.ts";

/**
 * Each running hub is a node with a lease. What a node was doing is taken over once its lease has run out, by the
 * database's clock.
 */

export const LEASE_MS = 6_000;
/** Announced when a node leaves, or hands a task to another. */
export const ORPHANS = "orphans";

export class Lease {
  /** Why the last renewal failed, if it did. */
  fault: string | undefined;
  /** Goes up each time that the lease is taken anew, having run out. */
  term = 0;
  readonly #store: Store;
  readonly #node: string;
  readonly #alone: boolean;
  /** When the last renewal began, by this node's two clocks, and the end that the database gave the lease. */
  #last: { wall: number; monotonic: number; until: number } | undefined;
  #unbrokenSince = 0;

  /** With `alone`, no other node can be running, so no lease is waited for. */
  constructor(store: Store, node: string, alone: boolean) {
    this.#store = store;
    this.#node = node;
    this.#alone = alone;
  }

  /** The wall clock may be set back, and the monotonic one stands still while the machine is suspended. */
  get #age(): number {
    const last = this.#last;
    return last ? Math.max(Date.now() - last.wall, performance.now() - last.monotonic) : Number.POSITIVE_INFINITY;
  }

  /** By this node's own reckoning, which errs on the early side. */
  get isHeld(): boolean {
    return this.#age < LEASE_MS;
  }

  /** Whether no other node can have taken anything from this one since that term. */
  isHeldSince(term: number): boolean {
    return this.#alone || (this.isHeld && term === this.term);
  }

  /** Two renewals are overdue, and whatever holds up this node's may hold up the others'. */
  get #isLate(): boolean {
    return this.#age > LEASE_MS / 2;
  }

  /** After an outage of the database every lease has run out, and the others must be given time to renew theirs. */
  get mayTakeOver(): boolean {
    return this.#alone || (!this.#isLate && performance.now() - this.#unbrokenSince >= LEASE_MS / 2);
  }

  /** Since when this node has been up and able to write, as a time of day. */
  get heldSince(): number {
    return Date.now() - (this.#isLate ? 0 : performance.now() - this.#unbrokenSince);
  }

  async renew(): Promise<void> {
    const first = this.#last === undefined;
    try {
      const renewal = await this.#store.writeFirst(async (batch) => {
        const [wall, monotonic] = [Date.now(), performance.now()];
        const lease = { lease_until: databaseNowPlus(LEASE_MS) };
        const others = query.deleteFrom("nodes");
        await batch.all(first && this.#alone ? others : others.where("lease_until", "<", databaseNow));
        const stored = await batch.one(
          query
            .insertInto("nodes")
            .values({ id: this.#node, ...lease })
            .onConflict((conflict) => conflict.column("id").doUpdateSet(lease))
            .returning("lease_until"),
        );
        return { wall, monotonic, until: stored?.lease_until as number };
      });
      // The database's clock may have been set forward, which ages every lease as an outage does.
      const age = Math.max(this.#age, renewal.until - (this.#last?.until ?? 0));
      if (age > LEASE_MS / 2) this.#unbrokenSince = performance.now();
      if (age >= LEASE_MS) this.term++;
      [this.#last, this.fault] = [renewal, undefined];
    } catch (error) {
      this.fault = (error as Error).message;
      throw error;
    }
  }

  leave(): Promise<unknown> {
    return this.#store.write((batch) => {
      batch.notify(ORPHANS);
      return batch.all(query.deleteFrom("nodes").where("id", "=", this.#node));
    });
  }
}

export const living = () => query.selectFrom("nodes").where("lease_until", ">=", databaseNow);

/** A node whose own lease has run out judges no other's: the database's clock may just have been set forward. */
export const ownLease = (node: string) => living().select("id").where("id", "=", node);

export async function liveNodes(sql: Sql): Promise<string[]> {
  return (await sql.all(living().select("id"))).map(({ id }) => id);
}

/** For a database that no node has run on, so that what the old ones were doing is taken over at once. */
export async function forgetNodes(batch: Batch): Promise<void> {
  await batch.all(query.deleteFrom("nodes"));
}
