import { isUtf8 } from "node:buffer";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Workspace } from "./workspace.ts";

/** @limit Library and CLI: The coding team shows {MAX_SHOWN} characters of a diff, in whole files, and names a file that has all of it. */
const MAX_SHOWN = 300_000;
const MAX_LISTED = 200;

/** What a reader is shown of a change. Whatever `diff` leaves out, `notShown` says. */
export interface Shown {
  files: string;
  notShown?: string;
  diff?: string;
}

/** `withheld` is why none of the diff may be shown, if that is so. */
export async function showChange(workspace: Workspace, tree: string, withheld?: string): Promise<Shown> {
  const patch = await workspace.diff(tree, "--patch");
  const stat = await workspace.diff(tree, "--stat=200,160", "--stat-graph-width=10", `--stat-count=${MAX_LISTED}`);
  const files = patch.toString().split(/(?<=\n)(?=diff --git )/);
  let room = withheld ? 0 : MAX_SHOWN;
  const fitting = files.filter((file) => {
    const size = JSON.stringify(file).length;
    if (size > room) return false;
    room -= size;
    return true;
  });

  const gaps: string[] = [];
  if (withheld) gaps.push(`None of the diff is shown, because ${withheld}.`);
  else if (fitting.length < files.length)
    gaps.push(`The diff is too large: it leaves out ${files.length - fitting.length} of the ${files.length} files.`);
  if (files.some((file) => /\nBinary files .* differ\n/.test(file))) gaps.push("Binary content is not shown.");
  if (!isUtf8(patch)) gaps.push("Bytes that are not UTF-8 are shown as \ufffd.");
  if (gaps.length > 0) {
    const whole = join(workspace.folder, `${tree}.patch`);
    await writeFile(whole, await workspace.diff(tree, "--patch", "--binary"));
    gaps.push(`The whole change is in ${whole}`);
  }
  return {
    files: stat.toString().trimEnd(),
    notShown: gaps.join(" ") || undefined,
    diff: fitting.join("") || undefined,
  };
}
