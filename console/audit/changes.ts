import { writeExact } from "../../src/authority/exact-json.ts";
import type { Entry } from "../api/client.ts";
import { asRecord, asText, asTexts, type Loose } from "../content/shapes.ts";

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

function between(before: Loose, after: Loose, names: string[]): Change[] {
  return names
    .filter((name) => writeExact(before[name]) !== writeExact(after[name]))
    .map((what) => ({ what, from: textOf(before[what]), to: textOf(after[what]) }));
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
