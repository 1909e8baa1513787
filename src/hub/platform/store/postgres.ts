import { setImmediate as nextTurn } from "node:timers/promises";
import { digest } from "../../../authority/claims.ts";
import { forPostgres } from "./clock.ts";
import { type Driver, StoreError } from "./driver.ts";
import type { Execute, Send } from "./execute.ts";
import { loader, microtasksDone } from "./loader.ts";
import { postgresChannel } from "./postgres-notices.ts";
import { type Lent, Primary, poolOf, type Session } from "./postgres-primary.ts";
import { checkStorable, findTogether, storeTogether } from "./sets.ts";

const NAMED_STATEMENTS = 500;
const IN_FAILED_TRANSACTION = "25P02";
/**
 * @limit Database and nodes: A PostgreSQL statement may take {TIMEOUT_MS}. A node waits as long for another's upgrade
 * or for a restore, and then its start fails.
 */
const TIMEOUT_MS = 15_000;
/** A node that freezes in a batch holds up every other, so the server then ends its transaction. */
const FROZEN_MS = 5_000;

/**
 * Set in each transaction, since a pooler refuses such settings at connection. The first ends a transaction whose node
 * says nothing, and the second one whose node has stopped reading a large result.
 */
const BEGIN = `begin isolation level read committed;
  set local idle_in_transaction_session_timeout = ${FROZEN_MS};
  set local tcp_user_timeout = ${FROZEN_MS};
  select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off'`;

export function openPostgres(url: string): Driver {
  const primary = new Primary(url);
  const { fail } = primary;
  // Apart, so that no number of reads keeps a revocation waiting.
  const readers = poolOf(primary, 9, { query_timeout: TIMEOUT_MS });
  const writer = poolOf(primary, 1, { query_timeout: TIMEOUT_MS, pipeline: true });

  const statements = new Map<string, { name?: string; text: string }>();
  function statementFor(sql: string): { name?: string; text: string } {
    const known = statements.get(sql);
    if (known) return known;
    const text = forPostgres(sql);
    if (statements.size >= NAMED_STATEMENTS || !sql.includes("?")) return { text };
    statements.set(sql, { name: digest(text), text });
    return statementFor(sql);
  }

  function executeOn({ client, isPooled }: Session): Execute {
    let cause: unknown;
    // The statements behind one that has failed say only that the transaction is aborted.
    function failWithCause(error: { code?: string }): never {
      if (error.code !== IN_FAILED_TRANSACTION) cause = error;
      return fail(cause ?? error);
    }
    return (sql, parameters) => {
      // Behind a pooler, a named statement may be missing from the next server connection, or already be there.
      const { name, text } = statementFor(sql);
      const statement = { name: isPooled ? undefined : name, text, values: [...parameters] };
      return client.query(statement).then((result) => result.rows, failWithCause);
    };
  }

  const read: Execute = async (sql, parameters) => {
    const lent = (await readers.connect().catch(fail)) as Lent;
    let broken = true;
    try {
      const rows = await executeOn(lent.session)(sql, parameters);
      broken = false;
      return rows;
    } finally {
      lent.release(broken);
    }
  };

  return {
    engine: "postgres",
    read,
    find: loader(findTogether(read), nextTurn),
    channel: (notices) => postgresChannel(primary, notices),
    async transaction(work) {
      const lent = (await writer.connect().catch(fail)) as Lent;
      const execute = executeOn(lent.session);
      const sent: Promise<Error | undefined>[] = [];
      const send: Send = (sql, parameters) =>
        void sent.push(
          execute(sql, parameters).then(
            () => undefined,
            (error) => error,
          ),
        );
      let broken = false;
      try {
        // Whatever the server's default: a batch must see what was committed while it waited for the journal's lock.
        // And nothing is acknowledged before it is on disk; a setting that also waits for standbys is kept.
        const begun = execute(BEGIN, []);
        const result = await work({
          execute: async (sql, parameters) => (await Promise.all([begun, execute(sql, parameters)]))[1],
          send,
          forUpdate: " for update",
          isRemote: true,
          find: loader(findTogether(execute), microtasksDone),
          store: (table, changes) => storeTogether(table, changes, send),
          check: checkStorable,
        });
        // After a failed statement, PostgreSQL answers a commit by rolling back, with no error.
        const { command } = await lent.session.client.query("commit").catch(fail);
        if (command !== "COMMIT")
          throw (await Promise.all(sent)).find(Boolean) ?? new StoreError("the database rolled the transaction back");
        return result;
      } catch (error) {
        await execute("rollback", []).catch(() => {
          broken = true;
        });
        // `pg` may now be wrong about which statements the connection has prepared.
        broken ||= (await Promise.all(sent)).some(Boolean);
        throw error;
      } finally {
        lent.release(broken);
      }
    },
    close: async () => void (await Promise.all([readers.end(), writer.end()])),
  };
}
