import type { DiffLines } from "./diff-lines.ts";
import { NO_FILE, nameInTree, readLabel, unquote } from "./diff-path.ts";
import type { FileDiff } from "./file-diff.ts";
import { readHunks } from "./hunk.ts";

/** `diff -N` dates a missing file at the epoch, in local time; svn says so in words. */
const ABSENT = /^(1970-01-01|1969-12-31|\(nonexistent\)|\(revision 0\))/;

/** Reads a section that begins with `---` and `+++`, as diff(1) and svn write it. */
export function readPlainSection(lines: DiffLines): FileDiff {
  const line = lines.number;
  const before = readLabel(lines.take());
  const after = readLabel(lines.take());
  const filename = nameInTree(before.path, after.path);
  const hunks = readHunks(lines);
  if (hunks.length === 0 && !lines.peek(1).startsWith("Property changes on: ")) {
    throw lines.refusal(`the diff of ${filename} is truncated: no hunk follows its header`, line);
  }
  const missing = (side: typeof before, sign: string): boolean =>
    side.path === NO_FILE ||
    (ABSENT.test(side.stamp) && hunks.every(({ rows }) => rows.every((row) => row.sign === sign)));
  if (missing(before, "+")) return { line, filename, status: "added", hunks };
  return { line, filename, status: missing(after, "-") ? "removed" : "modified", hunks };
}

/** A file that diff(1) or svn names on the current line without showing its content. */
export function unshownFileAt(lines: DiffLines): FileDiff | undefined {
  const unshown = { line: lines.number, hunks: undefined };
  // The lookaheads check a line's end once, and not at each place where the line could be split.
  const [, before, after] = /^Binary files (?=.+ differ$)(.+) and (.+) differ$/.exec(lines.peek()) ?? [];
  if (before && after) {
    return { ...unshown, filename: nameInTree(unquote(before), unquote(after)), status: "modified" };
  }
  // Without -N, diff does not say whether such a file came or went.
  const [, folder, name] = /^Only in (?=.+$)(.+?)\/?: (.+)$/.exec(lines.peek()) ?? [];
  if (folder && name) return { ...unshown, filename: `${folder}/${name}`, status: "changed" };
  if (lines.peek().startsWith("Index: ") && lines.peek(2).startsWith("Cannot display: ")) {
    return { ...unshown, filename: lines.peek().slice("Index: ".length), status: "modified" };
  }
  return undefined;
}
