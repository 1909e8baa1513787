/** Consecutive lines of the new file. */
export type Passage = { firstLine: number; text: string };

export type NewSide = {
  passages: Passage[];
  added: Set<number>;
  /** Whether the one passage is known to be the entire file. */
  whole: boolean;
};

/** The new file as far as it is known: all of `content` if that agrees with the patch, else the hunks. */
export function readNewSide(patch: string, content?: string): NewSide {
  const hunks: { firstLine: number; lines: string[] }[] = [];
  const added = new Set<number>();
  for (const row of patch.split("\n")) {
    const header = /^@@ -\S+ \+(\d+)/.exec(row);
    const hunk = hunks.at(-1);
    if (header) {
      hunks.push({ firstLine: Number(header[1]), lines: [] });
    } else if (hunk && !row.startsWith("-") && !row.startsWith("\\")) {
      if (row.startsWith("+")) added.add(hunk.firstLine + hunk.lines.length);
      hunk.lines.push(row.slice(1));
    }
  }
  const known = content?.split("\n") ?? [];
  const agrees = hunks.every(({ firstLine, lines }) =>
    lines.every((line, index) => known[firstLine - 1 + index]?.trim() === line.trim()),
  );
  if (content !== undefined && agrees) {
    return { passages: [{ firstLine: 1, text: content }], added, whole: true };
  }
  const passages = hunks.map(({ firstLine, lines }) => ({ firstLine, text: lines.join("\n") }));
  return { passages, added, whole: patch.startsWith("@@ -0,0 ") && hunks.length === 1 };
}
