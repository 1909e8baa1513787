import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { vi } from "vitest";
import { closeAfter } from "./closing.ts";
import { tempFolder } from "./databases.ts";
import { freePort } from "./ports.ts";
import { findPgbouncer, serverAccount } from "./postgres.ts";

/** A PgBouncer on loopback in front of a database's server. `url` leads to that database through it. */
export async function pgbouncer(database, mode) {
  const [folder, port, url] = [tempFolder(), await freePort(), new URL(database)];
  const settings = `[databases]
* = host=127.0.0.1 port=${url.port} user=${url.username}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = ${mode}
default_pool_size = ${mode === "session" ? 30 : 4}
server_round_robin = 1
`;
  chmodSync(folder, 0o755);
  writeFileSync(join(folder, "pgbouncer.ini"), settings);
  const child = spawn(findPgbouncer(), ["pgbouncer.ini"], { ...serverAccount(), cwd: folder });
  const ended = once(child, "exit");
  url.port = String(port);
  const pooler = closeAfter({ url: url.href, log: "", close: () => child.kill("SIGKILL") && ended });
  child.stderr.on("data", (text) => {
    pooler.log += text;
  });
  await vi.waitUntil(() => pooler.log.includes("process up"), 30_000);
  return pooler;
}
