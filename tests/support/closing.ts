import { rmSync } from "node:fs";

const [closers, folders] = [[], []];

/** Closes something when the test file is done, in the reverse order of opening. */
export function closeAfter(closable) {
  closers.push(() => closable.close());
  return closable;
}

export const removeAfter = (folder) => void folders.push(folder);

export async function closeAll() {
  for (const close of closers.splice(0).reverse()) await close();
  for (const folder of folders.splice(0)) rmSync(folder, { recursive: true, force: true });
}
