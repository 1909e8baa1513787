import { type Expression, type SqlBool, sql } from "kysely";
import { APPROVE } from "../../../authority/powers.ts";
import { beforeBriefStep } from "../../../net/pacing.ts";
import type { Sql } from "../../platform/store/index.ts";
import { participatesFrom } from "../access/authorize.ts";
import { actsAsAdmin, type Caller, hasPower, isNarrowed } from "../access/caller.ts";
import { revocationsInForce } from "../delegation/revocations.ts";
import { delegationsHeldBy, rootDelegations } from "../delegation/views.ts";
import { membershipsOf, standingIn } from "./rooms.ts";

/** With more rooms than this, a viewer's rows are found sooner by walking back from the newest than by sorting them all. */
const FEW_ROOMS = 64;

/** `participatesFrom` as a condition, for lists: the caller may read the entry `seq` of the room. */
export function mayRead(caller: Caller, room: Expression<string>, seq: Expression<number>): Expression<SqlBool> {
  if (actsAsAdmin(caller)) return sql<SqlBool>`1 = 1`;
  const member = membershipsOf(caller.principal)
    .select("since_seq")
    .where("participants.room_id", "=", room)
    .where("since_seq", "<=", seq);
  if (caller.principal.kind !== "agent") return sql<SqlBool>`exists ${member}`;
  const live = delegationsHeldBy(caller).select("live.id").where("live.room_id", "=", room);
  const reads = sql<SqlBool>`(exists ${member} or exists ${live.where("live.reads_from", "<=", seq)})
    and not exists ${live.where("live.horizon_seq", ">", seq)}`;
  return caller.place ? sql<SqlBool>`${room} = ${caller.place.room} and ${reads}` : reads;
}

/**
 * False for most scopes that the caller does not cover, and for none that it does. SQL cannot match segments, so this
 * only spares `readPage` rows: the list must begin as one of the caller's scopes does, up to its first wildcard.
 */
function mightCover({ authority }: Caller, column: string): Expression<SqlBool> {
  const scope = sql.ref(column);
  const starts = [...new Set(authority.scope.map((held) => held.split("*")[0] as string))];
  const begins = starts.map((start) => sql`substr(${scope}, 1, cast(${start.length} as integer)) = ${start}`);
  return sql<SqlBool>`(${sql.join([sql`coalesce(${scope}, '') = ''`, ...begins], sql` or `)})`;
}

/** For a query of `rooms`: leaves out most of those that a narrowed login does not cover. */
export function mightCoverRoom(caller: Caller): Expression<SqlBool> {
  const wider = rootDelegations
    .select("root.id")
    .where("root.room_id", "=", sql.ref<string>("rooms.id"))
    .where(sql<SqlBool>`not ${mightCover(caller, "root.scope")}`);
  return sql<SqlBool>`${mightCover(caller, "rooms.scope")} and not exists ${wider}`;
}

/**
 * The condition for a list of rows that lie in rooms, newest first. It must not read everyone's rows to find a few.
 * `alias` is what the query calls those rows, which have a `room_id` and a `seq`.
 */
export async function listedTo(store: Sql, caller: Caller, alias: string): Promise<Expression<SqlBool>> {
  const room = sql.ref<string>(`${alias}.room_id`);
  let visible = mayRead(caller, room, sql.ref<number>(`${alias}.seq`));
  if (actsAsAdmin(caller) || caller.place) return visible;
  let joined = membershipsOf(caller.principal).select("room_id");
  const isAgent = caller.principal.kind === "agent";
  // As in `coversWork`, the scope of the first handoff is not what counts for an agent or an approver.
  if (isNarrowed(caller) && !isAgent && !(alias === "approvals" && hasPower(caller, APPROVE))) {
    const covered = rootDelegations.select("root.id").where(mightCover(caller, "root.scope"));
    const hasCovered = (id: Expression<string>) => sql<SqlBool>`exists ${covered.where("root.room_id", "=", id)}`;
    joined = joined.where(hasCovered(sql.ref("participants.room_id")));
    visible = sql<SqlBool>`${visible} and ${hasCovered(room)}`;
  }
  const rooms = isAgent ? joined.unionAll(delegationsHeldBy(caller).select("room_id")) : joined;
  const many = await store.one(rooms.limit(sql.lit(1)).offset(sql.lit(FEW_ROOMS)));
  return many ? visible : sql<SqlBool>`${room} in ${rooms} and ${visible}`;
}

interface Listing<Row> {
  limit: number;
  /** Up to `limit` rows that `mayRead` lets through, after this one. */
  read(last: Row | undefined): Promise<Row[]>;
  /** The row as it is shown to the caller, if at all. */
  shown(row: Row): Promise<Row | undefined>;
}

/**
 * A page of a list. `mayRead` does not know a token's scope, and still counts the delegations that a revocation covers.
 * So for a narrowed login, and for an agent while there is a revocation, each row is checked.
 */
export async function readPage<Row>(store: Sql, caller: Caller, { limit, read, shown }: Listing<Row>): Promise<Row[]> {
  const checksEach =
    isNarrowed(caller) || (caller.principal.kind === "agent" && (await revocationsInForce(store)).length > 0);
  if (!checksEach) return read(undefined);
  const kept: Row[] = [];
  for (let rows = await read(undefined); ; rows = await read(rows.at(-1))) {
    for (const row of rows) {
      const one = await shown(row);
      if (one && kept.push(one) === limit) return kept;
      await beforeBriefStep();
    }
    if (rows.length < limit) return kept;
  }
}

/** `readPage` for rows that lie under delegations. `below` reads those before a position. */
export function readPageInRooms<Row extends { room_id: string; seq: number }>(
  store: Sql,
  caller: Caller,
  { before = Number.MAX_SAFE_INTEGER, limit }: { before?: number; limit: number },
  isCovered: (row: Row) => Promise<boolean>,
  below: (seq: number) => Promise<Row[]>,
): Promise<Row[]> {
  const starts = new Map<string, number | undefined>();
  return readPage<Row>(store, caller, {
    limit,
    read: (last) => below(last?.seq ?? before),
    async shown(row) {
      const room = row.room_id;
      if (!starts.has(room)) starts.set(room, participatesFrom(caller, await standingIn(store, room, caller)));
      return (starts.get(room) ?? Infinity) <= row.seq && (await isCovered(row)) ? row : undefined;
    },
  });
}
