import type { ReactNode } from "react";
import { Chain, Chips } from "./names.tsx";

interface Props {
  label: string;
  className: string;
  items: { id: string; chain: string[]; scope: string[] }[];
}

/** Delegations, each with its chain and its scope. */
export function DelegationList({ label, className, items }: Props): ReactNode {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it
    <ul className={className} aria-label={label} tabIndex={0}>
      {items.map(({ id, chain, scope }) => (
        <li key={id} className="row apart">
          <Chain of={chain} />
          <Chips of={scope} />
        </li>
      ))}
    </ul>
  );
}
