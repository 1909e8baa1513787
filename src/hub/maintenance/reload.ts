import { isDeepStrictEqual } from "node:util";
import { applyDefinitions, hashPasswords, type PrincipalChanges } from "../domain/directory/apply-config.ts";
import { hasEnabledAdmin } from "../domain/directory/principals.ts";
import type { PolicySet } from "../domain/policy/compile.ts";
import { putInForce, readPolicies, refuse } from "../domain/policy/in-force.ts";
import type { Uses } from "../domain/services.ts";
import { type Config, ConfigError, configOf, type HubConfig } from "../platform/config/schema.ts";
import { workloadFault } from "../platform/config/workload.ts";

/** What a reload did. */
export interface Reloaded {
  /** Whether the policies in force are now other ones. */
  policiesChanged: boolean;
  /** Null if only the policies were read, because the hub has no config file. */
  principals: PrincipalChanges | null;
  /** The other keys of the config whose values differ from those that this node is running with. */
  needsRestart: string[];
  warnings: string[];
}

type Outcome = { set: PolicySet; report: Reloaded } | { rule: "config_error" | "policy_error"; faults: string[] };

type Dependencies = Uses<"store" | "config" | "keys" | "log">;

const NO_ADMIN = "no enabled admin is left; add one to the config file, and send SIGHUP to the hub or restart it";

function differences(running: Config, wanted: Config): string[] {
  const keys = Object.keys({ ...running, ...wanted }) as (keyof Config)[];
  return keys.filter((key) => !isDeepStrictEqual(running[key], wanted[key])).sort();
}

/** Issuers change only at a start, and a principal that trades its secret for an unknown one could not sign in. */
function checkIssuers(config: Config): void {
  const faults = (["users", "agents", "resources"] as const).flatMap((list) =>
    config[list].flatMap(({ workload }, index) =>
      workload && workloadFault(config.workloadIssuers, workload)
        ? `${list}[${index}].workload: this node was started without the issuer ${workload.issuer} as the file has it; restart the hub, since a reload does not apply workloadIssuers`
        : [],
    ),
  );
  if (faults.length > 0) throw new ConfigError(faults.join("\n"));
}

/**
 * Puts a config's principals and its policy folder in force, in one transaction. Without `read`, it is the folder alone:
 * the settings that a node started with may be older than the database. Any fault is journaled, and changes nothing.
 */
async function reloadNow(context: Dependencies, read: (() => HubConfig) | undefined, actor?: string): Promise<Outcome> {
  const { store, keys, log, config: running } = context;
  try {
    const wanted = read ? configOf(read()) : running;
    const { users, agents, resources, policies } = wanted;
    const config = { ...running, users, agents, resources, policies };
    checkIssuers(config);
    const loaded = await readPolicies(store, config, read !== undefined);
    if ("faults" in loaded)
      return { rule: "policy_error", ...(await store.write((batch) => refuse(batch, loaded, actor))) };
    const { files, set } = loaded;
    const hashes = read && (await hashPasswords(store, config));
    const report = await store.write(async (batch): Promise<Reloaded> => {
      const hadAdmin = hashes && (await hasEnabledAdmin(batch));
      const applied = hashes && (await applyDefinitions(batch, keys, config, { reload: true, hashes, actor }));
      const warnings = [...loaded.warnings, ...(applied?.warnings ?? [])];
      return {
        policiesChanged: await putInForce(batch, files, set, actor),
        principals: applied?.changes ?? null,
        needsRestart: differences(config, wanted),
        warnings: hadAdmin && !(await hasEnabledAdmin(batch)) ? [...warnings, NO_ADMIN] : warnings,
      };
    });
    // A later reload of the policies alone must not go back to the old folder.
    running.policies = policies;
    for (const warning of report.warnings) log.warn(warning);
    return { set: { ...set, warnings: report.warnings }, report };
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    const faults = error.message.split("\n");
    return { rule: "config_error", ...(await store.write((batch) => refuse(batch, { faults }, actor))) };
  }
}

const latest = new WeakMap<Dependencies, Promise<unknown>>();

/** A node's reloads take turns, so that a slow one cannot put older files in force after a quick one. */
export function reload(context: Dependencies, read: (() => HubConfig) | undefined, actor?: string): Promise<Outcome> {
  const outcome = Promise.allSettled([latest.get(context)]).then(() => reloadNow(context, read, actor));
  latest.set(context, outcome);
  return outcome;
}
