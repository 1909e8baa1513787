import type { Metadata } from "../model.ts";

/** Reading the fields of a card, in which any may be missing or of the wrong type. */

export type Warn = (warning: string) => void;

/** A card's own words, fit to stand in a message. */
export const quoted = (value: unknown): string => (JSON.stringify(value) ?? "nothing").slice(0, 120);

export const stringsIn = (value: unknown): string[] => [value].flat().filter((item) => typeof item === "string");

/** Those of the named fields that hold text. */
export function textFields<Name extends string>(source: Metadata, ...names: Name[]): Partial<Record<Name, string>> {
  const given = names.filter((name) => typeof source[name] === "string" && source[name] !== "");
  return Object.fromEntries(given.map((name) => [name, source[name]])) as Partial<Record<Name, string>>;
}
