import { sql } from "kysely";
import { query, type Sql } from "../../platform/store/index.ts";
import { readableFrom } from "../access/authorize.ts";
import { actsAsAdmin, type Caller, isNarrowed } from "../access/caller.ts";
import { approvalStates, uncollectedHandoffs } from "../approvals/views.ts";
import { delegationStates, delegationsHeldBy } from "../delegation/views.ts";
import { namesOf, roomFacts } from "./rooms.ts";
import { mayRead, mightCoverRoom, readPage } from "./visible.ts";

export interface Room {
  id: string;
  /** The start of the request that opened it. Empty for someone who may not read the room's beginning. */
  title: string;
  label: string | null;
  /** "waiting" if an approval or a question is open, "active" if a delegation is in use, and else "idle". */
  state: "waiting" | "active" | "idle";
  createdBy: string;
  createdAt: string;
}

export interface RoomFilter {
  id?: string;
  label?: string;
  state?: Room["state"];
  before?: string;
  limit: number;
}

/** The rooms that have one open. Each is read from a partial index, whatever has ended. */
const withApproval = query.selectFrom(approvalStates).select("room_id").where("settled_at", "is", null);
const withQuestion = query.selectFrom("questions").select("room_id").where("closed_seq", "is", null);
const withDelegation = query.selectFrom(delegationStates).select("room_id").where("ended_seq", "is", null);

/** The caller's rooms, newest first: their ids sort by time. */
export function listRooms(store: Sql, caller: Caller, filter: RoomFilter): Promise<Room[]> {
  return readPage<Room>(store, caller, {
    limit: filter.limit,
    read: (last) => roomsMatching(store, caller, { ...filter, before: last?.id ?? filter.before }),
    async shown(room) {
      const since = readableFrom(caller, await roomFacts(store, room.id, caller));
      if (since === undefined) return undefined;
      return since === 0 ? room : { ...room, title: "" };
    },
  });
}

async function roomsMatching(store: Sql, caller: Caller, filter: RoomFilter): Promise<Room[]> {
  const room = sql.ref<string>("rooms.id");
  const title = sql<string>`case when ${mayRead(caller, room, sql.lit(0))} then title else '' end`;
  const inUse = withDelegation.where("id", "not in", uncollectedHandoffs.where("room_id", "=", room));
  const state = sql<Room["state"]>`case
    when exists ${withApproval.where("room_id", "=", room)} or exists ${withQuestion.where("room_id", "=", room)} then 'waiting'
    when exists ${inUse.where("room_id", "=", room)} then 'active' else 'idle' end`;

  let select = query
    .selectFrom("rooms")
    .select(["id", "label", "created_by", "created_at", title.as("title"), state.as("state")])
    .where(mayRead(caller, room, sql.lit(Number.MAX_SAFE_INTEGER)));
  if (isNarrowed(caller)) select = select.where(mightCoverRoom(caller));
  for (const id of [caller.place?.room, filter.id]) if (id !== undefined) select = select.where("id", "=", id);
  if (filter.label !== undefined) select = select.where("label", "=", filter.label);
  if (filter.state !== undefined) select = select.where(state, "=", filter.state);

  const newest = (from: typeof select, id: string) => {
    const older = filter.before === undefined ? from : from.where(sql.ref(id), "<", filter.before);
    return store.all(older.orderBy(sql.ref(id), "desc").limit(filter.limit));
  };
  let rows: Awaited<ReturnType<typeof newest>>;
  if (filter.state === "waiting" || filter.state === "active") {
    const open = filter.state === "active" ? withDelegation : withApproval.unionAll(withQuestion);
    rows = await newest(select.where("id", "in", open), "id");
  } else if (actsAsAdmin(caller) || caller.place || filter.id !== undefined) rows = await newest(select, "id");
  else {
    // The memberships under one name lie in the rooms' order, so a page of each is enough.
    const joinedAs = (name: string) =>
      select
        .innerJoin("participants as membership", "membership.room_id", "rooms.id")
        .where("membership.principal_id", "=", name)
        .where("membership.member", "=", 1);
    const pages = await Promise.all(
      namesOf(caller.principal).map((name) => newest(joinedAs(name) as typeof select, "membership.room_id")),
    );
    if (caller.principal.kind === "agent")
      pages.push(await newest(select.where("id", "in", delegationsHeldBy(caller).select("room_id")), "id"));
    const distinct = new Map(pages.flat().map((row) => [row.id, row]));
    rows = [...distinct.values()].sort((a, b) => (a.id < b.id ? 1 : -1)).slice(0, filter.limit);
  }
  return rows.map(({ created_by, created_at, ...shown }) => ({
    ...shown,
    createdBy: created_by,
    createdAt: new Date(created_at).toISOString(),
  }));
}
