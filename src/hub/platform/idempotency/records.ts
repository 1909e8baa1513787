import { type Batch, type Finder, query, type Store, type Tables, table } from "../store/index.ts";

/** What the hub remembers of each request that came with an `Idempotency-Key`. */

export type KeyRecord = Tables["idempotency_keys"];

/** @limit Requests: An `Idempotency-Key` is remembered for {KEY_LIFETIME_MS}. */
const KEY_LIFETIME_MS = 24 * 3_600_000;

const records = table("idempotency_keys", { key: ["digest"], mutable: ["state", "room_id", "reply"] });
const byDigest = records.by(["digest"]);
const oldest = records.by(["owner"], { first: ["nth", "asc"], select: ["nth"] });
const newest = records.by(["owner"], { first: ["nth", "desc"], select: ["nth"] });

export const updateRecord = records.update;

export const findRecord = async (rows: Finder, digest: string): Promise<KeyRecord | undefined> =>
  (await byDigest(rows, digest))[0];

/** At most so many keys of this principal are remembered. It takes two lookups, however many there are. */
export async function countRecords(rows: Finder, owner: string): Promise<number> {
  const [[first], [last]] = await Promise.all([oldest(rows, owner), newest(rows, owner)]);
  return first && last ? last.nth - first.nth + 1 : 0;
}

export type Claim = Pick<KeyRecord, "digest" | "owner" | "fingerprint" | "attempt" | "node">;

export async function insertRecord(batch: Batch, claim: Claim): Promise<KeyRecord> {
  const nth = ((await newest(batch, claim.owner))[0]?.nth ?? 0) + 1;
  const expires_at = batch.now + KEY_LIFETIME_MS;
  const record: KeyRecord = { ...claim, nth, state: "running", room_id: null, reply: null, expires_at };
  records.insert(batch, record);
  return record;
}

export async function deleteRecord(batch: Batch, digest: string): Promise<void> {
  await batch.all(query.deleteFrom("idempotency_keys").where("digest", "=", digest));
}

/**
 * A reply may quote what is being erased, and so may one that is yet to be stored. The keys stay, so that a repeat still
 * does not run.
 */
export async function eraseReplies(batch: Batch, room: string | null): Promise<void> {
  const all = query.updateTable("idempotency_keys");
  const inRoom = room === null ? all.where("room_id", "is", null) : all.where("room_id", "=", room);
  await batch.all(inRoom.where("reply", "is not", null).set({ reply: null }));
  await batch.all(all.where("room_id", "is", null).where("state", "=", "running").set({ state: "erased" }));
}

export async function sweepRecords(store: Store): Promise<void> {
  const expired = () => query.selectFrom("idempotency_keys").select("digest").where("expires_at", "<", Date.now());
  while (await store.one(expired().limit(1)))
    await store.write((batch) =>
      batch.all(query.deleteFrom("idempotency_keys").where("digest", "in", expired().limit(2_000))),
    );
}
