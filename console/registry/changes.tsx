import type { ReactNode } from "react";
import { Json, Quoted } from "../content/quoted.tsx";
import { Chips } from "../ui/names.tsx";
import { differences } from "./differences.ts";

function Side({ caption, value }: { caption: string; value: unknown }): ReactNode {
  return (
    value !== undefined && (
      <Quoted caption={caption}>
        <Json value={value} />
      </Quoted>
    )
  );
}

/** What changed from what, in a card or a tool's definition. Values are shown as JSON, so that "1" is not 1. */
export function Changes({ before, after }: { before: unknown; after: unknown }): ReactNode {
  return (
    <ul className="changes" aria-label="What changed">
      {differences(before, after).map(({ path, before, after }) => (
        <li key={JSON.stringify(path)}>
          <Chips of={[path.join(" › ")]} />
          <div className="sides">
            <Side caption={after === undefined ? "Removed" : "Before"} value={before} />
            <Side caption={before === undefined ? "Added" : "Now"} value={after} />
          </div>
        </li>
      ))}
    </ul>
  );
}
