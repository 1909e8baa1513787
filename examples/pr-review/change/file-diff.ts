import type { ChangedFile } from "./change.ts";
import { formatHunk, type Hunk } from "./hunk.ts";

/** What one section of a diff says about one file. */
export type FileDiff = {
  /** Where the section begins in the diff. */
  line: number;
  filename: string;
  status: ChangedFile["status"];
  /** The source of a rename or a copy. */
  from?: string | undefined;
  oldSha?: string | undefined;
  newSha?: string | undefined;
  /** Undefined where the diff does not show the content, as for a binary file. */
  hunks: Hunk[] | undefined;
};

export function toChangedFile(diff: FileDiff): ChangedFile {
  const { filename, status, from, hunks = [] } = diff;
  const rows = hunks.flatMap((hunk) => hunk.rows);
  const additions = rows.filter((row) => row.sign === "+").length;
  const deletions = rows.filter((row) => row.sign === "-").length;
  return {
    sha: (status === "removed" ? diff.oldSha : diff.newSha) ?? null,
    filename,
    status,
    additions,
    deletions,
    changes: additions + deletions,
    ...(hunks.length > 0 && { patch: hunks.map(formatHunk).join("\n") }),
    ...(from !== undefined && { previous_filename: from }),
  };
}
