import { randomBytes } from "node:crypto";
import { digest } from "../../../authority/claims.ts";
import type { Context } from "../../context.ts";
import type { User } from "../../directory/principal.ts";
import { activePrincipal } from "../../directory/principals.ts";
import { append } from "../../journal/append.ts";
import { type Batch, query, type Sql } from "../../store/index.ts";

/** A user's newest sessions; an older one ends. */
const MAX_SESSIONS = 32;

export const newSecret = (): string => randomBytes(32).toString("base64url");

/** Returns the cookie's value, of which only a digest is stored. */
export async function openSession(
  batch: Batch,
  { config }: Context,
  user: string,
  by: { method: string; address: string },
): Promise<string> {
  const secret = newSecret();
  const theirs = query.selectFrom("sessions").select("digest").where("user_id", "=", user);
  const kept = theirs.orderBy("expires_at", "desc").limit(MAX_SESSIONS - 1);
  await batch.all(query.deleteFrom("sessions").where("user_id", "=", user).where("digest", "not in", kept));
  const row = { digest: digest(secret), user_id: user, expires_at: batch.now + config.signIn.sessionTtl };
  await batch.all(query.insertInto("sessions").values(row));
  const { method, address } = by;
  await append(batch, { type: "session.opened", actor: user, data: { method }, content: { address } });
  return secret;
}

export async function userOfSession(sql: Sql, secret: string | undefined): Promise<User | undefined> {
  if (secret === undefined) return undefined;
  const live = query.selectFrom("sessions").select("user_id").where("expires_at", ">", Date.now());
  const row = await sql.one(live.where("digest", "=", digest(secret)));
  const user = row && (await activePrincipal(sql, row.user_id));
  return user?.kind === "user" ? user : undefined;
}

export async function closeSession(batch: Batch, secret: string | undefined): Promise<void> {
  if (secret === undefined) return;
  const row = await batch.one(query.deleteFrom("sessions").where("digest", "=", digest(secret)).returning("user_id"));
  if (row) await append(batch, { type: "session.closed", actor: row.user_id });
}
