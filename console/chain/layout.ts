import { stratify, tree as tidyTree } from "d3-hierarchy";
import type { Spending } from "../../src/authority/budget-text.ts";
import type { Balances } from "./balances.ts";
import { type Hop, statusOf, type Tree } from "./tree.ts";

export const NODE = { width: 184, height: 56 };
/** Between two rows there is room for an edge's scope. */
const GAP = { x: 24, y: 68 };
/** A hop grows by a line for each of this many units of its budget, and by one that counts the rest. */
export const UNITS_SHOWN = 3;
const METER_HEIGHT = 22;
const REPORTED_HEIGHT = 15;
/** The unseen parent of every root. */
const TOP = "top";

export interface Figure {
  id: string;
  /** The figure above it. */
  from?: string;
  /** A `member` is an agent above the first hop here, at the hub that the chain came from. */
  kind: "root" | "member" | "hop" | "resource" | "agent";
  name: string;
  state: string;
  text: string;
  scope: string[];
}

export type Placed = Figure & { x: number; y: number; height: number; spending: [string, Spending][] };

/**
 * What a hop hangs below when its parent is not in view: the whole of a partner's part of the chain, or, for someone who
 * joined late, its delegator alone.
 */
function figuresAbove({ chain, parent }: Hop): Figure[] {
  const above = chain.slice(0, -1);
  const idAt = (depth: number): string => `from ${above.slice(0, depth + 1).join(" ")}`;
  const figures = above.map(
    (name, depth): Figure => ({
      id: idAt(depth),
      name,
      state: "",
      scope: [],
      ...(depth === 0
        ? { kind: "root", text: "started the work" }
        : parent === null
          ? { kind: "member", text: "handed it on", from: idAt(depth - 1) }
          : { kind: "root", text: `for ${chain[0]}` }),
    }),
  );
  return parent === null ? figures : figures.slice(-1);
}

function figuresOf({ hops, leaves }: Tree): Figure[] {
  const figures = new Map<string, Figure>();
  for (const hop of hops.values()) {
    const above = hop.parent !== null && hops.has(hop.parent) ? [] : figuresAbove(hop);
    for (const figure of above) figures.set(figure.id, figure);
    const [from, name] = [above.at(-1)?.id ?? (hop.parent as string), hop.chain.at(-1) as string];
    figures.set(hop.id, { id: hop.id, from, kind: "hop", name, scope: hop.scope, ...statusOf(hop) });
  }
  for (const { id, hop, kind, name, state, scope, count } of leaves.values()) {
    const text = count > 1 && state !== "granted" ? `${state} ×${count}` : state;
    figures.set(id, { id, from: hop, kind, name, state, scope, text });
  }
  return [...figures.values()];
}

/** A tidy tree from the top down. The order is that of reading, and so of the Tab key. */
export function layOut(tree: Tree, balances: Balances = new Map()): Placed[] {
  const root = stratify<Pick<Figure, "id" | "from">>().parentId(({ id, from }) =>
    id === TOP ? undefined : (from ?? TOP),
  )([{ id: TOP }, ...figuresOf(tree)]);
  const spendingOf = (id: string): Placed["spending"] => Object.entries(balances.get(id)?.budget ?? {});
  function heightOf(id: string): number {
    const units = spendingOf(id);
    const reported = units.slice(0, UNITS_SHOWN).filter(([, spending]) => spending.reported !== undefined);
    return NODE.height + METER_HEIGHT * Math.min(units.length, UNITS_SHOWN + 1) + REPORTED_HEIGHT * reported.length;
  }
  // Each row is as high as its highest figure. The tree is walked from the top down, a row at a time.
  const tops = [0];
  root.each(({ data, depth }) => {
    tops[depth + 1] = Math.max(tops[depth + 1] ?? 0, (tops[depth] as number) + heightOf(data.id) + GAP.y);
  });
  const placed: Placed[] = [];
  tidyTree<Pick<Figure, "id" | "from">>()
    .nodeSize([NODE.width + GAP.x, 1])
    .separation(() => 1)(root)
    .eachBefore(({ data, x, depth, parent }) => {
      const [y, height, spending] = [tops[depth] as number, heightOf(data.id), spendingOf(data.id)];
      if (parent) placed.push({ ...(data as Figure), x, y, height, spending });
    });
  return placed;
}
