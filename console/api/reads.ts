import { queryOptions } from "@tanstack/react-query";
import { api, at, body } from "./client.ts";

/** What more than one view reads. A room's feed says when each is out of date, by the first word of its key. */

export const roomQuery = (id: string) =>
  queryOptions({ queryKey: ["room", id], queryFn: () => body(api.GET("/api/v1/rooms/{id}", at(id))) });

export const delegationQuery = (id: string) =>
  queryOptions({ queryKey: ["delegation", id], queryFn: () => body(api.GET("/api/v1/delegations/{id}", at(id))) });

/** What would end with a delegation. It is read anew for each dialog. */
export const dependentsQuery = (id: string) =>
  queryOptions({
    queryKey: ["delegation", id, "dependents"],
    queryFn: () => body(api.GET("/api/v1/delegations/{id}/dependents", at(id))),
    gcTime: 0,
  });
