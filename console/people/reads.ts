import { queryOptions } from "@tanstack/react-query";
import { ApiError, api, at, body, type Schemas } from "../api/client.ts";
import { POLL_MS, refresh } from "../api/queries.ts";

export type Person = Schemas["Principal"];

export const personQuery = (id: string) =>
  queryOptions({ queryKey: ["people", "one", id], queryFn: () => body(api.GET("/api/v1/users/{id}", at(id))) });

export const groupsQuery = queryOptions({
  queryKey: ["people", "groups"],
  queryFn: async () => (await body(api.GET("/api/v1/groups"))).items,
  refetchInterval: POLL_MS,
});

export const pathOf = (id: string): string => `/people/${encodeURIComponent(id)}`;

export const refreshPeople = (): void => refresh("people", "name", "session");

/** For a removal: what is not there has been removed, perhaps by a first try whose answer was lost. */
export function unlessGone(error: unknown): undefined {
  if (error instanceof ApiError && error.status === 404) return undefined;
  throw error;
}
