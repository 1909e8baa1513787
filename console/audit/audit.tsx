import "./audit.css";
import { useIsFetching } from "@tanstack/react-query";
import { Download, RefreshCw, ScrollText } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, body } from "../api/client.ts";
import { refresh, useList } from "../api/queries.ts";
import { RoomTable } from "../rooms/table.tsx";
import { useMe } from "../shell/session.tsx";
import { SearchBox } from "../ui/fields.tsx";
import { Page } from "../ui/page.tsx";
import { useParam } from "../ui/param.ts";
import { Empty, Loaded, More } from "../ui/states.tsx";
import { Exports } from "./exports.tsx";
import { type Filters, useFilters } from "./filters.tsx";
import { Checkpoint } from "./proofs.tsx";
import { Record } from "./record.tsx";

function PickRoom({ filters }: { filters: Filters }): ReactNode {
  const [q, setQ] = useParam("q");
  const rooms = useList(["audit", "rooms", q], (cursor) =>
    body(api.GET("/api/v1/rooms", { params: { query: { q: q || undefined, cursor } } })),
  );
  return (
    <>
      <div className="row apart">
        <h2>Pick a room</h2>
        <SearchBox label="Search your rooms" value={q} onSearch={setQ} />
      </div>
      <Loaded query={rooms} what="your rooms">
        {(items) =>
          items.length === 0 ? (
            <Empty icon={ScrollText} title={q ? "No room matches" : "You are in no room yet"}>
              You can audit the rooms that you are in. The whole journal is for admins and audit readers.
            </Empty>
          ) : (
            <RoomTable rooms={items} linkTo={({ id }) => `?${new URLSearchParams({ ...filters, room: id })}`} />
          )
        }
      </Loaded>
      <More list={rooms} />
    </>
  );
}

export default function Audit(): ReactNode {
  const { readsJournal } = useMe();
  const [filters] = useFilters();
  const [exporting, setExporting] = useState(false);
  const reading = useIsFetching({ queryKey: ["audit", "entries"] }) > 0;
  const readable = readsJournal || filters.room !== undefined;
  const actions = readable && (
    <>
      {!readsJournal && (
        <Link className="button quiet" to="/audit">
          All your rooms
        </Link>
      )}
      <button type="button" className="button" onClick={() => refresh("audit", "room")}>
        <RefreshCw className={reading ? "spin" : undefined} />
        Refresh
      </button>
      <button type="button" className="button" onClick={() => setExporting(true)}>
        <Download />
        Export
      </button>
    </>
  );
  return (
    <Page
      title="Audit"
      lead={
        filters.room
          ? "This is one room's record, with the newest entry first."
          : `${readsJournal ? "This is the hub's whole journal, with the newest entry first" : "Each of your rooms has a record"}. Pick a room to verify its proofs.`
      }
      actions={actions}
    >
      <Checkpoint />
      {readable ? (
        <Record key={filters.room} filters={filters} anyRoom={readsJournal} />
      ) : (
        <PickRoom filters={filters} />
      )}
      {exporting && <Exports filters={filters} wholeJournal={readsJournal} onClose={() => setExporting(false)} />}
    </Page>
  );
}
