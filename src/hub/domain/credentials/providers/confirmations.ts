import { digest } from "../../../../authority/claims.ts";
import { bare, type Provider } from "../../../platform/config/providers.ts";
import { append } from "../../../platform/journal/append.ts";
import type { Keys } from "../../../platform/keys/index.ts";
import { type Batch, query, type Sql, type Tables } from "../../../platform/store/index.ts";
import { NO_REFRESH_TOKEN } from "../forget.ts";

/** The record of when a provider last vouched for each of its users, and the refresh token with which to ask again. */

export type Confirmation = Tables["confirmations"];

/** Announced when a check is wanted now. */
export const RECHECKS = "rechecks";

/** @limit Tokens and sign-in: A user whose provider gives no refresh token is asked for consent once in {ASK_AGAIN_MS}. */
const ASK_AGAIN_MS = 30 * 86_400_000;

/** A `sid` means something only at its issuer. */
export const sidDigest = ({ issuer }: Provider, sid: string): string => digest(JSON.stringify([bare(issuer), sid]));

export const findConfirmation = (sql: Sql, user: string): Promise<Confirmation | undefined> =>
  sql.one(query.selectFrom("confirmations").selectAll().where("user_id", "=", user));

export async function updateConfirmation(batch: Batch, user: string, change: Partial<Confirmation>): Promise<void> {
  await batch.all(query.updateTable("confirmations").set(change).where("user_id", "=", user));
}

/** How long a confirmation lasts. Only an `offline` token lets the hub count on asking, so without one a sign-in is the check. */
export const lifetimeOf = ({ recheck }: Provider, { offline }: Pick<Confirmation, "offline">): number =>
  offline ? recheck.maxUnconfirmed : Math.min(recheck.maxWithoutToken, recheck.maxUnconfirmed);

/** When the user loses their access, unless the provider vouches for them first. */
export function deadlineOf(
  provider: Provider,
  row: Pick<Confirmation, "counted_from" | "carried_from" | "offline">,
): number {
  const carried = row.carried_from === null ? 0 : row.carried_from + provider.recheck.maxUnconfirmed;
  return Math.max(row.counted_from + lifetimeOf(provider, row), carried);
}

export const encryptRefreshToken = (keys: Keys, { clientId }: Provider, user: string, token: string): string =>
  keys.encrypt(JSON.stringify({ user, clientId, token }));

/** A token of an earlier `clientId` counts as none: the provider would refuse it, whatever it thinks of the user. */
export function refreshTokenOf(keys: Keys, provider: Provider, row: Confirmation): string | undefined {
  if (row.encrypted === null) return undefined;
  const { user, clientId, token } = JSON.parse(keys.decrypt(row.encrypted));
  return user === row.user_id && clientId === provider.clientId ? token : undefined;
}

/** A token that has lain unused may have expired. */
const isStale = ({ recheck }: Provider, { refreshed_at }: Confirmation, now: number): boolean =>
  now - (refreshed_at ?? 0) > 2 * recheck.interval;

async function insert(
  batch: Batch,
  provider: Provider,
  user_id: string,
  times: Pick<Confirmation, "confirmed_at" | "counted_from" | "carried_from" | "active_until">,
): Promise<void> {
  const check_at = Math.min(batch.now + provider.recheck.interval, deadlineOf(provider, { ...times, offline: 0 }));
  const row = { user_id, issuer: bare(provider.issuer), ...NO_REFRESH_TOKEN, ...times, check_at };
  await batch.all(query.insertInto("confirmations").values(row));
}

/** Why an access token that was issued `at` does not show that its provider still vouches for the user, if it does not. */
export function whyTooOld(
  provider: Provider,
  row: Confirmation | undefined,
  at: number,
  now: number,
): string | undefined {
  if (row?.suspended_as === "refused" && at <= Number(row.suspended_at))
    return `it is from before ${provider.id} refused its user; get a new one`;
  if (at + provider.recheck.maxUnconfirmed <= now) return "it is older than recheck.maxUnconfirmed; get a new one";
  const counted_from = Math.max(row?.counted_from ?? at, at);
  if (deadlineOf(provider, { offline: 0, carried_from: null, ...row, counted_from }) <= now)
    return "it is older than recheck.maxWithoutToken; get a new one";
  return undefined;
}

/** A user has shown the provider's word, given `at`, and may now hold a login token that is `activeFor` so long. */
export async function confirm(
  batch: Batch,
  provider: Provider,
  user: string,
  row: Confirmation | undefined,
  { at, activeFor }: { at: number; activeFor: number },
): Promise<void> {
  const active_until = batch.now + activeFor;
  if (!row)
    return insert(batch, provider, user, { confirmed_at: at, counted_from: at, carried_from: null, active_until });
  const counted_from = Math.max(row.counted_from, at);
  // No later than the shortest deadline that a sign-in may leave them with.
  const next = Math.min(batch.now + provider.recheck.interval, counted_from + lifetimeOf(provider, { offline: 0 }));
  // The checks of someone who had nothing were paused, so their token is tried at once.
  const resumed = row.check_at === null && row.encrypted !== null;
  await updateConfirmation(batch, user, {
    confirmed_at: Math.max(row.confirmed_at, at),
    counted_from,
    active_until,
    check_at: resumed ? batch.now : Math.min(row.check_at ?? next, next),
    doubt: resumed && isStale(provider, row, batch.now) ? "expired" : row.doubt,
    suspended_at: null,
    suspended_as: null,
  });
  if (row.suspended_as) await append(batch, { type: "user.reinstated", target: user, data: { provider: provider.id } });
}

/** At the start: the time of a user from before the upgrade begins to run, and shorter settings apply. */
export async function schedule(
  batch: Batch,
  provider: Provider,
  { principal_id: user, as_of }: Tables["outside_users"],
  row: Confirmation | undefined,
  activeFor: number,
): Promise<void> {
  const { now } = batch;
  if (!row)
    return insert(batch, provider, user, {
      confirmed_at: as_of * 1000,
      counted_from: now,
      carried_from: now,
      active_until: now + activeFor,
    });
  const check_at = Math.min(now + provider.recheck.interval, deadlineOf(provider, row));
  if (row.check_at !== null && check_at < row.check_at) await updateConfirmation(batch, user, { check_at });
}

/** What a sign-in tells of the user's session at the provider. */
export interface ProviderSession {
  sub: string;
  /** A digest. */
  sid: string | null;
  refreshToken: string | undefined;
  /** The refresh token outlasts that session. */
  offline: boolean;
  askedOffline: boolean;
}

/** Keeps the best refresh token that the user has given. Returns whether to ask for their consent to one. */
export async function noteSignIn(
  batch: Batch,
  keys: Keys,
  provider: Provider,
  user: string,
  { sub, sid, refreshToken, offline, askedOffline }: ProviderSession,
): Promise<boolean> {
  const { now } = batch;
  const row = (await findConfirmation(batch, user)) as Confirmation;
  const hasToken = refreshTokenOf(keys, provider, row) !== undefined;
  const hasOffline = hasToken && row.offline === 1;
  if (refreshToken !== undefined && (offline || !hasOffline)) {
    await updateConfirmation(batch, user, {
      ...NO_REFRESH_TOKEN,
      sub,
      provider_sid: sid,
      encrypted: encryptRefreshToken(keys, provider, user, refreshToken),
      offline: offline ? 1 : 0,
      refreshed_at: now,
      carried_from: null,
      consent_asked_at: null,
      problem: null,
    });
    return false;
  }
  const lacksToken = refreshToken === undefined && (!hasOffline || isStale(provider, row, now));
  const needsConsent = askedOffline && lacksToken && now - (row.consent_asked_at ?? 0) > ASK_AGAIN_MS;
  await updateConfirmation(batch, user, {
    sub,
    provider_sid: sid,
    carried_from: null,
    consent_asked_at: needsConsent ? now : row.consent_asked_at,
    // The provider has just vouched for the user, so if it refuses their old token now, that is about the token.
    ...(hasToken ? { doubt: "expired" as const, check_at: now } : NO_REFRESH_TOKEN),
  });
  if (hasToken) batch.notify(RECHECKS);
  return needsConsent;
}
