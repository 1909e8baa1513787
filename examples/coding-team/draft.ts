import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Plan } from "./plan.ts";
import { git } from "./repository.ts";

/** In place of a language model, the planner knows a few common mistakes. */
const MISTAKES = [
  { pattern: /\.sort\(\)/, mended: ".sort((a, b) => a - b)", why: "sort() compares numbers as text" },
  {
    pattern: /\.reduce\((\(\w+, \w+\) => \w+ \+ \w+)\)/,
    mended: ".reduce($1, 0)",
    why: "reduce() without a start value throws on an empty list",
  },
];

/** Looks for those mistakes in the functions that the failing tests name. */
export async function draftPlan(repository: string, failing: string[]): Promise<Plan> {
  const edits: Plan["edits"] = [];
  for (const file of (await git(repository, "ls-files")).split("\n")) {
    const source = await readFile(join(repository, file), "utf8");
    for (const [before, name] of source.matchAll(/^export const (\w+) = .*$/gm)) {
      const fixes = failing.filter((test) => test.startsWith(`${name} `));
      const mistake = MISTAKES.find(({ pattern }) => pattern.test(before));
      if (!mistake || fixes.length === 0) continue;
      edits.push({ file, before, after: before.replace(mistake.pattern, mistake.mended), why: mistake.why, fixes });
    }
  }
  return { failing, edits };
}
