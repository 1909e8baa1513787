import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { backoffMs } from "../../../../net/backoff.ts";
import { allSteps, type Job } from "../../../platform/cluster/scheduler.ts";
import { bare, type Provider } from "../../../platform/config/providers.ts";
import type { Config } from "../../../platform/config/schema.ts";
import { append } from "../../../platform/journal/append.ts";
import { Problem } from "../../../platform/problem.ts";
import {
  type Batch,
  databaseNow,
  databaseNowPlus,
  query,
  type Sql,
  StoreError,
} from "../../../platform/store/index.ts";
import { hasAnyAccount } from "../../accounts/stored.ts";
import { hasLiveWork } from "../../delegation/views.ts";
import { activePrincipal, endLogins } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";
import { listApiKeys } from "../api-keys.ts";
import { forgetRefreshTokens, NO_REFRESH_TOKEN } from "../forget.ts";
import { grantsOf } from "../grants.ts";
import {
  type Confirmation,
  deadlineOf,
  encryptRefreshToken,
  findConfirmation,
  lifetimeOf,
  RECHECKS,
  refreshTokenOf,
  updateConfirmation,
} from "./confirmations.ts";
import { type Answer, askProvider } from "./refresh.ts";
import { suspend } from "./suspend.ts";
import { applyAnswer } from "./users.ts";

/**
 * Asks identity providers again about their users. A provider that rotates refresh tokens takes a second use of one for
 * theft, so one node claims the user's row, asks outside any transaction, and settles the answer.
 */

type Context = Uses<"store" | "keys" | "config" | "log" | "closing">;

/** Longer than discovery, a refresh, the keys and UserInfo can take together. */
const CLAIM_MS = 120_000;
/**
 * @limit Tokens and sign-in: A node asks each identity provider about {AT_ONCE} users at a time. A check that gets no
 * answer is tried again within {RETRY_MS}.
 */
const AT_ONCE = 8;
const RETRY_MS = 60_000;
/** @limit Tokens and sign-in: An admin's check of a user waits up to {WAIT_MS} for one that is under way. */
const WAIT_MS = 15_000;

export const providerAt = ({ identityProviders }: Config, issuer: string): Provider | undefined =>
  identityProviders.find((one) => bare(one.issuer) === issuer);

const unclaimed = query
  .selectFrom("confirmations")
  .where((where) => where.or([where("claimed_until", "is", null), where("claimed_until", "<=", databaseNow)]));

async function hasAnything(sql: Sql, { user_id: user, active_until }: Confirmation, now: number): Promise<boolean> {
  const sessions = query.selectFrom("sessions").select("digest").where("user_id", "=", user);
  return (
    active_until > now ||
    (await sql.one(sessions.where("expires_at", ">", now).limit(1))) !== undefined ||
    (await grantsOf(sql, user, { limit: 1 })).length > 0 ||
    (await listApiKeys(sql, user)).length > 0 ||
    (await hasAnyAccount(sql, user)) ||
    hasLiveWork(sql, user)
  );
}

/** One check of one user. `actor` is the admin who asked for it, if it is not simply due. */
interface Check {
  provider: Provider;
  user: string;
  actor?: string;
}

/** For a user who has not been confirmed just now: suspends them if their time is up, or else looks again by `at`. */
async function awaitDeadline(
  batch: Batch,
  { keys }: Context,
  check: Check,
  row: Confirmation,
  at: number,
): Promise<void> {
  const { provider, user, actor } = check;
  const deadline = deadlineOf(provider, row);
  if (deadline > batch.now) return updateConfirmation(batch, user, { check_at: Math.min(at, deadline) });
  const cause = `${provider.id} has not confirmed ${user} since ${new Date(row.confirmed_at).toISOString()}`;
  await suspend(batch, keys, provider, user, { as: "lapsed", cause, actor });
}

/** Gives what to ask the provider with, if this node is now to ask. */
async function claim(
  batch: Batch,
  context: Context,
  check: Check,
): Promise<{ id: string; sub: string; token: string } | "busy" | undefined> {
  const { provider, user, actor } = check;
  const row = await batch.one(unclaimed.selectAll().where("user_id", "=", user));
  if (!row) return "busy";
  if (row.suspended_as || (!actor && (row.check_at ?? Infinity) > batch.now)) return undefined;
  if (!(await activePrincipal(batch, user)) || !(actor || (await hasAnything(batch, row, batch.now))))
    return void (await updateConfirmation(batch, user, { check_at: null }));
  const next = batch.now + Math.min(provider.recheck.interval, lifetimeOf(provider, row));
  const token = refreshTokenOf(context.keys, provider, row);
  if (token === undefined || row.sub === null) {
    await forgetRefreshTokens(batch, user);
    return void (await awaitDeadline(
      batch,
      context,
      check,
      (await findConfirmation(batch, user)) as Confirmation,
      next,
    ));
  }
  const id = randomUUID();
  // A claim that is still there is of a node that died, perhaps with the token's successor in its hands.
  const doubt = row.doubt ?? (row.claim === null ? null : ("spent" as const));
  // The next check is set now, so that a logout which asks for one meanwhile is not overwritten.
  const claimed = { claim: id, claimed_until: databaseNowPlus(CLAIM_MS), doubt, check_at: next };
  await batch.all(query.updateTable("confirmations").set(claimed).where("user_id", "=", user));
  return { id, sub: row.sub, token };
}

async function settle(batch: Batch, context: Context, check: Check, row: Confirmation, answer: Answer): Promise<void> {
  const [{ keys }, { provider, user, actor }, { now }] = [context, check, batch];
  const refuse = (cause: string) => suspend(batch, keys, provider, user, { as: "refused", cause, actor });
  await updateConfirmation(batch, user, { claim: null, claimed_until: null, problem: null });
  if (answer.is === "confirmed") {
    const rule = await applyAnswer(batch, keys, provider, user, answer.person, answer.partial);
    if (rule) return refuse(`what ${provider.id} now says of ${user} does not admit them (${rule})`);
    return updateConfirmation(batch, user, { confirmed_at: now, counted_from: now });
  }
  if (answer.is === "refused" && row.offline && row.doubt === null)
    return refuse(`${provider.id} no longer vouches for ${user}`);

  const why = row.offline ? `may have been ${row.doubt}` : "ends with its session there";
  const problem = answer.is === "missing" ? answer.problem : `${provider.id} refused a refresh token that ${why}`;
  const token = answer.is === "refused" ? NO_REFRESH_TOKEN : answer.maybeSpent && { doubt: row.doubt ?? "spent" };
  await updateConfirmation(batch, user, { ...token, problem });
  const left = { ...row, ...token };
  // Once for each outage, and once when the token is lost.
  if (row.problem === null || answer.is === "refused") {
    const data = { provider: provider.id, problem, deadline: new Date(deadlineOf(provider, left)).toISOString() };
    await append(batch, { type: "user.unconfirmed", actor, target: user, data });
  }
  // Only a sign-in can now tell a lost reply from a refusal. Their work goes on meanwhile.
  if (answer.is === "refused" && row.offline && row.doubt === "spent") await endLogins(batch, user);
  await awaitDeadline(batch, context, check, left, Math.min(row.check_at ?? Infinity, now + RETRY_MS));
}

/** A new refresh token exists nowhere else, and a refusal is given once, so a short outage of the store is waited out. */
async function whileClaimed(
  { store, closing }: Context,
  user: string,
  id: string,
  work: (batch: Batch, row: Confirmation) => Promise<void>,
): Promise<void> {
  for (let failures = 0, until = Date.now() + CLAIM_MS; ; failures++) {
    try {
      return await store.write(async (batch) => {
        const row = await findConfirmation(batch, user);
        // Otherwise a sign-in has brought a newer token, or the user is gone.
        if (row?.claim === id) await work(batch, row);
      });
    } catch (error) {
      if (!(error instanceof StoreError) || closing.aborted || Date.now() > until) throw error;
      await sleep(backoffMs({ firstMs: 100, maxMs: 1_000 }, failures));
    }
  }
}

/** Gives false if another check of the user is under way. */
async function run(context: Context, check: Check): Promise<boolean> {
  const [{ store, keys, log }, { provider, user }] = [context, check];
  const claimed = await store.write((batch) => claim(batch, context, check));
  if (typeof claimed !== "object") return claimed !== "busy";
  const answer = await askProvider(provider, claimed, (token) =>
    whileClaimed(context, user, claimed.id, (batch) => {
      const encrypted = encryptRefreshToken(keys, provider, user, token);
      return updateConfirmation(batch, user, { encrypted, doubt: null, refreshed_at: batch.now });
    }),
  );
  if (answer.is === "missing") log.warn({ user, cause: answer.problem }, "an identity provider gave no answer");
  await whileClaimed(context, user, claimed.id, (batch, row) => settle(batch, context, check, row, answer));
  return true;
}

/** Checks a user now, at an admin's request. An answer that was asked for earlier does not stand in for it. */
export async function recheckNow(context: Context, check: Required<Check>): Promise<void> {
  for await (const _ of context.store.watch(RECHECKS, 200, [context.closing], WAIT_MS))
    if (await run(context, check)) return;
  throw new Problem("unavailable", "provider_unavailable", `another check of ${check.user} is still under way`, 15);
}

async function runDue(context: Context, provider: Provider): Promise<void> {
  const due = unclaimed.select("user_id").where("issuer", "=", bare(provider.issuer)).orderBy("check_at");
  while (!context.closing.aborted) {
    const rows = await context.store.all(due.where("check_at", "<=", Date.now()).limit(AT_ONCE));
    await allSteps(...rows.map(({ user_id: user }) => run(context, { provider, user })));
    if (rows.length < AT_ONCE) return;
  }
}

/** A job for each provider, so that one that is down holds up no other. */
export const recheckJobs = (context: Context): Job[] =>
  context.config.identityProviders.map((provider) => ({
    topic: `${RECHECKS} of ${provider.id}`,
    alsoOn: RECHECKS,
    everyMs: Math.min(provider.recheck.interval / 4, 5_000),
    run: () => runDue(context, provider),
  }));
