import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../api/client.ts";
import { Chips } from "../ui/names.tsx";
import { Relative } from "../ui/time.tsx";
import { Who } from "../ui/who.tsx";
import { Matches } from "./matches.tsx";
import { titleOf } from "./title.ts";

type Room = Schemas["Room"];

interface Props {
  rooms: Room[];
  linkTo(room: Room): string;
  /** Further columns, by their headings. */
  more?: Record<string, (room: Room) => ReactNode>;
}

export function RoomTable({ rooms, linkTo, more = {} }: Props): ReactNode {
  return (
    <table className="table" aria-label="Your rooms">
      <thead>
        <tr>
          {["Room", ...Object.keys(more), "Opened by", "Opened"].map((heading) => (
            <th key={heading}>{heading}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rooms.map((room) => (
          <tr key={room.id}>
            <td className="clipped">
              <Link className="name" to={linkTo(room)}>
                {titleOf(room)}
              </Link>{" "}
              {room.title && room.label && <Chips of={[room.label]} />}
              {room.matches && <Matches room={room.id} of={room.matches} />}
            </td>
            {Object.entries(more).map(([heading, cell]) => (
              <td key={heading} className="fit">
                {cell(room)}
              </td>
            ))}
            <td className="fit soft">
              <Who id={room.createdBy} />
            </td>
            <td className="fit soft">
              <Relative at={room.createdAt} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
