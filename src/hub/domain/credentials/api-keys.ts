import { randomUUID } from "node:crypto";
import { append } from "../../platform/journal/append.ts";
import type { Keys } from "../../platform/keys/index.ts";
import { newSecret } from "../../platform/keys/secret.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, prepared, query, type Sql, type Tables } from "../../platform/store/index.ts";

/** Issued API keys. Only a keyed digest of each is stored. */

export type ApiKey = Tables["api_keys"];

/** By which a secret scanner knows one. */
const PREFIX = "lgk_";
/** @limit Tokens and sign-in: One principal has at most {MAX_KEYS_EACH} API keys. */
const MAX_KEYS_EACH = 32;

const select = () => query.selectFrom("api_keys").selectAll();
const byId = prepared(($: { id: string }) => select().where("id", "=", $.id));
const byDigest = prepared(($: { digest: string }) => select().where("digest", "=", $.digest));

const live = (key: ApiKey | undefined): ApiKey | undefined =>
  key && (key.expires_at === null || key.expires_at > Date.now()) ? key : undefined;

export const liveApiKey = async (sql: Sql, id: string): Promise<ApiKey | undefined> =>
  live(await sql.shared("api_keys", id, () => sql.one(byId({ id }))));

export async function issuedKey(sql: Sql, keys: Keys, secret: string): Promise<ApiKey | undefined> {
  if (!secret.startsWith(PREFIX)) return undefined;
  const digest = keys.mac("secret", secret);
  return live(await sql.shared("api_keys", `digest ${digest}`, () => sql.one(byDigest({ digest }))));
}

export async function listApiKeys(sql: Sql, principal: string): Promise<ApiKey[]> {
  return (await sql.all(select().where("principal_id", "=", principal).orderBy("created_at").orderBy("id"))).filter(
    live,
  );
}

export async function issueApiKey(
  batch: Batch,
  keys: Keys,
  wanted: Pick<ApiKey, "principal_id" | "name" | "expires_at">,
  actor: string,
): Promise<ApiKey & { secret: string }> {
  const { principal_id: target, name, expires_at } = wanted;
  await batch.all(query.deleteFrom("api_keys").where("principal_id", "=", target).where("expires_at", "<=", batch.now));
  if ((await listApiKeys(batch, target)).length >= MAX_KEYS_EACH)
    throw new Problem("conflict", "too_many_keys", `${target} has ${MAX_KEYS_EACH} API keys already; revoke one`);
  const secret = PREFIX + newSecret();
  const digest = keys.mac("secret", secret);
  const key = { id: randomUUID(), principal_id: target, digest, name, created_at: batch.now, expires_at };
  await batch.all(query.insertInto("api_keys").values(key));
  const expiresAt = expires_at && new Date(expires_at).toISOString();
  await append(batch, { type: "api_key.issued", actor, target, data: { key: key.id, expiresAt } });
  return { ...key, secret };
}

/** Ends a key, now or at a later time. It never makes one last longer. */
export async function endApiKey(batch: Batch, key: ApiKey, at: number, actor?: string): Promise<void> {
  const expires_at = Math.min(at, key.expires_at ?? at);
  // Deleted rather than dated, so that a node whose clock is behind refuses it too.
  if (at <= batch.now) await batch.all(query.deleteFrom("api_keys").where("id", "=", key.id));
  else await batch.all(query.updateTable("api_keys").set({ expires_at }).where("id", "=", key.id));
  const data = { key: key.id, from: new Date(expires_at).toISOString() };
  await append(batch, { type: "api_key.revoked", actor, target: key.principal_id, data });
}

/** Notes a rotation on the old key, and on those before it that are still in their overlap. */
export async function noteSuccessor(batch: Batch, { id, principal_id }: ApiKey, successor_id: string): Promise<void> {
  const theirs = query.updateTable("api_keys").set({ successor_id }).where("principal_id", "=", principal_id);
  await batch.all(theirs.where((where) => where.or({ id, successor_id: id })));
}

export const someApiKeys = (sql: Sql, limit: number): Promise<ApiKey[]> => sql.all(select().limit(limit));
