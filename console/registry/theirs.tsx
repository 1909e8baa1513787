import { Building2 } from "lucide-react";
import type { ReactNode } from "react";

/** Marks an agent as a partner's. */
export function Theirs({ peer: { id, issuer } }: { peer: { id: string; issuer: string } }): ReactNode {
  return (
    <span className="theirs">
      <Building2 />
      <span>
        <b>{id}</b>, at <code>{issuer}</code>
      </span>
    </span>
  );
}
