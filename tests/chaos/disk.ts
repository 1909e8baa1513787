import { execFileSync, spawnSync } from "node:child_process";
import { chownSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { closeAfter } from "../support/hub.ts";

/** A real file system of a few megabytes, or nothing where this user may not mount one. */
export function smallDisk(megabytes) {
  const folder = mkdtempSync(join(tmpdir(), "legate-disk-"));
  const mounted =
    spawnSync("mount", ["-t", "tmpfs", "-o", `size=${megabytes}m,mode=700`, "tmpfs", folder]).status === 0;
  closeAfter({
    close() {
      if (mounted) execFileSync("umount", ["--lazy", folder]);
      rmSync(folder, { recursive: true });
    },
  });
  if (!mounted) return undefined;
  const ballast = join(folder, "ballast");
  return {
    folder,
    giveToOwnerOf: (path) => chownSync(folder, statSync(path).uid, statSync(path).gid),
    fill() {
      try {
        writeFileSync(ballast, Buffer.alloc((megabytes + 1) * 2 ** 20));
      } catch (error) {
        if (error.code !== "ENOSPC") throw error;
      }
    },
    free: () => rmSync(ballast),
  };
}

export const hasPrlimit = spawnSync("prlimit", ["--version"]).status === 0;

/** The kernel refuses every write of this process to a file, as it does past a quota. */
export const sizeLimitOn = ({ pid }) => ({
  fill: () => execFileSync("prlimit", ["--pid", String(pid), "--fsize=0:"]),
  free: () => execFileSync("prlimit", ["--pid", String(pid), "--fsize=unlimited:"]),
});
