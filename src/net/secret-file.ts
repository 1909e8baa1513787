import { statSync } from "node:fs";
import { cannotRead, readTextFile } from "./text-file.ts";

/** @limit Config file: A file that holds a secret is at most {MAX_SECRET_BYTES}. */
const MAX_SECRET_BYTES = 64 * 1024;

/** A pipe could be read only once, and a device might never end. */
export function readRegularFile(file: string, maxBytes: number): string {
  try {
    const stats = statSync(file);
    if (!stats.isFile() && !stats.isDirectory()) throw new Error("it is not a regular file");
  } catch (error) {
    throw cannotRead(file, error);
  }
  return readTextFile(file, maxBytes).replace(/\r\n?/g, "\n");
}

/** The file's text, less a byte order mark and the line end and blank lines after it. An error names the file, and never quotes it. */
export function readSecretFile(file: string): string {
  const text = readRegularFile(file, MAX_SECRET_BYTES);
  const end = text.indexOf("\n", text.trimEnd().length);
  const secret = end < 0 ? text : text.slice(0, end);
  if (secret.trim() === "") throw new Error(`${file} is empty`);
  if (secret.includes("\0")) throw new Error(`${file} is not UTF-8 text; save it as UTF-8`);
  // Windows' `echo secret > file` leaves a space, and to drop one would be to guess at a password.
  if (secret !== secret.trim()) throw new Error(`${file} has white space before or after the secret; take it out`);
  return secret;
}
