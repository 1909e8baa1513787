import { readFileSync, statSync } from "node:fs";
import { parseJson } from "./json.ts";

const FILE_ERRORS: Record<string, string> = { ENOENT: "there is no such file", EACCES: "permission denied" };

/** Reads a file that a person saved: UTF-8, or UTF-16 with a byte order mark. An error names the file and the cause. */
export function readTextFile(file: string, maxBytes: number): string {
  try {
    const stats = statSync(file);
    if (stats.isDirectory()) throw new Error("it is a folder");
    if (stats.size > maxBytes) throw new Error(`it is larger than ${maxBytes} bytes`);
    const bytes = readFileSync(file);
    const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    const cause = code === "ERR_ENCODING_INVALID_ENCODED_DATA" ? "it is not UTF-8 text; save it as UTF-8" : message;
    throw new Error(`cannot read ${file}: ${FILE_ERRORS[code] ?? cause}`);
  }
}

/** A string, which is passed over, or something that people type and JSON does not allow. */
const STRING_OR_SLIP = /"(?:[^"\\\n]|\\.)*"?|```|\/[/*]|#|,\s*[\]}]|['“”‘’\u00a0]/g;

const ADVICE: Record<string, string> = {
  "`": "take out the Markdown fence",
  "/": "take out the comment",
  "#": "take out the comment",
  ",": "take out the comma after the last item",
  "\u00a0": "type a plain space for the no-break one",
};

/** As `parseJson`, for text that a person wrote: a fault names the line, and the slip if it is a usual one. */
export function parseTypedJson(text: string): { value: unknown } | { fault: string } {
  const parsed = parseJson(text);
  if ("value" in parsed || !parsed.fault.startsWith("is not valid JSON")) return parsed;
  if (text.trim() === "") return { fault: "is empty" };
  const at = (offset: number): string => `is not valid JSON at line ${text.slice(0, offset).split("\n").length}`;
  for (const { 0: found, index } of text.matchAll(STRING_OR_SLIP)) {
    if (!found.startsWith('"'))
      return { fault: `${at(index)}; ${ADVICE[found.charAt(0)] ?? 'use straight double quotes (")'}` };
  }
  const offset = /\d+/.exec(parsed.fault)?.[0];
  return offset ? { fault: at(Number(offset)) } : parsed;
}
