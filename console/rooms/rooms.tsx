import { useQueries } from "@tanstack/react-query";
import { CheckCheck, MessagesSquare, Plus, SearchX } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, body, type Schemas } from "../api/client.ts";
import { useList } from "../api/queries.ts";
import { roomQuery } from "../api/reads.ts";
import { visible } from "../content/visible.ts";
import { useWaiting, type Waiting } from "../inbox/waiting.ts";
import { Badge } from "../ui/badge.tsx";
import { Choice, SearchBox } from "../ui/fields.tsx";
import { Chips, counted } from "../ui/names.tsx";
import { Page } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { StartTask } from "./start-task.tsx";

type Room = Schemas["Room"];

const SHOWN = { all: "All", mine: "On me", waiting: "Waiting", active: "Active", idle: "Idle" };
const STATES = ["waiting", "active", "idle"] as const;

export const titleOf = ({ title }: Room): string => visible(title) || "Untitled room";

function Table({ rooms, waiting }: { rooms: Room[]; waiting: Waiting[] }): ReactNode {
  return (
    <table className="table">
      <thead>
        <tr>
          <th>Room</th>
          <th>State</th>
          <th>Waiting on you</th>
          <th>Opened by</th>
          <th>Opened</th>
        </tr>
      </thead>
      <tbody>
        {rooms.map((room) => {
          const mine = waiting.filter((item) => item.room === room.id);
          const tally = (kind: Waiting["kind"]): string[] => {
            const { length } = mine.filter((item) => item.kind === kind);
            return length > 0 ? [counted(length, kind.slice(0, -1))] : [];
          };
          return (
            <tr key={room.id}>
              <td className="clipped">
                <Link className="name" to={`/rooms/${room.id}`}>
                  {titleOf(room)}
                </Link>{" "}
                {room.label && <Chips of={[room.label]} />}
              </td>
              <td className="fit">
                <Badge state={room.state} />
              </td>
              <td className="fit">
                {mine[0] && (
                  <Link to={`/inbox/${mine[0].kind}/${mine[0].id}`}>
                    {[...tally("approvals"), ...tally("questions")].join(", ")}
                  </Link>
                )}
              </td>
              <td className="fit soft">{room.createdBy}</td>
              <td className="fit soft">
                <Relative at={room.createdAt} />
              </td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}

const NoMatch = (): ReactNode => <Empty icon={SearchX} title="No room matches" />;

function Listed({ q, show, waiting }: { q: string; show: string; waiting: Waiting[] }): ReactNode {
  const query = { q: q || undefined, state: STATES.find((state) => state === show), limit: 50 };
  const list = useList(
    ["rooms", query],
    (cursor) => body(api.GET("/api/v1/rooms", { params: { query: { ...query, cursor } } })),
    { live: true },
  );
  const none =
    query.q || query.state ? (
      <NoMatch />
    ) : (
      <Empty icon={MessagesSquare} title="You are in no room yet">
        A room opens when you hand work to an agent. You also join one when you are added, or asked to approve.
      </Empty>
    );
  return (
    <Loaded query={list} what="your rooms">
      {(rooms) => (
        <>
          {rooms.length > 0 ? <Table rooms={rooms} waiting={waiting} /> : none}
          <More list={list} />
        </>
      )}
    </Loaded>
  );
}

function OnMe({ q, waiting }: { q: string; waiting: Waiting[] }): ReactNode {
  const found = useQueries({
    queries: [...new Set(waiting.map(({ room }) => room))].map(roomQuery),
  });
  if (waiting.length === 0) return <Empty icon={CheckCheck} title="Nothing is waiting on you" />;
  const words = q.toLowerCase().split(/\s+/);
  const rooms = found
    .flatMap(({ data }) => data ?? [])
    .filter(({ title, label }) => words.every((word) => `${title} ${label ?? ""}`.toLowerCase().includes(word)));
  if (rooms.length === 0 && !found.some(({ isPending }) => isPending)) return <NoMatch />;
  return <Table rooms={rooms} waiting={waiting} />;
}

export function Rooms(): ReactNode {
  const [q, setQ] = useParam("q");
  const [show, setShow] = useParam("show", "all");
  const [starting, setStarting] = useState(false);
  const waiting = useWaiting();
  const start = (
    <button type="button" className="button primary" onClick={() => setStarting(true)}>
      <Plus /> Start a task
    </button>
  );
  return (
    <Page title="Rooms" lead="Each holds one piece of work, and everything that was done for it." actions={start}>
      <div className="row">
        <SearchBox label="Search rooms" value={q} onSearch={setQ} />
        <Choice label="State" options={SHOWN} value={show} onChoose={setShow} />
      </div>
      {show === "mine" ? (
        <Loaded query={waiting} what="your rooms">
          {({ items }) => <OnMe q={q} waiting={items} />}
        </Loaded>
      ) : (
        <Listed q={q} show={show} waiting={waiting.data?.items ?? []} />
      )}
      {starting && <StartTask onClose={() => setStarting(false)} />}
    </Page>
  );
}
