import { endLinkSessions } from "../domain/credentials/forget.ts";
import { ENDINGS, lastGatewayExpiry } from "../domain/delegation/end.ts";
import type { Uses } from "../domain/services.ts";
import type { Job } from "../platform/cluster/scheduler.ts";
import { append } from "../platform/journal/append.ts";
import { insertKey, type Keys, storedKeys, updateKey } from "../platform/keys/index.ts";
import { type KeyState, statesAt } from "../platform/keys/schedule.ts";
import { notFound, Problem } from "../platform/problem.ts";
import type { Batch, Sql, Tables } from "../platform/store/index.ts";

/** @limit Tokens and sign-in: At most {MAX_LIVE_KEYS} signing keys verify tokens at one time. */
const MAX_LIVE_KEYS = 16;
const KEYS = "keys";
const RELOAD_MS = 500;

type SigningKey = Tables["keys"] & { state: KeyState };

export async function signingKeys(sql: Sql, now: number = Date.now()): Promise<SigningKey[]> {
  return statesAt(
    (await storedKeys(sql)).filter((row) => row.use === "sign"),
    now,
  );
}

async function reload({ keys, store }: Uses<"store" | "keys">): Promise<void> {
  // The revocation feed carries the ids of the keys.
  if (await keys.reload()) store.announce(ENDINGS);
}

export async function addKey(batch: Batch, keys: Keys, key: Tables["keys"], actor?: string): Promise<void> {
  await insertKey(batch, keys, key);
  const data = { kid: key.id, signsFrom: new Date(key.signs_from).toISOString() };
  await append(batch, { type: "key.added", actor, data });
  batch.notify(KEYS);
}

/** Publishes a new key now. It signs only once every verifier has had time to learn of it. */
export async function rotateKey(context: Uses<"store" | "config" | "keys">, actor: string): Promise<void> {
  const { store, keys, config } = context;
  const key = await keys.newSigningKey(Date.now(), Date.now() + config.keys.publishAhead);
  await store.write(async (batch) => {
    const live = (await signingKeys(batch, batch.now)).filter(({ state }) => !["retired", "revoked"].includes(state));
    const pending = live.find(({ state }) => state === "pending");
    if (pending)
      throw new Problem("conflict", "rotation_under_way", `the key ${pending.id} is already waiting to take over`);
    if (live.length >= MAX_LIVE_KEYS)
      throw new Problem(
        "conflict",
        "too_many_keys",
        `${MAX_LIVE_KEYS} keys still verify tokens; wait for one to retire`,
      );
    await addKey(batch, keys, key, actor);
  });
  await reload(context);
}

/** For a key that has leaked: whatever it signed stops verifying now. If it was signing, a new one takes over at once. */
export async function revokeKey(context: Uses<"store" | "keys">, id: string, actor: string): Promise<void> {
  const { store, keys } = context;
  const successor = await keys.newSigningKey(Date.now(), Date.now());
  await store.write(async (batch) => {
    const key = (await signingKeys(batch, batch.now)).find((one) => one.id === id);
    if (!key) throw notFound("key");
    if (key.state === "revoked") return;
    await updateKey(batch, keys, id, { revoked_at: batch.now, secret: keys.withoutPrivateHalf(key) });
    await endLinkSessions(batch);
    await append(batch, { type: "key.revoked", actor, data: { kid: id } });
    batch.notify(KEYS);
    if (key.state === "signing") await addKey(batch, keys, { ...successor, signs_from: batch.now }, actor);
  });
  await reload(context);
}

/** Keys that no node can still be signing with, though its clock be behind by as long as their successor was announced. */
function superseded(all: SigningKey[], now: number): SigningKey[] {
  const signing = all.find(({ state }) => state === "signing");
  if (!signing || now < signing.signs_from + (signing.signs_from - signing.created_at)) return [];
  return all.filter((key) => key.state === "verifying" && key.tokens_until === null);
}

/** Destroys a key's private half. Its tokens verify `until` then. */
export async function supersede(batch: Batch, keys: Keys, key: Tables["keys"], until: number): Promise<void> {
  await updateKey(batch, keys, key.id, { tokens_until: until, secret: keys.withoutPrivateHalf(key) });
  await append(batch, { type: "key.superseded", data: { kid: key.id, tokensUntil: new Date(until).toISOString() } });
}

/** Supersedes such keys, until the last token that they can have signed expires. */
async function supersedeOldKeys(batch: Batch, { keys, config }: Uses<"config" | "keys">): Promise<void> {
  // A token that the gateway sent lasts as long as its delegation.
  const until = Math.max(batch.now + config.tokens.ttl, (await lastGatewayExpiry(batch)) ?? 0);
  for (const key of superseded(await signingKeys(batch, batch.now), batch.now))
    await supersede(batch, keys, key, until);
}

export function keyJob(context: Uses<"store" | "config" | "keys">): Job {
  const { store, keys } = context;
  async function run(): Promise<void> {
    if (keys.tokenKeys.length > 1 && superseded(await signingKeys(store), Date.now()).length > 0)
      await store.write((batch) => supersedeOldKeys(batch, context));
    await reload(context);
  }
  return { topic: KEYS, everyMs: RELOAD_MS, run };
}
