import { useQuery } from "@tanstack/react-query";
import { Check, Download, LoaderCircle, ShieldAlert, ShieldCheck } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Verified } from "../../src/authority/audit/verify.ts";
import { api, apiUrl, BASE_PATH, body } from "../api/client.ts";
import { POLL_MS } from "../api/queries.ts";
import { Quoted } from "../content/quoted.tsx";
import { visible } from "../content/visible.ts";
import { useMe } from "../shell/session.tsx";
import { Copyable } from "../ui/copy.tsx";
import { counted } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { Exact } from "../ui/time.tsx";
import { exportUrl } from "./exports.tsx";
import { useRoom } from "./filters.tsx";
import { useLongRead } from "./long-read.ts";

const KEYS_URL = `${BASE_PATH}/.well-known/jwks.json`;
const MAX_LINE_SHOWN = 20_000;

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
      <p className="notice good outcome" role="status">
        <ShieldCheck />
        <b>
          Verified {counted(entries, "entry", "entries")}
          {since > 1 && `, from entry ${since} on`}.
        </b>
      </p>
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

export function Proofs({ room }: { room: string }): ReactNode {
  const named = useRoom(room).data;
  // An audit reader exports a room that they cannot open.
  const { readsJournal, isAdmin } = useMe();
  const verifying = useLongRead(async (signal, progress) => {
    const { verifyRoom } = await import("./verify-room.ts");
    return verifyRoom({ room, exportUrl: exportUrl(room), keysUrl: KEYS_URL, signal, progress });
  });
  const { data: verdict, isPending, count, stop } = verifying;

  return (
    (named || (readsJournal && !isAdmin)) && (
      <section className="card stack proofs" aria-label="Proofs">
        <div className="offer">
          <div>
            <h2>This room's proofs</h2>
            <p className="soft">
              Fetch the export of {named ? <Link to={`/rooms/${named.id}`}>the room</Link> : "the room"}, and check it
              in this browser.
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
        {verdict && ("verified" in verdict ? <Sound {...verdict} /> : <Unsound {...verdict} />)}
        <p className="soft small">
          This page, the export and the keys all come from the hub that is being checked, and a room's proofs cannot
          show that the hub left nothing out. The independent check is <code>legate audit verify</code>, with keys and a
          checkpoint that you kept elsewhere.
        </p>
      </section>
    )
  );
}
