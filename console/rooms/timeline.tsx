import { ArrowDown, MessagesSquare } from "lucide-react";
import { type ReactNode, useMemo } from "react";
import { Virtuoso } from "react-virtuoso";
import type { Entry } from "../api/client.ts";
import { asList, asRecord, asText } from "../content/shapes.ts";
import { useParam } from "../ui/param.ts";
import { Empty } from "../ui/states.tsx";
import { condense } from "./condense.ts";
import { EntryRow, type Opener } from "./entry.tsx";
import { useFollowing } from "./following.ts";
import { noticesByMessage } from "./mention-notices.tsx";

/** The entry of a handoff shows a request's words, up to this length, but none of its files. */
const MAX_INTENT_LENGTH = 16_384;

function saysMoreThanIntent(content: Entry["content"]): boolean {
  const parts = asList(content?.parts).map(asRecord);
  const hasFile = parts.some(({ raw, url }) => raw !== undefined || url !== undefined);
  return (
    hasFile ||
    content?.preview !== undefined ||
    parts.map(({ text }) => asText(text)).join("\n").length > MAX_INTENT_LENGTH
  );
}

/** Steps that follow from others, and say nothing of their own. */
function isRoutine({ type, data, content }: Entry): boolean {
  if (type.startsWith("mention.")) return true;
  if (type === "task.progress") return content === null;
  if (type === "delegation.ended") return data.status === "closed" && /^its task|^an ancestor/.test(String(data.cause));
  if (type === "receipt.received") return asRecord(data.receipt).stage !== "end";
  if (type === "task.started" || type === "task.continued") return !saysMoreThanIntent(content);
  return ["receipt.issued", "token.issued", "task.requested"].includes(type);
}

interface Props {
  entries: Entry[];
  everything: boolean;
  hop: string;
  /** The ids of the approvals and questions that wait on this person. */
  onMe: string[];
  open: Opener;
}

/** Draws only the entries in view, and follows the newest unless the person has scrolled back or came for one entry. */
export function Timeline({ entries, everything, hop, onMe, open }: Props): ReactNode {
  const sought = Number(useParam("entry")[0]);
  const shown = useMemo(
    () => (everything ? entries : condense(entries, (entry) => entry.id === sought || !isRoutine(entry), sought)),
    [entries, everything, sought],
  );
  const start = shown.findIndex(({ id }) => id === sought);
  const { following, attach, onHeight, resume } = useFollowing(start < 0);
  const notices = useMemo(() => noticesByMessage(entries), [entries]);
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
        {...(start > 0 && { initialTopMostItemIndex: start })}
        computeItemKey={(_, entry) => entry.id}
        totalListHeightChanged={onHeight}
        increaseViewportBy={600}
        defaultItemHeight={64}
        itemContent={(_, entry) => (
          <EntryRow
            entry={entry}
            selected={entry.delegation === hop || entry.id === sought}
            onMe={onMe.includes(String(entry.data.approval ?? entry.data.question))}
            open={open}
            notices={notices.get(entry.id)}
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
