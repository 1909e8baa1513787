import type { Provider } from "../../../platform/config/providers.ts";
import { Problem } from "../../../platform/problem.ts";
import { requirePrincipal } from "../../directory/manage.ts";
import type { Uses } from "../../services.ts";
import { type Confirmation, deadlineOf, findConfirmation } from "./confirmations.ts";
import { providerAt, recheckNow } from "./recheck.ts";

/** What an admin sees of a user's confirmation. */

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

export async function checkUser(
  context: Uses<"store" | "keys" | "config" | "log" | "closing">,
  user: string,
  actor: string,
): Promise<ConfirmationView> {
  const [provider] = await requireConfirmation(context, user);
  await recheckNow(context, { provider, user, actor });
  return viewConfirmation(context, user);
}
