import type {
  FastifyBaseLogger,
  FastifyInstance,
  FastifyReply,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import { z } from "zod";
import { closeSignal, type ServerEvent, sendEvents } from "../../net/sse.ts";
import type { Context } from "../context.ts";
import { isAdmin } from "../directory/principal.ts";
import { MAX_ANY_ID, text } from "../fields.ts";
import type { Caller } from "../oauth/tokens.ts";
import { forbidden } from "../problem.ts";

/** What the API's routes have in common: the caller, paging, and event streams. */

declare module "fastify" {
  interface FastifyRequest {
    caller: Caller;
  }
}

export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

export const idParams = z.object({ id: text(MAX_ANY_ID) });

const limit = z.coerce.number().int().min(1).max(500).default(100);

/** `cursor` is the `next` of the page before. */
export const byName = z.strictObject({ limit, cursor: text(MAX_ANY_ID).optional() });
export const bySeq = z.strictObject({ limit, cursor: z.coerce.number().int().min(0).optional() });

export const waitQuery = z.strictObject({
  wait: z.coerce.number().int().min(0).max(25).default(0).describe("Seconds to wait for it to be settled"),
});

/** Reads until `isSettled`, or until the wait is over. */
export async function awaited<T>(
  { store, closing }: Context,
  reply: FastifyReply,
  topic: string,
  seconds: number,
  read: () => Promise<T>,
  isSettled: (found: T) => boolean,
): Promise<T> {
  if (seconds > 0) {
    for await (const _ of store.watch(topic, 2_000, [closing, closeSignal(reply.raw)], seconds * 1000))
      if (isSettled(await read())) break;
  }
  return read();
}

export const pageOf = <Item extends z.ZodType>(item: Item) =>
  z.object({ items: z.array(item), next: z.string().nullable() });

/** Asks for one more item than fits, to learn whether there is a next page. */
export async function page<Item>(
  limit: number,
  read: (limit: number) => Promise<Item[]>,
  cursorOf: (item: Item) => string | number,
): Promise<{ items: Item[]; next: string | null }> {
  const found = await read(limit + 1);
  const items = found.slice(0, limit);
  return { items, next: found.length > limit ? String(cursorOf(items.at(-1) as Item)) : null };
}

const SIFTED_AT_ONCE = 200;

/** The first `limit` rows that pass a test which SQL cannot make. `read` gives rows below a `seq`, newest first. */
export async function sift<Row extends { seq: number }>(
  limit: number,
  read: (before: number, limit: number) => Promise<Row[]>,
  passes: (row: Row) => boolean | Promise<boolean>,
): Promise<Row[]> {
  const kept: Row[] = [];
  for (let before = Number.MAX_SAFE_INTEGER; ; ) {
    const rows = await read(before, SIFTED_AT_ONCE);
    for (const row of rows) if ((await passes(row)) && kept.push(row) === limit) return kept;
    if (rows.length < SIFTED_AT_ONCE) return kept;
    before = (rows.at(-1) as Row).seq;
  }
}

export function requireAdmin(caller: Caller): void {
  if (!isAdmin(caller.principal)) throw forbidden("only members of the group admin may do this");
}

/** Answers with an event stream, which ends when the caller's token expires or the hub shuts down. */
export async function streamTo(
  context: Context,
  reply: FastifyReply,
  events: (signal: AbortSignal) => AsyncIterable<ServerEvent>,
): Promise<void> {
  reply.hijack();
  const stop = new AbortController();
  const abort = (): void => stop.abort();
  const timer = setTimeout(
    abort,
    Math.min(reply.request.caller.claims.exp * 1000 - Date.now(), context.config.tokens.ttl),
  );
  for (const signal of [closeSignal(reply.raw), context.closing]) {
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { signal: stop.signal });
  }
  try {
    await sendEvents(reply.raw, events(stop.signal), { eventOf: (event) => event });
  } catch (error) {
    context.log.warn({ err: error }, "an event stream broke");
  } finally {
    clearTimeout(timer);
    abort();
  }
}
