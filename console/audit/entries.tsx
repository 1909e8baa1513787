import { ChevronDown, ChevronRight, SearchX } from "lucide-react";
import { memo, type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, body, type Entry } from "../api/client.ts";
import { seqCursor, useList } from "../api/queries.ts";
import { Json, Quoted } from "../content/quoted.tsx";
import { asText, asTexts } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Headline } from "../rooms/describe.tsx";
import { RoomLink } from "../rooms/room-link.tsx";
import { Chain, Chips } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Exact } from "../ui/time.tsx";
import type { Filters } from "./filters.tsx";
import { TYPES } from "./types.ts";

/** The members of `data` that say most in a line, in the order in which they are shown. */
const TELLING = [
  "rule",
  "decision",
  "status",
  "state",
  "change",
  "kind",
  "method",
  "path",
  "skill",
  "scope",
  "route",
  "cause",
];

const MAX_TOLD = 60;

function Gist({ data }: Pick<Entry, "data">): ReactNode {
  const told = TELLING.map((name) => [name, asText(data[name]) || asTexts(data[name]).join(" ")] as const).filter(
    ([, value]) => value,
  );
  return told.slice(0, 3).map(([name, value]) => (
    <span key={name} className="datum">
      <span className="soft small">{name}</span>{" "}
      <code>{visible(value.length > MAX_TOLD ? `${value.slice(0, MAX_TOLD)}…` : value)}</code>{" "}
    </span>
  ));
}

function Account({ entry }: { entry: Entry }): ReactNode {
  const { room, actor, target, data } = entry;
  if (room !== null)
    return (
      <>
        <Headline entry={entry} />
        <Gist data={{ rule: data.rule }} />
      </>
    );
  const ids = [...new Set([actor ?? "The hub", target])].filter((id) => id !== null).map(visible);
  return (
    <>
      <Chain of={ids} /> <Gist data={data} />
    </>
  );
}

function Whole({ entry }: { entry: Entry }): ReactNode {
  const { at, source, actor, target, room, delegation, data, content, erased } = entry;
  const policies = [...new Set(asTexts(data.policies))];
  return (
    <div className="whole">
      <Facts
        of={{
          Time: <code>{at}</code>,
          Source: source === "hub" ? "The hub saw or did it" : "Reported to the hub, which did not see it",
          Actor: actor === null ? "the hub" : <Chips of={[actor]} />,
          Target: target && <Chips of={[target]} />,
          Room: room && (
            <>
              <RoomLink room={room}>
                <code>{room}</code>
              </RoomLink>
              <p>
                <Link to={`/audit?room=${room}`}>Audit this room</Link>
              </p>
            </>
          ),
          Delegation:
            delegation &&
            (room ? (
              <RoomLink room={room} hop={delegation}>
                <code>{delegation}</code>
              </RoomLink>
            ) : (
              <code>{delegation}</code>
            )),
          Policies: source === "hub" && policies.length > 0 && (
            <span className="row">
              {policies.map((id) => (
                <Link key={id} to={`/policies#${encodeURIComponent(id)}`}>
                  <code>{visible(id)}</code>
                </Link>
              ))}
            </span>
          ),
        }}
      />
      <div className="stack">
        <Quoted caption="Data">
          <Json value={data} />
        </Quoted>
        {content && (
          <Quoted caption="Content, as it was written">
            <Json value={content} />
          </Quoted>
        )}
        {erased && <p className="notice warn">Its content has been erased.</p>}
      </div>
    </div>
  );
}

const Row = memo(function Row({ entry }: { entry: Entry }): ReactNode {
  const [open, setOpen] = useState(false);
  const { id, at, type, source, chain } = entry;
  return (
    <>
      <tr className="recorded">
        <td className="fit">
          <button type="button" aria-expanded={open} onClick={() => setOpen(!open)}>
            {open ? <ChevronDown /> : <ChevronRight />}
            <span className="soft">{id}</span> <code className={`type ${TYPES[type]}`}>{type}</code>
          </button>
        </td>
        <td className="fit soft">
          <Exact at={at} />
        </td>
        <td className="told">
          <Account entry={entry} />
          {source === "reported" && <span className="soft">(reported)</span>}
        </td>
        <td className="soft small">{chain && <Chain of={chain.map(visible)} />}</td>
      </tr>
      {open && (
        <tr>
          <td colSpan={4}>
            <Whole entry={entry} />
          </td>
        </tr>
      )}
    </>
  );
});

export const readEntries = (filters: Filters, limit: number, cursor?: string, signal?: AbortSignal) =>
  body(
    api.GET("/api/v1/entries", {
      params: { query: { ...filters, order: "newest", limit, cursor: seqCursor(cursor) } },
      signal,
    }),
  );

export function Entries({ filters }: { filters: Filters }): ReactNode {
  const entries = useList(["audit", "entries", filters], (cursor) => readEntries(filters, 100, cursor));
  return (
    <>
      <Loaded query={entries} what="entries">
        {(items) =>
          items.length === 0 ? (
            <Empty icon={SearchX} title="No entry matches">
              Every filter must hold, and an id must be given in full.
            </Empty>
          ) : (
            <table className="table journal" aria-label="Entries, newest first" aria-busy={entries.isPlaceholderData}>
              <thead>
                <tr>
                  <th>Entry</th>
                  <th>Time</th>
                  <th>What happened</th>
                  <th>Chain</th>
                </tr>
              </thead>
              <tbody>
                {items.map((entry) => (
                  <Row key={entry.id} entry={entry} />
                ))}
              </tbody>
            </table>
          )
        }
      </Loaded>
      <More list={entries} />
    </>
  );
}
