import { LRUCache } from "lru-cache";
import { contentDigest } from "../../../../authority/claims.ts";
import { parseExact, writeExact } from "../../../../authority/exact-json.ts";
import { append } from "../../../platform/journal/append.ts";
import { notFound, Problem } from "../../../platform/problem.ts";
import { type Batch, prepared, query, type Sql, type Store, type Tables } from "../../../platform/store/index.ts";
import { usesAccounts } from "../../accounts/accounts.ts";
import type { Resource } from "../../directory/principal.ts";
import type { Tool } from "./protocol.ts";

/** Each tool's definition as it was pinned, beside the one that its server offers now. */

type Row = Tables["tool_definitions"];

/** A server's instructions steer a model as descriptions do, so they are pinned too, under a name that no tool can have. */
export const INSTRUCTIONS = ":instructions";

export const DEFINITION_STATES = ["unseen", "pinned", "changed", "missing"] as const;

export interface Version {
  digest: string;
  definition: Tool;
}

export interface Definition {
  name: string;
  state: (typeof DEFINITION_STATES)[number];
  pinned: Version | null;
  offered: Version | null;
}

export const versionOf = (definition: Tool): Version => ({ digest: contentDigest(definition), definition });

/** The same definition is the same object, so what is compiled from its schema can be kept by identity. */
const parsed = new LRUCache<string, Version>({ maxSize: 64 * 1024 * 1024 });

function storedVersion(digest: string | null, json: string | null): Version | null {
  if (digest === null || json === null) return null;
  let version = parsed.get(digest);
  if (!version) {
    version = { digest, definition: parseExact(json) };
    parsed.set(digest, version, { size: json.length });
  }
  return version;
}

export const unseen = (name: string): Definition => ({ name, state: "unseen", pinned: null, offered: null });

/** Whether a session was offered the pinned definition, and no change has been seen since. */
export const isCurrent = ({ name, state, pinned }: Definition, offered: Map<string, string>): boolean =>
  state === "pinned" && offered.get(name) === pinned?.digest;

function definitionFrom(row: Row): Definition {
  const pinned = storedVersion(row.pinned_digest, row.pinned);
  const offered = storedVersion(row.offered_digest, row.offered);
  const state = !offered ? "missing" : !pinned ? "unseen" : pinned.digest === offered.digest ? "pinned" : "changed";
  return { name: row.name, state, pinned, offered };
}

const ofResource = prepared(($: { resource: string }) =>
  query.selectFrom("tool_definitions").selectAll().where("resource_id", "=", $.resource).orderBy("name"),
);
const byName = prepared(($: { resource: string; name: string }) =>
  query.selectFrom("tool_definitions").selectAll().where("resource_id", "=", $.resource).where("name", "=", $.name),
);

export function findDefinition(sql: Sql, resource: string, name: string): Promise<Definition> {
  return sql.shared("tool_definitions", `${resource} ${name}`, async () => {
    const row = await sql.one(byName({ resource, name }));
    return row ? definitionFrom(row) : unseen(name);
  });
}

/** By name. It includes the tools that the resource does not list, which are pinned only by an admin. */
export function definitionsOf(sql: Sql, resource: string): Promise<Map<string, Definition>> {
  return sql.shared("tool_definitions", resource, async () => {
    const rows = await sql.all(ofResource({ resource }));
    return new Map(rows.map((row) => [row.name, definitionFrom(row)]));
  });
}

async function save(batch: Batch, resource: string, name: string, at: number, both: (Version | null)[]): Promise<void> {
  const [pinned, offered] = both;
  const row: Row = {
    resource_id: resource,
    name,
    pinned: pinned ? writeExact(pinned.definition) : null,
    pinned_digest: pinned?.digest ?? null,
    offered: offered ? writeExact(offered.definition) : null,
    offered_digest: offered?.digest ?? null,
    seen_at: at,
  };
  await batch.all(
    query
      .insertInto("tool_definitions")
      .values(row)
      .onConflict((conflict) => conflict.columns(["resource_id", "name"]).doUpdateSet(row)),
  );
}

/** Takes in what a server offered when it was asked `at`. A listed tool that has no pin gets one. */
export async function noteOffered(
  store: Store,
  resource: Resource,
  offers: Map<string, Version>,
  at: number,
): Promise<void> {
  const { id, operations = {} } = resource;
  const isListed = (name: string): boolean => name === INSTRUCTIONS || Object.hasOwn(operations, name);
  const known = await definitionsOf(store, id);
  // One user's account may be offered fewer tools than another's, so a pinned tool is not missing for that.
  const earlier = usesAccounts(resource)
    ? [...known.keys()].filter((name) => !known.get(name)?.pinned && !isListed(name))
    : [...known.keys(), ...Object.keys(operations)];
  const names = new Set([...offers.keys(), ...earlier]);
  if (!offers.has(INSTRUCTIONS)) names.delete(INSTRUCTIONS);
  function isNews(name: string, before: Definition | undefined): boolean {
    if (!before || before.offered?.digest !== offers.get(name)?.digest) return true;
    return before.state === "unseen" && isListed(name);
  }
  const news = [...names].filter((name) => isNews(name, known.get(name)));
  if (news.length === 0) return;

  await store.write(async (batch) => {
    const rows = new Map((await batch.all(ofResource({ resource: id }))).map((row) => [row.name, row]));
    for (const name of news) {
      const row = rows.get(name);
      const before = row && definitionFrom(row);
      // Another session may have asked later, and have been answered first.
      if (!isNews(name, before) || (row && row.seen_at > at)) continue;
      const offered = offers.get(name) ?? null;
      const pinned = before?.pinned ?? (isListed(name) ? offered : null);
      if (!pinned && !offered && !isListed(name))
        await batch.all(query.deleteFrom("tool_definitions").where("resource_id", "=", id).where("name", "=", name));
      else await save(batch, id, name, at, [pinned, offered]);
      if (!pinned) continue;
      const same = offered?.digest === pinned.digest;
      // Entries hold digests alone, so that text which no admin has accepted reaches no reader of the journal.
      await append(batch, {
        type: !before?.pinned ? "definition.pinned" : same ? "definition.restored" : "definition.changed",
        target: id,
        data: { operation: name, pinned: pinned.digest, offered: offered?.digest ?? null },
      });
    }
  });
}

/** Pins the offered definition, if it is still the one that the admin has seen. Doing so before a tool is listed leaves no moment at which another would be pinned. */
export function acceptDefinition(
  store: Store,
  resource: string,
  name: string,
  digest: string,
  actor: string,
): Promise<Definition> {
  return store.write(async (batch) => {
    const row = await batch.one(byName({ resource, name }));
    if (!row) throw notFound("operation");
    const { pinned, offered } = definitionFrom(row);
    if (offered?.digest !== digest)
      throw new Problem(
        "conflict",
        "definition_changed",
        `${resource} does not now offer ${name} with that digest; read the difference again`,
      );
    if (pinned?.digest !== digest) {
      await save(batch, resource, name, row.seen_at, [offered, offered]);
      const data = { operation: name, pinned: digest, before: pinned?.digest };
      await append(batch, { type: "definition.accepted", actor, target: resource, data });
    }
    return { name, state: "pinned", pinned: offered, offered };
  });
}
