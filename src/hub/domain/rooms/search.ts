import { beforeBriefStep } from "../../../net/pacing.ts";
import type { Entry, EntryType } from "../../platform/journal/entry.ts";
import { readEntry, scanRoom } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import { readableFrom } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { adoptedCard } from "../directory/card-records.ts";
import { listRooms, type Room, type RoomFilter } from "./list.ts";
import { roomFacts } from "./rooms.ts";
import { type Excerpt, excerptAt, fold, type Place, SEARCHED, textsOf, wordsIn } from "./searchable.ts";

/**
 * Finds the rooms in which each word occurs. It reads the journal itself and keeps no index, so a write costs nothing
 * more, and erased content leaves no copy. A request does a bounded amount of work, and its cursor says where it stopped.
 */

/**
 * @limit Rooms and the journal: One request of a search reads about {MAX_ROOMS} rooms, {MAX_ENTRIES} entries or
 * {MAX_BYTES} of content, whichever comes first. Its `next` goes on from there.
 */
const MAX_ROOMS = 1_000;
const MAX_ENTRIES = 25_000;
const MAX_BYTES = 16 * 1024 * 1024;
const ROOMS_A_READ = 100;

const TYPES = Object.keys(SEARCHED) as EntryType[];

export interface Match extends Excerpt {
  in: Place;
  /** Null for the title and the label. */
  entry: number | null;
}

interface Budget {
  rooms: number;
  entries: number;
  bytes: number;
}

/** How far a room has been read, and the entries in which words were found until there. */
interface Progress {
  after: number;
  found: number[];
}

/** The search goes on within the room if there is progress, and else with the rooms before it. */
const writeCursor = (room: string, progress?: Progress): string =>
  [room, ...(progress ? [progress.after, ...progress.found] : [])].join("~");

/** Its entries are read again outside the budget, so only one for each word is taken, which is all that a search writes. */
function readCursor(cursor: string, words: number): { room: string; progress?: Progress } {
  if (!/^[^~]+(~\d{1,15}){0,129}$/.test(cursor))
    throw new Problem("invalid", "invalid_request", "cursor: must be the `next` of the page before");
  const [room, ...positions] = cursor.split("~");
  const [after, ...entries] = positions.map(Number);
  const found = [...new Set(entries)].slice(0, words);
  return { room: room as string, progress: after === undefined ? undefined : { after, found } };
}

/** The words that a room has yet to show, and the first place where each of the others occurs. */
class Finder {
  readonly matches: Match[] = [];
  #missing: string[];

  constructor(words: string[]) {
    this.#missing = words;
  }

  get isDone(): boolean {
    return this.#missing.length === 0;
  }

  /** One text gives one match, however many of the words it has. */
  look(place: Place, entry: number | null, text: string): void {
    if (this.isDone) return;
    const folded = fold(text);
    const found = this.#missing.filter((word) => folded.includes(word));
    const [first] = found;
    if (first === undefined) return;
    this.#missing = this.#missing.filter((word) => !found.includes(word));
    this.matches.push({ in: place, entry, ...excerptAt(text, folded.indexOf(first), first) });
  }
}

async function lookInEntry(sql: Sql, finder: Finder, { id, type, target, content }: Entry): Promise<void> {
  const place = SEARCHED[type];
  if (place && content) for (const text of textsOf(content)) finder.look(place, id, text);
  if (type !== "delegation.opened" || target === null || finder.isDone) return;
  finder.look("agent", id, target);
  const adopted = await adoptedCard(sql, target);
  if (adopted && !adopted.restricted) finder.look("agent", id, adopted.card.name);
}

/** The room's matches if it has every word, or else how far it was read if the budget ran out. */
async function searchRoom(
  sql: Sql,
  caller: Caller,
  room: Room,
  words: string[],
  budget: Budget,
  progress: Progress = { after: 0, found: [] },
): Promise<{ matches?: Match[]; stopped?: Progress }> {
  const readsFrom = async () => readableFrom(caller, await roomFacts(sql, room.id, caller)) ?? Infinity;
  const since = await readsFrom();
  if (since === Infinity) return {};
  const finder = new Finder(words);
  if (since === 0) finder.look("title", null, room.title);
  finder.look("label", null, room.label ?? "");
  // A cursor comes from the caller, and its entries may have been erased since.
  for (const id of progress.found) {
    await beforeBriefStep();
    const entry = id >= since ? await readEntry(sql, id) : undefined;
    if (entry?.room === room.id) await lookInEntry(sql, finder, entry);
  }
  for (let after: number | null = Math.max(progress.after, since - 1); after !== null && !finder.isDone; ) {
    if (budget.entries <= 0 || budget.bytes <= 0)
      return { stopped: { after, found: [...new Set(finder.matches.flatMap(({ entry }) => entry ?? []))] } };
    await beforeBriefStep();
    const step = await scanRoom(sql, room.id, after, TYPES);
    budget.entries -= step.passed;
    budget.bytes -= step.bytes;
    for (const entry of step.entries) if (!finder.isDone) await lookInEntry(sql, finder, entry);
    after = step.next;
  }
  // The caller may have been removed, or wider work may have come into the room, while it was read.
  return finder.isDone && (await readsFrom()) <= since ? { matches: finder.matches } : {};
}

/** The caller's rooms that have every word of `q`, newest first. A page may be short, or empty, and still have a `next`. */
export async function searchRooms(
  sql: Sql,
  caller: Caller,
  { q, cursor, limit, ...filter }: Omit<RoomFilter, "before"> & { q: string; cursor?: string },
): Promise<{ items: (Room & { matches: Match[] })[]; next: string | null }> {
  const words = wordsIn(q);
  const budget: Budget = { rooms: MAX_ROOMS, entries: MAX_ENTRIES, bytes: MAX_BYTES };
  const from = cursor ? readCursor(cursor, words.length) : undefined;

  async function* candidates(): AsyncGenerator<Room> {
    if (from?.progress && (filter.id ?? from.room) === from.room)
      yield* await listRooms(sql, caller, { ...filter, id: from.room, limit: 1 });
    for (let before = from?.room; ; ) {
      const rooms = await listRooms(sql, caller, { ...filter, before, limit: ROOMS_A_READ });
      yield* rooms;
      if (rooms.length < ROOMS_A_READ) return;
      before = rooms.at(-1)?.id;
    }
  }

  const items: (Room & { matches: Match[] })[] = [];
  let last = "";
  for await (const room of candidates()) {
    if (budget.rooms-- <= 0) return { items, next: writeCursor(last) };
    await beforeBriefStep();
    const progress = room.id === from?.room ? from.progress : undefined;
    const { matches, stopped } = await searchRoom(sql, caller, room, words, budget, progress);
    if (stopped) return { items, next: writeCursor(room.id, stopped) };
    // Only one more room than fits shows that there is a next page.
    if (matches && items.length === limit) return { items, next: writeCursor(last) };
    if (matches) items.push({ ...room, matches });
    last = room.id;
  }
  return { items, next: null };
}
