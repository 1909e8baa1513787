import { budgetText, type GivenAmount } from "../../src/authority/budget-text.ts";
import { Numeral } from "../../src/authority/exact-json.ts";

/** What agents and people wrote has no schema, so each use says what it can take. */

export type Loose = Record<string, unknown>;

export const isRecord = (value: unknown): value is Loose =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Numeral);

export const asRecord = (value: unknown): Loose => (isRecord(value) ? value : {});
export const asList = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
export const asText = (value: unknown): string => (typeof value === "string" ? value : "");
export const asTexts = (value: unknown): string[] => asList(value).filter((item) => typeof item === "string");

export const amountsText = (amounts: unknown): string => budgetText(asRecord(amounts) as Record<string, GivenAmount>);
