import type { Step } from "../../authority/steps.ts";

/** These happen within a `delegate`, so a replay of one that has finished does not come to them. */
const isInner = ({ kind }: Pick<Step, "kind">): boolean => kind === "child" || kind === "passed";

export const nameOf = ({ kind, name }: Pick<Step, "kind" | "name">): string => `${kind} "${name}"`;

/**
 * Follows a skill through what earlier attempts recorded. Results come back in the order in which they first came, so
 * parallel branches interleave as they did. Nothing new may happen until the skill has come to every recorded step.
 */
export class Replay {
  readonly done: Promise<void>;
  isDone = false;
  #onDone!: () => void;
  /** The steps that the skill has yet to come to. */
  readonly #ahead: Map<string, Step>;
  /** The keys of the results that are yet to be given, the earliest first. */
  readonly #results: string[];
  readonly #asking = new Map<string, () => void>();
  readonly #stall: NodeJS.Timeout | undefined;
  #tick: NodeJS.Immediate | undefined;

  constructor(recorded: Step[], stallMs: number, onStall: () => void) {
    const outer = recorded.filter((step) => !isInner(step));
    this.#ahead = new Map(outer.map((step) => [step.key, step]));
    this.#results = outer.filter(({ outcome }) => outcome !== undefined).map(({ key }) => key);
    this.done = new Promise((resolve) => {
      this.#onDone = resolve;
    });
    if (outer.length === 0) this.stop();
    else this.#stall = setTimeout(onStall, stallMs).unref();
  }

  /** The earliest recorded step that the skill has not come to. */
  get missed(): Step | undefined {
    return this.#ahead.values().next().value;
  }

  /** The skill has come to a recorded step. Resolves when its result is due or, if it has none, when it may go on. */
  reach({ key, outcome }: Step): Promise<void> {
    this.#ahead.delete(key);
    this.#stall?.refresh();
    this.#advance();
    return outcome === undefined ? this.done : new Promise((resolve) => this.#asking.set(key, resolve));
  }

  stop(): void {
    this.isDone = true;
    clearTimeout(this.#stall);
    this.#onDone();
    for (const give of this.#asking.values()) give();
  }

  /** One result in each turn of the event loop, so that a branch has acted on its own before the next gets one. */
  #advance(): void {
    this.#tick ??= setImmediate(() => {
      this.#tick = undefined;
      const give = this.#asking.get(this.#results[0] as string);
      if (give) {
        this.#asking.delete(this.#results.shift() as string);
        give();
      }
      if (this.#results.length === 0 && this.#ahead.size === 0) this.stop();
      else if (give) this.#advance();
    });
  }
}
