import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { POLL_MS, refresh } from "../api/queries.ts";
import { delegationQuery } from "../api/reads.ts";
import { Stop } from "../chain/hop-panel.tsx";
import { Loaded } from "../ui/states.tsx";
import { Who } from "../ui/who.tsx";

const isLive = (status: string | undefined): boolean => status === "active" || status === "pending";

/** For someone who came too late to prevent some work: a way to stop it, or else who can. */
export function StopWork({ delegation }: { delegation: string }): ReactNode {
  const [isOpen, setOpen] = useState(false);
  const query = useQuery({
    ...delegationQuery(delegation),
    refetchInterval: ({ state }) => isLive(state.data?.status) && POLL_MS,
  });
  function close(): void {
    setOpen(false);
    refresh("delegation");
  }
  return (
    <Loaded query={query} what="the work">
      {({ status, chain, mayRevoke, mayClose }) =>
        !isLive(status) ? (
          <p>The work has ended. Its delegation is {status}.</p>
        ) : mayRevoke || mayClose ? (
          <div className="row apart">
            <p>The work has not ended yet.</p>
            <button type="button" className="button bad" onClick={() => setOpen(true)}>
              Stop the work…
            </button>
            {isOpen && <Stop hop={{ id: delegation }} verb={mayRevoke ? "revoke" : "close"} onClose={close} />}
          </div>
        ) : (
          <p>
            The work has not ended yet, and you may not stop it. Ask <Who id={chain[0] as string} /> or an admin to.
          </p>
        )
      }
    </Loaded>
  );
}
