import { type Expression, type SqlBool, sql } from "kysely";
import { isAdmin } from "../directory/principal.ts";
import { query, type Sql } from "../store/index.ts";
import { namesOf, type Viewer } from "./rooms.ts";

const OPEN_WHILE_NULL = { delegations: "ended_seq", approvals: "settled_at", questions: "closed_seq" } as const;

type InRooms = keyof typeof OPEN_WHILE_NULL;

/** With more rooms than this, a viewer's rows are found sooner by walking back from the newest than by sorting them all. */
const FEW_ROOMS = 64;

/** A condition on a table whose rows lie in a room: each is as visible as the entry that made it. */
export function visibleTo({ principal, onlyRoom }: Viewer, table: InRooms): Expression<SqlBool> {
  const [room, seq] = [sql.ref<string>(`${table}.room_id`), sql.ref<number>(`${table}.seq`)];
  const inRoom = onlyRoom === undefined ? sql<SqlBool>`1 = 1` : sql<SqlBool>`${room} = ${onlyRoom}`;
  if (isAdmin(principal)) return inRoom;
  const seat = query
    .selectFrom("participants")
    .select("since_seq")
    .where("participants.room_id", "=", room)
    .where("since_seq", "<=", seq)
    .where("principal_id", "in", namesOf(principal));
  return sql<SqlBool>`${inRoom} and exists ${seat}`;
}

/** `visibleTo` for a list that is newest first, which must not read everyone's rows to find a few. */
export async function listedTo(store: Sql, viewer: Viewer, table: InRooms): Promise<Expression<SqlBool>> {
  const visible = visibleTo(viewer, table);
  if (isAdmin(viewer.principal) || viewer.onlyRoom !== undefined) return visible;
  const seats = query
    .selectFrom("participants")
    .select("room_id")
    .where("principal_id", "in", namesOf(viewer.principal));
  const many = await store.one(seats.limit(sql.lit(1)).offset(sql.lit(FEW_ROOMS)));
  return many ? visible : sql<SqlBool>`${sql.ref(`${table}.room_id`)} in ${seats} and ${visible}`;
}

/** A column of the rows that have not ended. Asked for by itself, it is read from their partial index. */
export function ofOpen(table: InRooms, column: "seq" | "room_id"): Expression<never> {
  return sql<never>`(select ${sql.ref(column)} from ${sql.table(table)} where ${sql.ref(OPEN_WHILE_NULL[table])} is null)`;
}
