import type { Provider } from "../../../platform/config/providers.ts";
import { append } from "../../../platform/journal/append.ts";
import type { Keys } from "../../../platform/keys/index.ts";
import { type Batch, query } from "../../../platform/store/index.ts";
import { revoke } from "../../delegation/end.ts";
import { endApiKey, listApiKeys } from "../api-keys.ts";
import { NO_REFRESH_TOKEN } from "../forget.ts";
import { revokeGrant } from "../grants.ts";
import { endWorkStartedWith } from "../started-work.ts";
import { updateConfirmation } from "./confirmations.ts";
import { withdrawClaims } from "./users.ts";

export interface Suspension {
  as: "refused" | "lapsed";
  cause: string;
  /** The admin who asked for the check. */
  actor?: string;
}

/**
 * Ends all that a user has, until their provider vouches for them again. Their connected accounts are kept: one is
 * used only under its user's login or work, and they are left with neither.
 */
export async function suspend(
  batch: Batch,
  keys: Keys,
  provider: Provider,
  user: string,
  { as, cause, actor }: Suspension,
): Promise<void> {
  await append(batch, { type: "user.suspended", actor, target: user, data: { provider: provider.id, as, cause } });
  await revoke(batch, { of: "principal", id: user, actor, cause });
  for (const grant of await batch.all(query.selectFrom("grants").selectAll().where("user_id", "=", user)))
    await revokeGrant(batch, grant, cause, actor);
  for (const key of await listApiKeys(batch, user)) {
    await endApiKey(batch, key, batch.now, actor);
    await endWorkStartedWith(batch, key.id, cause, actor);
  }
  // This also ends their sessions and login tokens.
  await withdrawClaims(batch, keys, user);
  const suspended = { suspended_as: as, suspended_at: batch.now, check_at: null, carried_from: null };
  await updateConfirmation(batch, user, { ...NO_REFRESH_TOKEN, ...suspended });
}
