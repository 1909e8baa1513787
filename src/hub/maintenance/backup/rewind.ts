import { forgetAccounts } from "../../domain/accounts/forget.ts";
import { endApiKey, someApiKeys } from "../../domain/credentials/api-keys.ts";
import { endAllSessions, forgetRefreshTokens } from "../../domain/credentials/forget.ts";
import { revokeGrant, someGrants } from "../../domain/credentials/grants.ts";
import { endDelegation, unendedDelegations } from "../../domain/delegation/end.ts";
import { disableAdded } from "../../domain/directory/principals.ts";
import { endAllFederated } from "../../domain/federation/federated.ts";
import { forgetNodeCalls } from "../../domain/tasks/node-rpc.ts";
import { giveUpRestored } from "../../domain/tasks/relays.ts";
import { tasksWithUnsentMessages } from "../../domain/tasks/tasks.ts";
import { forgetNodes } from "../../platform/cluster/lease.ts";
import { type Keys, storedKeys } from "../../platform/keys/index.ts";
import type { Batch } from "../../platform/store/index.ts";
import { addKey, supersede } from "../key-rotation.ts";

/**
 * What happened after a backup is unknown: anything that was live in it may since have been revoked, and any message
 * that waited may have been sent. So a restored hub takes none of it on trust.
 */

const CAUSE = "the hub was restored from a backup";
const PAGE = 256;

export interface Rewound {
  /** How many of each were ended. */
  delegations: number;
  grants: number;
  apiKeys: number;
  /** Messages that may or may not have reached their agent, and that are not sent again. */
  messagesInDoubt: number;
  /** Principals that were added through the API. */
  disabled: number;
}

/** `act` must take each row out of what `next` finds. */
async function drain<Row>(next: () => Promise<Row[]>, act: (row: Row) => Promise<unknown>): Promise<number> {
  let count = 0;
  for (let rows = await next(); rows.length > 0; rows = await next()) {
    for (const row of rows) await act(row);
    count += rows.length;
  }
  return count;
}

/** Every token that was ever issued stops counting. The old keys stay published, for old checkpoints. */
async function replaceSigningKeys(batch: Batch, keys: Keys): Promise<void> {
  for (const key of await storedKeys(batch)) {
    if (key.use !== "sign" || key.revoked_at !== null || (key.tokens_until ?? Infinity) <= batch.now) continue;
    await supersede(batch, keys, key, batch.now);
  }
  await addKey(batch, keys, await keys.newSigningKey(batch.now, batch.now));
}

async function revokeDelegations(batch: Batch): Promise<number> {
  let ended = 0;
  await drain(
    () => unendedDelegations(batch, { limit: PAGE }),
    async (delegation) => {
      ended += (await endDelegation(batch, delegation, { status: "revoked", cause: CAUSE })).length;
    },
  );
  return ended;
}

export async function rewind(batch: Batch, keys: Keys, keepCredentials: boolean): Promise<Rewound> {
  await replaceSigningKeys(batch, keys);
  await forgetNodes(batch);
  await forgetNodeCalls(batch);
  await endAllSessions(batch);
  // An account may have been disconnected since, and a provider takes an old refresh token for a stolen one.
  await forgetAccounts(batch, {}, CAUSE);
  await forgetRefreshTokens(batch);
  const delegations = await revokeDelegations(batch);
  // One that has yet to open a delegation may have opened it since.
  await endAllFederated(batch);
  const grants = await drain(
    () => someGrants(batch, PAGE),
    (grant) => revokeGrant(batch, grant, CAUSE),
  );
  const messagesInDoubt = await drain(
    () => tasksWithUnsentMessages(batch, PAGE),
    ({ id }) => giveUpRestored(batch, id, `${CAUSE}, and the message may have been sent after that was taken`),
  );
  if (keepCredentials) return { delegations, grants, messagesInDoubt, apiKeys: 0, disabled: 0 };
  const apiKeys = await drain(
    () => someApiKeys(batch, PAGE),
    (key) => endApiKey(batch, key, batch.now),
  );
  return { delegations, grants, messagesInDoubt, apiKeys, disabled: await disableAdded(batch, CAUSE) };
}
