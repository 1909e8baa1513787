import { resolve } from "node:path";

/** The text itself, or a file that is read again when it changes. */
export type TextOrFile = string | { file: string };

/** @limit Library and CLI: A file with a certificate, a key or a secret is read again at most every {RECHECK_MS}. */
const RECHECK_MS = 250;

export const isFile = (source: unknown): source is { file: string } =>
  typeof source === "object" && source !== null && "file" in source;

export interface FileLog {
  info(message: string): void;
  warn(message: string): void;
}

export interface Following<Value> {
  read(file: string): string;
  /** Gets the sources' texts, in order, and the value in force. It throws if they cannot be used. */
  make(texts: (string | undefined)[], before: Value | undefined): Value;
  log: FileLog;
  /** What was read from the files earlier. Without it, files that cannot be used at first are an error. */
  earlier?: (string | undefined)[];
}

/**
 * Gives what returns the last good value of some files that belong together. They are read by name as the value is
 * used, and compared by content. So there is no watcher to lose track of a renamed file or a swapped link, and no timer.
 */
export function followFiles<Value>(
  sources: (TextOrFile | undefined)[],
  { read, make, log, earlier }: Following<Value>,
): () => Value {
  // The process may change its folder.
  const fixed = sources.map((source) => (isFile(source) ? { file: resolve(source.file) } : source));
  const names = [...new Set(fixed.filter(isFile).map(({ file }) => file))].join(" and ");
  const readAll = () => fixed.map((source) => (isFile(source) ? read(source.file) : source));
  let texts = earlier ?? readAll();
  let value = make(texts, undefined);
  if (!names) return () => value;
  let checkAt = earlier ? 0 : performance.now() + RECHECK_MS;
  let fault: string | undefined;
  return () => {
    if (performance.now() < checkAt) return value;
    checkAt = performance.now() + RECHECK_MS;
    try {
      const now = readAll();
      if (now.some((text, index) => text !== texts[index])) {
        [value, texts] = [make(now, value), now];
        log.info(`took up the change to ${names}`);
      }
      fault = undefined;
    } catch (error) {
      const { message } = error as Error;
      if (message !== fault) log.warn(`${message}; what was last read from ${names} stays in use`);
      fault = message;
    }
    return value;
  };
}
