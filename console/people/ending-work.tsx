import "./people.css";
import type { ReactNode } from "react";
import type { Schemas } from "../api/client.ts";
import { DelegationList } from "../ui/delegation-list.tsx";
import { counted } from "../ui/names.tsx";

/** The work that the hub says a change would end. */
export function EndingWork({ work: { items, more } }: { work: Schemas["EndingWork"] }): ReactNode {
  if (items.length === 0) return <h3>{more ? "Work that you cannot see will end" : "No running work will end"}</h3>;
  return (
    <>
      <h3>
        {more && "More than "}
        {counted(items.length, "delegation")} will end
      </h3>
      <DelegationList label="What will end" className="lines scrolling" items={items} />
    </>
  );
}
