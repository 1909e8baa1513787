import { isObject } from "../net/json.ts";
import { parseTypedJson, readTextFile } from "../net/text-file.ts";

export const MAX_FILE_BYTES = 512 * 1024;

/** The JSON object in a file. An error names the file and the cause, and never quotes the content. */
export function readJsonFile(file: string): Record<string, unknown> {
  const parsed = parseTypedJson(readTextFile(file, MAX_FILE_BYTES));
  if ("value" in parsed && isObject(parsed.value)) return parsed.value;
  throw new Error(`${file} ${"fault" in parsed ? parsed.fault : "is not a JSON object"}`);
}
