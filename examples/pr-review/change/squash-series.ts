import { ChangeError } from "./change.ts";
import { composeHunks } from "./compose-hunks.ts";
import type { FileDiff } from "./file-diff.ts";

/** One entry a file, with the line numbers of its last state, however many patches touch it. */
export function squashSeries(sections: FileDiff[]): FileDiff[] {
  const files = new Map<string, FileDiff>();
  for (const section of sections) {
    const source = section.status === "renamed" ? (section.from ?? "") : section.filename;
    const earlier = files.get(source);
    const file = earlier ? squash(earlier, section) : section;
    if (file?.filename !== source) files.delete(source);
    if (file) files.set(file.filename, file);
  }
  return [...files.values()];
}

function squash(earlier: FileDiff, later: FileDiff): FileDiff | undefined {
  const isNew = earlier.status === "added" || earlier.status === "copied";
  if (isNew && later.status === "removed") return undefined;

  const shown = earlier.hunks && later.hunks;
  const hunks = shown && composeHunks(earlier.hunks ?? [], shown);
  if ((shown && !hunks) || !sameBlob(earlier.newSha, later.oldSha)) {
    throw new ChangeError(
      `line ${later.line}: this patch of ${later.filename} does not follow from the one at line ` +
        `${earlier.line}; give a series oldest first, or one diff of the whole range`,
    );
  }
  const both = {
    ...later,
    hunks,
    oldSha: earlier.oldSha ?? later.oldSha,
    newSha: later.newSha ?? earlier.newSha,
  };
  if (isNew) return { ...both, status: earlier.status, from: earlier.from };
  const original = earlier.from ?? earlier.filename;
  if (later.status === "removed") return { ...both, filename: original };
  if (original !== later.filename) return { ...both, status: "renamed", from: original };
  return { ...both, status: "modified", from: undefined };
}

function sameBlob(a = "", b = ""): boolean {
  return a.startsWith(b) || b.startsWith(a);
}
