import { type ReactNode, useEffect } from "react";
import { visible } from "../content/visible.ts";

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${visible(title)} · Legate`;
  }, [title]);
}

interface Props {
  title: string;
  lead?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, lead, actions, children }: Props): ReactNode {
  useTitle(title);
  return (
    <div className="page">
      <div className="heading">
        <div>
          <h1>{visible(title)}</h1>
          {lead && <p className="soft">{lead}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </div>
      {children}
    </div>
  );
}

/** Names and values. A fact with no value is left out. */
export function Facts({ of }: { of: Record<string, ReactNode> }): ReactNode {
  return (
    <dl className="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          Boolean(value) && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
