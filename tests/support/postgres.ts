import { execFile, execFileSync } from "node:child_process";
import { chownSync, existsSync, mkdtempSync, readdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { freePort } from "./ports.ts";

const DEBIAN = "/usr/lib/postgresql";

export interface Cluster {
  url: string;
  port: number;
  /** `immediate` is a crash: the server recovers from its write-ahead log. */
  restart(mode: "fast" | "immediate"): Promise<void>;
  promote(): void;
  stop(): void;
}

export function findPostgres(): string | undefined {
  const debian = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin")) : [];
  const folders = process.env.POSTGRES_BIN
    ? [process.env.POSTGRES_BIN]
    : [...(process.env.PATH ?? "").split(delimiter), ...debian.reverse()];
  return folders.find((folder) => ["initdb", "pg_ctl", "postgres"].every((name) => existsSync(join(folder, name))));
}

export const findPgbouncer = (): string | undefined =>
  [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"]
    .map((folder) => join(folder, "pgbouncer"))
    .find(existsSync);

/** PostgreSQL and PgBouncer refuse to run as root. */
export function serverAccount(): { uid: number; gid: number } | undefined {
  const id = (flag: string): number => Number(execFileSync("id", [flag, "nobody"]));
  return process.getuid?.() === 0 ? { uid: id("-u"), gid: id("-g") } : undefined;
}

interface Options {
  /** Follows that cluster, as a hot standby. */
  standbyOf?: Cluster;
  /** Put in the data folder, by name. */
  files?: Record<string, string>;
  /** Where its folder is made. */
  parent?: string;
}

/** Starts a throwaway cluster in a temporary folder, on loopback. */
export async function startPostgres(
  bin: string,
  { standbyOf, files = {}, parent = tmpdir() }: Options = {},
): Promise<Cluster> {
  const folder = mkdtempSync(join(parent, "legate-pg-"));
  const account = serverAccount();
  if (account) chownSync(folder, account.uid, account.gid);
  const within = { ...account, cwd: folder, stdio: "pipe" } as const;
  // `bin` may hold links to only some of them.
  const programs = dirname(realpathSync(join(bin, "initdb")));
  const run = (name: string, ...args: string[]): unknown => execFileSync(join(programs, name), args, within);
  const data = join(folder, "data");
  const port = await freePort();
  if (standbyOf) run("pg_basebackup", "-D", data, "-d", standbyOf.url, "-R", "-c", "fast", "--no-sync");
  else run("initdb", "-D", data, "-U", "legate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync");
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(data, name), text, { mode: 0o600 });
    if (account) chownSync(join(data, name), account.uid, account.gid);
  }
  const server = ["-D", data, "-l", join(folder, "log"), "-o", `-h 127.0.0.1 -p ${port} -k ${folder} -N 300`, "-w"];
  run("pg_ctl", ...server, "start");
  return {
    url: `postgres://legate@127.0.0.1:${port}/postgres`,
    port,
    async restart(mode) {
      await promisify(execFile)(join(bin, "pg_ctl"), [...server, "-m", mode, "restart"], within);
    },
    promote: () => void run("pg_ctl", "-D", data, "-w", "promote"),
    stop() {
      try {
        run("pg_ctl", "-D", data, "-m", "immediate", "-w", "stop");
      } finally {
        rmSync(folder, { recursive: true, force: true });
      }
    },
  };
}
