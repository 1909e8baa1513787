import { rmSync } from "node:fs";

const [closers, folders] = [[], []];
const SLOW_MS = 45_000;

/** Closes something when the test file is done, in the reverse order of opening. */
export function closeAfter(closable) {
  const slow = new Error(`what was opened here has not closed after ${SLOW_MS} ms`);
  closers.push(async () => {
    const timer = setTimeout(() => process.stderr.write(`${slow.stack}\n`), SLOW_MS);
    try {
      await closable.close();
    } finally {
      clearTimeout(timer);
    }
  });
  return closable;
}

export const removeAfter = (folder) => void folders.push(folder);

export async function closeAll() {
  // Taken first: if closing outlasts its hook, the next file's folders are in the list by then.
  const own = folders.splice(0);
  for (const close of closers.splice(0).reverse()) await close();
  for (const folder of own) rmSync(folder, { recursive: true, force: true });
}
