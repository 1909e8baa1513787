import { type HierarchyNode, stratify, tree as tidyTree } from "d3-hierarchy";
import type { Spending } from "../../src/authority/budget-text.ts";
import type { Balances } from "./balances.ts";
import { type Hop, statusOf, type Tree } from "./tree.ts";

export const NODE = { width: 184, height: 56 };
/** Between two rows there is room for an edge's scope. */
export const GAP = { x: 24, y: 68 };
/** A row of more tasks than this is too wide to read beside the timeline. */
const MOST_IN_A_ROW = 3;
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

type Branch = HierarchyNode<Pick<Figure, "id" | "from">>;
type Place = (branch: Branch) => Placed;

const moved = (figures: Placed[], dx: number, dy: number): Placed[] =>
  figures.map((figure) => ({ ...figure, x: figure.x + dx, y: figure.y + dy }));
const leftOf = (figures: Placed[]): number => figures.reduce((least, { x }) => Math.min(least, x), Infinity);
const rightOf = (figures: Placed[]): number =>
  figures.reduce((most, { x }) => Math.max(most, x + NODE.width), -Infinity);
const bottomOf = (figures: Placed[]): number => figures.reduce((most, { y, height }) => Math.max(most, y + height), 0);

/** A tidy tree, with its top figure at the origin. */
function tidy(branch: Branch, place: Place): Placed[] {
  const top = branch.copy();
  // Each row is as high as its highest figure. The tree is walked from the top down, a row at a time.
  const tops = [0];
  top.each((one) => {
    tops[one.depth + 1] = Math.max(tops[one.depth + 1] ?? 0, (tops[one.depth] as number) + place(one).height + GAP.y);
  });
  const placed: Placed[] = [];
  tidyTree<Branch["data"]>()
    .nodeSize([NODE.width + GAP.x, 1])
    .separation(() => 1)(top)
    .eachBefore((one) => placed.push({ ...place(one), x: one.x, y: tops[one.depth] as number }));
  return placed;
}

/** A person's tasks, two to a row, on either side of the line that comes down from the person. */
function inPairs(root: Branch, tasks: Branch[], place: Place): Placed[] {
  const rows = [[place(root)]];
  const middle = NODE.width / 2;
  for (let first = 0; first < tasks.length; first += 2) {
    const top = bottomOf(rows.at(-1) as Placed[]) + GAP.y;
    const [left = [], right = []] = tasks.slice(first, first + 2).map((task) => tidy(task, place));
    rows.push([
      ...moved(left, middle - GAP.x - rightOf(left), top),
      ...moved(right, middle + GAP.x - leftOf(right), top),
    ]);
  }
  return rows.flat();
}

/** Each root's tree from the top down, side by side. The order is that of reading, and so of the Tab key. */
export function layOut(tree: Tree, balances: Balances = new Map()): Placed[] {
  const top = stratify<Branch["data"]>().parentId(({ id, from }) => (id === TOP ? undefined : (from ?? TOP)))([
    { id: TOP },
    ...figuresOf(tree),
  ]);
  function place({ data }: Branch): Placed {
    const spending = Object.entries(balances.get(data.id)?.budget ?? {});
    const reported = spending.slice(0, UNITS_SHOWN).filter(([, one]) => one.reported !== undefined);
    const meters = METER_HEIGHT * Math.min(spending.length, UNITS_SHOWN + 1) + REPORTED_HEIGHT * reported.length;
    return { ...(data as Figure), x: 0, y: 0, height: NODE.height + meters, spending };
  }
  let edge = 0;
  return (top.children ?? []).flatMap((root) => {
    const tasks = root.children ?? [];
    const own = tasks.length > MOST_IN_A_ROW ? inPairs(root, tasks, place) : tidy(root, place);
    const figures = moved(own, edge - leftOf(own), 0);
    edge = rightOf(figures) + GAP.x;
    return figures;
  });
}
