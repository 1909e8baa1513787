import {
  Activity,
  ArrowRightLeft,
  Ban,
  Building2,
  CircleHelp,
  CircleOff,
  Database,
  Dot,
  Eraser,
  Flag,
  KeyRound,
  type LucideIcon,
  MessageSquare,
  ReceiptText,
  ShieldQuestion,
  StickyNote,
  Users,
  Wrench,
} from "lucide-react";
import { memo, type ReactNode } from "react";
import type { Entry } from "../api/client.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { asList, asRecord, asText, asTexts } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { type Tone, toneOf } from "../ui/badge.tsx";
import { Boundary } from "../ui/boundary.tsx";
import { Exact } from "../ui/time.tsx";
import { Headline } from "./describe.tsx";
import { MentionNotices } from "./mention-notices.tsx";
import { Written } from "./written.tsx";

/** By an entry's type, or else by its family. */
const ICONS: Record<string, LucideIcon> = {
  delegation: ArrowRightLeft,
  "delegation.ended": CircleOff,
  task: Activity,
  "task.ended": Flag,
  "task.not_sent": CircleOff,
  approval: ShieldQuestion,
  question: CircleHelp,
  message: MessageSquare,
  note: StickyNote,
  token: KeyRound,
  resource: Database,
  call: Wrench,
  receipt: ReceiptText,
  peer: Building2,
  room: Users,
  content: Eraser,
};

const isRefusal = ({ type }: Entry): boolean => /refused$|failed$/.test(type);

function toneFor(entry: Entry): Tone {
  const { type, data } = entry;
  if (isRefusal(entry)) return "bad";
  if (type === "approval.requested" || type === "question.asked" || type === "task.gap") return "warn";
  if (data.notRun) return "warn";
  if (type === "delegation.opened") return "busy";
  return type === "task.progress" ? "plain" : toneOf(asText(data.outcome ?? data.state ?? data.status));
}

/** Each access of a group. Once the entry is erased, they have no paths. */
function Accesses({ entry: { data, content } }: { entry: Entry }): ReactNode {
  const paths = asList(content?.paths);
  const lines = asList(data.accesses)
    .map(asRecord)
    .map(({ method, scope, count, reason }, nth) =>
      [
        `${asText(method)} ${asText(paths[nth])}`.trim(),
        asTexts(scope).join(" "),
        Number(count) > 1 && `${count} times`,
        asText(reason),
      ]
        .filter(Boolean)
        .join(" · "),
    );
  return (
    <details>
      <summary className="soft small">Show each access</summary>
      <Quoted>
        <ol>
          {[...lines.entries()].map(([place, line]) => (
            <li key={place}>
              <Plain text={line} />
            </li>
          ))}
        </ol>
      </Quoted>
    </details>
  );
}

export type Opener = (param: "hop" | "approval" | "question", id: string) => void;

interface Props {
  entry: Entry;
  selected: boolean;
  /** It asks for something that this person can give now. */
  onMe: boolean;
  open: Opener;
  /** Of a message: what came of its mentions. */
  notices?: Entry[];
}

export const EntryRow = memo(({ entry, selected, onMe, open, notices }: Props): ReactNode => {
  const { type, source, data, delegation } = entry;
  const Icon = isRefusal(entry) ? Ban : (ICONS[type] ?? ICONS[type.split(".")[0] as string] ?? Dot);
  const why = source === "hub" && asText(data.reason ?? data.cause);
  const asks = type === "approval.requested" ? "approval" : type === "question.asked" ? "question" : undefined;
  return (
    <article className={selected ? "entry selected" : "entry"} data-entry={entry.id} data-type={type}>
      <span className={`sign ${toneFor(entry)}`}>
        <Icon />
      </span>
      <p className="headline">
        <Headline entry={entry} />
        {type === "delegation.opened" && delegation && (
          <button type="button" className="link small" onClick={() => open("hop", delegation)}>
            Show hop
          </button>
        )}
        {type === "approval.decided" && (
          <button type="button" className="link small" onClick={() => open("approval", asText(data.approval))}>
            Show request
          </button>
        )}
      </p>
      <span className="soft small when">
        {source === "reported" && <span title={`The hub did not see this: ${entry.actor} told it`}>reported · </span>}
        <Exact at={entry.at} />
      </span>
      <div className="said">
        {why && <p className="soft clipped">{visible(why)}</p>}
        <Boundary instead={() => <p className="soft">Its content cannot be shown. The room's export has it.</p>}>
          <Written entry={entry} />
          {type.startsWith("resource.") && data.accesses !== undefined && <Accesses entry={entry} />}
        </Boundary>
        {notices && <MentionNotices message={entry} of={notices} />}
        {asks && (
          <button
            type="button"
            className={onMe ? "button primary small" : "button small"}
            onClick={() => open(asks, asText(data[asks]))}
          >
            {onMe ? (asks === "approval" ? "Review" : "Answer") : `See the ${asks}`}
          </button>
        )}
      </div>
    </article>
  );
});
