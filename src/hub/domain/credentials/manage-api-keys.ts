import { notFound, Problem } from "../../platform/problem.ts";
import type { Sql, Store } from "../../platform/store/index.ts";
import { enforce } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { findPrincipal } from "../directory/principals.ts";
import type { Uses } from "../services.ts";
import { passPushConfigsOn } from "../tasks/push-configs.ts";
import { type ApiKey, endApiKey, issueApiKey, liveApiKey, noteSuccessor } from "./api-keys.ts";
import { endWorkStartedWith } from "./started-work.ts";

/** Issuing, rotating and revoking an API key at someone's request. Durations are in milliseconds. */

type Issued = ApiKey & { secret: string };

async function requireApiKey(sql: Sql, caller: Caller, id: string): Promise<ApiKey> {
  const key = await liveApiKey(sql, id);
  if (!key) throw notFound("API key");
  enforce(caller, "credentials.manage", { holder: key.principal_id, noun: "API key" });
  return key;
}

export function createApiKey(
  { store, keys }: Uses<"store" | "keys">,
  { principal, name, expiresIn }: { principal: string; name?: string; expiresIn?: number },
  actor: string,
): Promise<Issued> {
  return store.write(async (batch) => {
    const holder = await findPrincipal(batch, principal);
    if (!holder || holder.kind === "resource") throw notFound("user or agent");
    if (holder.origin === "provider") {
      const detail = `${holder.id} comes from an identity provider, which could not take a key away`;
      throw new Problem("conflict", "from_provider", detail);
    }
    const expires_at = expiresIn === undefined ? null : batch.now + expiresIn;
    return issueApiKey(batch, keys, { principal_id: holder.id, name: name ?? null, expires_at }, actor);
  });
}

/** Issues a successor, by default with as long a life. The old key works until the overlap is over. */
export function rotateApiKey(
  { store, keys }: Uses<"store" | "keys">,
  caller: Caller,
  id: string,
  { overlap, expiresIn }: { overlap: number; expiresIn?: number },
): Promise<Issued> {
  return store.write(async (batch) => {
    const old = await requireApiKey(batch, caller, id);
    const lifetime = expiresIn ?? (old.expires_at && old.expires_at - old.created_at);
    await endApiKey(batch, old, batch.now + overlap, caller.principal.id);
    const key = await issueApiKey(
      batch,
      keys,
      { ...old, expires_at: lifetime && batch.now + lifetime },
      caller.principal.id,
    );
    await noteSuccessor(batch, old, key.id);
    await passPushConfigsOn(batch, old.id, key.id);
    return key;
  });
}

/** Also ends the login tokens that the key got, and the work that was started with them. */
export function revokeApiKey(store: Store, caller: Caller, id: string): Promise<void> {
  const actor = caller.principal.id;
  return store.write(async (batch) => {
    await endApiKey(batch, await requireApiKey(batch, caller, id), batch.now, actor);
    await endWorkStartedWith(batch, id, `${actor} revoked the API key that it was started with`, actor);
  });
}
