import type { StreamedTurn } from "../../../a2a/remote.ts";
import type { TurnEvent } from "../../../a2a/turn.ts";

/** @limit Gateway: At a cancel, the agent's stream is left open for {LINGER_MS}, so that the cancel arrives first. */
const LINGER_MS = 2_000;

/**
 * A turn that `signal` ends. If it `lingers` then, the reading stops at once but the connection is closed later: some
 * agents, such as Mastra's, take a hang-up for an abort, and would end the task for that reason instead of the cancel.
 * It must be closed. It is no generator, since every open stream has one, and a suspended generator is large.
 */
export class Lingering implements AsyncIterableIterator<TurnEvent> {
  readonly #turn: StreamedTurn;
  readonly #signal: AbortSignal;
  readonly #lingers: () => boolean;
  #isLeftOpen = false;
  #stopReading: ((reason: unknown) => void) | undefined;

  constructor(turn: StreamedTurn, signal: AbortSignal, lingers: () => boolean) {
    this.#turn = turn;
    this.#signal = signal;
    this.#lingers = lingers;
    signal.addEventListener("abort", this);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<TurnEvent>> {
    return new Promise((resolve, reject) => {
      this.#signal.throwIfAborted();
      this.#stopReading = reject;
      this.#turn.events.next().then(resolve, reject);
    });
  }

  /** The signal has aborted. */
  handleEvent(): void {
    this.#isLeftOpen = this.#lingers();
    if (this.#isLeftOpen) this.#stopReading?.(this.#signal.reason);
    else this.#turn.hangUp(this.#signal.reason);
  }

  async close(): Promise<void> {
    this.#signal.removeEventListener("abort", this);
    if (!this.#isLeftOpen) return this.#turn.close();
    setTimeout(() => this.#turn.close().catch(() => {}), LINGER_MS).unref();
  }
}
