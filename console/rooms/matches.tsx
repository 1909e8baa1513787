import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../api/client.ts";
import { visible } from "../content/visible.ts";

type Match = Schemas["RoomMatch"];

const PLACES: Record<Match["in"], string> = {
  title: "In the title",
  label: "In the label",
  agent: "In an agent's name",
  request: "In a request",
  message: "In a message",
  result: "In a result",
};

/** Where a search found its words in a room. Each place that is an entry leads to that entry. */
export function Matches({ room, of }: { room: string; of: Match[] }): ReactNode {
  return (
    <ul className="matches small">
      {[...of.entries()].map(([nth, { in: place, entry, before, match, after }]) => (
        <li key={nth}>
          {entry === null ? PLACES[place] : <Link to={`/rooms/${room}?entry=${entry}`}>{PLACES[place]}</Link>}:{" "}
          <bdi className="soft">
            {visible(before)}
            <mark>{visible(match)}</mark>
            {visible(after)}
          </bdi>
        </li>
      ))}
    </ul>
  );
}
