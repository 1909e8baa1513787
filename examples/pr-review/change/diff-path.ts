const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;
const QUOTED_PAIR = new RegExp(`^(${QUOTED}) (.+)$|^([^"]+) (${QUOTED})$`);
const ESCAPES: Record<string, string> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

export const NO_FILE = "/dev/null";

/** Undoes C-style quoting, in which octal escapes are the bytes of UTF-8. */
export function unquote(path: string): string {
  if (!/^".*"$/s.test(path)) return path;
  return path.slice(1, -1).replace(/(?:\\[0-7]{3})+|\\(.)/g, (run: string, letter?: string) => {
    if (letter) return ESCAPES[letter] ?? letter;
    const octals = run.split("\\").slice(1);
    return Buffer.from(octals.map((octal) => Number.parseInt(octal, 8))).toString();
  });
}

/** The path on a `---` or `+++` line, and the timestamp or revision after it. */
export function readLabel(line: string): { path: string; stamp: string } {
  const label = line.slice(4);
  // The separator is a tab, unless a terminal or an editor has expanded it.
  const end = label.search(/\t|(?<! ) +(\d{4}-\d\d-\d\d \d\d:|\((revision \d+|working copy|nonexistent)\)$)/);
  if (end < 0) return { path: unquote(label.trimEnd()), stamp: "" };
  return { path: unquote(label.slice(0, end)), stamp: label.slice(end).trim() };
}

/** The two paths after `diff --git`. Git leaves spaces unquoted, so the split is where both agree. */
export function splitGitPaths(pair: string): [string, string] | undefined {
  const quoted = QUOTED_PAIR.exec(pair);
  if (quoted) return [unquote(quoted[1] ?? quoted[3] ?? ""), unquote(quoted[2] ?? quoted[4] ?? "")];
  // Each path is compared from its first slash on. The slashes are looked for once, however many spaces there are.
  const first = pair.indexOf("/");
  let next = first;
  for (const { index } of pair.matchAll(/ /g)) {
    if (next >= 0 && next < index) next = pair.indexOf("/", index);
    const before = pair.slice(first < index ? first + 1 : 0, index);
    if (before === pair.slice((next < 0 ? index : next) + 1)) return [pair.slice(0, index), pair.slice(index + 1)];
  }
  const split = pair.lastIndexOf(" b/");
  return split < 0 ? undefined : [pair.slice(0, split), pair.slice(split + 1)];
}

/** A file's name without the two trees' own folders, such as `a/` and `b/` or `old/` and `new/`. */
export function nameInTree(before: string, after: string): string {
  if (before === NO_FILE) return after.replace(/^b\//, "");
  if (after === NO_FILE) return before.replace(/^a\//, "");
  const [left, right] = [before.split("/"), after.split("/")];
  let shared = 0;
  while (shared < right.length && left.at(-1 - shared) === right.at(-1 - shared)) shared++;
  if (shared > 0) return right.slice(-shared).join("/").replace(/^\.\//, "");
  return before.startsWith("a/") ? after.replace(/^b\//, "") : after;
}
