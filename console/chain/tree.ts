import type { Entry } from "../api/client.ts";
import { asList, asRecord, asText, asTexts } from "../content/shapes.ts";

/** A room's delegations, folded from its entries. So the picture is as live as the timeline, and never at odds with it. */

export interface Hop {
  id: string;
  parent: string | null;
  chain: string[];
  scope: string[];
  policies: string[];
  /** The delegation's status. */
  status: string;
  wasApproved?: boolean;
  /** Its task's state. */
  state?: string;
  /** The ids of the approvals and questions that are open under it. */
  awaits: Map<string, "approval" | "question">;
  /** Why it ended. */
  cause?: string;
  openedAt: string;
  startedAt?: string;
  endedAt?: string;
}

/** Something done or tried under a hop, that is no hop itself. Repeats are counted. */
export interface Leaf {
  id: string;
  hop: string;
  kind: "resource" | "agent";
  name: string;
  /** A proxied call is `calling` until it has its outcome. */
  state: "granted" | "accessed" | "refused" | "calling" | "succeeded" | "failed" | "not sent" | "unknown";
  scope: string[];
  count: number;
}

export interface Tree {
  hops: Map<string, Hop>;
  leaves: Map<string, Leaf>;
}

const MAX_SCOPES = 100;

const LEAVES: Partial<Record<Entry["type"], Pick<Leaf, "kind" | "state">>> = {
  "token.issued": { kind: "resource", state: "granted" },
  "resource.accessed": { kind: "resource", state: "accessed" },
  "resource.refused": { kind: "resource", state: "refused" },
  "token.refused": { kind: "resource", state: "refused" },
  "call.refused": { kind: "resource", state: "refused" },
  "delegation.refused": { kind: "agent", state: "refused" },
};

function addLeaf({ leaves }: Tree, hop: Hop, { type, target, data }: Entry): void {
  const sort = LEAVES[type];
  if (!sort || target === null) return;
  const id = `${hop.id} ${target}${sort.state === "refused" ? " refused" : ""}`;
  const leaf = leaves.get(id) ?? { id, hop: hop.id, name: target, scope: [], count: 0, ...sort };
  // What was used says more than what a token allowed.
  if (leaf.state === "granted" && sort.state === "accessed") Object.assign(leaf, sort, { scope: [], count: 0 });
  if (leaf.state !== sort.state) return;
  const scope = [data, ...asList(data.accesses).map(asRecord)].flatMap((access) => asTexts(access.scope));
  if (leaf.scope.length < MAX_SCOPES) leaf.scope = [...new Set([...leaf.scope, ...scope])];
  leaf.count += Number(data.count ?? 1);
  leaves.set(id, leaf);
}

/** Proxied calls are counted by their outcome, so that one which failed never hides among those that did not. */
function addCall({ leaves }: Tree, open: Map<unknown, string[]>, hop: Hop, { type, target, data }: Entry): void {
  if (type !== "call.started" && type !== "call.ended") return;
  function count(state: Leaf["state"], scope: string[], change: number): void {
    const id = `${hop.id} ${target} ${state}`;
    const leaf = leaves.get(id) ?? {
      id,
      hop: hop.id,
      kind: "resource",
      name: target as string,
      state,
      scope: [],
      count: 0,
    };
    // The picture shows only the first few, and a busy hop has a scope for each call.
    if (leaf.scope.length < MAX_SCOPES) leaf.scope = [...new Set([...leaf.scope, ...scope])];
    leaf.count += change;
    if (leaf.count > 0) leaves.set(id, leaf);
    else leaves.delete(id);
  }
  if (type === "call.started") {
    open.set(data.call, asTexts(data.scope));
    count("calling", asTexts(data.scope), 1);
    return;
  }
  const scope = open.get(data.call);
  if (open.delete(data.call)) count("calling", [], -1);
  count(asText(data.outcome).replace("_", " ") as Leaf["state"], scope ?? [], 1);
}

function move(hop: Hop, { type, at, data }: Entry): void {
  switch (type) {
    case "task.started":
      hop.startedAt = at;
      break;
    case "task.continued":
    case "task.progress":
    case "task.ended":
      hop.state = asText(data.outcome ?? data.state) || undefined;
      break;
    case "task.not_sent":
      hop.state = asText(data.state) || hop.state;
      break;
    case "approval.requested":
      hop.awaits.set(asText(data.approval), "approval");
      break;
    case "question.asked":
      hop.awaits.set(asText(data.question), "question");
      break;
    case "approval.settled":
      hop.awaits.delete(asText(data.approval));
      if (hop.status === "pending" && data.status === "approved")
        Object.assign(hop, { status: "active", wasApproved: true });
      break;
    case "question.answered":
    case "question.withdrawn":
      hop.awaits.delete(asText(data.question));
      break;
    case "delegation.ended":
      Object.assign(hop, { status: asText(data.status), cause: asText(data.cause), endedAt: at });
  }
}

export function treeOf(entries: Entry[]): Tree {
  const tree: Tree = { hops: new Map(), leaves: new Map() };
  const openCalls = new Map<unknown, string[]>();
  for (const entry of entries) {
    const { type, delegation: id, chain, data, at } = entry;
    if (id === null || chain === null) continue;
    const hop = tree.hops.get(id);
    if (hop) {
      move(hop, entry);
      addLeaf(tree, hop, entry);
      addCall(tree, openCalls, hop, entry);
    } else if (type === "delegation.opened") {
      tree.hops.set(id, {
        id,
        parent: asText(data.parent) || null,
        chain,
        scope: asTexts(data.scope),
        policies: asTexts(data.policies),
        status: asText(data.status),
        awaits: new Map(),
        openedAt: at,
      });
    }
  }
  return tree;
}

const OUTCOMES = ["completed", "failed", "canceled", "rejected", "unknown"];

/** How a hop stands, in a word that has a tone, and in the words to show. */
export function statusOf({ status, state = "", awaits, startedAt, wasApproved }: Hop): { state: string; text: string } {
  const word = (text: string): { state: string; text: string } => ({ state: text, text });
  if (status === "closed" && OUTCOMES.includes(state)) return word(state);
  if (status !== "active" && status !== "pending") return word(status);
  const [awaited] = awaits.values();
  if (awaited) return { state: "waiting", text: awaited === "approval" ? "needs approval" : "needs an answer" };
  if (state === "auth-required") return { state: "waiting", text: "waiting" };
  // Its caller may have gone while it waited.
  if (wasApproved && !startedAt && state !== "unknown") return { state: "idle", text: "approved" };
  return word(state === "unknown" ? state : startedAt ? "working" : status);
}
