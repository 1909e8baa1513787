import { useMutation, useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { whyNewConversation } from "../../src/authority/mention-text.ts";
import { api, at, body, type Entry } from "../api/client.ts";
import { refresh } from "../api/queries.ts";
import { asText, asTexts } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Refusal } from "../ui/states.tsx";
import { useName, Who } from "../ui/who.tsx";
import { peopleQuery } from "./completion.tsx";

/** The `mention.*` entries of each message, by the message's id. */
export function noticesByMessage(entries: Entry[]): Map<number, Entry[]> {
  const found = new Map<number, Entry[]>();
  for (const entry of entries.filter(({ type }) => type.startsWith("mention."))) {
    const message = Number(entry.data.message);
    found.set(message, [...(found.get(message) ?? []), entry]);
  }
  return found;
}

function Outsider({ room, id }: { room: string; id: string }): ReactNode {
  const people = useQuery(peopleQuery(room)).data?.items;
  const adding = useMutation({
    mutationFn: () => body(api.POST("/api/v1/rooms/{id}/participants", { ...at(room), body: { id, history: true } })),
    onSuccess: () => refresh("room"),
  });
  const isIn = people?.some((person) => person.id === id);
  return (
    <div className="notice warn row">
      <span>
        <Who id={id} /> was not in this room when the message was posted{isIn ? ", and has since been added." : "."}
      </span>
      {isIn === false && (
        <button type="button" className="button small" disabled={adding.isPending} onClick={() => adding.mutate()}>
          Add them and share the room's history
        </button>
      )}
      <Refusal error={adding.error} />
    </div>
  );
}

function NewConversation({ entry: { data } }: { entry: Entry }): ReactNode {
  const agent = useName(asText(data.name));
  if (data.previous === undefined) return <p className="soft small">This started a new conversation with {agent}.</p>;
  return <p className="notice warn">{whyNewConversation(agent, asText(data.previous))}</p>;
}

function Refused({ message, entry: { room, data, content } }: { message: Entry; entry: Entry }): ReactNode {
  // A name that is nobody's id is in the message alone, and is erased with it.
  const name = asText(data.name ?? asTexts(message.content?.unknown)[Number(data.unknown)]);
  const suggestion = asText(data.suggestion);
  if (name === "") return <p className="notice warn">A mention in this message reached nobody.</p>;
  if (data.rule === "not_in_room") return <Outsider room={room as string} id={name} />;
  if (data.rule === "unknown_delegate")
    return (
      <p className="notice warn">
        <code>@{visible(name)}</code> reached nobody, since no enabled agent or person had that id.
        {suggestion && (
          <>
            {" "}
            The nearest id is <code>@{suggestion}</code>.
          </>
        )}
      </p>
    );
  return (
    <p className="notice bad">
      This message was not delivered to <Who id={name} />: {visible(asText(content?.reason ?? data.rule))}
    </p>
  );
}

/** Below a message, each of its mentions that came to nothing or started a new conversation. */
export function MentionNotices({ message, of }: { message: Entry; of: Entry[] }): ReactNode {
  return of.map((entry) =>
    entry.type === "mention.refused" ? (
      <Refused key={entry.id} message={message} entry={entry} />
    ) : (
      <NewConversation key={entry.id} entry={entry} />
    ),
  );
}
