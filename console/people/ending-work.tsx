import "./people.css";
import type { ReactNode } from "react";
import type { Schemas } from "../api/client.ts";
import { Chain, Chips, counted } from "../ui/names.tsx";

/** The work that the hub says a change would end. */
export function EndingWork({ work: { items, more } }: { work: Schemas["EndingWork"] }): ReactNode {
  if (items.length === 0) return <h3>{more ? "Work that you cannot see will end" : "No running work will end"}</h3>;
  return (
    <>
      <h3>
        {more && "More than "}
        {counted(items.length, "delegation")} will end
      </h3>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
      <ul className="lines scrolling" aria-label="What will end" tabIndex={0}>
        {items.map(({ id, chain, scope }) => (
          <li key={id} className="row apart">
            <Chain of={chain} />
            <Chips of={scope} />
          </li>
        ))}
      </ul>
    </>
  );
}
