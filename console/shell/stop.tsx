import { queryOptions, useMutation, useQuery } from "@tanstack/react-query";
import { OctagonX } from "lucide-react";
import { type ReactNode, useState } from "react";
import { api, body, type Schemas } from "../api/client.ts";
import { POLL_MS, queries } from "../api/queries.ts";
import { visible } from "../content/visible.ts";
import { Modal } from "../ui/modal.tsx";
import { counted } from "../ui/names.tsx";
import { Refusal } from "../ui/states.tsx";
import { Relative } from "../ui/time.tsx";
import { Who } from "../ui/who.tsx";
import { useMe } from "./session.tsx";

/** Stopping all work, the banner that says so, and resuming. */

const stopQuery = queryOptions({ queryKey: ["stop"], queryFn: () => body(api.GET("/api/v1/stop")) });

/** A read that began before the change must not put the old state back. */
async function show(stop: Schemas["Stop"]): Promise<void> {
  await queries.cancelQueries(stopQuery);
  queries.setQueryData(stopQuery.queryKey, stop);
  void queries.invalidateQueries();
}

interface ReasonProps {
  label: string;
  action: string;
  dangerous?: boolean;
  sending: { mutate(reason: string): void; isPending: boolean; error: Error | null };
  onClose(): void;
}

function ReasonForm({ label, action, dangerous = false, sending, onClose }: ReasonProps): ReactNode {
  const [reason, setReason] = useState("");
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        sending.mutate(reason.trim());
      }}
    >
      <label className="field">
        {label}
        <input maxLength={500} autoComplete="off" value={reason} onChange={({ target }) => setReason(target.value)} />
      </label>
      <Refusal error={sending.error} />
      <div className="row end">
        <button type="button" className="button" onClick={onClose}>
          Cancel
        </button>
        <button
          type="submit"
          className={dangerous ? "button primary bad" : "button primary"}
          disabled={sending.isPending || (dangerous && reason.trim() === "")}
        >
          {action}
        </button>
      </div>
    </form>
  );
}

function StopDialog({ onClose }: { onClose(): void }): ReactNode {
  const stopping = useMutation({
    mutationFn: (reason: string) => body(api.POST("/api/v1/stop", { body: { reason } })),
    async onSuccess(stop) {
      await show(stop);
      if (stop.openCalls === 0) onClose();
    },
  });
  return (
    <Modal title="Stop everything?" onClose={onClose}>
      {stopping.data?.openCalls ? (
        <p className="notice warn" role="status">
          The hub is stopped, but {counted(stopping.data.openCalls, "call")} to tools had not ended yet. The audit page
          will show how each one ends.
        </p>
      ) : (
        <>
          <p>
            This ends everyone's running work, withdraws every waiting approval and question, and ends what people have
            granted to agents. The hub then refuses new work until an admin resumes it. Nothing that ends comes back.
          </p>
          <ReasonForm
            label="Reason, which everyone who is signed in will see"
            action="Stop all work"
            dangerous
            sending={stopping}
            onClose={onClose}
          />
        </>
      )}
    </Modal>
  );
}

function ResumeDialog({ onClose }: { onClose(): void }): ReactNode {
  const resuming = useMutation({
    mutationFn: (reason: string) => body(api.POST("/api/v1/resume", { body: { reason: reason || undefined } })),
    onSuccess: (stop) => show(stop).then(onClose),
  });
  return (
    <Modal title="Resume the hub?" onClose={onClose}>
      <p>The hub will take new work again. The work that the stop ended stays ended, so people must start it anew.</p>
      <ReasonForm
        label="Reason, for the journal (optional)"
        action="Take new work"
        sending={resuming}
        onClose={onClose}
      />
    </Modal>
  );
}

export function StopButton(): ReactNode {
  const stopped = useQuery(stopQuery).data?.stopped;
  const [asking, setAsking] = useState(false);
  return (
    <>
      {!stopped && (
        <button type="button" className="stop-all" onClick={() => setAsking(true)}>
          <OctagonX />
          Stop everything
        </button>
      )}
      {asking && <StopDialog onClose={() => setAsking(false)} />}
    </>
  );
}

function Stopped({ stop: { by, since, reason } }: { stop: Schemas["Stop"] }): ReactNode {
  const { isAdmin } = useMe();
  const [asking, setAsking] = useState(false);
  return (
    <section className="stopped bad" aria-label="The hub is stopped">
      <OctagonX />
      <p role="alert">
        <b>All work is stopped.</b> New work is refused until an admin resumes the hub.{" "}
        <span>
          <Who id={by ?? ""} /> gave this reason: “<bdi>{visible(reason ?? "")}</bdi>”
        </span>
      </p>
      {since && <Relative at={since} />}
      {isAdmin && (
        <button type="button" className="button" onClick={() => setAsking(true)}>
          Resume
        </button>
      )}
      {asking && <ResumeDialog onClose={() => setAsking(false)} />}
    </section>
  );
}

export function StopBanner(): ReactNode {
  const { data: stop } = useQuery({ ...stopQuery, refetchInterval: POLL_MS });
  return stop?.stopped && <Stopped stop={stop} />;
}
