import "./chain.css";
import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { POLL_MS } from "../api/queries.ts";
import { dependentsQuery } from "../api/reads.ts";
import { DelegationList } from "../ui/delegation-list.tsx";
import { counted } from "../ui/names.tsx";
import { Loaded } from "../ui/states.tsx";

/** Every delegation that would end with this one, by the hub's own reckoning. Work goes on, so it is read again. */
export function Dependents({ of }: { of: string }): ReactNode {
  const dependents = useQuery({ ...dependentsQuery(of), refetchInterval: POLL_MS });
  return (
    <Loaded query={dependents} what="what will stop">
      {({ items }) =>
        items.length === 0 ? (
          <h3>Its work has already ended</h3>
        ) : (
          <>
            <h3>{counted(items.length, "delegation")} will end</h3>
            <DelegationList label="What will stop" className="stopping" items={items} />
          </>
        )
      }
    </Loaded>
  );
}
