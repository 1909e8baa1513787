import pg from "pg";
import { tlsPlan } from "./postgres-tls.ts";

/** @limit Database and nodes: PostgreSQL has {CONNECT_MS} to take a connection. */
export const CONNECT_MS = 5_000;

const NO_TLS = "The server does not support SSL connections";

/** Whether the server was there, and may have refused only this kind of transport. */
function mayTakeOther(error: NodeJS.ErrnoException): boolean {
  // Class 28 is `pg_hba.conf`'s refusal, and 08P01 is PgBouncer's.
  if (error instanceof pg.DatabaseError) return /^(28|08P01)/.test(error.code ?? "");
  const unreached = error instanceof AggregateError || error.syscall === "connect" || error.syscall === "getaddrinfo";
  return !unreached && error.message !== "timeout expired";
}

/** Every connection to PostgreSQL is made here. It reads 64-bit integers as numbers. */
export async function connectClient(url: string, options: pg.ClientConfig = {}): Promise<pg.Client> {
  const { attempts, ...target } = tlsPlan(url);
  const failures: Error[] = [];
  for (const ssl of attempts) {
    const client = new pg.Client({ ...options, ...target, ssl, connectionTimeoutMillis: CONNECT_MS, keepAlive: true });
    client.setTypeParser(pg.types.builtins.INT8, Number);
    try {
      // The query that meets a later fault reports it.
      await client.on("error", () => {}).connect();
      return client;
    } catch (error) {
      client.connection.stream.destroy();
      failures.push(error as Error);
      if (!mayTakeOther(error as Error)) break;
    }
  }
  const last = failures.at(-1) as Error;
  const causes = new Set(failures.map(({ message }) => message).filter((message) => message !== NO_TLS));
  if (causes.size > 0) last.message = [...causes].join("; then ");
  throw last;
}
