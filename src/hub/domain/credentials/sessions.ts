import { digest } from "../../../authority/claims.ts";
import { append } from "../../platform/journal/append.ts";
import { newSecret } from "../../platform/keys/secret.ts";
import { Problem } from "../../platform/problem.ts";
import { type Batch, query, type Sql, type Store, type Tables } from "../../platform/store/index.ts";
import { enforce } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import type { User } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { liveApiKey } from "./api-keys.ts";
import { whyEnded } from "./token-status.ts";

/** Browser sessions, and the one-time links that take a user from a terminal into the console. */

/**
 * @limit Tokens and sign-in: A user keeps their {MAX_SESSIONS} newest sessions and their {MAX_LINKS} newest one-time
 * links.
 */
const MAX_SESSIONS = 32;
const MAX_LINKS = 8;
const LINK_LIFETIME_MS = 15 * 60_000;

/** Returns the cookie's value, of which only a digest is stored. */
export async function openSession(
  batch: Batch,
  { config }: Uses<"config">,
  user: string,
  {
    method,
    address,
    link,
    providerSid,
  }: { method: string; address: string; link?: Tables["sign_in_links"]; providerSid?: string | null },
): Promise<string> {
  const secret = newSecret();
  const theirs = query.selectFrom("sessions").select("digest").where("user_id", "=", user);
  const kept = theirs.orderBy("expires_at", "desc").limit(MAX_SESSIONS - 1);
  await batch.all(query.deleteFrom("sessions").where("user_id", "=", user).where("digest", "not in", kept));
  const source = { jti: link?.jti ?? null, key_id: link?.key_id ?? null, provider_sid: providerSid ?? null };
  const row = { digest: digest(secret), user_id: user, ...source, expires_at: batch.now + config.signIn.sessionTtl };
  await batch.all(query.insertInto("sessions").values(row));
  await append(batch, { type: "session.opened", actor: user, data: { method, link: link?.seq }, content: { address } });
  return secret;
}

/** The user of a session or a link that still counts. */
async function holderOf(sql: Sql, row: Tables["sessions"]): Promise<User | undefined> {
  if (row.expires_at <= Date.now() || (row.key_id !== null && !(await liveApiKey(sql, row.key_id)))) return undefined;
  const user = await activePrincipal(sql, row.user_id);
  return user?.kind === "user" ? user : undefined;
}

export async function findSession(
  sql: Sql,
  secret: string | undefined,
): Promise<{ user: User; expiresAt: number; byLink: boolean; keyId?: string; providerSid: string | null } | undefined> {
  if (secret === undefined) return undefined;
  const row = await sql.one(query.selectFrom("sessions").selectAll().where("digest", "=", digest(secret)));
  const user = row && (await holderOf(sql, row));
  return (
    user && {
      user,
      expiresAt: row.expires_at,
      byLink: row.jti !== null,
      keyId: row.key_id ?? undefined,
      providerSid: row.provider_sid ?? null,
    }
  );
}

/** A link's session is for the console alone: by consenting, it could buy a grant that outlasts its API key. */
export async function userOfSession(sql: Sql, secret: string | undefined): Promise<User | undefined> {
  const session = await findSession(sql, secret);
  return session?.byLink ? undefined : session?.user;
}

/** For a change in the user's name, which must not slip past a sign-out or a new password. */
export async function requireSession(
  batch: Batch,
  secret: string | undefined,
): Promise<{ user: User; providerSid: string | null }> {
  const session = await findSession(batch, secret);
  if (!session || session.byLink) throw new Problem("forbidden", "signed_out", "You are no longer signed in.");
  return session;
}

export async function closeSession(batch: Batch, secret: string | undefined): Promise<void> {
  if (secret === undefined) return;
  const row = await batch.one(query.deleteFrom("sessions").where("digest", "=", digest(secret)).returning("user_id"));
  if (row) await append(batch, { type: "session.closed", actor: row.user_id });
}

/** Anyone may ask, and at any rate, so only a real session costs a write. */
export async function signOut(store: Store, secret: string | undefined): Promise<void> {
  if (await findSession(store, secret)) await store.write((batch) => closeSession(batch, secret));
}

export async function issueLink(
  { store, config }: Uses<"store" | "config">,
  caller: Caller,
  next: string,
): Promise<{ url: string; expiresAt: string }> {
  const { principal, claims } = caller;
  enforce(caller, "hub.getSignInLink", config.audit);
  const code = newSecret();
  const expiresAt = await store.write(async (batch) => {
    // A change of credentials removes the user's links, and this one must not slip in behind it.
    const ended = await whyEnded(batch, claims);
    if (ended) return new Problem("forbidden", "link_refused", ended);
    const theirs = query.selectFrom("sign_in_links").select("digest").where("user_id", "=", principal.id);
    const kept = theirs.orderBy("seq", "desc").limit(MAX_LINKS - 1);
    await batch.all(
      query.deleteFrom("sign_in_links").where("user_id", "=", principal.id).where("digest", "not in", kept),
    );
    const [expires_at, key_id] = [batch.now + LINK_LIFETIME_MS, (claims.kind === "login" && claims.key_id) || null];
    const data = { key: key_id, expiresAt: new Date(expires_at).toISOString() };
    const seq = await append(batch, { type: "sign_in.link_issued", actor: principal.id, data });
    const row = { digest: digest(code), seq, user_id: principal.id, jti: claims.jti, key_id, next, expires_at };
    await batch.all(query.insertInto("sign_in_links").values(row));
    return data.expiresAt;
  });
  if (expiresAt instanceof Problem) throw expiresAt;
  // A browser sends no fragment, so the code stays out of every log on the way.
  return { url: `${config.url}/enter#${code}`, expiresAt };
}

/** Consumes a link, and opens a session in place of the `earlier` one that the browser had. */
export async function signInByLink(
  context: Uses<"store" | "config">,
  { code, address, earlier }: { code: string; address: string; earlier: string | undefined },
): Promise<{ user: User; session: string; next: string }> {
  const known = query.selectFrom("sign_in_links").select("seq").where("digest", "=", digest(code));
  // A guess costs a read, and no turn at the journal's lock.
  const entered =
    (await context.store.one(known)) &&
    (await context.store.write(async (batch) => {
      const link = await batch.one(query.deleteFrom("sign_in_links").where("digest", "=", digest(code)).returningAll());
      if (!link) return undefined;
      const user = await holderOf(batch, link);
      if (!user || user.binding) {
        const refused = { target: link.user_id, data: { rule: "invalid_link" }, content: { address } };
        return void (await append(batch, { type: "sign_in.refused", ...refused }));
      }
      await closeSession(batch, earlier);
      const session = await openSession(batch, context, user.id, { method: "link", address, link });
      return { user, session, next: link.next };
    }));
  if (entered) return entered;
  const reason = "this link has been used, or has expired; `legate console` prints a new one";
  throw new Problem("forbidden", "invalid_link", reason);
}
