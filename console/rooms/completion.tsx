import { useQuery } from "@tanstack/react-query";
import { type KeyboardEvent, type ReactNode, useId, useState } from "react";
import { findMentions } from "../../src/authority/mention-text.ts";
import { useAgents } from "../api/agents.ts";
import { api, at, body } from "../api/client.ts";
import { asRecord, asText } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";

/** @limit Console: The composer offers {MAX_OFFERED} completions of a mention at a time. */
const MAX_OFFERED = 6;

interface Candidate {
  id: string;
  name: string;
  kind: "agent" | "person";
}

export const peopleQuery = (room: string) => ({
  queryKey: ["room", room, "people"],
  queryFn: () => body(api.GET("/api/v1/rooms/{id}/people", at(room))),
});

const folded = (text: string): string => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** The exact id, then ids that start so, then any word of an id or of a name. */
function matching(all: Candidate[], typed: string): Candidate[] {
  const sought = folded(typed);
  const hasWord = ({ id, name }: Candidate): boolean =>
    folded(`${id} ${name}`)
      .split(/[\s._@+~-]+/)
      .some((word) => word.startsWith(sought));
  const exact = all.filter(({ id }) => id === typed);
  return [...new Set([...exact, ...all.filter(({ id }) => folded(id).startsWith(sought)), ...all.filter(hasWord)])];
}

/** The mention that is being typed just before the caret, unless that is in code or in an address. */
function typedAt(text: string, caret: number): { start: number; typed: string } | undefined {
  const typed = /@([\p{L}\p{M}\p{N}._@+~-]{0,161})$/u.exec(text.slice(Math.max(0, caret - 162), caret))?.[1];
  if (typed === undefined || /^[\w@]/.test(text.slice(caret))) return undefined;
  const start = caret - typed.length - 1;
  const probe = `${text.slice(0, start)}@x${text.slice(caret)}`;
  return findMentions(probe).some((found) => found.start === start) ? { start, typed } : undefined;
}

interface Completion {
  list: ReactNode;
  /** For the text box. */
  aria: { "aria-autocomplete": "list"; "aria-controls"?: string; "aria-activedescendant"?: string };
  /** Whether the key was one of the list's. */
  takes(event: KeyboardEvent): boolean;
}

/** Offers the agents and the room's people for the mention at `caret`. `replace` puts an id in the text. */
export function useCompletion(
  room: string,
  text: string,
  caret: number | undefined,
  replace: (start: number, end: number, words: string) => void,
): Completion {
  const listId = useId();
  const place = caret === undefined ? undefined : typedAt(text, caret);
  const agents = useAgents().data ?? [];
  const people = useQuery({ ...peopleQuery(room), enabled: place !== undefined }).data;
  const all: Candidate[] = [
    ...agents.map(({ id, card }) => ({ id, name: asText(asRecord(card).name).slice(0, 80), kind: "agent" as const })),
    ...(people?.items ?? []).map(({ id, name = "" }) => ({ id, name, kind: "person" as const })),
  ];
  // What the keys have done holds until the text changes. -1 is a list that was dismissed.
  const [moved, setMoved] = useState({ text, to: 0 });
  const position = moved.text === text ? moved.to : 0;
  const offered = place && position >= 0 ? matching(all, place.typed).slice(0, MAX_OFFERED) : [];
  const active = offered[position] ?? offered[0];
  const choose = ({ id }: Candidate): void => place && replace(place.start, caret as number, `@${id} `);

  function takes({ key, shiftKey }: KeyboardEvent): boolean {
    if (!active || shiftKey) return false;
    const step = { ArrowDown: 1, ArrowUp: offered.length - 1 }[key];
    if (step !== undefined) setMoved({ text, to: (position + step) % offered.length });
    else if (key === "Escape") setMoved({ text, to: -1 });
    else if (key === "Tab" || (key === "Enter" && active.id !== place?.typed)) choose(active);
    else return false;
    return true;
  }

  const list = active && (
    <div className="completions" role="listbox" id={listId} aria-label="Whom to mention">
      {offered.map((one) => (
        <button
          key={one.id}
          id={`${listId}-${one.id}`}
          type="button"
          role="option"
          tabIndex={-1}
          aria-selected={one === active}
          onMouseDown={(event) => event.preventDefault()}
          onClick={() => choose(one)}
        >
          <b>@{one.id}</b> <span>{one.name !== one.id && visible(one.name)}</span> <small>{one.kind}</small>
        </button>
      ))}
    </div>
  );
  const aria = active && { "aria-controls": listId, "aria-activedescendant": `${listId}-${active.id}` };
  return { list, takes, aria: { "aria-autocomplete": "list", ...aria } };
}
