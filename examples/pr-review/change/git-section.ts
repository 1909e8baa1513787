import type { DiffLines } from "./diff-lines.ts";
import { nameInTree, splitGitPaths, unquote } from "./diff-path.ts";
import type { FileDiff } from "./file-diff.ts";
import { readHunks } from "./hunk.ts";

const EXTENDED_HEADER =
  /^((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity index|index) (.+)$/s;

/** How the id of an empty file begins, under SHA-1 and SHA-256. */
const EMPTY_BLOB = /^(e69d|473a)/;

/** Reads one `diff --git` section, as git-diff(1) describes it under "Generating patch text". */
export function readGitSection(lines: DiffLines): FileDiff {
  const line = lines.number;
  const pair = lines.take().slice("diff --git ".length);
  const paths = splitGitPaths(pair.trimEnd());
  const headers = readExtendedHeaders(lines);
  const filename = headers.get("rename to") ?? headers.get("copy to") ?? (paths && nameInTree(...paths));
  if (!filename) throw lines.refusal("the diff --git header does not name a file", line);
  const [, oldSha, newSha] = /^(\w+)\.\.(\w+)/.exec(headers.get("index") ?? "") ?? [];
  const from = headers.get("rename from") ?? headers.get("copy from");
  const section = { line, filename, status: statusOf(headers), from, oldSha, newSha };

  if (/^(Binary files |GIT binary patch)/.test(lines.peek())) {
    lines.take();
    return { ...section, hunks: undefined };
  }
  const labelled = lines.peek().startsWith("--- ") && lines.peek(1).startsWith("+++ ");
  if (labelled) {
    if (/^--- \/dev\/null\b/.test(lines.take())) section.status = "added";
    if (/^\+\+\+ \/dev\/null\b/.test(lines.take())) section.status = "removed";
  }
  const hunks = readHunks(lines);
  const contentChanged = section.status !== "removed" && newSha && !EMPTY_BLOB.test(newSha);
  if (hunks.length === 0 && (labelled || contentChanged || headers.size === 0)) {
    throw lines.refusal(`the diff of ${filename} is truncated: no hunk follows its header`, line);
  }
  return { ...section, hunks };
}

function readExtendedHeaders(lines: DiffLines): Map<string, string> {
  const headers = new Map<string, string>();
  for (;;) {
    const [, key, value] = EXTENDED_HEADER.exec(lines.peek()) ?? [];
    if (!key || !value) return headers;
    headers.set(key, unquote(value.trimEnd()));
    lines.take();
  }
}

function statusOf(headers: Map<string, string>): FileDiff["status"] {
  if (headers.has("new file mode")) return "added";
  if (headers.has("deleted file mode")) return "removed";
  if (headers.has("rename to")) return "renamed";
  return headers.has("copy to") ? "copied" : "modified";
}
