import type { Logger } from "pino";
import type { Transfer } from "../../../net/body.ts";
import { Problem } from "../problem.ts";
import type { Store } from "../store/index.ts";
import { Buckets } from "./buckets.ts";
import { type Allowance, ByteBudget } from "./bytes.ts";
import { Counter } from "./counter.ts";
import { Guesses } from "./guesses.ts";
import { keyOf, nameOf, type RateLimitKey } from "./key.ts";
import { Overload } from "./overload.ts";
import { RefusalThrottle } from "./refusals.ts";
import type { LoadLimits, RateLimits } from "./settings.ts";

/** All the shares of one agent or peer get this many times what one does. */
const SHARES = 4;
/** A tenth of the writes at which a node, by default, sheds. */
const MAX_STOPPING = 1_000;

/** @limit Gateway: While others wait for `limits.bytesInFlight`, a large request, answer or download must move {PACE_BYTES} in each {PACE_MS}. */
const PACE_BYTES = 2 * 1024 * 1024;
const PACE_MS = 2_000;
/** @limit Gateway: A large gRPC message from the hub gets the time that this pace allows it, but at most {MAX_OPAQUE_MS}. */
const MAX_OPAQUE_MS = 10_000;

/** A request that was let in. */
export interface Permit {
  /**
   * Counts it as an open stream from now on.
   * @throws Problem if its key has too many.
   */
  stream(): void;
  leave(): void;
}

/** One node's bounds on load. They are in memory, so each node counts for itself. */
export class Limits {
  readonly overload: Overload;
  readonly bytes: ByteBudget;
  readonly guesses: Guesses;
  readonly refusals: RefusalThrottle;
  readonly #settings: LoadLimits;
  readonly #overrides = new Map<string, RateLimits>();
  readonly #rates = new Buckets();
  /** Apart, so that strangers with many addresses cannot push a principal's bucket out. */
  readonly #addresses = new Buckets();
  readonly #requests = new Counter();
  readonly #stopping = new Counter();
  readonly #streams = new Counter();
  readonly #tasks = new Counter();

  constructor(settings: LoadLimits, store: Store, log: Logger) {
    this.overload = new Overload(store, settings.overload);
    this.bytes = new ByteBudget(settings.bytesInFlight, settings.bytesPerCaller);
    this.guesses = new Guesses(settings.guesses);
    this.refusals = new RefusalThrottle(store, log, (limitKey) => this.#limitsOf(limitKey));
    this.#settings = settings;
    for (const kind of ["principal", "peer"] as const)
      for (const [id, given] of Object.entries(settings[`${kind}s`])) {
        const { rate, burst, concurrency, streams } = settings;
        this.#overrides.set(keyOf({ kind, id }), {
          rate: given.rate ?? rate,
          burst: given.burst ?? burst,
          concurrency: given.concurrency ?? concurrency,
          streams: given.streams ?? streams,
        });
      }
  }

  /** Counts a request until it leaves, or gives its refusal. */
  admit(limitKey: RateLimitKey): Permit | Problem {
    const whole = keyOf(limitKey);
    const limits = this.#limitsOf(limitKey);
    const shared = limitKey.apart === undefined && limitKey.for !== undefined && limitKey.for !== limitKey.id;
    const own = shared ? `${whole} for ${limitKey.for}` : limitKey.apart ? `${whole} ${limitKey.apart}` : whole;
    const all = shared ? `${whole} for *` : undefined;
    const isFull = (counter: Counter, most: number): boolean =>
      counter.of(own) >= most || (all !== undefined && counter.of(all) >= SHARES * most);
    const count = (counter: Counter | undefined, change: 1 | -1): void => {
      counter?.add(own, change);
      if (all !== undefined) counter?.add(all, change);
    };

    if (isFull(this.#requests, limits.concurrency))
      return this.#refuse(
        limitKey,
        "too_many_requests",
        `has too many requests under way; the limit is ${limits.concurrency}`,
      );
    const buckets = limitKey.kind === "address" ? this.#addresses : this.#rates;
    const wait =
      buckets.take(own, limits.rate, limits.burst) ||
      (all !== undefined && buckets.take(all, SHARES * limits.rate, SHARES * limits.burst));
    if (wait)
      return this.#refuse(limitKey, "rate_limited", `is over its limit of ${limits.rate} requests a second`, wait);

    let countedIn: Counter | undefined = this.#requests;
    count(countedIn, 1);
    return {
      stream: () => {
        if (countedIn !== this.#requests) return;
        if (isFull(this.#streams, limits.streams))
          throw this.#refuse(limitKey, "too_many_streams", `has too many open streams; the limit is ${limits.streams}`);
        count(countedIn, -1);
        countedIn = this.#streams;
        count(countedIn, 1);
      },
      leave() {
        count(countedIn, -1);
        countedIn = undefined;
      },
    };
  }

  /**
   * Runs a request that ends authority. Those have no rate, but one principal's may not fill the store's queue. It
   * counts until its work is done, whether or not its sender has stayed.
   */
  async stopping<T>(id: string, work: () => Promise<T>): Promise<T> {
    const limitKey = { kind: "principal", id } as const;
    const most = Math.min(this.#limitsOf(limitKey).concurrency, MAX_STOPPING);
    if (this.#stopping.of(id) >= most)
      throw this.#refuse(limitKey, "too_many_requests", `has too many endings under way; the limit is ${most}`);
    this.#stopping.add(id, 1);
    try {
      return await work();
    } finally {
      this.#stopping.add(id, -1);
    }
  }

  /**
   * Counts a failed authentication. Good credentials are never counted against an address, which others may share.
   * @throws Problem if the address has had too many.
   */
  countFailure(address: string): void {
    const { rate, burst } = this.#settings.failures;
    const wait = this.#addresses.take(address, rate, burst);
    const limitKey = { kind: "address", id: address } as const;
    if (wait) throw this.#refuse(limitKey, "too_many_failures", "has failed to authenticate too often", wait);
  }

  /**
   * Waits until a caller's large body may be in memory.
   * @throws Problem if its turn does not come in time.
   */
  async admitBytes(allowance: Allowance, limitKey: RateLimitKey, bytes: number, signal: AbortSignal): Promise<void> {
    const over = new AbortController();
    const timer = setTimeout(() => {
      over.abort(this.#refuse(limitKey, "too_many_bytes", "must wait: too many large bodies are under way", 5));
    }, this.#settings.bytesWait);
    await allowance.take(bytes, AbortSignal.any([signal, over.signal])).finally(() => clearTimeout(timer));
  }

  /** Takes the room back from a caller whose large body trickles, in either direction, while others wait. */
  watchPace(limitKey: RateLimitKey, transfer: Transfer, refuse: (problem: Problem) => void): void {
    this.#whenTooSlow(keyOf(limitKey), transfer, () =>
      refuse(this.#refuse(limitKey, "too_slow", "moved a large body too slowly while others were waiting", 5)),
    );
  }

  /** The same for what passes between the hub and an agent, under this key of the budget. */
  watchAgentsPace(key: string, transfer: Transfer): void {
    this.#whenTooSlow(key, transfer, () =>
      transfer.refuse(new Error("the agent moved a large body too slowly while others were waiting")),
    );
  }

  /** A slow link alone is no fault: somebody else must be waiting. */
  #whenTooSlow(key: string, transfer: Transfer, refuse: () => void): void {
    const checkAfter = (ms: number): void => {
      const before = transfer.bytes;
      const check = (): void => {
        if (transfer.isOver) return;
        if (!this.bytes.isShort || transfer.bytes - before >= PACE_BYTES) return void checkAfter(PACE_MS);
        // Or its next body would take the room at once.
        this.bytes.sendBack(key);
        refuse();
      };
      // What arrived while the event loop was busy is read first.
      setTimeout(() => setImmediate(check), ms).unref();
    };
    checkAfter(Math.min(Math.ceil((transfer.opaqueBytes || 1) / PACE_BYTES) * PACE_MS, MAX_OPAQUE_MS));
  }

  /** The refusal for a new task, if its agent or its owner has too many in flight. */
  noRoomForTask(agent: string, owner: string, limitKey: RateLimitKey): Problem | undefined {
    const { tasksPerAgent, tasksPerOwner, principals } = this.#settings;
    if (this.#tasks.of(`${agent} ${owner}`) >= tasksPerOwner)
      return this.#refuse(limitKey, "too_many_tasks", `has ${tasksPerOwner} tasks in flight at this agent`);
    if (this.#tasks.of(agent) >= (principals[agent]?.tasks ?? tasksPerAgent))
      return this.#refuse({ kind: "principal", id: agent }, "agent_busy", "has all the tasks in flight that it may");
    return undefined;
  }

  /** Counts a task as in flight, until what this returns is called. */
  holdTask(agent: string, owner: string): () => void {
    this.#countTask(agent, owner, 1);
    return () => this.#countTask(agent, owner, -1);
  }

  #countTask(agent: string, owner: string, change: 1 | -1): void {
    this.#tasks.add(agent, change);
    this.#tasks.add(`${agent} ${owner}`, change);
  }

  #refuse(limitKey: RateLimitKey, rule: string, what: string, retryAfter: number = 1): Problem {
    const reason = `${nameOf(limitKey)} ${what}`;
    this.refusals.recordLimited(limitKey, rule, reason);
    return new Problem("rate_limited", rule, reason, retryAfter);
  }

  #limitsOf(limitKey: RateLimitKey): RateLimits {
    return this.#overrides.get(keyOf(limitKey)) ?? this.#settings;
  }
}
