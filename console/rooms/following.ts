import { useCallback, useEffect, useRef, useState } from "react";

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
export function useFollowing(): Following {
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
