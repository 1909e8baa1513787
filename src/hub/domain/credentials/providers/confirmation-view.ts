import type { Provider } from "../../../platform/config/providers.ts";
import { Problem } from "../../../platform/problem.ts";
import { requirePrincipal } from "../../directory/manage.ts";
import { activePrincipal } from "../../directory/principals.ts";
import type { Uses } from "../../services.ts";
import { type Confirmation, deadlineOf, findConfirmation, lifetimeOf, refreshTokenOf } from "./confirmations.ts";
import { providerAt, recheckNow } from "./recheck.ts";

/** What an admin, and the user themselves, see of a user's confirmation. */

export interface ConfirmationView {
  user: string;
  provider: string;
  status: "confirmed" | "unconfirmed" | "refused" | "lapsed";
  confirmedAt: string;
  refreshToken: "offline" | "session" | "none";
  nextCheckAt: string | null;
  deadline: string | null;
  problem: string | null;
}

const iso = (ms: number): string => new Date(ms).toISOString();

async function requireConfirmation(
  { store, config }: Uses<"store" | "config">,
  user: string,
): Promise<[Provider, Confirmation]> {
  await requirePrincipal(store, "user", user);
  const row = await findConfirmation(store, user);
  const provider = row && providerAt(config, row.issuer);
  if (row && provider) return [provider, row];
  throw new Problem("conflict", "not_from_provider", `${user} does not come from one of this hub's identity providers`);
}

export async function viewConfirmation(context: Uses<"store" | "config">, user: string): Promise<ConfirmationView> {
  const [provider, row] = await requireConfirmation(context, user);
  const isRecent = row.problem === null && Date.now() - row.confirmed_at <= 2 * provider.recheck.interval;
  return {
    user,
    provider: provider.id,
    status: row.suspended_as ?? (isRecent ? "confirmed" : "unconfirmed"),
    confirmedAt: iso(row.confirmed_at),
    refreshToken: row.encrypted === null ? "none" : row.offline ? "offline" : "session",
    nextCheckAt: row.encrypted === null || row.check_at === null ? null : iso(row.check_at),
    deadline: row.suspended_as ? null : iso(deadlineOf(provider, row)),
    problem: row.problem,
  };
}

/** For a user whom the hub cannot count on asking about: where to sign in again, by when, and how often after that. */
export async function signInDue(
  { store, config }: Uses<"store" | "config">,
  user: string,
): Promise<{ provider: string; by: number; every: number } | undefined> {
  const row = await findConfirmation(store, user);
  const provider = row && providerAt(config, row.issuer);
  if (!row || !provider || row.offline) return undefined;
  return { provider: provider.name ?? provider.id, by: deadlineOf(provider, row), every: lifetimeOf(provider, row) };
}

async function whyNotAsked(
  { store, keys }: Uses<"store" | "keys">,
  provider: Provider,
  row: Confirmation,
): Promise<string | null> {
  const user = row.user_id;
  if (!(await activePrincipal(store, user))) return `${user} is disabled at this hub, so they have no access to end`;
  if (row.suspended_as) return `${user} is already suspended as ${row.suspended_as}, until they sign in again`;
  if (refreshTokenOf(keys, provider, row) === undefined)
    return `the hub has no refresh token for ${user}, so they must sign in again before their deadline`;
  return null;
}

export async function checkUser(
  context: Uses<"store" | "keys" | "config" | "log" | "closing">,
  user: string,
  actor: string,
): Promise<ConfirmationView & { notAsked: string | null }> {
  const [provider, row] = await requireConfirmation(context, user);
  const notAsked = await whyNotAsked(context, provider, row);
  await recheckNow(context, { provider, user, actor });
  return { ...(await viewConfirmation(context, user)), notAsked };
}
