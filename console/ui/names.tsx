import { ArrowRight } from "lucide-react";
import { Fragment, type ReactNode } from "react";
import { visible } from "../content/visible.ts";
import { Who } from "./who.tsx";

/** A chain, from its root to its last delegate. */
export function Chain({ of }: { of: string[] }): ReactNode {
  return (
    <span className="chain">
      {of.map((id, index) => (
        <Fragment key={id}>
          {index > 0 && <ArrowRight role="img" aria-label="to" />}
          <Who id={id} />
        </Fragment>
      ))}
    </span>
  );
}

/** Scopes, skills, policies and other names that are to be read letter by letter. */
export function Chips({ of }: { of: string[] }): ReactNode {
  if (of.length === 0) return <span className="soft">none</span>;
  return (
    <span className="chips">
      {[...new Set(of)].map((name) => (
        <code key={name}>{visible(name)}</code>
      ))}
    </span>
  );
}

export const counted = (count: number, one: string, many: string = `${one}s`): string =>
  `${count.toLocaleString()} ${count === 1 ? one : many}`;
