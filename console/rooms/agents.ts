import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { api, body, type Schemas } from "../api/client.ts";

/** The agents to choose from. One past the first 500 can still be named by its id. */
export function useAgents(): UseQueryResult<Schemas["Agent"][]> {
  return useQuery({
    queryKey: ["agents", "choices"],
    queryFn: async () =>
      (await body(api.GET("/api/v1/agents", { params: { query: { limit: 500 } } }))).items.filter(
        ({ disabled }) => !disabled,
      ),
    staleTime: 30_000,
  });
}
