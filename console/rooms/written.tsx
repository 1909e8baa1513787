import { type ReactNode, useState } from "react";
import { apiUrl, type Entry } from "../api/client.ts";
import { Parts } from "../content/parts.tsx";
import { Plain, Quoted } from "../content/quoted.tsx";
import { asList, asRecord, asText } from "../content/shapes.ts";
import { Value } from "../content/value.tsx";
import { visible } from "../content/visible.ts";
import { counted } from "../ui/names.tsx";

/** @limit Console: The timeline shows a task's artifacts {ARTIFACTS_AT_ONCE} at a time. */
const ARTIFACTS_AT_ONCE = 20;

/** What every download of an entry needs. For a direct call the hub has only what the agent reported. */
const sourceOf = ({ room, id, source, content }: Entry, path: string) => ({
  href: apiUrl(`rooms/${room}/entries/${id}/${path}`),
  hubHasRest: source === "hub",
  textType: asText(content?.textType),
});

function Artifacts({ entry }: { entry: Entry }): ReactNode {
  const [shown, setShown] = useState(ARTIFACTS_AT_ONCE);
  const listed = asList(entry.content?.artifacts);
  const count = Number(entry.content?.artifactCount ?? listed.length);
  const offered = entry.source === "hub" ? count : listed.length;
  const places = Array.from({ length: Math.min(shown, offered) }, (_, place) => place);
  return (
    <>
      {places.map((place) => {
        const artifact = asRecord(listed[place]);
        const name = asText(artifact.name).slice(0, 120);
        const caption = <>Artifact {name ? <code>{visible(name)}</code> : count > 1 && place + 1}</>;
        return <Parts key={place} of={artifact} caption={caption} {...sourceOf(entry, `artifacts/${place}`)} />;
      })}
      {shown < offered ? (
        <button type="button" className="button small" onClick={() => setShown(shown + ARTIFACTS_AT_ONCE)}>
          Show more artifacts ({offered - shown} left)
        </button>
      ) : (
        offered < count && <p className="soft">Only the caller has the last {counted(count - offered, "artifact")}.</p>
      )}
    </>
  );
}

/** Releases that wrote format 1 cut an agent's text at this length, and did not mark it. */
const OLD_CUT = 16_384;

/** What someone wrote in an entry. */
export function Written({ entry }: { entry: Entry }): ReactNode {
  const { type, source, data, content } = entry;
  if (entry.erased) return <p className="soft">Its content has been erased.</p>;
  const { text, intent, comment, reason, action, answer, input, parts, preview, data: attached } = content ?? {};
  const isOfTask = type.startsWith("task.") || type === "question.asked";
  const hasParts = isOfTask && (asList(parts).length > 0 || preview !== undefined);
  const message = hasParts ? content : isOfTask && asText(text) !== "" && { parts: [{ text }] };
  const said = message
    ? ""
    : asText(text ?? intent ?? comment ?? reason ?? action ?? (source === "reported" && data.reason));
  const value = answer ?? attached ?? (Object.keys(asRecord(input)).length > 0 ? input : undefined);
  return (
    <>
      {message && <Parts of={message} {...sourceOf(entry, "message")} />}
      {isOfTask && !hasParts && asText(text).length === OLD_CUT && (
        <p className="soft small">An earlier release may have cut this text. The task's caller got all of it.</p>
      )}
      {(said !== "" || value != null) && (
        <Quoted>
          {said !== "" && <Plain text={said} />}
          {value != null && <Value of={value} />}
        </Quoted>
      )}
      <Artifacts entry={entry} />
    </>
  );
}
