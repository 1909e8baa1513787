import type { Change, ChangeSource } from "./change.ts";
import { changeFromDiff } from "./from-diff.ts";
import { changeFromGit } from "./from-git.ts";
import { sampleChange } from "./sample.ts";

export { type Change, type ChangedFile, ChangeError, type ChangeSource } from "./change.ts";

/** Reads a change. Rejects with a `ChangeError` when the source is at fault. */
export async function loadChange(source: ChangeSource): Promise<Change> {
  switch (source.kind) {
    case "sample":
      return sampleChange();
    case "diff":
      return changeFromDiff(source.file);
    case "git":
      return changeFromGit(source.repo, source.base, source.head);
  }
}
