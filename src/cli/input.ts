import { createReadStream } from "node:fs";
import { InvalidArgumentError } from "commander";
import type { Budget } from "../authority/budget.ts";
import { parseBudget } from "../authority/budget-text.ts";
import { readChunks, TooLarge } from "../net/body.ts";
import { isObject } from "../net/json.ts";
import { cannotRead, parseTypedJson, readTextFile } from "../net/text-file.ts";
import { UsageError } from "./failure.ts";

export async function readStandardInput(what: string, maxBytes: number): Promise<string> {
  const bytes = await readChunks(process.stdin, maxBytes).catch((error: unknown) => {
    throw error instanceof TooLarge ? new UsageError(`${what} is larger than ${maxBytes} bytes`) : error;
  });
  return new TextDecoder().decode(bytes);
}

/** An option's parser. */
export function wholeNumber(min: number, max: number): (value: string) => number {
  return (value) => {
    if (/^\d+$/.test(value) && Number(value) >= min && Number(value) <= max) return Number(value);
    throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
  };
}

/** An option's parser. An unset shell variable gives an empty value, which must not pass for an option left out. */
export function notEmpty(value: string): string {
  if (value.trim() === "") throw new InvalidArgumentError("It must not be empty.");
  return value;
}

/** The parser of an option that may be repeated. */
export function budgetOption(value: string, earlier: Budget = {}): Budget {
  const before = Object.entries(earlier).map((pair) => pair.join("="));
  const alone = parseBudget(value);
  const budget = typeof alone === "string" ? alone : parseBudget([...before, value].join(","));
  if (typeof budget === "string") throw new InvalidArgumentError(budget);
  return budget;
}

/** "-" is standard input. */
export async function* bytesOf(file: string): AsyncGenerator<Uint8Array> {
  try {
    yield* file === "-" ? process.stdin : createReadStream(file);
  } catch (error) {
    throw cannotRead(file, error);
  }
}

/** @limit Library and CLI: A JSON file that a command reads is at most {MAX_FILE_BYTES}. */
export const MAX_FILE_BYTES = 512 * 1024;

/** The JSON object in a file. An error names the file and the cause, and never quotes the content. */
export function readJsonFile(file: string): Record<string, unknown> {
  const parsed = parseTypedJson(readTextFile(file, MAX_FILE_BYTES));
  if ("value" in parsed && isObject(parsed.value)) return parsed.value;
  throw new Error(`${file} ${"fault" in parsed ? parsed.fault : "is not a JSON object"}`);
}
