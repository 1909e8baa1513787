import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api, body } from "../api/client.ts";

/**
 * A link to a room, or only its words for someone who cannot open the room, such as an audit reader. It asks the list,
 * since a request for the room itself would put a refusal on record.
 */
export function RoomLink({ room, hop, children }: { room: string; hop?: string; children: ReactNode }): ReactNode {
  const { data } = useQuery({
    queryKey: ["room", room, "listed"],
    queryFn: () => body(api.GET("/api/v1/rooms", { params: { query: { id: room } } })),
  });
  if (!data?.items.length)
    return <span title={data && "You are not in this room, so you cannot open it"}>{children}</span>;
  return <Link to={`/rooms/${room}${hop ? `?hop=${hop}` : ""}`}>{children}</Link>;
}
