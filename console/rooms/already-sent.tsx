import type { ReactNode } from "react";
import { setDraft, useDraft } from "../ui/draft.ts";

/** Tells a person that what they sent to a room was taken for a repeat, in case they meant it anew. */

type Sent = "message" | "task";

const keyOf = (room: string): string => `message/${room}/already-sent`;

/** With nothing named, the notice goes. It is kept with the drafts, since a task's form leads to another page. */
export const noteAlreadySent = (room: string, what?: Sent): void => setDraft(keyOf(room), what ?? "");

export function AlreadySent({ room }: { room: string }): ReactNode {
  const [what] = useDraft(keyOf(room));
  return (
    what && (
      <div className="notice warn row apart" role="status">
        <span>
          This {what} had already been sent, so it was not sent again. If you want a second one, send it once more.
        </span>
        <button type="button" className="button small" onClick={() => noteAlreadySent(room)}>
          Dismiss
        </button>
      </div>
    )
  );
}
