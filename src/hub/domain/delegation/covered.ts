import { setImmediate as nextTurn } from "node:timers/promises";
import { query, type Sql, type Tables } from "../../platform/store/index.ts";
import { grantsUnderAny } from "../approvals/views.ts";
import { candidatesOf, type Ending, endingBy, endingOfGrant, type StoredRevocation } from "./revocations.ts";

/** By id, the delegate of each delegation and how it ends. */
export type Covered = ReadonlyMap<string, { to: string; status: Ending["status"] }>;

const COLUMNS = ["id", "to_id", "room_id", "path", "leaf"] as const;
type Found = Pick<Tables["delegations"], (typeof COLUMNS)[number]>;

const KEYS_A_QUERY = 1_000;

/** Other requests get a turn before each query. */
async function inChunks<T>(keys: string[], read: (keys: string[]) => Promise<T[]>): Promise<T[]> {
  const found: T[][] = [];
  for (let at = 0; at < keys.length; at += KEYS_A_QUERY) {
    await nextTurn();
    found.push(await read(keys.slice(at, at + KEYS_A_QUERY)));
  }
  return found.flat();
}

const unendedWith = (sql: Sql, column: "id" | "room_id", keys: string[]): Promise<Found[]> =>
  inChunks([...new Set(keys)], (some) =>
    sql.all(query.selectFrom("delegations").select(COLUMNS).where(column, "in", some).where("ended_seq", "is", null)),
  );

const parentsIn = (rows: Found[]): Found[] => rows.filter(({ leaf }) => !leaf);

async function findCovered(sql: Sql, revocation: StoredRevocation): Promise<Covered> {
  await nextTurn();
  const covered = new Map<string, { to: string; status: Ending["status"] }>();
  const candidates = await sql.all(
    candidatesOf(revocation).select([...COLUMNS, "seq", "from_id", "parent_id", "scope", "credential_id"]),
  );
  let tops: Found[] = candidates.filter((row) => row.seq <= revocation.lastSeq && endingBy(revocation, row));
  let status = revocation.of === "descendants" ? revocation.status : "revoked";
  while (tops.length > 0) {
    for (const { id, to_id } of tops) covered.set(id, { to: to_id, status });
    // By path, not from parent to child: the endings of those in between may be recorded meanwhile.
    const rooms = parentsIn(tops).map(({ room_id }) => room_id);
    const below = (await unendedWith(sql, "room_id", rooms)).filter(
      ({ id, path }) => !covered.has(id) && path.split("/").some((ancestor) => covered.has(ancestor)),
    );
    for (const { id, to_id } of below) covered.set(id, { to: to_id, status });
    const tasks = parentsIn(tops.concat(below)).map(({ id }) => id);
    const granted = await inChunks(tasks, (some) => grantsUnderAny(sql, some));
    tops = (await unendedWith(sql, "id", granted)).filter(({ id }) => !covered.has(id));
    ({ status } = endingOfGrant({ status }));
  }
  return covered;
}

/** The readings under way, by the key of their revocation. The store's cache shares only those that are done. */
const readings = new WeakMap<Sql, Map<string, Promise<Covered>>>();

/**
 * All that a revocation ends and whose endings are not yet recorded: what `endingDue` says of one delegation, for the
 * whole set. The set only shrinks, so a node's subscribers share one reading.
 */
export function allCoveredBy(sql: Sql, revocation: StoredRevocation): Promise<Covered> {
  const { key } = revocation;
  const underWay = readings.get(sql) ?? new Map<string, Promise<Covered>>();
  const reading =
    underWay.get(key) ??
    sql
      .shared("revocations", `covered by ${key}`, () => findCovered(sql, revocation))
      .finally(() => underWay.delete(key));
  readings.set(sql, underWay.set(key, reading));
  return reading;
}
