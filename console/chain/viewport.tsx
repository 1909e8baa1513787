import { getViewportForBounds, Panel, useReactFlow, type Viewport } from "@xyflow/react";
import { type LucideIcon, Maximize, Minus, Plus } from "lucide-react";
import { type ReactNode, useEffect, useEffectEvent } from "react";
import { NODE, type Placed } from "./layout.ts";

export const MIN_ZOOM = 0.01;
/** A tree is shrunk to fit only as far as it can still be read. */
const READABLE_ZOOM = 0.6;
const MAX_ZOOM = 1.1;

export interface Size {
  width: number;
  height: number;
}

function around(figures: Placed[], size: Size): Viewport {
  const [xs, ys] = [figures.map(({ x }) => x), figures.map(({ y }) => y)];
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  const bounds = { x, y, width: Math.max(...xs) + NODE.width - x, height: Math.max(...ys) + NODE.height - y };
  return getViewportForBounds(bounds, size.width, size.height, MIN_ZOOM, MAX_ZOOM, 0.14);
}

/** The whole tree if it can be read so. Otherwise the selected hop, or the last tree's top, with what fits around it. */
function bestView(placed: Placed[], selected: string, size: Size): Viewport {
  const focus = placed.find(({ id }) => id === selected) ?? (placed.findLast(({ kind }) => kind === "root") as Placed);
  const near = placed.filter(({ id, from }) => id === focus.from || id === focus.id || from === focus.id);
  const readable = [placed, near].map((figures) => around(figures, size)).find(({ zoom }) => zoom >= READABLE_ZOOM);
  if (readable) return readable;
  const zoom = 0.8;
  const height = focus.kind === "root" ? 0.15 : 0.55;
  return {
    zoom,
    x: size.width / 2 - (focus.x + NODE.width / 2) * zoom,
    y: size.height * height - (focus.y + NODE.height / 2) * zoom,
  };
}

interface Props {
  placed: Placed[];
  selected: string;
  size: Size;
  /** The person has not moved the picture, so it may follow the work. */
  following: boolean;
  onMove(): void;
}

/** Keeps what matters in view, and has the buttons that zoom. */
export function Framing({ placed, selected, size, following, onMove }: Props): ReactNode {
  const flow = useReactFlow();
  const frame = useEffectEvent(() => flow.setViewport(bestView(placed, selected, size)));
  useEffect(() => {
    if (following && size.width > 0 && flow.viewportInitialized) void frame();
  }, [following, placed.length, selected, size, flow.viewportInitialized]);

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
      {tool("Zoom in", Plus, () => flow.zoomIn())}
      {tool("Zoom out", Minus, () => flow.zoomOut())}
      {tool("Fit the whole chain", Maximize, () => flow.setViewport(around(placed, size)))}
    </Panel>
  );
}
