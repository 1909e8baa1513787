import { execFile, execFileSync } from "node:child_process";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { freePort } from "./ports.ts";

const DEBIAN = "/usr/lib/postgresql";

export interface Cluster {
  url: string;
  port: number;
  /** `immediate` is a crash: the server recovers from its write-ahead log. */
  restart(mode: "fast" | "immediate"): Promise<void>;
  stop(): void;
}

export function findPostgres(): string | undefined {
  const debian = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin")) : [];
  const folders = process.env.POSTGRES_BIN
    ? [process.env.POSTGRES_BIN]
    : [...(process.env.PATH ?? "").split(delimiter), ...debian.reverse()];
  return folders.find((folder) => ["initdb", "pg_ctl", "postgres"].every((name) => existsSync(join(folder, name))));
}

/** Starts a throwaway cluster in a temporary folder, on loopback. */
export async function startPostgres(bin: string): Promise<Cluster> {
  const folder = mkdtempSync(join(tmpdir(), "legate-pg-"));
  // PostgreSQL refuses to run as root.
  const id = (flag: string): number => Number(execFileSync("id", [flag, "nobody"]));
  const account = process.getuid?.() === 0 ? { uid: id("-u"), gid: id("-g") } : undefined;
  if (account) chownSync(folder, account.uid, account.gid);
  const within = { ...account, cwd: folder, stdio: "pipe" } as const;
  const run = (name: string, ...args: string[]): unknown => execFileSync(join(bin, name), args, within);
  const data = join(folder, "data");
  const port = await freePort();
  run("initdb", "-D", data, "-U", "legate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync");
  const server = ["-D", data, "-l", join(folder, "log"), "-o", `-h 127.0.0.1 -p ${port} -k ${folder} -N 300`, "-w"];
  run("pg_ctl", ...server, "start");
  return {
    url: `postgres://legate@127.0.0.1:${port}/postgres`,
    port,
    async restart(mode) {
      await promisify(execFile)(join(bin, "pg_ctl"), [...server, "-m", mode, "restart"], within);
    },
    stop() {
      try {
        run("pg_ctl", "-D", data, "-m", "immediate", "-w", "stop");
      } finally {
        rmSync(folder, { recursive: true, force: true });
      }
    },
  };
}
