import { structuredPatch } from "diff";
import { Numeral } from "./exact-json.ts";
import { visible } from "./visible.ts";

/** How the console and the CLI show a diff to someone who is to approve it. */

/** @limit Console: An old and a new text that differ in more than {MAX_EDITS} lines are shown whole, one after the other. */
const MAX_EDITS = 1_000;

export const isDiff = (text: string): boolean =>
  text.startsWith("diff --git ") || (/^--- .*\r?\n\+\+\+ .*\r?\n@@ -\d/m.test(text) && !text.includes("```"));

export interface DiffLine {
  kind: "header" | "added" | "removed" | "context";
  text: string;
}

const linesOf = (text: string): string[] => (text === "" ? [] : text.replace(/\n$/, "").split("\n"));

/** Every line, with what cannot be seen spelled out. That includes a carriage return, which may be the whole change. */
export function diffLines(diff: string): DiffLine[] {
  // Within a hunk, "--- a" is the removal of "-- a", so the hunk's lines are counted.
  let [oldLeft, newLeft] = [0, 0];
  function kindOf(line: string): DiffLine["kind"] {
    const hunk = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/.exec(line);
    if (hunk) [oldLeft, newLeft] = [Number(hunk[1] ?? 1), Number(hunk[2] ?? 1)];
    if (hunk || line.startsWith("\\")) return "header";
    if (oldLeft <= 0 && newLeft <= 0 && /^(diff |index |--- |\+\+\+ )/.test(line)) return "header";
    if (!line.startsWith("+")) oldLeft--;
    if (!line.startsWith("-")) newLeft--;
    return line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "context";
  }
  return linesOf(diff).map((line) => ({ kind: kindOf(line), text: visible(line) }));
}

function marked(sign: string, text: string): string[] {
  const lines = linesOf(text).map((line) => sign + line);
  return text === "" || text.endsWith("\n") ? lines : [...lines, "\\ No newline at end of file"];
}

/** The unified diff between two texts. With no old text, the file is new. */
export function diffOf(path: string, oldText: string | null | undefined, newText: string): string {
  const before = oldText ?? "";
  const whole = () => ({
    oldStart: 1,
    oldLines: linesOf(before).length,
    newStart: 1,
    newLines: linesOf(newText).length,
    lines: [...marked("-", before), ...marked("+", newText)],
  });
  const patch = structuredPatch("", "", before, newText, "", "", { context: 3, maxEditLength: MAX_EDITS });
  const range = (start: number, count: number): string => `${count === 0 ? start - 1 : start},${count}`;
  const hunks = (patch?.hunks ?? [whole()]).flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${range(oldStart, oldLines)} +${range(newStart, newLines)} @@`,
    ...lines,
  ]);
  const name = /[\n\t"]/.test(path) ? JSON.stringify(path) : path;
  return `${[`--- ${oldText == null ? "/dev/null" : name}`, `+++ ${name}`, ...hunks].join("\n")}\n`;
}

export interface Passage {
  label: string;
  kind: "diff" | "text";
  text: string;
}

/**
 * Takes out of a JSON value what is unreadable as JSON: diffs, the Agent Client Protocol's `oldText` and `newText`, and
 * text of several lines. `rest` is all else, with a passage's label in its place.
 */
export function liftPassages(value: unknown): { rest: unknown; passages: Passage[] } {
  const passages: Passage[] = [];
  function lift(kind: Passage["kind"], text: string): string {
    const label = `${kind} ${passages.length + 1}`;
    passages.push({ label, kind, text });
    return `(${label}, below)`;
  }
  function walk(item: unknown): unknown {
    if (typeof item === "string") return item.trim().includes("\n") ? lift(isDiff(item) ? "diff" : "text", item) : item;
    if (Array.isArray(item)) return item.map(walk);
    if (typeof item !== "object" || item === null || item instanceof Numeral) return item;
    const { type, path, oldText, newText } = item as Record<string, unknown>;
    const isEdit =
      type === "diff" &&
      typeof path === "string" &&
      typeof newText === "string" &&
      (oldText == null || typeof oldText === "string") &&
      oldText !== newText;
    const edit = isEdit && lift("diff", diffOf(path, oldText, newText));
    return Object.fromEntries(
      Object.entries(item).map(([key, field]) => [
        key,
        edit && field !== null && (key === "oldText" || key === "newText") ? edit : walk(field),
      ]),
    );
  }
  return { rest: walk(value), passages };
}
