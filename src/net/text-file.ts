import { readFileSync, statSync } from "node:fs";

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
