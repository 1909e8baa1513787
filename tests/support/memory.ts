import { existsSync, statfsSync } from "node:fs";
import { tmpdir } from "node:os";

const MEMORY = "/dev/shm";
/** A container's has 64 MB unless it is given more. */
const NEEDED_BYTES = 2 * 1024 ** 3;

function isRoomy(folder: string): boolean {
  if (!existsSync(folder)) return false;
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize >= NEEDED_BYTES;
}

/** Where the tests keep databases. In memory, a store syncs as it does on a disk, but waits for none. */
export const DATABASES = isRoomy(MEMORY) ? MEMORY : tmpdir();
