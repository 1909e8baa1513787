import { execFileSync } from "node:child_process";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { freePort } from "./ports.ts";

const DEBIAN = "/usr/lib/postgresql";

export function findPostgres() {
  const debian = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin")) : [];
  const folders = process.env.POSTGRES_BIN
    ? [process.env.POSTGRES_BIN]
    : [...(process.env.PATH ?? "").split(delimiter), ...debian.reverse()];
  return folders.find((folder) => ["initdb", "pg_ctl", "postgres"].every((name) => existsSync(join(folder, name))));
}

/** Starts a throwaway cluster in a temporary folder, on loopback. */
export async function startPostgres(bin) {
  const folder = mkdtempSync(join(tmpdir(), "legate-pg-"));
  // PostgreSQL refuses to run as root.
  const id = (flag) => Number(execFileSync("id", [flag, "nobody"]));
  const account = process.getuid?.() === 0 ? { uid: id("-u"), gid: id("-g") } : undefined;
  if (account) chownSync(folder, account.uid, account.gid);
  const run = (name, ...args) => execFileSync(join(bin, name), args, { ...account, cwd: folder, stdio: "pipe" });
  const data = join(folder, "data");
  const port = await freePort();
  run("initdb", "-D", data, "-U", "legate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync");
  const options = `-h 127.0.0.1 -p ${port} -k ${folder} -N 300`;
  run("pg_ctl", "-D", data, "-l", join(folder, "log"), "-o", options, "-w", "start");
  return {
    url: `postgres://legate@127.0.0.1:${port}/postgres`,
    stop() {
      run("pg_ctl", "-D", data, "-m", "immediate", "-w", "stop");
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
