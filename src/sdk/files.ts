import { type FileLog, type Following, followFiles, type TextOrFile } from "../net/follow-files.ts";
import { readSecretFile } from "../net/secret-file.ts";
import { variable } from "../net/variable.ts";
import { LegateError } from "./error.ts";

/** The library's options that may name a file. */

export const FILE_LOG: FileLog = { info() {}, warn: (message) => console.error(`legate: ${message}`) };

/** Runs the first reading of an option's files. */
export function readOption<T>(option: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (error instanceof LegateError) throw error;
    throw new LegateError("not_configured", `${option}: ${(error as Error).message}`);
  }
}

export function followSecret<T>(option: string, source: TextOrFile, parse: (text: string) => T): () => T {
  const make: Following<T>["make"] = ([text]) => parse(text as string);
  return readOption(option, () => followFiles([source], { read: readSecretFile, make, log: FILE_LOG }));
}

export function secretInEnvironment(): TextOrFile | undefined {
  const [secret, file] = [variable("LEGATE_SECRET"), variable("LEGATE_SECRET_FILE")];
  if (secret && file) throw new LegateError("not_configured", "set LEGATE_SECRET or LEGATE_SECRET_FILE, not both");
  return file ? { file } : secret;
}
