import { LRUCache } from "lru-cache";
import { scopeFault } from "../../../authority/scope.ts";
import type { Slot } from "./arguments.ts";
import { allBudgetReads } from "./budget.ts";
import { mentionsIn } from "./conditions.ts";
import { wellFormed } from "./engine.ts";
import { type Entity, meets, type Observed, observedBy, type Probe } from "./observe.ts";
import type { BudgetReads, Parsed } from "./policy.ts";

/** The policies whose head matches a request, and what they need to be told. */
export interface Selection {
  /** No other selection in this process has it. */
  id: number;
  policies: Parsed[];
  slots: Map<string, Slot>;
  /** Undefined if a policy may observe everything. */
  probes: Probe[] | undefined;
  /** The texts of the set whose presence in `context.scope`, and in `context.skills`, these policies could notice. */
  scopes: string[];
  skills: string[];
  readsHistory: boolean;
  readsPeers: boolean;
  budget: BudgetReads | undefined;
}

type Party = Pick<Entity, "uid" | "parents">;
export type Select = (action: string, principal: Party, resource: Party) => Selection;

/** How many heads are remembered for a set, and how many policies, probes and texts their selections hold in all. */
const REMEMBERED = { max: 5_000, maxSize: 1_000_000 };
const sizeCalculation = ({ policies, probes, scopes, skills, slots }: Selection): number =>
  1 + policies.length + (probes?.length ?? 0) + scopes.length + skills.length + slots.size;

let selections = 0;

function selectionOf(policies: Parsed[], observed: (Observed | undefined)[], literals: string[]): Selection {
  const known = observed.every((one) => one !== undefined) ? observed : undefined;
  const reads = (field: string): boolean => !known || known.some(({ fields }) => fields.has(field));
  const noticed = (field: string): string[] => {
    const sought = known?.flatMap(({ fields }) => fields.get(field) ?? []);
    if (!sought || sought.includes("whole")) return literals;
    const members = new Set(sought.flatMap((some) => [...some]));
    return literals.filter((literal) => members.has(literal));
  };
  return {
    id: selections++,
    policies,
    slots: new Map(policies.flatMap(({ slots }) => [...slots])),
    probes: known && [...new Map(known.flatMap(({ probes }) => [...probes])).values()],
    scopes: noticed("scope").filter((literal) => !scopeFault(literal)),
    skills: noticed("skills"),
    readsHistory: reads("room") || reads("tree"),
    readsPeers: reads("peers"),
    budget: allBudgetReads(policies.map(({ budget }) => budget)),
  };
}

/** Whether a policy may read history when anyone asks something of this agent or resource, or of any at all. */
export type ReadsHistory = (target?: Entity["uid"]) => boolean;

export function historyReaders(parsed: Parsed[]): ReadsHistory {
  const readers = parsed.filter(({ json }) => {
    const fields = observedBy(json)?.fields;
    return !fields || fields.has("room") || fields.has("tree");
  });
  return (uid) => {
    if (!uid) return readers.length > 0;
    const act = { uid: { type: "Action", id: uid.type === "Agent" ? "delegate" : "access" }, parents: [] };
    return readers.some(
      ({ json, operations }) =>
        meets({ uid, parents: [] }, json.resource) &&
        (meets(act, json.action) || operations.some((operation) => operation.startsWith(`${uid.id}/`))),
    );
  };
}

/** `general` are the policies for an action that has none of its own. */
export function selector(
  { parsed, byOperation, literals }: { parsed: Parsed[]; byOperation: Map<string, Parsed[]>; literals: string[] },
  general: Parsed[],
): Select {
  const observed = new Map(parsed.map((one) => [one, observedBy(one.json)]));
  const places = new Map(parsed.map((one, at) => [one, at]));
  const mentions = parsed.flatMap(({ json }) => mentionsIn([json.principal, json.resource]));
  const names = new Map(mentions.map(({ name }, at) => [name, at]));
  const hasReplacement = mentions.some(({ name }) => name.includes("\ufffd"));
  const byHead = new LRUCache<string, Selection>({ ...REMEMBERED, sizeCalculation });
  const byPolicies = new LRUCache<string, Selection>({ ...REMEMBERED, sizeCalculation });

  /** To the heads, all names that none of them has are alike. */
  function keyOf({ uid, parents }: Party): string {
    let key = `${uid.type}${names.get(uid.id) ?? ""}`;
    for (const { id } of parents) if (names.has(id)) key += `,${names.get(id)}`;
    return key;
  }

  return (action, asking, resource) => {
    // A group's name may come from an identity provider, and must be matched as Cedar will read it.
    const principal = hasReplacement ? wellFormed(asking) : asking;
    const head = `${keyOf(principal)} ${keyOf(resource)} ${action}`;
    const known = byHead.get(head);
    if (known) return known;
    const act = { uid: { type: "Action", id: action }, parents: [] };
    const policies = (byOperation.get(action) ?? general).filter(
      ({ json }) => meets(act, json.action) && meets(principal, json.principal) && meets(resource, json.resource),
    );
    const key = policies.map((one) => places.get(one)).join();
    const seen = policies.map((one) => observed.get(one));
    const selection = byPolicies.get(key) ?? selectionOf(policies, seen, literals);
    byPolicies.set(key, selection);
    byHead.set(head, selection);
    return selection;
  };
}
