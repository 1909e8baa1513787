import { randomUUID } from "node:crypto";
import type { Dispatcher } from "undici";
import { type OutboundRequest, send } from "../../../../net/http.ts";
import { NetworkError } from "../../../../net/network-error.ts";
import { CallError } from "../../../../net/tunnel/call.ts";
import type { Headers } from "../../../../net/tunnel/frames.ts";
import { CONNECTED_MCP_URL } from "../../../../net/tunnel/mcp.ts";
import { living } from "../../../platform/cluster/lease.ts";
import type { Job } from "../../../platform/cluster/scheduler.ts";
import { query, type Sql, type Tables } from "../../../platform/store/index.ts";
import type { Place } from "../../directory/presence.ts";
import type { Resource } from "../../directory/principal.ts";
import { findEvenIfRemoved } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";

/**
 * A request to a connected resource goes through the store to the node that holds the socket, and its reply comes back
 * in parts. Row 0 is the request. The holder takes its body before sending it, and the sender gives up by deleting the
 * row. Only one of them can find the body there, so a request is sent at most once, and the sender knows if it was not.
 */

const REQUESTS = "forwarded requests";
const repliesTo = (id: string): string => `forwarded reply:${id}`;
const endOf = (id: string): string => `forwarded end:${id}`;
/** The holder writes an empty part this often, so that the sender can tell a slow tool from a node that has stopped. */
const HEARTBEAT_MS = 2_000;
const SILENCE_MS = 10_000;
const POLL_MS = 500;

type Row = Tables["forwarded"];
type Forwarded = Place & Pick<OutboundRequest, "method" | "headers" | "timeoutMs"> & { path: string; body: string };

interface Part {
  head?: { status: number; headers: Headers };
  /** In base64. */
  data?: string;
  end?: true;
  failure?: { message: string; maybeSent: boolean };
}

const isWanted = async (sql: Sql, id: string): Promise<boolean> =>
  (await sql.one(query.selectFrom("forwarded").select("id").where("id", "=", id).where("seq", "=", 0))) !== undefined;

/** The sender's side. It reports to `handler`, and never rejects. */
export async function forward(
  { store, keys, node }: Uses<"store" | "keys" | "node">,
  place: Place,
  { method, path, headers, body, headersTimeout }: Dispatcher.DispatchOptions,
  handler: Dispatcher.DispatchHandler,
): Promise<void> {
  const [id, stop] = [randomUUID(), new AbortController()];
  let paused = false;
  const resume = (): void => {
    paused = false;
    store.announce(repliesTo(id));
  };
  handler.onConnect?.((reason) => stop.abort(reason));
  if (stop.signal.aborted) return;

  async function relayReply(): Promise<Part["failure"]> {
    let [seq, heardAt] = [0, performance.now()];
    for await (const _ of store.watch(repliesTo(id), POLL_MS, [stop.signal])) {
      if (paused) continue;
      const parts = query.selectFrom("forwarded").select(["seq", "body"]).where("id", "=", id);
      for (const row of await store.all(parts.where("seq", ">", seq).orderBy("seq"))) {
        [seq, heardAt] = [row.seq, performance.now()];
        const { head, data, end, failure }: Part = JSON.parse(keys.decrypt(row.body as string));
        const raw = Object.entries(head?.headers ?? {}).flatMap((pair) =>
          pair.map((text) => Buffer.from(text, "latin1")),
        );
        if (head) handler.onHeaders?.(head.status, raw, resume, "");
        if (data) paused = handler.onData?.(Buffer.from(data, "base64")) === false;
        if (end || failure) return failure;
      }
      if (performance.now() - heardAt > SILENCE_MS) break;
    }
    throw new Error(`the node that ${place.agent_id} is connected to did not answer`);
  }

  const request = { ...place, method, path, headers, body: body?.toString() ?? "", timeoutMs: headersTimeout };
  const row = { id, seq: 0, sender: node, holder: place.node, body: keys.encrypt(JSON.stringify(request)) };
  const failure = await store
    .write(async (batch) => {
      await batch.all(query.insertInto("forwarded").values(row));
      batch.notify(REQUESTS);
    })
    .then(relayReply)
    .catch(({ message }: Error) => ({ message, maybeSent: true }));
  if (!failure) handler.onComplete?.([]);
  const withdrawn = await store
    .write(async (batch) => {
      const all = query.deleteFrom("forwarded").where("id", "=", id);
      const untaken = await batch.all(all.where("seq", "=", 0).where("body", "is not", null).returning("id"));
      await batch.all(all);
      batch.notify(endOf(id));
      return untaken.length > 0;
    })
    .catch(() => false);
  if (failure) handler.onError?.(new CallError(failure.message, failure.maybeSent && !withdrawn));
}

type Holder = Uses<"store" | "keys" | "node" | "replicas" | "lease" | "drain" | "log">;

/** The holder's side, for a request that it has taken. */
async function serve({ store, keys, replicas, drain }: Holder, row: Row): Promise<void> {
  const { id } = row;
  const { agent_id, replica, path, ...request }: Forwarded = JSON.parse(keys.decrypt(row.body as string));
  const stop = new AbortController();
  let [seq, written] = [0, Promise.resolve()];

  /** One after another, and none after one that failed, so that the sender never reads past a gap. */
  function write(part: Part, replaces?: number): Promise<void> {
    const next = { ...row, seq: ++seq, body: keys.encrypt(JSON.stringify(part)) };
    written = written.then(() =>
      store.write(async (batch) => {
        if (!(await isWanted(batch, id))) return;
        await batch.all(query.insertInto("forwarded").values(next));
        if (replaces) await batch.all(query.deleteFrom("forwarded").where("id", "=", id).where("seq", "=", replaces));
        batch.notify(repliesTo(id));
      }),
    );
    return written;
  }

  async function watchSender(): Promise<void> {
    let last: { at: number; seq?: number } = { at: performance.now() };
    for await (const _ of store.watch(endOf(id), POLL_MS, [stop.signal])) {
      if (!(await isWanted(store, id))) return;
      if (performance.now() - last.at < HEARTBEAT_MS) continue;
      const beat = write({}, last.seq);
      last = { at: performance.now(), seq };
      await beat;
    }
  }

  async function relay(): Promise<void> {
    const dispatcher = replicas.dispatcherTo((await findEvenIfRemoved(store, agent_id)) as Resource, replica);
    try {
      const reply = await send({
        ...request,
        url: new URL(path, CONNECTED_MCP_URL).href,
        dispatcher,
        signal: stop.signal,
      });
      await write({ head: { status: reply.statusCode, headers: reply.headers as Headers } });
      for await (const bytes of reply) await write({ data: bytes.toString("base64") });
      await write({ end: true });
    } catch (error) {
      if (error instanceof NetworkError)
        await write({ failure: { message: error.message, maybeSent: error.maybeSent } });
      else if (!stop.signal.aborted) throw error;
    }
  }
  // A session's other requests may stay open for good, and lose nothing when they are cut.
  const release = request.body.includes('"tools/call"') ? drain.expectAnswer() : undefined;
  await Promise.race([relay(), watchSender()]).finally(() => {
    stop.abort();
    release?.();
  });
}

/** It waits for no reply, so that a slow tool holds up no other. */
export function forwardedJob(context: Holder): Job {
  const { store, node, lease, log } = context;

  async function run(): Promise<void> {
    const senders = living().select("id");
    const waiting = query.selectFrom("forwarded").selectAll().where("seq", "=", 0).where("body", "is not", null);
    const rows = await store.all(waiting.where("holder", "=", node).where("sender", "in", senders));
    await Promise.all(
      rows.map(async (row) => {
        const take = query.updateTable("forwarded").set({ body: null }).where("id", "=", row.id).where("seq", "=", 0);
        const taken = await store.write((batch) => batch.all(take.where("body", "is not", null).returning("id")));
        if (taken.length > 0)
          serve(context, row).catch((err: unknown) => log.warn({ err }, "another node's request to a resource failed"));
      }),
    );
    const left = query.selectFrom("forwarded").select("id").where("sender", "not in", senders).limit(1);
    if (lease.mayTakeOver && (await store.one(left)))
      await store.write((batch) => batch.all(query.deleteFrom("forwarded").where("sender", "not in", senders)));
  }
  return { topic: REQUESTS, everyMs: 2_000, run };
}
