import { ChevronDown, ChevronRight, SearchX } from "lucide-react";
import { memo, type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, body, type Entry } from "../api/client.ts";
import { type List, seqCursor } from "../api/queries.ts";
import { Json, Quoted } from "../content/quoted.tsx";
import { asTexts } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { titleOf } from "../rooms/title.ts";
import { Badge } from "../ui/badge.tsx";
import { Chain } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Exact } from "../ui/time.tsx";
import { useName } from "../ui/who.tsx";
import { Account } from "./account.tsx";
import type { Mark } from "./compare.ts";
import { type Filters, useOpenRoom } from "./filters.tsx";
import { TYPES } from "./types.ts";

const MARKS: Record<Exclude<Mark, "verified">, string> = {
  unchecked: "unchecked",
  altered: "differs from the record",
  added: "not in the record",
  misplaced: "out of place",
};

function RoomName({ id }: { id: string }): ReactNode {
  const room = useOpenRoom(id);
  return room ? <Link to={`/rooms/${id}`}>{titleOf(room)}</Link> : <span>Room {visible(id.slice(-6))}</span>;
}

/** An auditor needs the id, since two people can have one name. */
function Named({ id }: { id: string }): ReactNode {
  const name = useName(id);
  return (
    <>
      {name !== id && `${name} `}
      <code>{visible(id)}</code>
    </>
  );
}

function Whole({ entry }: { entry: Entry }): ReactNode {
  const { at, source, actor, target, room, delegation, data, content, erased } = entry;
  const opens = useOpenRoom(room) !== undefined;
  const policies = [...new Set(asTexts(data.policies))];
  return (
    <div className="whole">
      <Facts
        of={{
          Time: <code>{at}</code>,
          Source: source === "hub" ? "The hub saw or did it" : "Reported to the hub, which did not see it",
          Actor: actor === null ? "the hub" : <Named id={actor} />,
          Target: target && <Named id={target} />,
          Room: room && (
            <>
              <code>{room}</code>
              <p>
                <Link to={`/audit?room=${room}`}>Audit this room</Link>
              </p>
            </>
          ),
          Delegation:
            delegation &&
            (opens ? (
              <Link to={`/rooms/${room}?hop=${delegation}`}>
                <code>{delegation}</code>
              </Link>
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

const Row = memo(function Row({ entry, replaced, mark }: { entry: Entry; replaced?: Entry; mark?: Mark }): ReactNode {
  const [open, setOpen] = useState(false);
  const { id, at, type, room, chain } = entry;
  return (
    <>
      <tr className="recorded">
        <td className="fit">
          <button type="button" aria-expanded={open} onClick={() => setOpen(!open)}>
            {open ? <ChevronDown /> : <ChevronRight />}
            <span className="soft">{id}</span> <code className={`type ${TYPES[type]}`}>{type}</code>
          </button>
          {mark && mark !== "verified" && (
            <Badge state={mark === "unchecked" ? "unverified" : "invalid"}>{MARKS[mark]}</Badge>
          )}
        </td>
        <td className="fit soft">
          <Exact at={at} />
        </td>
        <td className="told">
          <Account entry={entry} replaced={replaced} />
        </td>
        <td className="soft small">
          {room !== null && (
            <p className="wording">
              <RoomName id={room} />
            </p>
          )}
          {chain && <Chain of={chain.map(visible)} />}
        </td>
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

/** `marks` has one for each row, once the rows have been compared with the room's export. */
export function Entries({ entries, marks }: { entries: List<Entry>; marks?: Mark[] }): ReactNode {
  const byId = new Map<unknown, Entry>(entries.data?.map((entry) => [entry.id, entry]));
  // A repeated row gets a key of its own, so that the table is exactly the list that was compared.
  const keyOf = (entry: Entry, place: number): string => `${entry.id} ${byId.get(entry.id) === entry ? "" : place}`;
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
                  <th>Room and chain</th>
                </tr>
              </thead>
              <tbody>
                {items.map((entry, place) => (
                  <Row
                    key={keyOf(entry, place)}
                    entry={entry}
                    replaced={byId.get(entry.data.replaces)}
                    mark={marks?.[place]}
                  />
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
