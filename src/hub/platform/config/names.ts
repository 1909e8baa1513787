import { homeOf } from "../../../authority/ids.ts";
import type { Peer } from "./peers.ts";
import type { Kind } from "./principals.ts";

/** Names are compared exactly, so one that is slightly off matches nothing, and a rule that holds it stops nothing. */

export type NameKind = Kind | "group" | "label" | "peer" | "scope" | "skill";

/** The parts of a principal, or of what an identity provider's group is given, that hold names. */
export interface Named {
  kind?: Kind;
  id?: string;
  disabled?: boolean;
  scope?: string[];
  ownScope?: string[];
  groups?: string[];
  labels?: string[];
  delegatesTo?: string[];
  card?: { skills?: unknown };
}

interface Settings {
  identityProviders: { groups: Record<string, Named>; everyone?: Named }[];
  peers: Peer[];
}

type Lists = Record<`${Kind}s`, Named[]>;

/** What is left of a name without its case, its spaces and the characters that cannot be seen. */
export const fold = (name: string): string =>
  name
    .normalize("NFKC")
    .replace(/[\s\p{Cf}]/gu, "")
    .toLowerCase();

export const nearMiss = (name: string, known: string): string =>
  `${JSON.stringify(name)} differs from ${JSON.stringify(known)} only by case or spaces; names must match exactly`;

export function starFault(scope: string): string | undefined {
  if (!scope.split(":").some((segment) => segment !== "*" && segment.includes("*"))) return undefined;
  return `the * in ${JSON.stringify(scope)} is no wildcard; a wildcard is a whole segment, as in "files:secret:*"`;
}

/** `a`, `a:b` and `a:b:c`. Each counts as a name, so that `Repo:web` is seen to be a typo for `repo:*`. */
const prefixesOf = (scope: string): string[] =>
  scope.split(":").map((_, index, segments) => segments.slice(0, index + 1).join(":"));

/** The names that a hub knows. */
export class Names {
  readonly #spellings = new Map<string, Set<string>>();
  readonly #members = new Map<string, number>();

  constructor(principals: Named[], { identityProviders, peers }: Settings) {
    this.#learn("group", "admin");
    for (const principal of principals) this.add(principal);
    for (const { groups, everyone = {} } of identityProviders)
      for (const grant of [...Object.values(groups), everyone]) this.add(grant);
    for (const { id, inbound, outbound } of peers) {
      this.#learn("peer", id);
      this.add({ scope: [...(outbound?.scope ?? []), ...(inbound?.scopes.map(([, ours]) => ours) ?? [])] });
    }
  }

  #learn(kind: NameKind, name: string): void {
    const key = `${kind} ${fold(name)}`;
    this.#spellings.set(key, (this.#spellings.get(key) ?? new Set<string>()).add(name));
  }

  add({ kind, id, disabled, scope = [], ownScope = [], groups = [], labels = [], card }: Named): void {
    if (kind && id) this.#learn(kind, id);
    for (const prefix of [...scope, ...ownScope].flatMap(prefixesOf)) this.#learn("scope", prefix);
    for (const skill of Array.isArray(card?.skills) ? card.skills : [])
      if (typeof skill?.id === "string") this.#learn("skill", skill.id);
    for (const label of labels) this.#learn("label", label);
    for (const group of new Set(groups)) {
      this.#learn("group", group);
      // Nobody can tell how many people an identity provider will send.
      if (!disabled) this.#members.set(group, this.membersOf(group) + (id ? 1 : Number.POSITIVE_INFINITY));
    }
  }

  /** How many enabled users a group has. */
  membersOf(group: string): number {
    return this.#members.get(group) ?? 0;
  }

  #like(kinds: NameKind[], name: string): string[] {
    return kinds.flatMap((kind) => [...(this.#spellings.get(`${kind} ${fold(name)}`) ?? [])]);
  }

  has(kinds: NameKind[], name: string): boolean {
    return this.#like(kinds, name).includes(name);
  }

  /** Why a name that is not known is taken for a typo, if it is. */
  typo(kinds: NameKind[], name: string): string | undefined {
    for (const part of kinds.includes("scope") ? prefixesOf(name) : [name]) {
      const like = this.#like(kinds, part);
      if (like[0] !== undefined && !like.includes(part)) return nearMiss(part, like[0]);
    }
    return undefined;
  }

  /** The typos in a definition. What it held `before` is passed over, so that a stored one can still be changed. */
  typosIn(named: Named, before: Named = {}): { path: PropertyKey[]; message: string }[] {
    const scope = (name: string): string | undefined => starFault(name) ?? this.typo(["scope"], name);
    const checks = {
      scope,
      ownScope: scope,
      groups: (name: string) => this.typo(["group"], name),
      labels: (name: string) => this.typo(["label"], name),
      delegatesTo: (name: string) => this.typo(["agent"], name) ?? this.typo(["peer"], homeOf(name).peer ?? ""),
    };
    return (Object.keys(checks) as (keyof typeof checks)[]).flatMap((key) =>
      (named[key] ?? []).flatMap((name, index) => {
        const message = before[key]?.includes(name) ? undefined : checks[key](name);
        return message ? [{ path: [key, index], message }] : [];
      }),
    );
  }
}

const KINDS = ["user", "agent", "resource"] as const;

const definedIn = (config: Lists): Named[] =>
  KINDS.flatMap((kind) => config[`${kind}s`].map((definition) => ({ ...definition, kind })));

/** The names in a config, and in any stored principals that it does not define. */
export function namesIn(config: Lists & Settings, stored: Named[] = []): Names {
  const defined = definedIn(config);
  const ids = new Set(defined.map(({ id }) => id));
  return new Names([...defined, ...stored.filter(({ id }) => !ids.has(id))], config);
}

/** The typos in a config's ceilings. Of two spellings, the later one is named. */
export function typosInConfig(
  config: Lists & Settings & { audit: { readers: string[] } },
): { path: PropertyKey[]; message: string }[] {
  const places: [PropertyKey[], Named][] = [];
  for (const kind of KINDS)
    for (const [index, definition] of config[`${kind}s`].entries()) places.push([[`${kind}s`, index], definition]);
  for (const [index, { groups, everyone = {} }] of config.identityProviders.entries()) {
    for (const [name, grant] of Object.entries(groups))
      places.push([["identityProviders", index, "groups", name], grant]);
    places.push([["identityProviders", index, "everyone"], everyone]);
  }
  const ids = definedIn(config).map(({ kind, id }) => ({ kind, id }));
  const names = new Names(ids, { identityProviders: [], peers: config.peers });
  const typos = places.flatMap(([place, named]) => {
    const found = names.typosIn(named).map(({ path, message }) => ({ path: [...place, ...path], message }));
    names.add(named);
    return found;
  });
  for (const [index, group] of config.audit.readers.entries()) {
    const message = names.typo(["group"], group);
    if (message) typos.push({ path: ["audit", "readers", index], message });
  }
  for (const [index, { inbound, outbound }] of config.peers.entries()) {
    const messages = [
      ...[...(inbound?.scopes.flat() ?? []), ...(outbound?.scope ?? [])].map(starFault),
      ...(inbound?.agents ?? []).map((agent) => names.typo(["agent"], agent)),
    ];
    for (const message of new Set(messages)) if (message) typos.push({ path: ["peers", index], message });
  }
  return typos;
}
