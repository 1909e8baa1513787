import { createHash } from "node:crypto";

/** Seeded choices. Each `stream` of a seed is its own, so one worker's timing does not change another's choices. */
export class Random {
  readonly #name: string;
  #drawn = 0;

  constructor(seed: number, stream: string) {
    this.#name = `${seed} ${stream}`;
  }

  /** A whole number from `least` to `most`. */
  between(least: number, most: number): number {
    const drawn = createHash("sha256")
      .update(`${this.#name} ${this.#drawn++}`)
      .digest()
      .readUInt32BE();
    return least + (drawn % (most - least + 1));
  }

  oneIn(times: number): boolean {
    return this.between(1, times) === 1;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)] as T;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.map(() => left.splice(this.between(0, left.length - 1), 1)[0] as T);
  }
}
