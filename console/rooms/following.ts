import { useCallback, useEffect, useRef, useState } from "react";

/** Scroll positions are fractional. */
const SLACK_PX = 4;
/** A move this soon after a person's input is theirs. */
const INPUT_MS = 500;
/** A change of the rows may move the view for this many frames. */
const SETTLING_FRAMES = 3;

/**
 * Tells whether a move of the view was the list's own doing. As it measures rows, the list shrinks for a moment and
 * corrects its position, so no position or height tells such a move from a person's. Some of theirs, such as a search
 * in the page, come with no input.
 */
function watchMoves(scroller: HTMLElement, signal: AbortSignal): () => boolean {
  let inputAt = Number.NEGATIVE_INFINITY;
  let framesLeft = 0;
  let holdsScrollbar = false;
  const noteInput = (event: Event): void => {
    if (!(event instanceof WheelEvent) || event.deltaY < 0) inputAt = performance.now();
  };
  const notePointer = (event: Event): void => {
    if (holdsScrollbar) noteInput(event);
    holdsScrollbar = event.type === "pointerdown" && event.target === scroller;
  };
  for (const type of ["wheel", "touchmove", "keydown"])
    scroller.addEventListener(type, noteInput, { passive: true, signal });
  for (const type of ["pointerdown", "pointerup", "pointercancel"]) addEventListener(type, notePointer, { signal });
  const countDown = (): void => {
    if (--framesLeft > 0) requestAnimationFrame(countDown);
  };
  const changes = new MutationObserver(() => {
    if (framesLeft === 0) requestAnimationFrame(countDown);
    framesLeft = SETTLING_FRAMES;
  });
  changes.observe(scroller, { subtree: true, childList: true, attributeFilter: ["style"] });
  signal.addEventListener("abort", () => changes.disconnect());
  return () => framesLeft > 0 && !holdsScrollbar && performance.now() - inputAt > INPUT_MS;
}

interface Following {
  /** False once the person has scrolled back. */
  following: boolean;
  attach(scroller: HTMLElement | Window | null): void;
  /** To be called with the height that the list believes its content to have. */
  onHeight(height: number): void;
  resume(): void;
}

/** Keeps a scroller at its end, whether its content grows or its own box shrinks, until it is scrolled back. */
export function useFollowing(atFirst: boolean): Following {
  const [scroller, setScroller] = useState<HTMLElement>();
  const [following, setFollowing] = useState(atFirst);
  const place = useRef({ following: atFirst, top: 0 });
  const knownHeight = useRef(0);

  const keepUp = useCallback(() => {
    if (!scroller || !place.current.following) return;
    // New rows are taller than the list knows until it has measured them. Past the end that it knows, it draws no rows.
    scroller.scrollTop = knownHeight.current - scroller.clientHeight / 2;
    place.current.top = scroller.scrollTop;
  }, [scroller]);

  const onHeight = useCallback(
    (height: number) => {
      knownHeight.current = height;
      keepUp();
    },
    [keepUp],
  );

  const resume = useCallback(() => {
    place.current.following = true;
    setFollowing(true);
    keepUp();
  }, [keepUp]);

  useEffect(() => {
    if (!scroller) return;
    const left = new AbortController();
    const isListsOwnMove = watchMoves(scroller, left.signal);
    const scrolled = (): void => {
      const { scrollTop: top, scrollHeight, clientHeight } = scroller;
      const atEnd = scrollHeight - top - clientHeight <= SLACK_PX;
      if (!atEnd && place.current.following && isListsOwnMove()) {
        keepUp();
        return;
      }
      place.current = { top, following: atEnd || (place.current.following && top >= place.current.top) };
      setFollowing(place.current.following);
    };
    const sizes = new ResizeObserver(keepUp);
    sizes.observe(scroller);
    // The list's rows may be drawn a frame after it has reported their height.
    const rows = scroller.querySelector("[data-testid=virtuoso-item-list]");
    if (rows) sizes.observe(rows, { box: "border-box" });
    scroller.addEventListener("scroll", scrolled, { capture: true, passive: true, signal: left.signal });
    if (atFirst) resume();
    return () => {
      sizes.disconnect();
      left.abort();
    };
  }, [scroller, keepUp, resume, atFirst]);

  const attach = useCallback((box: unknown) => setScroller(box instanceof HTMLElement ? box : undefined), []);
  return { following, attach, onHeight, resume };
}
