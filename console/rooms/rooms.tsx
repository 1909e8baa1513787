import { useInfiniteQuery, useQueries } from "@tanstack/react-query";
import { CheckCheck, MessagesSquare, Plus, SearchX } from "lucide-react";
import { type ReactNode, useEffect, useState } from "react";
import { Link } from "react-router";
import { api, body, type Schemas } from "../api/client.ts";
import { useList } from "../api/queries.ts";
import { roomQuery } from "../api/reads.ts";
import { useWaiting, type Waiting } from "../inbox/waiting.ts";
import { Badge } from "../ui/badge.tsx";
import { Choice, SearchBox } from "../ui/fields.tsx";
import { counted } from "../ui/names.tsx";
import { Page } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Empty, Loaded, Loading, More } from "../ui/states.tsx";
import { StartTask } from "./start-task.tsx";
import { RoomTable } from "./table.tsx";

type Room = Schemas["Room"];

const SHOWN = { all: "All", mine: "On me", waiting: "Waiting", active: "Active", idle: "Idle" };
const STATES = ["waiting", "active", "idle"] as const;

function WaitingCount({ of }: { of: Waiting[] }): ReactNode {
  const countOf = (kind: Waiting["kind"]): string[] => {
    const { length } = of.filter((item) => item.kind === kind);
    return length > 0 ? [counted(length, kind.slice(0, -1))] : [];
  };
  const [first] = of;
  return (
    first && (
      <Link to={`/inbox/${first.kind}/${first.id}`}>
        {[...countOf("approvals"), ...countOf("questions")].join(", ")}
      </Link>
    )
  );
}

function Table({ rooms, waiting }: { rooms: Room[]; waiting: Waiting[] }): ReactNode {
  return (
    <RoomTable
      rooms={rooms}
      linkTo={({ id }) => `/rooms/${id}`}
      more={{
        State: ({ state }) => <Badge state={state} />,
        "Waiting on you": ({ id }) => <WaitingCount of={waiting.filter(({ room }) => room === id)} />,
      }}
    />
  );
}

const PAGE = 50;
/** @limit Console: A search goes on by itself for {MAX_REQUESTS} requests, and then offers to search older rooms. */
const MAX_REQUESTS = 20;

const NoMatch = (): ReactNode => <Empty icon={SearchX} title="No room matches" />;

function Listed({ show, waiting }: { show: string; waiting: Waiting[] }): ReactNode {
  const query = { state: STATES.find((state) => state === show), limit: PAGE };
  const list = useList(
    ["rooms", query],
    (cursor) => body(api.GET("/api/v1/rooms", { params: { query: { ...query, cursor } } })),
    { live: true },
  );
  const none = query.state ? (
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

/** The hub searches a stretch of rooms for each request, so an empty page does not mean that nothing matches. */
function Found({ q, show, waiting }: { q: string; show: string; waiting: Waiting[] }): ReactNode {
  const query = {
    q,
    state: show === "mine" ? "waiting" : STATES.find((state) => state === show),
    limit: PAGE,
  } as const;
  const search = useInfiniteQuery({
    queryKey: ["search", query],
    queryFn: ({ pageParam: cursor, signal }) =>
      body(api.GET("/api/v1/rooms", { params: { query: { ...query, cursor } }, signal })),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: ({ next }) => next ?? undefined,
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
  const { hasNextPage, isFetching, isError, fetchNextPage } = search;
  const pages = search.data?.pages ?? [];
  const rooms = pages
    .flatMap(({ items }) => items)
    .filter(({ id }) => show !== "mine" || waiting.some(({ room }) => room === id));
  const goesOn = hasNextPage && !isError && rooms.length < PAGE && pages.length % MAX_REQUESTS !== 0;
  // A page may arrive before its request was seen to begin, so the effect also follows their number.
  useEffect(() => {
    if (goesOn && !isFetching) void fetchNextPage();
  }, [goesOn, isFetching, fetchNextPage, pages.length]);
  return (
    <Loaded query={search} what="the rooms that match">
      {() => (
        <>
          {rooms.length > 0 ? <Table rooms={rooms} waiting={waiting} /> : !hasNextPage && <NoMatch />}
          {goesOn || search.isFetchingNextPage ? (
            <Loading what="older rooms that match" />
          ) : (
            hasNextPage && (
              <button type="button" className="button more" onClick={() => fetchNextPage()}>
                Search older rooms
              </button>
            )
          )}
        </>
      )}
    </Loaded>
  );
}

function OnMe({ waiting }: { waiting: Waiting[] }): ReactNode {
  const found = useQueries({
    queries: [...new Set(waiting.map(({ room }) => room))].map(roomQuery),
  });
  if (waiting.length === 0) return <Empty icon={CheckCheck} title="Nothing is waiting on you" />;
  return <Table rooms={found.flatMap(({ data }) => data ?? [])} waiting={waiting} />;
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
    <Page title="Rooms" lead="Each room holds one piece of work, and everything that was done for it." actions={start}>
      <div className="row">
        <SearchBox label="Search rooms" value={q} onSearch={setQ} />
        <Choice label="State" options={SHOWN} value={show} onChoose={setShow} />
      </div>
      {q.trim() ? (
        <Found q={q} show={show} waiting={waiting.data?.items ?? []} />
      ) : show === "mine" ? (
        <Loaded query={waiting} what="your rooms">
          {({ items }) => <OnMe waiting={items} />}
        </Loaded>
      ) : (
        <Listed show={show} waiting={waiting.data?.items ?? []} />
      )}
      {starting && <StartTask onClose={() => setStarting(false)} />}
    </Page>
  );
}
