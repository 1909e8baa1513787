import { LRUCache } from "lru-cache";
import type { Context } from "../../context.ts";
import { append } from "../../journal/append.ts";
import { prepared, query, type Sql } from "../../store/index.ts";
import { compile, digestOf, type PolicySet } from "./compile.ts";
import { loadPolicies } from "./files.ts";

/** The set in force is the one in the store, so every node decides by the same one from the moment of a reload. */

const compiled = new LRUCache<string, PolicySet>({ max: 16 });

const NONE = digestOf([]);
const current = prepared((_: object) => query.selectFrom("policies").select("digest"));

/** The policies in force, or why this node cannot use them. */
export function policiesInForce(sql: Sql): Promise<PolicySet | { faults: string[] }> {
  return sql.shared("policies", "in force", async () => {
    const known = compiled.get((await sql.one(current({})))?.digest ?? NONE);
    if (known) return known;
    const set = await compile(JSON.parse((await sql.one(query.selectFrom("policies").select("files")))?.files ?? "[]"));
    if (!("faults" in set)) compiled.set(set.digest, set);
    return set;
  });
}

/** Puts the configured folder in force. If any file is bad, the old set stays. */
export async function reloadPolicies(
  { store, config, log }: Context,
  actor?: string,
): Promise<PolicySet | { faults: string[] }> {
  const loaded = await loadPolicies(config.policies);
  if ("faults" in loaded) {
    await store.write((batch) =>
      append(batch, { type: "policies.refused", actor, data: { faults: loaded.faults.slice(0, 20) } }),
    );
    return loaded;
  }
  const { files, set } = loaded;
  compiled.set(set.digest, set);
  for (const warning of set.warnings) log.warn(warning);
  await store.write(async (batch) => {
    if (((await batch.one(current({})))?.digest ?? NONE) === set.digest) return;
    await batch.all(query.deleteFrom("policies"));
    await batch.all(query.insertInto("policies").values({ digest: set.digest, files: JSON.stringify(files) }));
    const policies = set.policies.map(({ id }) => id);
    await append(batch, {
      type: "policies.loaded",
      actor,
      data: { policySet: set.digest, policies },
      content: { files },
    });
  });
  return set;
}
