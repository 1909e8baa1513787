import { LRUCache } from "lru-cache";
import { type Named, Names, namesIn } from "../../platform/config/names.ts";
import type { Config, Fault } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { type Batch, type Loading, prepared, query, type Sql } from "../../platform/store/index.ts";
import { allOperations, listedOperations, type Operation } from "../calls/operations.ts";
import { adoptedCard } from "../directory/card-records.ts";
import type { Resource } from "../directory/principal.ts";
import { allPrincipals } from "../directory/principals.ts";
import type { Services } from "../services.ts";
import { compile, digestOf, type PolicyFile, type PolicySet } from "./compile.ts";
import { EngineError } from "./engine.ts";
import { loadPolicies } from "./files.ts";
import { actionOf } from "./fit.ts";
import type { Policy } from "./policy.ts";
import { review } from "./review.ts";

/** The set in force is the one in the store, so every node decides by the same one from the moment of a reload. */

type Faults = { faults: string[] };
type Dependencies = Pick<Services, "store" | "config" | "log">;

const compiled = new LRUCache<string, PolicySet>({ max: 16 });

const IN_FORCE = "in force";
const NONE = digestOf([]);
const current = prepared((_: object) => query.selectFrom("policies").select("digest"));

async function filesInForce(sql: Sql): Promise<PolicyFile[]> {
  return JSON.parse((await sql.one(query.selectFrom("policies").select("files")))?.files ?? "[]");
}

/** The policies in force, or why this node cannot use them. */
export async function policiesInForce(sql: Sql): Promise<PolicySet | Faults> {
  try {
    return await sql.shared("policies", IN_FORCE, async () => {
      const known = compiled.get((await sql.one(current({})))?.digest ?? NONE);
      if (known) return known;
      const set = compile(await filesInForce(sql));
      if (!("faults" in set)) compiled.set(set.digest, set);
      return set;
    });
  } catch (error) {
    if (error instanceof EngineError) return { faults: [error.message] };
    throw error;
  }
}

/** The set that this node last found in force, if it still has it. No decision may rest on it. */
export const policiesLastSeen = (rows: Loading): Promise<PolicySet | Faults> | undefined =>
  rows.peek("policies", IN_FORCE);

/** Throws unless this node can put a request to the policies in force. What they answer does not matter. */
export async function checkEngine(sql: Sql): Promise<void> {
  const set = await policiesInForce(sql);
  if ("faults" in set) throw new Error(`the policies in force cannot be read: ${set.faults[0]}`);
  const nobody = { type: "Probe", id: "" };
  set.evaluate({ principal: nobody, action: nobody, resource: nobody, context: {}, entities: [] });
}

/** The names that the hub knows, with the skills on the cards that it has adopted. */
async function withSkills(sql: Sql, names: Names, principals: Named[], set: PolicySet): Promise<Names> {
  if (!set.policies.some(({ text }) => /skills|completed/.test(text))) return names;
  for (const { kind, id } of principals)
    if (kind === "agent" && id) names.add({ card: (await adoptedCard(sql, id))?.card });
  return names;
}

/** The operations that there will be once this config is applied. The store adds pinned schemas, and the API's resources. */
export async function operationsUnder(config: Config, sql?: Sql): Promise<Operation[]> {
  const [stored, principals] = sql ? [await allOperations(sql), await allPrincipals(sql)] : [[], []];
  const pinned = new Map(stored.filter(({ route }) => !route).map((one) => [actionOf(one), one.input]));
  const defined = config.resources
    .flatMap((resource) => listedOperations(resource as unknown as Resource))
    .map((one) => (one.route ? one : { ...one, input: pinned.get(actionOf(one)) }));
  const replaced = new Set(
    [...config.resources, ...principals.filter(({ origin }) => origin === "config")].map(({ id }) => id),
  );
  return [...defined, ...stored.filter(({ resource }) => !replaced.has(resource))];
}

/** The policies in force, with warnings by the directory as it is now. */
export async function reviewInForce(sql: Sql, config: Config): Promise<PolicySet | Faults> {
  const set = await policiesInForce(sql);
  if ("faults" in set) return set;
  const principals = await allPrincipals(sql);
  const names = await withSkills(sql, new Names(principals, config), principals, set);
  return { ...set, warnings: review(set, names, set, await allOperations(sql)).warnings };
}

/** The typos that a principal would bring: in its own names, or by being almost what a policy in force names. */
export async function typosOfChange(sql: Sql, config: Config, principals: Named[], changed: Named): Promise<Fault[]> {
  const before = principals.find(({ id }) => id === changed.id);
  const others = principals.filter((principal) => principal !== before);
  const typos = new Names(others, config).typosIn(changed, before);
  const set = await policiesInForce(sql);
  if (typos.length > 0 || "faults" in set || set.policies.length === 0) return typos;
  // The old definition stays among the names, so that taking a name away is never refused.
  const [had, has] = [principals, [...principals, changed]].map((all) => review(set, new Names(all, config)).faults);
  return (has ?? [])
    .filter((fault) => !had?.includes(fault))
    .map((fault) => ({ path: [], message: `a policy in force would miss ${changed.id}: ${fault}` }));
}

/** The ids of an earlier set, and those of them that the later one words differently. */
function comparedWith(old: PolicySet, set: PolicySet): { policies: string[]; edited: string[] } {
  const texts = new Map(set.policies.map(({ id, text }) => [id, text]));
  const edited = old.policies.filter(({ id, text }) => (texts.get(id) ?? text) !== text);
  return { policies: old.policies.map(({ id }) => id), edited: edited.map(({ id }) => id) };
}

/** Replaces the set in force, whatever that removes. Gives whether it was another. */
export async function putInForce(batch: Batch, files: PolicyFile[], set: PolicySet, actor?: string): Promise<boolean> {
  compiled.set(set.digest, set);
  const policySet = (await batch.one(current({})))?.digest ?? NONE;
  if (policySet === set.digest) return false;
  const old = await policiesInForce(batch);
  const before = { policySet, ...("faults" in old ? {} : comparedWith(old, set)) };
  await batch.all(query.deleteFrom("policies"));
  await batch.all(query.insertInto("policies").values({ digest: set.digest, files: JSON.stringify(files) }));
  const policies = set.policies.map(({ id }) => id);
  const notEnforced = set.trials.map(({ policy }) => policy.id);
  await append(batch, {
    type: "policies.loaded",
    actor,
    data: { policySet: set.digest, policies, notEnforced: notEnforced.length > 0 ? notEnforced : undefined, before },
    content: { files },
  });
  return true;
}

export async function refuse(batch: Batch, { faults }: Faults, actor?: string): Promise<Faults> {
  await append(batch, { type: "policies.refused", actor, data: { faults: faults.slice(0, 20) } });
  return { faults };
}

/**
 * Reads the configured folder for a reload. With `withPrincipals`, the config's principals are to be applied with it,
 * so its names are checked against those.
 */
export async function readPolicies(
  sql: Sql,
  config: Config,
  withPrincipals: boolean,
): Promise<{ files: PolicyFile[]; set: PolicySet; warnings: string[] } | Faults> {
  const principals = await allPrincipals(sql);
  const others = principals.filter(({ origin }) => origin !== "config");
  const names = withPrincipals ? namesIn(config, others) : new Names(principals, config);
  const operations = await (withPrincipals ? operationsUnder(config, sql) : allOperations(sql));
  const loaded = loadPolicies(config.policies, names, undefined, operations);
  if ("faults" in loaded) return loaded;
  const { files, set } = loaded;
  const { warnings } = review(set, await withSkills(sql, names, principals, set), undefined, operations);
  return { files, set, warnings };
}

function missingFrom(set: PolicySet, other: PolicySet): Policy[] {
  const present = new Set(set.parsed.map(({ meaning }) => meaning));
  return other.parsed.filter(({ meaning }) => !present.has(meaning)).map(({ policy }) => policy);
}

/** Adds a folder's policies to those in force, and gives the ones that stay although the folder lacks them. */
async function addToSetInForce(
  batch: Batch,
  files: PolicyFile[],
  set: PolicySet,
): Promise<{ kept: Policy[] } | Faults> {
  const inForce = await policiesInForce(batch);
  if ("faults" in inForce) {
    const advice = "the policies in force cannot be read; to replace them, start once with `legate serve --reload`";
    return refuse(batch, { faults: [...inForce.faults, advice] });
  }
  // To enforce a policy that was log-only removes no restriction, so it keeps its id.
  const isNowEnforced = ({ id, logOnly }: Policy): boolean =>
    logOnly === true && set.policies.some((other) => other.id === id && !other.logOnly);
  const kept = missingFrom(set, inForce).filter((policy) => !isNowEnforced(policy));
  if (kept.length === 0) {
    await putInForce(batch, files, set);
    return { kept };
  }
  const newFiles = new Set(missingFrom(inForce, set).map(({ file }) => file));
  const added = files.filter(({ name }) => newFiles.has(name)).map((file) => ({ ...file, added: true as const }));
  const together = [...(await filesInForce(batch)), ...added];
  const both = compile(together);
  if ("faults" in both) return refuse(batch, both);
  await putInForce(batch, together, both);
  return { kept };
}

/**
 * A node's folder may be empty or out of date, and nothing tells that from an edit. Policies only restrict, so a start
 * adds what is new and removes nothing, unless the operator has asked for a `reload`.
 */
export async function startPolicies({ store, config, log }: Dependencies, reload: boolean): Promise<object | Faults> {
  const principals = await allPrincipals(store);
  const names = namesIn(
    config,
    principals.filter(({ origin }) => origin !== "config"),
  );
  const inForce = await policiesInForce(store);
  const accepted = reload || "faults" in inForce ? undefined : inForce;
  const operations = await operationsUnder(config, store);
  const loaded = loadPolicies(config.policies, names, accepted, operations);
  if ("faults" in loaded) return store.write((batch) => refuse(batch, loaded));
  const { files, set } = loaded;
  const { warnings } = review(set, await withSkills(store, names, principals, set), accepted, operations);
  for (const warning of warnings) log.warn(warning);
  if (reload) return store.write((batch) => putInForce(batch, files, set).then(() => set));
  const outcome = await store.write((batch) => addToSetInForce(batch, files, set));
  if ("kept" in outcome && outcome.kept.length > 0) {
    const policies = outcome.kept.map(({ id }) => id);
    log.warn(
      { policies },
      `a start removes no policy, so these stay in force although this node's folder lacks or changes them: ${policies.join(", ")}; if the folder is right, run \`legate policy reload\``,
    );
  }
  return outcome;
}
