import { startOf } from "../../../authority/cut-text.ts";
import { Numeral } from "../../../authority/exact-json.ts";
import { isObject } from "../../../net/json.ts";
import type { Entry, EntryType } from "../../platform/journal/entry.ts";

/** What a search reads of an entry, and how it compares text. It is done here since the databases fold case differently. */

export const PLACES = ["title", "label", "agent", "request", "message", "result"] as const;
export type Place = (typeof PLACES)[number];

/** The entries whose content is searched, by what that content is. */
export const SEARCHED: Partial<Record<EntryType, Place>> = {
  "delegation.opened": "request",
  "delegation.refused": "request",
  "task.requested": "request",
  "task.started": "request",
  "task.continued": "request",
  "approval.requested": "request",
  "call.started": "request",
  "message.posted": "message",
  "note.posted": "message",
  "task.progress": "message",
  "question.asked": "message",
  "question.answered": "message",
  "approval.decided": "message",
  "task.ended": "result",
};

/** The same for any case, width or composition of a text. The small form of İ keeps a dot that "i" lacks. */
export const fold = (text: string): string =>
  text.normalize("NFKC").toLowerCase().replaceAll("i\u0307", "i").toUpperCase();

export const wordsIn = (q: string): string[] => [...new Set(fold(q).split(/\s+/).filter(Boolean))];

/** The names and values in JSON of any depth. */
function leavesOf(json: unknown): string {
  const [leaves, waiting]: [string[], unknown[]] = [[], [json]];
  while (waiting.length > 0) {
    const value = waiting.pop();
    if (value === null || value === undefined) continue;
    if (typeof value !== "object" || value instanceof Numeral) leaves.push(String(value));
    else
      for (const item of (Array.isArray(value) ? value : Object.entries(value).flat()).toReversed()) waiting.push(item);
  }
  return leaves.join(" ");
}

const recordsIn = (list: unknown): Record<string, unknown>[] => (Array.isArray(list) ? list.filter(isObject) : []);

/** A streamed text comes as many parts, cut anywhere. The bytes of files are not searched. */
function textsOfParts(holder: Record<string, unknown>, separator: string): string[] {
  const parts = [...recordsIn(holder.parts), ...recordsIn(holder.preview)];
  const texts = parts.flatMap(({ text }) => (typeof text === "string" ? text : []));
  return [texts.join(separator), leavesOf(parts.map(({ data, filename, url }) => [data, filename, url]))];
}

/** What people and agents wrote in an entry, without the fields that the hub or the protocol put around it. */
export function textsOf(content: NonNullable<Entry["content"]>): string[] {
  const { text, intent, comment, reason, action, answer, input, data, content: held } = content;
  return [
    ...[text, intent, comment, reason, action, answer, input, data].map(leavesOf),
    ...textsOfParts(content, "\n"),
    ...(isObject(held) && isObject(held.message) ? textsOfParts(held.message, "\n") : [leavesOf(held)]),
    ...recordsIn(content.artifacts).flatMap((artifact) => [leavesOf(artifact.name), ...textsOfParts(artifact, "")]),
  ].filter(Boolean);
}

/** What belongs to the character before it, or folds together with it. */
const CONTINUES = /^[\p{M}\udc00-\udfff\u1160-\u11ff\uff9e\uff9f]/u;
const MAX_CONTINUED = 32;

/** The bounds of the character that lies at `index` of the folded text. Folding changes lengths, so it halves the text. */
function characterAt(text: string, index: number): [start: number, end: number] {
  let [start, end, rest] = [0, text.length, index];
  const isBoundary = (at: number): boolean => at > start && at < end && !CONTINUES.test(text.slice(at, at + 2));
  for (;;) {
    const middle = (start + end) >> 1;
    const near = Array.from({ length: MAX_CONTINUED }, (_, step) => [middle + step, middle - step]);
    const at = near.flat().find(isBoundary);
    if (at === undefined) return [start, end];
    const { length } = fold(text.slice(start, at));
    if (rest < length) end = at;
    else [start, rest] = [at, rest - length];
  }
}

const CONTEXT = 60;
const MAX_MATCH = 512;

export interface Excerpt {
  before: string;
  /** The word as it is written in the text. */
  match: string;
  after: string;
}

/** The text around `word`, which lies at `index` of the folded text. An ellipsis marks each end that is cut. */
export function excerptAt(text: string, index: number, word: string): Excerpt {
  const [[start], [, end]] = [characterAt(text, index), characterAt(text, index + word.length - 1)];
  const before = text.slice(Math.max(0, start - CONTEXT), start).replace(/^[\udc00-\udfff]/, "");
  const after = startOf(text.slice(end), CONTEXT);
  return {
    before: (start > CONTEXT ? "…" : "") + before,
    match: startOf(text.slice(start, end), MAX_MATCH),
    after: after + (end + CONTEXT < text.length ? "…" : ""),
  };
}
