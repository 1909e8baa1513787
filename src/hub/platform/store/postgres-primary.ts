import { EventEmitter } from "node:events";
import pg from "pg";
import { StoreError } from "./driver.ts";
import { CONNECT_MS, connectClient } from "./postgres-client.ts";

const READ_ONLY_TRANSACTION = "25006";

const SERVER = `select pg_is_in_recovery() as standby, current_setting('transaction_read_only') = 'on' as read_only,
  pg_backend_pid() as pid, extract(epoch from pg_postmaster_start_time())::text as started`;

const notPrimary = (what: string): StoreError =>
  new StoreError(`the database is ${what}; its address must lead to a primary that takes writes`);

export interface Session {
  client: pg.Client;
  /** A pooler is in between, so one transaction may find nothing of what the last one left in the session. */
  isPooled: boolean;
}

/** Holds all of a node's connections to one server, which takes writes. Any other would give stale rows. */
export class Primary {
  readonly #url: string;
  readonly #clients = new Set<pg.Client>();
  /** When the server started, which tells it from any other. */
  #started: string | undefined;

  constructor(url: string) {
    this.#url = url;
  }

  async connect(options: pg.ClientConfig): Promise<Session> {
    const client = await connectClient(this.#url, options);
    try {
      const [{ standby, read_only, pid, started }] = (await client.query(SERVER)).rows;
      if (standby || read_only) throw notPrimary(standby ? "a standby" : "read-only");
      // A former primary may go on answering the connections that it has.
      if (started !== this.#started)
        this.#dropAll(new StoreError("the database's address leads to another server now"));
      this.#started = started;
      this.#clients.add(client.once("end", () => this.#clients.delete(client)));
      // A pooler makes up the process id that it gives at connection.
      return { client, isPooled: pid !== (client as { processID?: number }).processID };
    } catch (error) {
      client.connection.stream.destroy();
      throw error;
    }
  }

  /** Throws a statement's error as the store's. If the server refused to write, every connection is dropped first. */
  readonly fail = (error: unknown): never => {
    if (error instanceof StoreError) throw error;
    if ((error as pg.DatabaseError).code !== READ_ONLY_TRANSACTION) throw StoreError.from(error);
    const demoted = notPrimary("read-only");
    this.#dropAll(demoted);
    throw demoted;
  };

  #dropAll(cause: StoreError): void {
    for (const client of this.#clients) client.connection.stream.destroy(cause);
    this.#clients.clear();
  }
}

/** What a pool hands out. */
export type Lent = pg.PoolClient & { session: Session };

/** `pg.Pool` makes a client and then connects it, but one that TLS has failed for cannot try again. So it gets these. */
export function poolOf(primary: Primary, max: number, options: pg.ClientConfig): pg.Pool {
  class Member extends EventEmitter {
    session: Session | undefined;
    /** The pool reads this to tell whether to keep a client. */
    _queryable = true;

    connect(done: (error?: unknown) => void): void {
      primary.connect(options).then((session) => {
        this.session = session;
        session.client.on("error", (error) => {
          this._queryable = false;
          if (this.listenerCount("error") > 0) this.emit("error", error);
        });
        done();
      }, done);
    }

    isConnected(): boolean {
      return this.session !== undefined;
    }

    /** An attempt that is under way ends by its own time limits. */
    end(done: () => void = () => {}): void {
      if (this.session) this.session.client.end(done);
      else done();
    }
  }
  const Client = Member as unknown as pg.PoolConfig["Client"];
  // A connection that breaks is replaced by the pool; the query that meets the fault reports it.
  return new pg.Pool({ Client, max, connectionTimeoutMillis: CONNECT_MS }).on("error", () => {});
}
