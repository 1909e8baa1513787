import { stratify, tree as tidyTree } from "d3-hierarchy";
import { standingOf, type Tree } from "./tree.ts";

export const NODE = { width: 184, height: 56 };
/** Between two rows there is room for an edge's scope. */
const STEP: [number, number] = [NODE.width + 24, NODE.height + 68];
/** The unseen parent of every root. */
const TOP = "top";

export interface Figure {
  id: string;
  /** The figure above it. */
  from?: string;
  kind: "root" | "hop" | "resource" | "agent";
  name: string;
  state: string;
  text: string;
  scope: string[];
}

export type Placed = Figure & { x: number; y: number };

/** Someone who joined late sees some hops without their parents. Those hang below their delegator. */
function figuresOf({ hops, leaves }: Tree): Figure[] {
  const figures = new Map<string, Figure>();
  for (const hop of hops.values()) {
    const [delegator, name] = hop.chain.slice(-2) as [string, string];
    const from = hop.parent !== null && hops.has(hop.parent) ? hop.parent : `from ${hop.chain.slice(0, -1).join(" ")}`;
    const text = hop.chain.length > 2 ? `for ${hop.chain[0]}` : "started the work";
    if (!figures.has(from)) figures.set(from, { id: from, kind: "root", name: delegator, state: "", text, scope: [] });
    figures.set(hop.id, { id: hop.id, from, kind: "hop", name, scope: hop.scope, ...standingOf(hop) });
  }
  for (const { id, hop, kind, name, state, scope, count } of leaves.values()) {
    const text = count > 1 && state !== "granted" ? `${state} ×${count}` : state;
    figures.set(id, { id, from: hop, kind, name, state, scope, text });
  }
  return [...figures.values()];
}

/** A tidy tree from the top down. The order is that of reading, and so of the Tab key. */
export function layOut(tree: Tree): Placed[] {
  const root = stratify<Pick<Figure, "id" | "from">>().parentId(({ id, from }) =>
    id === TOP ? undefined : (from ?? TOP),
  )([{ id: TOP }, ...figuresOf(tree)]);
  const placed: Placed[] = [];
  tidyTree<Pick<Figure, "id" | "from">>()
    .nodeSize(STEP)
    .separation(() => 1)(root)
    .eachBefore(({ data, x, y, parent }) => {
      if (parent) placed.push({ ...(data as Figure), x, y });
    });
  return placed;
}
