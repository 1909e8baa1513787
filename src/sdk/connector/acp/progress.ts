import type { Mask } from "./connection.ts";

/**
 * @limit Coding agents: Progress is reported once in {PROGRESS_LIMITS.quickMs} and, after {PROGRESS_LIMITS.quick}
 * reports, once in {PROGRESS_LIMITS.slowMs}. A report has the latest {PROGRESS_LIMITS.lines} updates, each cut to
 * {PROGRESS_LIMITS.length} characters.
 */
const PROGRESS_LIMITS = { quickMs: 1_000, quick: 300, slowMs: 30_000, lines: 12, length: 1_000 } as const;

function shortened(text: string): string {
  if (text.length <= PROGRESS_LIMITS.length) return text;
  return `${text.slice(0, PROGRESS_LIMITS.length).replace(/\p{Surrogate}$/u, "")}…`;
}

/** Gathers a session's updates into few reports. */
export class Progress {
  readonly #report: (text: string) => void;
  readonly #mask: Mask;
  readonly #lines = new Map<unknown, string>();
  /** Of the message that is being written, what has not been reported. */
  #words = "";
  #leftOut = 0;
  #reports = 0;
  #holds = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(report: (text: string) => void, mask: Mask) {
    this.#report = report;
    this.#mask = mask;
  }

  /** A later line with the same key replaces one that has not been reported. */
  line(key: string, text: string): void {
    this.#takeWords();
    this.#add(key, text);
    this.#schedule();
  }

  words(chunk: string): void {
    this.#words += chunk;
    this.#schedule();
  }

  /** A task that waits for approval shows no progress, so what comes meanwhile is kept for afterwards. */
  async heldDuring<T>(waiting: () => Promise<T>): Promise<T> {
    this.#flush();
    this.#holds++;
    try {
      return await waiting();
    } finally {
      this.#holds--;
      this.#schedule();
    }
  }

  /** The last words are not repeated, since the answer has them. */
  close(): void {
    this.#words = "";
    this.#flush();
    this.#holds = Infinity;
  }

  #add(key: unknown, text: string): void {
    this.#lines.set(key, shortened(this.#mask.text(text)));
    if (this.#lines.size <= PROGRESS_LIMITS.lines) return;
    this.#lines.delete(this.#lines.keys().next().value);
    this.#leftOut++;
  }

  /** A secret may come in several chunks, so what could be the start of one stays behind. */
  #takeWords(): void {
    const cut = this.#words.length - this.#mask.unfinished(this.#words);
    const ready = this.#words.slice(0, cut).trim();
    this.#words = this.#words.slice(cut);
    if (ready) this.#add(Symbol(), ready);
  }

  #schedule(): void {
    const { quick, quickMs, slowMs } = PROGRESS_LIMITS;
    const pause = this.#reports === 0 ? 0 : this.#reports < quick ? quickMs : slowMs;
    this.#timer ??= setTimeout(() => this.#flush(), pause).unref();
  }

  #flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#holds > 0) return;
    this.#takeWords();
    if (this.#lines.size === 0) return;
    const earlier = this.#leftOut > 0 ? [`(earlier updates left out: ${this.#leftOut})`] : [];
    this.#report([...earlier, ...this.#lines.values()].join("\n"));
    this.#lines.clear();
    this.#leftOut = 0;
    this.#reports++;
  }
}
