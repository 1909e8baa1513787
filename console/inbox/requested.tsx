import type { ReactNode } from "react";
import type { Schemas } from "../api/client.ts";
import { ExactJson, Quoted } from "../content/quoted.tsx";
import { Value } from "../content/value.tsx";
import { useName } from "../ui/who.tsx";
import { RequestedCall } from "./call.tsx";
import { sortRequest } from "./request.ts";

/** What is to be approved. It is never read as Markdown, which can hide text, and never cut short. */
export function Requested({ approval }: { approval: Schemas["Approval"] }): ReactNode {
  const { kind, request, requester, target, stepUp } = approval;
  const by = useName(stepUp ? target : requester);
  if (request === null) return <p className="notice warn">What was asked for has been erased from the record.</p>;
  if (kind === "call") return <RequestedCall by={by} request={request} />;
  const { values, routine, isUndeclared } = sortRequest(approval);
  if (values.length === 0 && !isUndeclared) return null;
  return (
    <div className="requested stack">
      {values.length > 0 && (
        <Quoted caption={`What ${by} asks for, as it was written`}>
          {[...values.entries()].map(([place, value]) => (
            <Value key={place} of={value} />
          ))}
        </Quoted>
      )}
      {isUndeclared && (
        <p className="notice warn">{by} has not declared what it will send, so this approval does not bind that.</p>
      )}
      <ExactJson noun="request" value={stepUp ? { ...request, reason: stepUp.reason } : request} alsoHas={routine} />
    </div>
  );
}
