import { ArrowDown, MessagesSquare } from "lucide-react";
import { type ReactNode, useCallback, useEffect, useMemo, useRef, useState } from "react";
import { Virtuoso } from "react-virtuoso";
import type { Entry } from "../api/client.ts";
import { asRecord } from "../content/shapes.ts";
import { Empty } from "../ui/states.tsx";
import { EntryRow, type Opener } from "./entry.tsx";
import { refusalsByMessage } from "./refused-mentions.tsx";

/** Scroll positions are fractional. */
const SLACK_PX = 4;

interface Following {
  /** False once the person has scrolled back. */
  following: boolean;
  attach(scroller: HTMLElement | Window | null): void;
  /** To be called when the content's height has changed. */
  keepUp(): void;
  resume(): void;
}

/** Keeps a scroller at its end, whether its content grows or its own box shrinks, until it is scrolled back. */
function useFollowing(): Following {
  const [scroller, setScroller] = useState<HTMLElement>();
  const [following, setFollowing] = useState(true);
  const place = useRef({ following: true, top: 0 });

  const keepUp = useCallback(() => {
    if (!scroller || !place.current.following) return;
    scroller.scrollTop = scroller.scrollHeight;
    place.current.top = scroller.scrollTop;
  }, [scroller]);

  const resume = useCallback(() => {
    place.current.following = true;
    setFollowing(true);
    keepUp();
  }, [keepUp]);

  useEffect(() => {
    if (!scroller) return;
    const scrolled = (): void => {
      const { scrollTop: top, scrollHeight, clientHeight } = scroller;
      const atEnd = scrollHeight - top - clientHeight <= SLACK_PX;
      place.current = { top, following: atEnd || (place.current.following && top >= place.current.top) };
      setFollowing(place.current.following);
    };
    const sizes = new ResizeObserver(keepUp);
    sizes.observe(scroller);
    // The list's rows may be drawn a frame after it has reported their height.
    const rows = scroller.querySelector("[data-testid=virtuoso-item-list]");
    if (rows) sizes.observe(rows, { box: "border-box" });
    scroller.addEventListener("scroll", scrolled, { capture: true, passive: true });
    resume();
    return () => {
      sizes.disconnect();
      scroller.removeEventListener("scroll", scrolled, { capture: true });
    };
  }, [scroller, keepUp, resume]);

  const attach = useCallback((box: unknown) => setScroller(box instanceof HTMLElement ? box : undefined), []);
  return { following, attach, keepUp, resume };
}

/** Steps that follow from others, and say nothing of their own. */
function isRoutine({ type, data, content }: Entry): boolean {
  if (type === "mention.refused") return true;
  if (type === "task.progress") return content === null;
  if (type === "delegation.ended") return data.status === "closed" && /^its task|^an ancestor/.test(String(data.cause));
  if (type === "receipt.received") return asRecord(data.receipt).stage !== "end";
  return ["receipt.issued", "token.issued", "task.requested", "task.started", "task.continued"].includes(type);
}

interface Props {
  entries: Entry[];
  everything: boolean;
  hop: string;
  /** The ids of the approvals and questions that wait on this person. */
  onMe: string[];
  open: Opener;
}

/** Draws only the entries in view, and follows the newest unless the person has scrolled back. */
export function Timeline({ entries, everything, hop, onMe, open }: Props): ReactNode {
  const shown = useMemo(
    () => (everything ? entries : entries.filter((entry) => !isRoutine(entry))),
    [entries, everything],
  );
  const { following, attach, keepUp, resume } = useFollowing();
  const refusals = useMemo(() => refusalsByMessage(entries), [entries]);
  if (shown.length === 0)
    return (
      <Empty icon={MessagesSquare} title="Nothing has happened here yet">
        Start a task, or mention an agent in a message.
      </Empty>
    );
  return (
    <div className="timeline">
      <Virtuoso
        key={String(everything)}
        scrollerRef={attach}
        role="log"
        aria-live="off"
        aria-label="Timeline"
        data={shown}
        computeItemKey={(_, entry) => entry.id}
        totalListHeightChanged={keepUp}
        increaseViewportBy={600}
        defaultItemHeight={64}
        itemContent={(_, entry) => (
          <EntryRow
            entry={entry}
            selected={entry.delegation === hop}
            onMe={onMe.includes(String(entry.data.approval ?? entry.data.question))}
            open={open}
            refused={refusals.get(entry.id)}
          />
        )}
      />
      {!following && (
        <button type="button" className="button small latest" onClick={resume}>
          <ArrowDown /> Latest
        </button>
      )}
    </div>
  );
}
