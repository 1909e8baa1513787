import { digest } from "../../../authority/claims.ts";
import { type Batch, type Finder, query, type Store, StoreError, table } from "../../platform/store/index.ts";
import type { Uses } from "../services.ts";

/** The replay cache, for DPoP proofs and client assertions. It is in the store, so it holds across nodes and restarts. */

const used = table("used_once", { key: ["digest"] });
const byDigest = used.by(["digest"], { select: [] });
const oldest = used.by(["owner"], { first: ["nth", "asc"], select: ["nth"] });
const newest = used.by(["owner"], { first: ["nth", "desc"], select: ["nth"] });

const load = (rows: Finder, owner: string, key: string) =>
  Promise.all([byDigest(rows, key), oldest(rows, owner), newest(rows, owner)]);

/** `isFirstUse` within a write, so that a value is spent only if what it was presented for is stored too. */
export async function recordUse(
  batch: Batch,
  { config }: Uses<"config">,
  owner: string,
  value: string,
  expiresAt: number,
): Promise<boolean | "full"> {
  const key = digest(value);
  const [[before], [first], [last]] = await load(batch, owner, key);
  const nth = (last?.nth ?? 0) + 1;
  if (nth - (first?.nth ?? nth) >= config.limits.replayCache) return "full";
  if (!before) used.insert(batch, { digest: key, owner, nth, expires_at: expiresAt });
  return !before;
}

/**
 * Whether this is the first use of `value`. Each owner has a bounded share, so that one cannot fill the cache for all.
 * @throws StoreError when that share is full: to forget would be to allow a replay.
 */
export async function isFirstUse(
  context: Uses<"store" | "config">,
  owner: string,
  value: string,
  expiresAt: number,
): Promise<boolean> {
  const outcome = await context.store.write(
    (batch) => recordUse(batch, context, owner, value, expiresAt),
    (rows) => load(rows, owner, digest(value)),
  );
  if (outcome === "full")
    throw new StoreError(
      `the replay cache holds ${context.config.limits.replayCache} proofs and assertions of ${owner}, which is limits.replayCache`,
    );
  return outcome;
}

export async function sweepUsed(store: Store): Promise<void> {
  const expired = () =>
    query.selectFrom("used_once").select("digest").where("expires_at", "<", Date.now()).limit(2_000);
  while (await store.one(expired().clearLimit().limit(1))) {
    await store.write((batch) => batch.all(query.deleteFrom("used_once").where("digest", "in", expired())));
  }
}
