import { writeExact } from "../../src/authority/exact-json.ts";
import type { Entry } from "../api/client.ts";
import { asRecord, asText, asTexts, type Loose } from "../content/shapes.ts";
import { type Difference, differences } from "../registry/differences.ts";

/** What an entry says has changed. */

export interface Change {
  what: string;
  /** In place of "changed". */
  how?: string;
  /** Without `from` and `to`, the values are kept out of the journal. */
  from?: string;
  to?: string;
}

function textOf(value: unknown): string {
  if (value === undefined || value === null) return "none";
  if (Array.isArray(value) && value.every((item) => typeof item === "string")) return value.join(" ") || "none";
  return typeof value === "string" ? value : writeExact(value);
}

/** Lists of objects that have no ids, such as endpoints and budgets, are compared item by item. */
function narrowed(difference: Difference): Difference[] {
  const { path, before, after } = difference;
  if (
    !Array.isArray(before) ||
    !Array.isArray(after) ||
    [...before, ...after].every((item) => typeof item !== "object")
  )
    return [difference];
  return Array.from({ length: Math.max(before.length, after.length) }, (_, index) =>
    differences(before[index], after[index], [...path, String(index)]).flatMap(narrowed),
  ).flat();
}

function between(before: Loose, after: Loose, names: string[]): Change[] {
  return names
    .flatMap((name) => differences(before[name], after[name], [name]))
    .flatMap(narrowed)
    .map(({ path, before, after }) => {
      const show = textOf(before) === textOf(after) ? (value: unknown) => writeExact(value) ?? "none" : textOf;
      return { what: path.join("."), from: show(before), to: show(after) };
    });
}

/** Two texts without as much of their common start as it takes for `most` characters to show where they differ. */
export function fromDifference(from: string, to: string, most: number): [string, string] {
  let same = 0;
  while (same < from.length && from[same] === to[same]) same++;
  if (same < most / 2 || Math.max(from.length, to.length) <= most) return [from, to];
  const start = same - Math.floor(most / 4);
  return [`…${from.slice(start)}`, `…${to.slice(start)}`];
}

const SECRETS = { newPassword: "password", newSecret: "secret or API key", newAuth: "credentials that the hub sends" };

function ofPrincipal(data: Loose): Change[] {
  const [before, changed] = [asRecord(data.before), asTexts(data.changed)];
  const unrecorded = [
    ...changed.filter((name) => name === "name" || name === "email"),
    ...Object.entries(SECRETS).flatMap(([flag, what]) => (data[flag] === true ? what : [])),
  ];
  return [
    ...between(
      before,
      data,
      ["status", "origin"].filter((name) => name in before),
    ),
    ...between(asRecord(before.settings), asRecord(data.settings), changed),
    ...unrecorded.map((what) => ({ what })),
  ];
}

function ofPolicies(data: Loose): Change[] {
  const before = asRecord(data.before);
  if (!before.policies) return [];
  const [had, has] = [asTexts(before.policies), asTexts(data.policies)];
  return [
    ...has.filter((id) => !had.includes(id)).map((id) => ({ what: `policy ${id}`, how: "was added" })),
    ...had.filter((id) => !has.includes(id)).map((id) => ({ what: `policy ${id}`, how: "was removed" })),
    ...asTexts(before.edited).map((id) => ({ what: `policy ${id}`, how: "was edited" })),
  ];
}

function ofLabel({ data: { replaces }, content }: Entry, replaced: Entry | undefined): Change[] {
  if (replaces === undefined || !content) return [];
  const known = replaced?.content ? textOf(replaced.content.label) : `the label in entry ${textOf(replaces)}`;
  return [{ what: "label", from: replaces === null ? "none" : known, to: textOf(content.label) }];
}

/** `replaced` is the entry that this one names as holding the earlier value, if the table has it. */
export function changesIn(entry: Entry, replaced?: Entry): Change[] {
  const { type, data, content } = entry;
  const what = `definition of ${asText(data.operation)}`;
  switch (type) {
    case "principal.changed":
      return ofPrincipal(data);
    case "policies.loaded":
      return ofPolicies(data);
    case "room.changed":
      return ofLabel(entry, replaced);
    case "card.changed":
      return between(asRecord(content?.before), asRecord(content?.after), asTexts(data.changed));
    case "definition.changed":
      return [{ what, from: textOf(data.pinned), to: textOf(data.offered) }];
    case "definition.accepted":
      return [{ what, from: textOf(data.before), to: textOf(data.pinned) }];
    default:
      return [];
  }
}
