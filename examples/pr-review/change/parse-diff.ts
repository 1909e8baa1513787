import { stripVTControlCharacters } from "node:util";
import { type ChangedFile, ChangeError } from "./change.ts";
import { DiffLines } from "./diff-lines.ts";
import { type FileDiff, toChangedFile } from "./file-diff.ts";
import { readGitSection } from "./git-section.ts";
import { MAX_FILES } from "./limits.ts";
import { readPlainSection, unshownFileAt } from "./plain-section.ts";
import { squashSeries } from "./squash-series.ts";

/** Reads a unified diff from git, `git format-patch`, diff(1) or svn. */
export function parseDiff(text: string): ChangedFile[] {
  if (text.trim() === "") return [];
  const coloured = text.startsWith("\x1b[");
  const sections = readSections(new DiffLines(coloured ? stripVTControlCharacters(text) : text));
  if (sections.length === 0) {
    throw new ChangeError("not a unified diff; make one with git diff or diff -u");
  }
  const files = squashSeries(sections);
  if (files.length > MAX_FILES) {
    throw new ChangeError(`the change has ${files.length} files, over the limit of ${MAX_FILES}`);
  }
  return files.map(toChangedFile);
}

function readSections(lines: DiffLines): FileDiff[] {
  const sections: FileDiff[] = [];
  while (!lines.done) {
    const line = lines.peek();
    if (line.startsWith("diff --git ")) {
      sections.push(readGitSection(lines));
    } else if (line.startsWith("--- ") && lines.peek(1).startsWith("+++ ")) {
      sections.push(readPlainSection(lines));
    } else if (/^From [0-9a-f]{40,} /.test(line)) {
      skipCommitMessage(lines);
    } else if (/^diff --(cc|combined) /.test(line)) {
      throw lines.refusal("a combined diff of a merge has no single base; diff against one parent");
    } else if (/^@@ -\d/.test(line)) {
      throw lines.refusal("the hunk follows neither a file header nor another hunk");
    } else {
      const unshown = unshownFileAt(lines);
      if (unshown) sections.push(unshown);
      lines.take();
    }
  }
  return sections;
}

/** A commit message may quote hunks that are no part of the patch. */
function skipCommitMessage(lines: DiffLines): void {
  while (!lines.done && !/^(---$|diff --(git|cc|combined) )/.test(lines.peek())) lines.take();
}
