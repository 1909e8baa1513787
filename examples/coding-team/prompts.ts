import type { Shown } from "./change.ts";

/** What the coding agent is told in each of its roles, and how a review is read. */

export interface Brief {
  request: string;
  test: string;
  plan: string;
}

const sections = (...parts: (string | undefined)[]): string => parts.filter(Boolean).join("\n\n");

export const planPrompt = (request: string, test: string): string =>
  sections(
    "You are the architect. Read this repository, change nothing, and answer with a short plan for the request: " +
      "which files change, and how. A person will approve the plan, and another agent will carry it out.",
    `## Request\n${request}`,
    `## Test command\n${test}`,
  );

export const implementPrompt = ({ request, test, plan }: Brief, objections?: string): string =>
  sections(
    "You are the implementer. Carry out the approved plan by editing the files in this folder. Every file that you " +
      "leave here, unless git ignores it, becomes part of the change. You need not commit.",
    `## Request\n${request}`,
    `## Approved plan\n${plan}`,
    `## Test command\n${test}`,
    objections && `## Objections\nYour earlier attempt is in this folder. Mend it.\n${objections}`,
  );

export const reviewPrompt = ({ request, plan }: Brief, { files, notShown, diff }: Shown): string =>
  sections(
    "You are the reviewer. Judge whether the change meets the request and keeps to the plan. Its tests pass. It is " +
      "staged in this folder, so `git diff --cached` shows all of it. Change nothing.",
    `## Request\n${request}`,
    `## Approved plan\n${plan}`,
    `## Change\n${files}`,
    notShown && "Some of the change is not shown below. Read the rest in this folder.",
    diff,
    '## Your answer\nGive any objections. End with a line that is exactly "VERDICT: APPROVE" or "VERDICT: OBJECT".',
  );

/** Only the last line counts, since a review may quote the prompt or the change. */
export function verdictOf(review: string): "approve" | "object" | undefined {
  const last = (review.trimEnd().split("\n").at(-1) as string).replace(/[*_`#]/g, "").trim();
  return /^verdict: ?(approve|object)\.?$/i.exec(last)?.[1]?.toLowerCase() as "approve" | "object" | undefined;
}
