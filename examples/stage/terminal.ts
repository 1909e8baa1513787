import { styleText } from "node:util";

export type Style = Parameters<typeof styleText>[0];

/** Plain text, or text with a style. */
type Span = string | [Style, string];

/** Controls (escapes among them), line separators, and invisible characters such as those that reorder text. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

const DETAIL = " ".repeat(6);

/** Writes what a terminal would act on as JSON escapes, so that JSON keeps its meaning. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (found) =>
    found
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );
}

export function counted(count: number, one: string, many: string = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}

/** Standard output: either the story or one line of JSON. All text passes through `printable`. */
export class Terminal {
  readonly #json: boolean;
  readonly #colour = process.stdout.isTTY && process.stdout.hasColors();

  constructor(json: boolean) {
    this.#json = json;
  }

  /** Whether the story is left out. */
  get isSilent(): boolean {
    return this.#json;
  }

  line(...spans: Span[]): void {
    if (!this.#json) process.stdout.write(`${spans.map((span) => this.#paint(span)).join("")}\n`);
  }

  heading(text: string): void {
    this.line();
    this.line(["bold", text]);
  }

  step(number: number, who: string, text: string): void {
    this.line(["bold", String(number).padStart(3)], "  ", ["cyan", who.padEnd(28)], text);
  }

  /** A line that belongs to the step above it. */
  detail(...spans: Span[]): void {
    this.line(DETAIL, ...spans);
  }

  /** Leaves the cursor after the text, for an answer. */
  prompt(text: string): void {
    process.stdout.write(`${DETAIL}${this.#paint(["bold", text])} `);
  }

  result(value: object): void {
    if (this.#json) process.stdout.write(`${printable(JSON.stringify(value))}\n`);
  }

  #paint(span: Span): string {
    if (typeof span === "string") return printable(span);
    return this.#colour ? styleText(span[0], printable(span[1])) : printable(span[1]);
  }
}
