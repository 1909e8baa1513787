import { ChangeError } from "./change.ts";

/** A position in the lines of a diff. */
export class DiffLines {
  readonly #lines: string[];
  #index = 0;

  constructor(text: string) {
    this.#lines = text.split(text.includes("\n") ? "\n" : "\r");
    if (this.#lines.at(-1) === "") this.#lines.pop();
  }

  get done(): boolean {
    return this.#index >= this.#lines.length;
  }

  get number(): number {
    return this.#index + 1;
  }

  /** A line without its carriage return; empty past the end. */
  peek(ahead = 0): string {
    return (this.#lines[this.#index + ahead] ?? "").replace(/\r+$/, "");
  }

  take(): string {
    return this.takeRaw().replace(/\r+$/, "");
  }

  takeRaw(): string {
    return this.#lines[this.#index++] ?? "";
  }

  refusal(cause: string, line = this.number): ChangeError {
    return new ChangeError(`line ${line}: ${cause}`);
  }
}
