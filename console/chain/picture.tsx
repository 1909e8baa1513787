import "@xyflow/react/base.css";
import "./chain.css";
import {
  BaseEdge,
  type Edge,
  EdgeLabelRenderer,
  type EdgeProps,
  getSmoothStepPath,
  getViewportForBounds,
  Handle,
  type Node,
  type NodeProps,
  Panel,
  Position,
  ReactFlow,
  useReactFlow,
  type Viewport,
} from "@xyflow/react";
import { Bot, Database, LocateFixed, type LucideIcon, Maximize, Minus, Plus, UserRound, Waypoints } from "lucide-react";
import {
  createContext,
  memo,
  type ReactNode,
  use,
  useCallback,
  useEffect,
  useEffectEvent,
  useMemo,
  useRef,
  useState,
} from "react";
import { homeOf } from "../../src/authority/ids.ts";
import { Badge, toneOf } from "../ui/badge.tsx";
import { Empty } from "../ui/states.tsx";
import { useNameAndHandle } from "../ui/who.tsx";
import type { Balances } from "./balances.ts";
import { GAP, layOut, NODE, type Placed } from "./layout.ts";
import { Meters } from "./spending.tsx";
import type { Tree } from "./tree.ts";

const MIN_ZOOM = 0.01;
/** A tree is shrunk to fit only as far as it can still be read. */
const READABLE_ZOOM = 0.6;
const MAX_ZOOM = 1.1;

interface Size {
  width: number;
  height: number;
}

function around(figures: Placed[], size: Size): Viewport {
  const [xs, ys] = [figures.map(({ x }) => x), figures.map(({ y }) => y)];
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  const bottom = Math.max(...figures.map((figure) => figure.y + figure.height));
  const bounds = { x, y, width: Math.max(...xs) + NODE.width - x, height: bottom - y };
  return getViewportForBounds(bounds, size.width, size.height, MIN_ZOOM, MAX_ZOOM, "16px");
}

/** The whole tree if it can be read so. Otherwise the hop in focus, with as much of its chain as fits around it. */
function bestView(placed: Placed[], hop: string, size: Size): Viewport {
  const byId = new Map(placed.map((figure) => [figure.id, figure]));
  const focus = byId.get(hop) as Placed;
  const chain = [focus];
  for (let above = byId.get(focus.from ?? ""); above; above = byId.get(above.from ?? "")) chain.push(above);
  const below = placed.filter(({ from }) => from === hop);
  const choices = [placed, [...chain, ...below], [...chain.slice(0, 2), ...below]];
  const readable = choices.map((figures) => around(figures, size)).find(({ zoom }) => zoom >= READABLE_ZOOM);
  if (readable) return readable;
  const zoom = 0.8;
  return {
    zoom,
    x: size.width / 2 - (focus.x + NODE.width / 2) * zoom,
    y: size.height * 0.55 - (focus.y + focus.height / 2) * zoom,
  };
}

interface FramingProps {
  placed: Placed[];
  /** The selected hop, or else the newest. */
  focus: string;
  size: Size;
  /** The person has not moved the picture, so it may follow the work. */
  following: boolean;
  onMove(): void;
  onFollow(): void;
}

/** Keeps what matters in view, and has the buttons that zoom. */
function Framing({ placed, focus, size, following, onMove, onFollow }: FramingProps): ReactNode {
  const flow = useReactFlow();
  const frame = useEffectEvent(() => flow.setViewport(bestView(placed, focus, size)));
  const heights = placed.reduce((sum, { height }) => sum + height, 0);
  useEffect(() => {
    if (following && size.width > 0 && flow.viewportInitialized) void frame();
  }, [following, heights, focus, size, flow.viewportInitialized]);

  function tool(label: string, Icon: LucideIcon, act: () => unknown): ReactNode {
    function click(): void {
      onMove();
      act();
    }
    return (
      <button type="button" className="button quiet square" aria-label={label} title={label} onClick={click}>
        <Icon />
      </button>
    );
  }
  return (
    <Panel position="top-right" className="tools">
      {!following && (
        <button
          type="button"
          className="button quiet square"
          aria-label="Follow the work"
          title="Follow the work"
          onClick={onFollow}
        >
          <LocateFixed />
        </button>
      )}
      {tool("Zoom in", Plus, () => flow.zoomIn())}
      {tool("Zoom out", Minus, () => flow.zoomOut())}
      {tool("Fit the whole chain", Maximize, () => flow.setViewport(around(placed, size)))}
    </Panel>
  );
}

/** Beyond this, only the figures in view are drawn. */
const MOST_DRAWN = 300;
const SCOPES_SHOWN = 2;
const ICONS = { root: UserRound, member: Bot, hop: Bot, agent: Bot, resource: Database };
const handlesOf = (height: number): Node["handles"] => [
  { type: "target", position: Position.Top, x: NODE.width / 2, y: 0, width: 0, height: 0 },
  { type: "source", position: Position.Bottom, x: NODE.width / 2, y: height, width: 0, height: 0 },
];

type Data = { figure: Placed; selected: boolean };

const Select = createContext<(hop: string) => void>(() => {});

const Box = memo(({ data: { figure, selected } }: NodeProps<Node<Data>>): ReactNode => {
  const { id, kind, name, state, text, scope, spending, x, y } = figure;
  const [select, flow] = [use(Select), useReactFlow()];
  const Icon = ICONS[kind];
  const [home, known] = [homeOf(name), useNameAndHandle(name)];
  const foreign = home.peer ? " foreign" : "";
  const inside = (
    <>
      <Handle type="target" position={Position.Top} isConnectable={false} />
      <Handle type="source" position={Position.Bottom} isConnectable={false} />
      <Icon />
      <b title={name}>
        {known.name && <bdi>{known.name}</bdi>}
        <span>{known.name ? `(${known.handle})` : known.handle === name ? home.name : known.handle}</span>
      </b>
      {home.peer && <span className="peer">at {home.peer}</span>}
      {state === "" ? <span className="soft small">{text}</span> : <Badge state={state}>{text}</Badge>}
    </>
  );
  if (kind !== "hop") return <div className={`figure ${kind} ${state}${foreign}`}>{inside}</div>;
  return (
    <button
      type="button"
      className={`figure hop nopan${foreign}`}
      aria-pressed={selected}
      onClick={() => select(selected ? "" : id)}
      onFocus={({ target }) =>
        target.matches(":focus-visible") && flow.setCenter(x + NODE.width / 2, y, { zoom: flow.getZoom() })
      }
    >
      {inside}
      {spending.length > 0 && <Meters of={spending} />}
      <span className="unseen">with {scope.join(" ")}</span>
    </button>
  );
});

const Arrow = memo(({ data, ...ends }: EdgeProps<Edge<Data>>): ReactNode => {
  const { scope, state } = (data as Data).figure;
  const [path] = getSmoothStepPath({ ...ends, borderRadius: 8, centerY: ends.targetY - GAP.y + 14, offset: 0 });
  const more = scope.length - SCOPES_SHOWN;
  const place = `translate(-50%, -100%) translate(${ends.targetX}px, ${ends.targetY - 9}px)`;
  return (
    <>
      <BaseEdge path={path} className={`${toneOf(state)} ${state}`} interactionWidth={0} />
      {scope.length > 0 && (
        <EdgeLabelRenderer>
          <div className="edge-scope" style={{ transform: place }} title={scope.join("\n")}>
            {scope.slice(0, SCOPES_SHOWN).map((one, index) => (
              <code key={one}>
                {index === SCOPES_SHOWN - 1 && more > 0 && <b>+{more}</b>}
                {one}
              </code>
            ))}
          </div>
        </EdgeLabelRenderer>
      )}
    </>
  );
});

const [NODE_TYPES, EDGE_TYPES] = [{ box: Box }, { arrow: Arrow }];

/** The same objects for a figure that has not changed, so that it is not drawn again. */
function useGraph(placed: Placed[], selected: string): { nodes: Node<Data>[]; edges: Edge<Data>[] } {
  const known = useRef(new Map<string, { node: Node<Data>; edge?: Edge<Data> }>());
  return useMemo(() => {
    const drawn = placed.map((figure) => {
      const { id, from, x, y, height } = figure;
      const size = { width: NODE.width, height };
      const data = { figure, selected: id === selected };
      const key = JSON.stringify(data);
      const node = { id, type: "box", position: { x, y }, ...size, measured: size, handles: handlesOf(height), data };
      const edge =
        from === undefined
          ? undefined
          : {
              id,
              type: "arrow",
              source: from,
              target: id,
              data,
              ariaRole: "img" as const,
              ariaLabel:
                figure.kind === "member" ? `To ${figure.name}` : `Scope of ${figure.name}: ${figure.scope.join(" ")}`,
            };
      return [key, known.current.get(key) ?? { node, edge }] as const;
    });
    known.current = new Map(drawn);
    return { nodes: drawn.map(([, { node }]) => node), edges: drawn.flatMap(([, { edge }]) => edge ?? []) };
  }, [placed, selected]);
}

interface Props {
  tree: Tree;
  balances: Balances;
  selected: string;
  onSelect(hop: string): void;
}

/** People, agents and resources from the top down. Each edge bears the scope that was passed along it. */
export function Picture({ tree, balances, selected, onSelect }: Props): ReactNode {
  const placed = useMemo(() => layOut(tree, balances), [tree, balances]);
  const graph = useGraph(placed, selected);
  const [movedAt, setMovedAt] = useState<string>();
  const [size, setSize] = useState<Size>({ width: 0, height: 0 });
  const watchSize = useCallback((box: HTMLDivElement) => {
    const observer = new ResizeObserver(() => setSize({ width: box.clientWidth, height: box.clientHeight }));
    observer.observe(box);
    return () => observer.disconnect();
  }, []);
  if (placed.length === 0)
    return (
      <Empty icon={Waypoints} title="No work has been handed on here">
        Each handoff will show as a hop, with the scope that it carries.
      </Empty>
    );
  return (
    <div className="picture" ref={watchSize}>
      <Select value={onSelect}>
        <ReactFlow
          {...graph}
          nodeTypes={NODE_TYPES}
          edgeTypes={EDGE_TYPES}
          aria-label="The chain, as a picture"
          nodesDraggable={false}
          nodesConnectable={false}
          nodesFocusable={false}
          edgesFocusable={false}
          elementsSelectable={false}
          deleteKeyCode={null}
          panActivationKeyCode={null}
          panOnScroll
          minZoom={MIN_ZOOM}
          onlyRenderVisibleElements={placed.length > MOST_DRAWN}
          onMoveStart={(event) => event && setMovedAt(selected)}
          proOptions={{ hideAttribution: true }}
        >
          <Framing
            placed={placed}
            focus={tree.hops.has(selected) ? selected : ([...tree.hops.keys()].at(-1) as string)}
            size={size}
            following={movedAt !== selected}
            onMove={() => setMovedAt(selected)}
            onFollow={() => setMovedAt(undefined)}
          />
        </ReactFlow>
      </Select>
    </div>
  );
}
