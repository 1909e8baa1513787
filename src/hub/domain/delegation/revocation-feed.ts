import { setTimeout as sleep } from "node:timers/promises";
import { FEED_HEARTBEAT_MS, type FeedMessage } from "../../../authority/feed.ts";
import { journalHead } from "../../platform/journal/read.ts";
import { query } from "../../platform/store/index.ts";
import type { Principal } from "../directory/principal.ts";
import type { Uses } from "../services.ts";
import { allCoveredBy, type Covered } from "./covered.ts";
import { ENDINGS } from "./end.ts";
import { readRevocations } from "./revocations.ts";

const PAGE = 2_000;
/**
 * The most endings that a subscriber is sent on connecting. For an older token, it asks by introspection.
 * @limit Delegations and policies: The revocation feed starts with at most {BACKLOG} earlier endings.
 */
const BACKLOG = 20_000;
/** A busy hub gathers endings for this long, rather than query once for each. */
const GATHER_MS = 25;

const endings = () => query.selectFrom("delegations").where("ended_seq", "is not", null);

/** Where a subscriber starts: far enough back to cover every short-lived token that is still good. */
async function start({ store, config }: Uses<"store" | "config">): Promise<{ cursor: number; since: number }> {
  const horizon = Date.now() - config.tokens.ttl - 60_000;
  const head = await journalHead(store);
  const recent = await store.all(
    endings()
      .select(["ended_seq", "ended_at"])
      .where("ended_seq", "<=", head)
      .orderBy("ended_seq", "desc")
      .limit(BACKLOG),
  );
  const edge = recent.find((row) => Number(row.ended_at) < horizon) ?? recent[BACKLOG - 1];
  return { cursor: edge?.ended_seq ?? 0, since: Math.max(horizon, Number(edge?.ended_at ?? 0) + 1) };
}

/** The endings that concern a subscriber: an agent's own delegations, and for a resource, all. */
export async function* revocationFeed(
  context: Uses<"store" | "config" | "keys">,
  subscriber: Principal,
  signal: AbortSignal,
): AsyncGenerator<FeedMessage> {
  const { store } = context;
  let { cursor, since } = await start(context);
  const concerns = (delegate: string): boolean => subscriber.kind === "resource" || delegate === subscriber.id;
  /** By its key, what has been sent for each revocation that is still stored. */
  const sent = new Map<string, Covered>();

  /** Sends what stored revocations cover, without waiting for the endings to be recorded. */
  async function* announceRevocations(): AsyncGenerator<FeedMessage> {
    // While one is read, recording its endings may leave a part of it to a new one. So look again until none is new.
    for (let again = true; again; ) {
      again = false;
      const stored = await readRevocations(store);
      for (const revocation of stored) {
        if (sent.has(revocation.key)) continue;
        const whole = revocation.of === "descendants" && [...sent.values()].find((ids) => ids.has(revocation.id));
        if (whole) {
          sent.set(revocation.key, whole);
          continue;
        }
        again = true;
        yield { ended: [], revoking: true, keys: context.keys.tokenKeys };
        const covered = await allCoveredBy(store, revocation);
        sent.set(revocation.key, covered);
        const at = Date.now();
        const ended: FeedMessage["ended"] = [];
        for (const [id, { to, status }] of covered) if (concerns(to)) ended.push({ id, status, at });
        for (let from = 0; from < ended.length; from += PAGE)
          yield { ended: ended.slice(from, from + PAGE), keys: context.keys.tokenKeys };
      }
      const keys = new Set(stored.map(({ key }) => key));
      for (const key of sent.keys()) if (!keys.has(key)) sent.delete(key);
    }
  }

  for await (const _ of store.watch(ENDINGS, FEED_HEARTBEAT_MS, [signal])) {
    // These come first, since a revocation is removed once its endings are recorded.
    yield* announceRevocations();
    for (let more = true; more; ) {
      const rows = await store.all(
        endings()
          .select(["id", "to_id", "status", "ended_at", "ended_seq"])
          .where("ended_seq", ">", cursor)
          .orderBy("ended_seq")
          .limit(PAGE),
      );
      cursor = rows.at(-1)?.ended_seq ?? cursor;
      more = rows.length === PAGE;
      yield {
        ended: rows
          .filter((row) => concerns(row.to_id))
          .map((row) => ({ id: row.id, status: row.status, at: Number(row.ended_at) })),
        completeSince: more ? undefined : since,
        keys: context.keys.tokenKeys,
      };
    }
    await sleep(GATHER_MS);
  }
}
