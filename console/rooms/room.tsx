import { roomQuery } from "../api/reads.ts";
import "./room.css";
import { useQuery } from "@tanstack/react-query";
import { FileCheck, Plus, Users } from "lucide-react";
import { type ReactNode, useCallback, useMemo, useRef, useState } from "react";
import { Link, useParams, useSearchParams } from "react-router";
import { type Entry, isTransient, type Schemas } from "../api/client.ts";
import { useBalances } from "../chain/balances.ts";
import { HopPanel } from "../chain/hop-panel.tsx";
import { Picture } from "../chain/picture.tsx";
import { treeOf } from "../chain/tree.ts";
import { Approval } from "../inbox/approval.tsx";
import { ApprovalTitle } from "../inbox/context.tsx";
import { Question } from "../inbox/question.tsx";
import { useWaiting } from "../inbox/waiting.ts";
import { Badge } from "../ui/badge.tsx";
import { Choice } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Chips } from "../ui/names.tsx";
import { useTitle } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Failed, Loading } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { Who } from "../ui/who.tsx";
import { Composer } from "./composer.tsx";
import type { Opener } from "./entry.tsx";
import { useFeed } from "./feed.ts";
import { Participants } from "./participants.tsx";
import { StartTask } from "./start-task.tsx";
import { Timeline } from "./timeline.tsx";
import { titleOf } from "./title.ts";

type Detail = Schemas["Room"] & { participants: string[] };

function Head({ room, live }: { room: Detail; live: boolean }): ReactNode {
  const [dialog, setDialog] = useState<"participants" | "task">();
  const close = (): void => setDialog(undefined);
  useTitle(titleOf(room));
  return (
    <div className="room-head">
      <div>
        <h1 title={titleOf(room)}>{titleOf(room)}</h1>
        <p className="row soft small">
          <Badge state={room.state} />
          {room.title && room.label && <Chips of={[room.label]} />}
          <span className="opened">
            Opened by <Who id={room.createdBy} /> <Relative at={room.createdAt} /> ·
          </span>
          <span role="status">{live ? "Live" : <Badge state="waiting">Reconnecting…</Badge>}</span>
        </p>
      </div>
      <div className="row">
        <button type="button" className="button" onClick={() => setDialog("participants")}>
          <Users /> {room.participants.length} <span className="unseen">participants</span>
        </button>
        <Link className="button" to={`/audit?room=${room.id}`}>
          <FileCheck /> <span className="wording">Verify</span>
        </Link>
        <button type="button" className="button" onClick={() => setDialog("task")}>
          <Plus /> <span className="wording">Start a task</span>
        </button>
      </div>
      {dialog === "participants" && <Participants room={room.id} participants={room.participants} onClose={close} />}
      {dialog === "task" && <StartTask room={room.id} onClose={close} />}
    </div>
  );
}

function Body({ room, entries }: { room: string; entries: Entry[] }): ReactNode {
  const [params, setParams] = useSearchParams();
  const [show, setShow] = useParam("show", "work");
  const [[approval, setApproval], [question, setQuestion]] = [useParam("approval"), useParam("question")];
  const hop = params.get("hop") ?? "";
  // On a phone, one pane shows at a time.
  const pane = params.get("pane") ?? (hop ? "chain" : "timeline");
  const [, setPane] = useParam("pane");
  // `setParams` is new after each change of the URL, which would draw every entry and hop again.
  const latest = useRef(setParams);
  latest.current = setParams;
  const open: Opener = useCallback((param, id) => {
    const next = new URLSearchParams(location.search);
    if (id) next.set(param, id);
    else next.delete(param);
    if (param === "hop") next.set("pane", "chain");
    latest.current(next, { replace: true });
  }, []);
  const select = useCallback((id: string) => open("hop", id), [open]);

  const tree = useMemo(() => treeOf(entries), [entries]);
  const balances = useBalances(room, entries);
  const selected = tree.hops.get(hop);
  const onMe = useWaiting().data?.items.filter((item) => item.room === room) ?? [];
  const [first] = onMe;
  const joinedLate = entries[0]?.type === "room.changed" && entries[0].data.change === "joined";
  return (
    <>
      <div className="room-panes">
        <Choice label="Pane" options={{ timeline: "Timeline", chain: "Chain" }} value={pane} onChoose={setPane} />
      </div>
      <div className="room-body" data-pane={pane}>
        <section className="talk" aria-label="The room's record">
          <div className="pane-head">
            <h2>Timeline</h2>
            <Choice
              label="Entries"
              options={{ work: "The work", all: "Every entry" }}
              value={show}
              onChoose={setShow}
            />
          </div>
          <Timeline
            entries={entries}
            everything={show === "all"}
            hop={hop}
            onMe={onMe.map(({ id }) => id)}
            open={open}
          />
          <div aria-live="polite">
            {first && (
              <div className="notice warn on-me">
                <span>
                  <b>Waiting on you:</b> {first.approval ? <ApprovalTitle of={first.approval} /> : first.title}
                  {onMe.length > 1 && `, and ${onMe.length - 1} more`}
                </span>
                <button
                  type="button"
                  className="button small"
                  onClick={() => open(first.kind === "approvals" ? "approval" : "question", first.id)}
                >
                  Open
                </button>
              </div>
            )}
          </div>
          <Composer room={room} />
        </section>
        <section className="hops" aria-label="The chain">
          <div className="pane-head">
            <h2>Chain</h2>
            {tree.hops.size > 0 && <span className="soft small">Select a hop to inspect or stop it</span>}
          </div>
          {joinedLate && (
            <p className="notice warn on-me">
              You were added without the room's history, so earlier hops are not shown.
            </p>
          )}
          {(!joinedLate || tree.hops.size > 0) && (
            <Picture tree={tree} balances={balances} selected={hop} onSelect={select} />
          )}
          {selected && <HopPanel key={hop} hop={selected} balance={balances.get(hop)} onClose={() => select("")} />}
        </section>
      </div>
      {approval && (
        <Modal title="Approval" onClose={() => setApproval("")}>
          <Approval key={approval} id={approval} />
        </Modal>
      )}
      {question && (
        <Modal title="Question" onClose={() => setQuestion("")}>
          <Question key={question} id={question} />
        </Modal>
      )}
    </>
  );
}

function Opened({ id }: { id: string }): ReactNode {
  const room = useQuery({
    ...roomQuery(id),
    refetchInterval: ({ state }) => state.error !== null && isTransient(state.error) && 2_000,
  });
  const { entries, error } = useFeed(id);
  if (error && (!entries || !isTransient(error))) return <Failed error={error} />;
  if (!room.data) return room.error ? <Failed error={room.error} retry={room.refetch} /> : <Loading what="the room" />;
  return (
    <div className="room">
      <Head room={room.data} live={error === null} />
      {entries ? <Body room={id} entries={entries} /> : <Loading what="the room's record" />}
    </div>
  );
}

/** Keyed, so that one room's entries and draft never show under another's title. */
export default function Room(): ReactNode {
  const id = useParams().room as string;
  return <Opened key={id} id={id} />;
}
