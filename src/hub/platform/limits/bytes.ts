import { whenAborted } from "../../../net/abort.ts";

interface Waiting {
  key: string;
  bytes: number;
  admit(): void;
}

/** Bounds the bytes of large bodies in memory, for each key and in all. What does not fit waits its turn. */
export class ByteBudget {
  readonly #total: number;
  readonly #share: number;
  readonly #held = new Map<string, number>();
  readonly #waiting = new Set<Waiting>();
  #used = 0;
  #isShort = false;

  constructor(total: number, share: number) {
    this.#total = total;
    this.#share = Math.min(share, total);
  }

  /** Whether a body waits for others' bytes, and not only for those of its own key. */
  get isShort(): boolean {
    return this.#isShort;
  }

  /** Puts a key's waiting bodies behind all others. */
  sendBack(key: string): void {
    for (const waiting of [...this.#waiting])
      if (waiting.key === key && this.#waiting.delete(waiting)) this.#waiting.add(waiting);
    this.#admit();
  }

  /**
   * Waits for room, and gives what frees it. A body that is larger than a share takes the whole share.
   * @throws the signal's reason, if that aborts first.
   */
  reserve(key: string, size: number, signal: AbortSignal): Promise<() => void> {
    const bytes = Math.min(size, this.#share);
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const forget = whenAborted(signal, () => {
        this.#waiting.delete(waiting);
        reject(signal.reason);
        this.#admit();
      });
      let isHeld = true;
      const free = (): void => {
        if (!isHeld) return;
        isHeld = false;
        this.#count(key, -bytes);
        this.#admit();
      };
      const admit = (): void => {
        forget();
        resolve(free);
      };
      const waiting = { key, bytes, admit };
      this.#waiting.add(waiting);
      this.#admit();
    });
  }

  /** In order of arrival, so that small bodies cannot starve a large one. A key that has its share holds up only itself. */
  #admit(): void {
    const full = new Set<string>();
    this.#isShort = false;
    for (const waiting of this.#waiting) {
      const { key, bytes } = waiting;
      if ((this.#held.get(key) ?? 0) + bytes > this.#share) full.add(key);
      if (full.has(key)) continue;
      this.#isShort = this.#used + bytes > this.#total;
      if (this.#isShort) return;
      this.#waiting.delete(waiting);
      this.#count(key, bytes);
      waiting.admit();
    }
  }

  #count(key: string, change: number): void {
    const held = (this.#held.get(key) ?? 0) + change;
    if (held > 0) this.#held.set(key, held);
    else this.#held.delete(key);
    this.#used += change;
  }
}

/** One request's or one relay's place in the budget. It holds one reservation at most, so it never waits while it holds. */
export class Allowance {
  readonly #budget: ByteBudget;
  readonly key: string;
  #free: (() => void) | undefined;

  constructor(budget: ByteBudget, key: string) {
    this.#budget = budget;
    this.key = key;
  }

  get isHeld(): boolean {
    return this.#free !== undefined;
  }

  async take(bytes: number, signal: AbortSignal): Promise<void> {
    if (this.#free) return;
    const free = await this.#budget.reserve(this.key, bytes, signal);
    if (this.isHeld) free();
    else this.#free = free;
  }

  free(): void {
    this.#free?.();
    this.#free = undefined;
  }
}
