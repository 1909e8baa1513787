import type { ReactNode } from "react";
import { Json, Quoted } from "../content/quoted.tsx";
import { asList, asRecord, isRecord, type Loose } from "../content/shapes.ts";
import { Value } from "../content/value.tsx";

const SHOWN_AS_FACTS = ["legate/scope", "legate/skill", "legate/wording"];

/** The gateway shows an approver the message that the agent would get, and the request's metadata. */
function partsAndRest(content: unknown): [unknown[], Loose] {
  const { message, ...request } = asRecord(content);
  if (!isRecord(message) || !Array.isArray(message.parts)) return [content == null ? [] : [content], {}];
  const { parts, messageId: _id, role: _role, metadata: given, ...rest } = message;
  const metadata = Object.entries(asRecord(given)).filter(([key]) => !SHOWN_AS_FACTS.includes(key));
  if (metadata.length > 0) rest.metadata = Object.fromEntries(metadata);
  const shown = asList(parts).map((part) => {
    const { text, data, mediaType: _type, ...more } = asRecord(part);
    const bare = Object.keys(more).length === 0 && (text === undefined) !== (data === undefined);
    return bare ? (text ?? data) : part;
  });
  return [shown, { ...rest, ...(Object.keys(request).length > 0 && { request }) }];
}

/** What is to be approved. It is never read as Markdown, which can hide text, and never cut short. */
export function Requested({ by, request }: { by: string; request: Loose | null }): ReactNode {
  if (request === null) return <p className="notice warn">What was asked for has been erased from the record.</p>;
  const { content, ...given } = request;
  const [parts, rest] = partsAndRest(content);
  const terms = Object.entries(given).filter(([, value]) => value !== null && value !== "" && !parts.includes(value));
  if (parts.length + terms.length === 0) return null;
  return (
    <div className="requested stack">
      <Quoted caption={`What ${by} asks for, in its own words`}>
        {terms.length > 0 && <Value of={Object.fromEntries(terms)} />}
        {[...parts.entries()].map(([place, part]) => (
          <Value key={place} of={part} />
        ))}
        {Object.keys(rest).length > 0 && <Value of={rest} />}
      </Quoted>
      {"content" in request && parts.length === 0 && (
        <p className="notice warn">{by} has not declared what it will send, so this approval does not bind that.</p>
      )}
      <details>
        <summary className="soft small">The exact request, as JSON</summary>
        <Quoted>
          <Json value={request} />
        </Quoted>
      </details>
    </div>
  );
}
