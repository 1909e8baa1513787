import { useMutation, useQuery } from "@tanstack/react-query";
import { X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, at, body } from "../api/client.ts";
import { delegationQuery, dependentsQuery } from "../api/reads.ts";
import { Plain, Quoted } from "../content/quoted.tsx";
import { Badge } from "../ui/badge.tsx";
import { Field, submitting, typed } from "../ui/fields.tsx";
import { Modal } from "../ui/modal.tsx";
import { Chain, Chips } from "../ui/names.tsx";
import { Facts } from "../ui/page.tsx";
import { Loaded, Refusal } from "../ui/states.tsx";
import { duration, Exact, Relative, useNow } from "../ui/time.tsx";
import { Who } from "../ui/who.tsx";
import type { Balance } from "./balances.ts";
import { Dependents } from "./dependents.tsx";
import { firstWording } from "./federation.ts";
import { SpendingDetails } from "./spending.tsx";
import { type Hop, statusOf } from "./tree.ts";

type Verb = "close" | "revoke";

const WORDS = {
  close: { title: "Cancel this task?", button: "Cancel task", record: "The record will say that you closed it." },
  revoke: { title: "Revoke this authority?", button: "Revoke", record: "The record will say that you revoked it." },
};

/** Shows what ending a hop would stop, and then ends it. */
export function Stop({ hop: { id }, verb, onClose }: { hop: Pick<Hop, "id">; verb: Verb; onClose(): void }): ReactNode {
  const { title, button, record } = WORDS[verb];
  const dependents = useQuery(dependentsQuery(id));
  const stopping = useMutation({
    mutationFn: (fields: FormData) =>
      body(api.POST(`/api/v1/delegations/{id}/${verb}`, { ...at(id), body: { reason: typed(fields, "reason") } })),
    onSuccess: ({ ended }) => ended.length > 0 && onClose(),
  });
  if (stopping.data?.ended.length === 0)
    return (
      <Modal title="Nothing was stopped" onClose={onClose}>
        <p>This work had already ended, so the record is unchanged.</p>
        <div className="row end">
          <button type="button" className="button primary" onClick={onClose}>
            OK
          </button>
        </div>
      </Modal>
    );
  return (
    <Modal title={title} onClose={onClose}>
      <p>
        Its tokens stop working, as do those of every hop below it, and their agents are told to cancel. What they have
        already done is not undone. {record}
      </p>
      <Dependents of={id} />
      <form className="stack" onSubmit={submitting((fields) => stopping.mutate(fields))}>
        <Field label="Reason (optional)">
          <input name="reason" maxLength={1024} autoComplete="off" />
        </Field>
        <Refusal error={stopping.error} />
        <div className="row end">
          <button type="button" className="button" onClick={onClose}>
            Leave it running
          </button>
          <button type="submit" className="button primary bad" disabled={stopping.isPending || dependents.isPending}>
            {button}
          </button>
        </div>
      </form>
    </Modal>
  );
}

function Timing({ hop: { openedAt, startedAt, endedAt } }: { hop: Hop }): ReactNode {
  const now = useNow(1_000);
  const since = (time: number): string => duration(time - Date.parse(openedAt));
  return (
    <>
      Opened <Exact at={openedAt} />
      {startedAt && startedAt !== openedAt && `, started after ${since(Date.parse(startedAt))}`}
      {endedAt ? `, lasted ${since(Date.parse(endedAt))}` : `, open for ${since(now)}`}
    </>
  );
}

function Wording({ caption, text }: { caption: ReactNode; text: string }): ReactNode {
  return (
    <Quoted caption={caption}>{text ? <Plain text={text} /> : <p className="soft">No words were given.</p>}</Quoted>
  );
}

export function HopPanel({ hop, balance, onClose }: { hop: Hop; balance?: Balance; onClose(): void }): ReactNode {
  const [verb, setVerb] = useState<Verb>();
  const query = useQuery(delegationQuery(hop.id));
  const { state, text } = statusOf(hop);
  const live = hop.endedAt === undefined;
  const policies = hop.policies.map((id) => (
    <Link key={id} to={`/policies#${encodeURIComponent(id)}`}>
      <Chips of={[id]} />
    </Link>
  ));
  return (
    <section className="hop-panel stack" aria-label="The selected hop">
      <div className="hop-head">
        <h3>
          <Chain of={hop.chain} />
        </h3>
        <Badge state={state}>{text}</Badge>
        <button type="button" className="button quiet square" aria-label="Close the hop" onClick={onClose}>
          <X />
        </button>
      </div>
      <Loaded query={query} what="the hop">
        {({ from, intent, rootIntent, parent, skill, expiresAt, mayClose, mayRevoke }) => (
          <>
            <div className="wordings">
              <Wording caption={firstWording(hop.chain, "Original intent")} text={rootIntent} />
              {parent !== null && (
                <Wording
                  caption={
                    <span>
                      This hop's wording, by <Who id={from} />
                    </span>
                  }
                  text={intent}
                />
              )}
            </div>
            <Facts
              of={{
                Scope: <Chips of={hop.scope} />,
                Budget: balance && <SpendingDetails of={balance} live={live} />,
                Skill: skill && <Chips of={[skill]} />,
                "Decided by": policies.length > 0 && <span className="row">{policies}</span>,
                Timing: <Timing hop={hop} />,
                Expiry: (
                  <>
                    <Exact at={expiresAt} />{" "}
                    {live && (
                      <span className="soft">
                        (<Relative at={expiresAt} />)
                      </span>
                    )}
                  </>
                ),
                Ended: hop.cause,
              }}
            />
            {live && (mayClose || mayRevoke) && (
              <div className="row end">
                {mayClose && (
                  <button type="button" className="button" onClick={() => setVerb("close")}>
                    Cancel task…
                  </button>
                )}
                {mayRevoke && (
                  <button type="button" className="button bad" onClick={() => setVerb("revoke")}>
                    Revoke…
                  </button>
                )}
              </div>
            )}
          </>
        )}
      </Loaded>
      {verb && <Stop hop={hop} verb={verb} onClose={() => setVerb(undefined)} />}
    </section>
  );
}
