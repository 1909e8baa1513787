import { Names } from "../../platform/config/names.ts";
import type { Definition } from "../../platform/config/principals.ts";
import { ConfigError, describeFault } from "../../platform/config/schema.ts";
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

/**
 * Makes the directory agree with the config file. A principal that has left the file is removed. The file may be older
 * than the database, so one that is disabled or removed stays so, unless the operator has asked for a `reload`.
 */
export async function applyPrincipals(
  { config, store, keys, log }: Uses<"store" | "config" | "keys" | "log">,
  reload: boolean,
): Promise<void> {
  const lists = [
    ["user", config.users],
    ["agent", config.agents],
    ["resource", config.resources],
  ] as const;
  const hashes = new Map<string, string>();
  for (const { id, password } of config.users) if (password) hashes.set(id, await hashPassword(store, id, password));
  const keptOut = await store.write(async (batch) => {
    const kept: { id: string; status: "disabled" | "removed" }[] = [];
    // The config's names were checked against each other when it was read.
    const names = new Names(
      (await allPrincipals(batch)).filter(({ origin }) => origin !== "config"),
      config,
    );
    await followTrust(batch, digestOfTrust(config.cards));
    for (const [kind, definitions] of lists) {
      for (const [index, definition] of definitions.entries()) {
        const { id } = definition;
        const before = await findEvenIfRemoved(batch, id);
        const [typo] = names.typosIn(definition, before);
        if (typo) throw new ConfigError(describeFault({ ...typo, path: [`${kind}s`, index, ...typo.path] }));
        const staysOut = !reload && before?.kind === kind && before.disabled;
        const removed = staysOut && !(await findPrincipal(batch, id));
        if (staysOut && !definition.disabled) kept.push({ id, status: removed ? "removed" : "disabled" });
        if (removed) continue;
        if (kind === "user") await revokeGrantsOfOldPassword(batch, id, hashes.get(id) ?? null);
        const saved = await savePrincipal(batch, keys, {
          kind,
          definition: staysOut ? { ...definition, disabled: true } : definition,
          passwordHash: hashes.get(definition.id),
          origin: "config",
        });
        if ("conflict" in saved) throw new ConfigError(`${kind}s: ${saved.conflict}; choose another`);
        if (saved.narrowed) await revokeOutOfBounds(batch, definition.id);
      }
      const listed = new Set(definitions.map((definition: Definition) => definition.id));
      for (const principal of await listPrincipals(batch, kind)) {
        if (principal.origin !== "config" || listed.has(principal.id)) continue;
        await removePrincipal(batch, principal);
        await revokeOutOfBounds(batch, principal.id);
      }
    }
    for (const { id, apiKey } of config.users) {
      const other = apiKey && (await holdersOf(batch, keys, apiKey)).find((holder) => holder !== id);
      if (other) throw new ConfigError(`users: the apiKey of ${id} is also the key of ${other}; each needs their own`);
    }
    return kept;
  });
  for (const { id, status } of keptOut)
    log.warn(
      { principal: id },
      `${id} stays ${status}, though this node's config enables it; if the config is right, start once with \`legate serve --reload\``,
    );
}
