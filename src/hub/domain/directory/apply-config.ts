import { Names } from "../../platform/config/names.ts";
import type { Definition } from "../../platform/config/principals.ts";
import { type Config, ConfigError, describeFault } from "../../platform/config/schema.ts";
import type { Keys } from "../../platform/keys/index.ts";
import type { Batch, Sql } from "../../platform/store/index.ts";
import { unitFindings } from "../budgets/units.ts";
import { revokeGrantsOfOldPassword } from "../credentials/grants.ts";
import { hashPassword } from "../credentials/passwords.ts";
import { revokeOutOfBounds } from "../delegation/end.ts";
import type { Uses } from "../services.ts";
import { followTrust } from "./card-records.ts";
import { digestOfTrust } from "./card-trust.ts";
import {
  allPrincipals,
  findEvenIfRemoved,
  findPrincipal,
  holdersOf,
  listPrincipals,
  removePrincipal,
  savePrincipal,
} from "./principals.ts";

/** What applying the config file did to the directory, by id. */
export interface PrincipalChanges {
  added: string[];
  changed: string[];
  removed: string[];
  /** The file enables these, and they stay disabled because an admin disabled them through the API. */
  keptDisabled: string[];
}

interface Applying {
  /** Whether the file may bring back what an earlier file disabled or removed. */
  reload: boolean;
  /** From `hashPasswords`. */
  hashes: Map<string, string>;
  actor?: string;
}

/** Hashing takes too long for a batch. */
export async function hashPasswords(sql: Sql, { users }: Config): Promise<Map<string, string>> {
  const hashes = new Map<string, string>();
  for (const { id, password } of users) if (password) hashes.set(id, await hashPassword(sql, id, password));
  return hashes;
}

/**
 * Makes the directory agree with the config file. A principal that has left the file is removed. The file may be older
 * than the database, so one that is disabled or removed is `keptOut`, unless the operator has asked for a `reload`.
 * @throws ConfigError if the file clashes with what is stored.
 */
export async function applyDefinitions(
  batch: Batch,
  keys: Keys,
  config: Config,
  { reload, hashes, actor }: Applying,
): Promise<{
  changes: PrincipalChanges;
  keptOut: { id: string; status: "disabled" | "removed" }[];
  warnings: string[];
}> {
  const lists = [
    ["user", config.users],
    ["agent", config.agents],
    ["resource", config.resources],
  ] as const;
  const changes: PrincipalChanges = { added: [], changed: [], removed: [], keptDisabled: [] };
  const keptOut: { id: string; status: "disabled" | "removed" }[] = [];
  const stored = await allPrincipals(batch);
  const units = unitFindings(stored, config);
  if (units.faults.length > 0) throw new ConfigError(units.faults.join("\n"));
  // The config's names were checked against each other when it was read.
  const names = new Names(
    stored.filter(({ origin }) => origin !== "config"),
    config,
  );
  for (const [kind, definitions] of lists) {
    for (const [index, definition] of definitions.entries()) {
      const { id } = definition;
      const before = await findEvenIfRemoved(batch, id);
      const [typo] = names.typosIn(definition, before);
      if (typo) throw new ConfigError(describeFault({ ...typo, path: [`${kind}s`, index, ...typo.path] }));
      const removed = before?.disabled && !(await findPrincipal(batch, id));
      const staysOut = !reload && before?.kind === kind && (removed || before.disabledBy?.includes("config"));
      if (staysOut && !definition.disabled) keptOut.push({ id, status: removed ? "removed" : "disabled" });
      if (staysOut && removed) continue;
      if (kind === "user") await revokeGrantsOfOldPassword(batch, id, hashes.get(id) ?? null, actor);
      const saved = await savePrincipal(batch, keys, {
        kind,
        definition: staysOut ? { ...definition, disabled: true } : definition,
        passwordHash: hashes.get(id),
        origin: "config",
        actor,
      });
      if ("conflict" in saved) throw new ConfigError(`${kind}s: ${saved.conflict}; choose another`);
      if (saved.narrowed) await revokeOutOfBounds(batch, id, actor);
      if (saved.changed) changes[before && !removed ? "changed" : "added"].push(id);
      if (before?.disabled && !definition.disabled && (await findPrincipal(batch, id))?.disabledBy?.includes("api"))
        changes.keptDisabled.push(id);
    }
    const listed = new Set(definitions.map((definition: Definition) => definition.id));
    for (const principal of await listPrincipals(batch, kind)) {
      if (principal.origin !== "config" || listed.has(principal.id)) continue;
      await removePrincipal(batch, principal, actor);
      await revokeOutOfBounds(batch, principal.id, actor);
      changes.removed.push(principal.id);
    }
  }
  for (const { id, apiKey } of config.users) {
    const other = apiKey && (await holdersOf(batch, keys, apiKey)).find((holder) => holder !== id);
    if (other) throw new ConfigError(`users: the apiKey of ${id} is also the key of ${other}; each needs their own`);
  }
  return { changes, keptOut, warnings: units.warnings };
}

/** At the start. */
export async function applyPrincipals(
  { config, store, keys, log }: Uses<"store" | "config" | "keys" | "log">,
  reload: boolean,
): Promise<void> {
  const hashes = await hashPasswords(store, config);
  const { changes, keptOut, warnings } = await store.write(async (batch) => {
    await followTrust(batch, digestOfTrust(config.cards));
    return applyDefinitions(batch, keys, config, { reload, hashes });
  });
  for (const warning of warnings) log.warn(warning);
  for (const { id, status } of keptOut)
    log.warn(
      { principal: id },
      `${id} stays ${status}, though this node's config enables it; if the config is right, run \`legate reload\`, or start once with \`legate serve --reload\``,
    );
  for (const id of changes.keptDisabled)
    log.warn(
      { principal: id },
      `${id} stays disabled until an admin enables it through the API, where it was disabled`,
    );
}
