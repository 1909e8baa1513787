import { query, type Sql, type Tables } from "../../platform/store/index.ts";
import type { Caller } from "../access/caller.ts";
import { approvalRowsFor, pendingApprovalSeqs } from "../approvals/views.ts";
import { isWorkCovered } from "../delegation/delegations.ts";
import { listedTo, readPageInRooms } from "./visible.ts";

/** Approvals and questions are listed alike: each lies in a room, and is open until someone settles it. */

const LISTS = {
  approvals: { rows: approvalRowsFor, open: pendingApprovalSeqs, openStatus: "pending" },
  questions: {
    rows: (_viewer: string) => query.selectFrom("questions").selectAll(),
    open: query.selectFrom("questions").select("seq").where("closed_seq", "is", null),
    openStatus: "open",
  },
};

/** The rows that are read at a time for `maySettle`. */
const SCAN_SIZE = 200;

interface Filter<Row extends { status: string }> {
  status?: Row["status"];
  room?: string;
  /** Whom a question is for. */
  to?: string;
  /** Only those that the caller can, or cannot, settle now. SQL cannot tell, so `maySettle` is asked of each. */
  mine?: boolean;
  maySettle(row: Row): boolean | Promise<boolean>;
  before?: number;
  limit: number;
}

/** What the caller may see, newest first. */
export async function listWaiting<Kind extends keyof typeof LISTS>(
  sql: Sql,
  caller: Caller,
  kind: Kind,
  { status, room, to, mine, maySettle, before = Number.MAX_SAFE_INTEGER, limit }: Filter<Tables[Kind]>,
): Promise<Tables[Kind][]> {
  // The query builder cannot type a choice of two queries. These columns are in both, but for `to_id`.
  const { rows, open, openStatus } = LISTS[kind] as typeof LISTS.questions;
  let select = rows(caller.principal.id)
    .where(await listedTo(sql, caller, kind))
    .orderBy("seq", "desc");
  // Asked for apart, the open ones are read from their partial index.
  if (mine || status === openStatus) select = select.where("seq", "in", open);
  if (status && status !== openStatus) select = select.where("status", "=", status as "open");
  if (room !== undefined) select = select.where("room_id", "=", room);
  if (to !== undefined) select = select.where("to_id", "=", to);
  const noun = kind === "approvals" ? "approval" : "question";
  const isCovered = (row: Tables["questions"]) => isWorkCovered(sql, caller, noun, row.delegation_id);
  const below = (seq: number, most: number) =>
    readPageInRooms(sql, caller, { before: seq, limit: most }, isCovered, (from) =>
      sql.all(select.where("seq", "<", from).limit(most)),
    ) as Promise<Tables[Kind][]>;
  if (mine === undefined) return below(before, limit);

  const kept: Tables[Kind][] = [];
  for (let seq = before; ; ) {
    const page = await below(seq, SCAN_SIZE);
    for (const row of page) if ((await maySettle(row)) === mine && kept.push(row) === limit) return kept;
    if (page.length < SCAN_SIZE) return kept;
    seq = (page.at(-1) as Tables[Kind]).seq;
  }
}
