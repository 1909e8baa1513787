import { waitUntil } from "../../platform/cluster/long-poll.ts";
import { roomTopic } from "../../platform/journal/append.ts";
import type { Entry, EntryType } from "../../platform/journal/entry.ts";
import { type EntryPage, type EntrySearch, journalHead, searchEntries } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import { authorize, enforce, readableFrom } from "../access/authorize.ts";
import { type Caller, isNarrowed } from "../access/caller.ts";
import { findSession } from "../credentials/sessions.ts";
import { whyCutOff } from "../credentials/token-status.ts";
import { activePrincipal } from "../directory/principals.ts";
import type { Services, Uses } from "../services.ts";
import { enter, findRoom, roomFacts } from "./rooms.ts";

/** Reading the journal as a caller: a page of a room, a long poll, a feed and a search. */

const FEED_PAGE = 100;
const FEED_RECHECK_MS = 5_000;

interface RoomQuery {
  room: string;
  /** The last entry that was read before. */
  cursor?: number;
  type?: EntryType;
  limit: number;
}

/** The position to read on from: the cursor, or else just before the first entry that the caller may read. */
async function startAfter(sql: Sql, caller: Caller, room: string, cursor: number = 0): Promise<number> {
  return Math.max(cursor, (await enter(sql, room, caller)) - 1);
}

/** Wider work may have come into the room between the check and the read. */
async function searchAs(sql: Sql, caller: Caller, search: EntrySearch): Promise<EntryPage> {
  const page = await searchEntries(sql, search);
  if (search.room !== undefined && isNarrowed(caller)) await enter(sql, search.room, caller);
  return page;
}

/** Oldest first. */
export async function readRoom(sql: Sql, caller: Caller, { cursor, ...search }: RoomQuery): Promise<EntryPage> {
  return searchAs(sql, caller, { ...search, after: await startAfter(sql, caller, search.room, cursor) });
}

/** The same, after waiting up to `seconds` for there to be an entry. `cursor` is where to go on if none is returned. */
export async function pollRoom(
  context: Services,
  caller: Caller,
  { cursor, ...filter }: RoomQuery,
  { seconds, signal }: { seconds: number; signal: AbortSignal },
): Promise<{ entries: Entry[]; cursor: number; more: boolean }> {
  const { store } = context;
  const search = { ...filter, after: await startAfter(store, caller, filter.room, cursor) };
  const hasEntries = async (): Promise<boolean> =>
    (await searchEntries(store, { ...search, limit: 1 })).items.length > 0;
  await waitUntil({ context, signal }, roomTopic(filter.room), seconds, hasEntries);
  const { items, next } = await searchEntries(store, search);
  // A wait must not outlast a revocation.
  const ended = await whyCutOff(context, caller.claims);
  if (ended) throw new Problem("forbidden", "parent_ended", ended);
  const since = await enter(store, filter.room, caller);
  const entries = items.filter(({ id }) => id >= since);
  return { entries, cursor: items.at(-1)?.id ?? cursor ?? 0, more: next !== null || items.length > entries.length };
}

/** How far back the caller can now read. A feed outlasts the check that opened it. */
async function stillReadsFrom(
  context: Uses<"store" | "keys">,
  caller: Caller,
  room: string,
): Promise<number | undefined> {
  const { store } = context;
  const principal = await activePrincipal(store, caller.principal.id);
  if (!principal || (await whyCutOff(context, caller.claims))) return undefined;
  if (caller.session !== undefined && (principal.binding || !(await findSession(store, caller.session))))
    return undefined;
  const now = { ...caller, principal };
  return readableFrom(now, await roomFacts(store, room, now));
}

/** Refuses an outsider at once. Gives the room's feed, which ends when the caller may read no more or `signal` aborts. */
export async function followRoom(
  context: Uses<"store" | "keys">,
  caller: Caller,
  room: string,
  cursor: number | undefined,
): Promise<(signal: AbortSignal) => AsyncGenerator<Entry>> {
  const { store } = context;
  let after = await startAfter(store, caller, room, cursor);
  return async function* (signal) {
    for await (const _ of store.watch(roomTopic(room), FEED_RECHECK_MS, [signal])) {
      for (let more = true; more && !signal.aborted; ) {
        const { items, next } = await searchEntries(store, { room, after, limit: FEED_PAGE });
        // Checked after the read, so that nothing is sent that was written after the reader left.
        const since = await stillReadsFrom(context, caller, room);
        if (since === undefined) return;
        yield* items.filter(({ id }) => id >= since);
        after = items.at(-1)?.id ?? after;
        more = next !== null;
      }
    }
  };
}

/** The first entry that the caller may export of a room. Whoever reads the whole journal need not be in the room. */
export async function exportsFrom(
  { store, config }: Uses<"store" | "config">,
  room: string,
  caller: Caller,
): Promise<number> {
  const readsAll = !authorize(caller, "journal.read", config.audit);
  return readsAll && (await findRoom(store, room)) ? 0 : enter(store, room, caller);
}

/** An admin or a reader searches the whole journal. Anyone else must name a room, and searches what they may read of it. */
export async function searchJournal(
  { store: sql, config }: Uses<"store" | "config">,
  caller: Caller,
  { cursor, ...search }: Omit<EntrySearch, "after" | "through"> & { cursor?: number },
): Promise<EntryPage> {
  if (search.room === undefined) enforce(caller, "journal.read", config.audit);
  const onlyRoom = authorize(caller, "journal.read", config.audit) && search.room;
  const after = onlyRoom === undefined ? 0 : await startAfter(sql, caller, onlyRoom);
  const find = (bounded: EntrySearch): Promise<EntryPage> =>
    onlyRoom === undefined ? searchEntries(sql, bounded) : searchAs(sql, caller, bounded);
  if (!search.newestFirst) return find({ ...search, after: Math.max(after, cursor ?? 0) });
  const through = cursor === undefined ? undefined : Math.min(cursor - 1, await journalHead(sql));
  return find({ ...search, after, through });
}
