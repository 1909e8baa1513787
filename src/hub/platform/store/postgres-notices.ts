import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import type { Channel } from "./driver.ts";
import type { Notices } from "./notices.ts";
import type { Primary, Session } from "./postgres-primary.ts";

const NAME = "legate";
/** PostgreSQL takes a payload of under 8,000 bytes. */
const MAX_PAYLOAD = 7_000;
const MAX_UNSENT = 20_000;
const TIMEOUT_MS = 5_000;
const HEARD_MS = 1_000;
const RETRY_MS = 500;
/** A connection that has died in silence is found by using it. */
const PROBE_MS = 5_000;

/** @limit Database and nodes: Behind a pooler in transaction mode, nodes exchange change notices every {EXCHANGE_MS}. */
const EXCHANGE_MS = 100;
const KEPT_MS = 3_000;

/**
 * Leaves this node's notices, clears away old ones, and reads the others'. Rows are told apart by id, since a sequence
 * would not be in the order of their commits. It also notifies, for the nodes that can listen.
 */
const EXCHANGE = `with clock as (select (extract(epoch from statement_timestamp()) * 1000)::bigint as now),
  sent as (insert into notices select $1, (select now from clock), string_agg(payload, '')
    from (select payload, pg_notify('${NAME}', payload) from unnest($2::text[]) as payload) as told having count(*) > 0),
  cleared as (delete from notices where id in
    (select id from notices where abs(sent_at - (select now from clock)) > ${KEPT_MS} for update skip locked))
  select id, case when id <> all($3::text[]) then topics end as topics from notices`;

function payloadsOf(topics: Iterable<string>): string[] {
  const payloads = [""];
  for (const topic of topics) {
    if ((payloads.at(-1) as string).length + topic.length > MAX_PAYLOAD) payloads.push("");
    payloads[payloads.length - 1] += `${topic}\n`;
  }
  return payloads;
}

/**
 * Whether a pooler leaves the client its server connection. One in transaction mode lets a LISTEN pass, and then gives
 * the notices to whoever has that connection next. So it is tried on a channel that nobody else uses.
 */
async function keepsSession(primary: Primary, client: pg.Client, closed: AbortSignal): Promise<boolean> {
  const channel = `${NAME}_${randomUUID().replaceAll("-", "")}`;
  const { client: sender } = await primary.connect({ query_timeout: TIMEOUT_MS });
  try {
    await client.query(`listen ${channel}`);
    const heard = once(client, "notification", { signal: closed }).then(
      () => true,
      () => false,
    );
    await sender.query(`notify ${channel}`);
    return await Promise.race([heard, sleep(HEARD_MS, false, { ref: false })]);
  } finally {
    await sender.end().catch(() => {});
  }
}

async function listen(client: pg.Client, notices: Notices): Promise<void> {
  const [{ pid }] = (await client.query("select pg_backend_pid() as pid")).rows;
  client.on(
    "notification",
    ({ processId, payload = "" }) => processId === pid || notices.announce(payload.split("\n")),
  );
  await client.query(`listen ${NAME}`);
  // Whatever changed while nobody listened.
  notices.announceAll();
}

/**
 * Passes change notices between nodes by LISTEN and NOTIFY, or through a table where LISTEN does not work. They are
 * sent after the commit, so no writer waits for them. One that is lost only costs time, since every watcher also looks
 * on a timer.
 */
export function postgresChannel(primary: Primary, notices: Notices): Channel {
  const closed = new AbortController();
  let unsent = new Set<string>();
  let wake: (() => void) | undefined;

  function takeUnsent(): string[] {
    const payloads = unsent.size > 0 ? payloadsOf(unsent) : [];
    unsent = new Set();
    return payloads;
  }

  async function byTable(client: pg.Client): Promise<void> {
    let seen: string[] = [];
    notices.announceAll();
    do {
      await sleep(EXCHANGE_MS, undefined, { signal: closed.signal }).catch(() => {});
      const [id, payloads] = [randomUUID(), takeUnsent()];
      const { rows } = await client.query<{ id: string; topics: string | null }>(EXCHANGE, [id, payloads, seen]);
      seen = [id, ...rows.map((row) => row.id)];
      for (const { topics } of rows) if (topics) notices.announce(topics.split("\n"));
    } while (!closed.signal.aborted || unsent.size > 0);
  }

  async function converse({ client, isPooled }: Session): Promise<void> {
    if (isPooled && !(await keepsSession(primary, client, closed.signal))) return byTable(client);
    await listen(client, notices);
    const probe = setInterval(() => wake?.(), PROBE_MS);
    try {
      do {
        if (unsent.size === 0 && !closed.signal.aborted) {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
        }
        await client.query(`select pg_notify('${NAME}', payload) from unnest($1::text[]) as payload`, [takeUnsent()]);
      } while (!closed.signal.aborted || unsent.size > 0);
    } finally {
      clearInterval(probe);
    }
  }

  async function keepListening(): Promise<void> {
    while (!closed.signal.aborted) {
      const session = await primary.connect({ query_timeout: TIMEOUT_MS }).catch(() => {});
      if (session) {
        session.client.on("error", () => wake?.());
        await converse(session).catch(() => {});
        await session.client.end().catch(() => {});
      }
      await sleep(RETRY_MS, undefined, { signal: closed.signal }).catch(() => {});
    }
  }
  const listening = keepListening();

  return {
    send(topics) {
      for (const topic of topics) if (unsent.size < MAX_UNSENT) unsent.add(topic);
      if (unsent.size > 0) wake?.();
    },
    close() {
      closed.abort();
      wake?.();
      return listening;
    },
  };
}
