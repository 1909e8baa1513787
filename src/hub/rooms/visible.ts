import { type Expression, type SqlBool, sql } from "kysely";
import { isAdmin } from "../directory/principal.ts";
import { query } from "../store/index.ts";
import { namesOf, type Viewer } from "./rooms.ts";

/** A condition on a table whose rows lie in a room: each is as visible as the entry that made it. */
export function visibleTo(
  { principal, onlyRoom }: Viewer,
  table: "delegations" | "approvals" | "questions",
): Expression<SqlBool> {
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
