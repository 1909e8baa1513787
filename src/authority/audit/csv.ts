import { writeExact } from "../exact-json.ts";
import { escaped, printable } from "./format.ts";

const COLUMNS = "id at type source actor target room delegation chain data content erased".split(" ");

/** Spreadsheets skip blanks before a formula, and some take the full-width signs too. */
const FORMULA = /^\s*[=+\-@＝＋－＠]/;

export function csvCell(value: unknown): string {
  if (value === null || value === undefined) return "";
  // Where the list separator is a semicolon, a spreadsheet would start a cell there, even inside these quotes.
  const text = printable(typeof value === "object" ? writeExact(value) : String(value)).replace(/[;\p{Cc}]/gu, escaped);
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

export const CSV_HEADER = `${COLUMNS.join(",")}\r\n`;

/** An entry as a row of RFC 4180, in which no cell is a formula. */
export function csvRow(entry: object): string {
  return `${COLUMNS.map((column) => csvCell((entry as Record<string, unknown>)[column])).join(",")}\r\n`;
}
