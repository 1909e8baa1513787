import type { ReactNode } from "react";
import { ExactJson, Plain, Quoted } from "../content/quoted.tsx";
import { asRecord, asText, type Loose } from "../content/shapes.ts";
import { Value } from "../content/value.tsx";
import { Chips } from "../ui/names.tsx";

/** One proxied call that waits for approval, with all that would be sent. */
export function RequestedCall({ by, request }: { by: string; request: Loose }): ReactNode {
  const { operation, description, input, ...rest } = request;
  return (
    <div className="requested stack">
      <p>
        This approval covers one call of <Chips of={[asText(operation)]} />, with exactly these arguments.
      </p>
      <Quoted caption={`The arguments, as ${by} gave them`}>
        {Object.keys(asRecord(input)).length > 0 ? <Value of={input} /> : <p className="soft">There are none.</p>}
        {Object.keys(rest).length > 0 && <Value of={rest} />}
      </Quoted>
      {description !== undefined && <Plain text={asText(description)} />}
      {"body" in rest && <p className="notice warn">The call also uploads a body, which the hub cannot show.</p>}
      <ExactJson noun="call" value={request} />
    </div>
  );
}
