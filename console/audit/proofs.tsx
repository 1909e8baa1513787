import { useQuery } from "@tanstack/react-query";
import { Check, Download, LoaderCircle, ShieldAlert, ShieldCheck, ShieldQuestion } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Verified } from "../../src/authority/audit/verify.ts";
import { api, apiUrl, BASE_PATH, body, type Entry } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { Quoted } from "../content/quoted.tsx";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Copyable } from "../ui/copy.tsx";
import { counted } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Exact } from "../ui/time.tsx";
import type { Comparison, Mark, Proof } from "./compare.ts";
import { useRoom } from "./filters.tsx";
import type { LongRead } from "./long-read.ts";

export const KEYS_URL = `${BASE_PATH}/.well-known/jwks.json`;
const MAX_LINE_SHOWN = 20_000;

/** So many entries are named in one sentence. */
const MAX_NAMED = 8;

export type Checked = { verified: Verified; proof: Proof } | { fault: string; line?: string };

export function Checkpoint(): ReactNode {
  const latest = useQuery({
    queryKey: ["audit", "checkpoint"],
    queryFn: () => body(api.GET("/api/v1/audit/checkpoint")),
    refetchInterval: POLL_MS,
  });
  return (
    <section className="card checkpoint" aria-label="Latest checkpoint">
      <h2>Latest checkpoint</h2>
      <Loaded query={latest} what="the checkpoint">
        {({ size, root }) => (
          <>
            <p>
              <span className="soft">{counted(size, "entry", "entries")} sealed under the root</span>{" "}
              <Copyable what="the root" text={root} />
            </p>
            <div className="row">
              <a
                className="button small"
                href={apiUrl("audit/checkpoint")}
                download="checkpoint.json"
                title="Kept elsewhere, it exposes a rewritten history"
              >
                <Download />
                Checkpoint
              </a>
              <a className="button small" href={KEYS_URL} download="jwks.json">
                <Download />
                Public keys
              </a>
            </div>
          </>
        )}
      </Loaded>
    </section>
  );
}

function named(ids: number[]): string {
  const more = ids.length > MAX_NAMED ? [`${ids.length - MAX_NAMED} more`] : [];
  const list = new Intl.ListFormat("en").format([...ids.slice(0, MAX_NAMED).map(String), ...more]);
  return ids.length === 1 ? `Entry ${list} is` : `Entries ${list} are`;
}

/** The verdict on the rows that are shown. It is green only if every one of them was proved, and none is left out. */
function RowsVerdict({ rows, comparison: { marks, missing } }: { rows: Entry[]; comparison: Comparison }): ReactNode {
  const marked = (mark: Mark): number[] => rows.filter((_, place) => marks[place] === mark).map(({ id }) => id);
  const faults = Object.entries({
    "shown differently from the signed record": marked("altered"),
    "shown, but not in the signed record": marked("added"),
    "repeated, out of order or outside the filters": marked("misplaced"),
    "in the signed record, but missing from the table": missing,
  }).filter(([, ids]) => ids.length > 0);
  if (faults.length > 0)
    return (
      <div className="notice bad outcome" role="alert">
        <ShieldAlert />
        <div>
          <b>The table below does not match the signed record.</b>
          {faults.map(([fault, ids]) => (
            <p key={fault}>
              {named(ids)} {fault}.
            </p>
          ))}
          <p className="small">Do not rely on the table. Export the room, and read the entries there.</p>
        </div>
      </div>
    );
  const unchecked = marked("unchecked");
  if (unchecked.length > 0)
    return (
      <div className="notice warn outcome" role="status">
        <ShieldQuestion />
        <div>
          <b>{named(unchecked)} unchecked.</b>
          <p>The record has changed since the check. Verify again to cover every row.</p>
        </div>
      </div>
    );
  return (
    <p className="notice good outcome" role="status">
      <ShieldCheck />
      <b>Verified {counted(rows.length, "entry", "entries")}. Every row below matches the signed record.</b>
    </p>
  );
}

function Sound({
  verified: { entries, erased, since, size, root, keyId, issuer, exportedAt },
}: {
  verified: Verified;
}): ReactNode {
  const checks = [
    "The checkpoint and the export's end are signed by the hub's key.",
    "Each entry is in the signed tree, unchanged and in its place.",
    `What was written matches its digest${erased > 0 ? `, or its erasure is on record (${counted(erased, "entry", "entries")})` : ""}.`,
    "There are as many entries as the hub sealed in this room.",
  ];
  return (
    <>
      <h3>
        The room's export has {counted(entries, "entry", "entries")}
        {since > 1 && `, from entry ${since} on`}
      </h3>
      <div className="whole">
        <ul className="checks">
          {checks.map((check) => (
            <li key={check}>
              <Check className="good" />
              {check}
            </li>
          ))}
        </ul>
        <Facts
          of={{
            "Key id": <code>{visible(keyId)}</code>,
            Root: <code>{root}</code>,
            Journal: `${counted(size, "entry", "entries")} sealed`,
            Exported: (
              <>
                <Exact at={exportedAt} /> by {visible(issuer)}
              </>
            ),
          }}
        />
      </div>
    </>
  );
}

function Unsound({ fault, line }: { fault: string; line?: string }): ReactNode {
  return (
    <>
      <div className="notice bad outcome" role="alert">
        <ShieldAlert />
        <div>
          <b>This record does not verify.</b>
          <p>{visible(fault.charAt(0).toUpperCase() + fault.slice(1))}.</p>
          <p className="small">Checking stops at the first fault.</p>
        </div>
      </div>
      {line && (
        <Quoted
          caption={
            line.length > MAX_LINE_SHOWN
              ? "The start of that line, as it was received"
              : "That line, as it was received"
          }
        >
          <pre>{visible(line.slice(0, MAX_LINE_SHOWN))}</pre>
        </Quoted>
      )}
    </>
  );
}

interface Props {
  room: string;
  verifying: LongRead<Checked>;
  rows: Entry[];
  /** Of those rows with a sound export. There is none while the table is being replaced, or could not be read. */
  comparison: Comparison | undefined;
}

export function Proofs({ room, verifying, rows, comparison }: Props): ReactNode {
  const open = useRoom(room).data;
  // An audit reader exports a room that they cannot open.
  const { readsJournal, isAdmin } = useMe();
  const { data: verdict, isPending, count, stop } = verifying;
  const isWhole = comparison?.missing.length === 0 && comparison.marks.every((mark) => mark === "verified");

  return (
    (open || (readsJournal && !isAdmin)) && (
      <section className="card stack proofs" aria-label="Proofs">
        <div className="offer">
          <div>
            <h2>This room's proofs</h2>
            <p className="soft">
              Fetch the export of {open ? <Link to={`/rooms/${open.id}`}>the room</Link> : "the room"}, check its proofs
              in this browser, and compare the rows below with it.
            </p>
          </div>
          <button
            type="button"
            className={verifying.isIdle ? "button primary" : "button"}
            onClick={() => (isPending ? stop() : verifying.mutate())}
          >
            {isPending ? "Stop" : verifying.isIdle ? "Verify" : "Verify again"}
          </button>
        </div>
        {isPending && (
          <p className="notice busy outcome">
            <LoaderCircle className="spin" />
            Checked {counted(count, "entry", "entries")} so far…
          </p>
        )}
        <Refusal error={verifying.error && new Error(`Nothing was verified: ${verifying.error.message}`)} />
        {verdict && "fault" in verdict && <Unsound {...verdict} />}
        {verdict && "verified" in verdict && (
          <>
            {comparison ? (
              <RowsVerdict rows={rows} comparison={comparison} />
            ) : (
              <p className="notice warn outcome" role="status">
                <ShieldQuestion />
                The rows are unchecked until the table has been read.
              </p>
            )}
            {isWhole && <Sound {...verdict} />}
          </>
        )}
        <p className="soft small">
          This page, the export and the keys all come from the hub that is being checked, and a room's proofs cannot
          show that the hub left nothing out. The independent check is <code>legate audit verify</code>, with keys and a
          checkpoint that you kept elsewhere.
        </p>
      </section>
    )
  );
}
