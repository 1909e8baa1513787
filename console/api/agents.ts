import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { asList, asRecord, asText } from "../content/shapes.ts";
import { api, body, type Schemas } from "./client.ts";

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

export const skillIds = (card: unknown): string[] =>
  asList(asRecord(card).skills).map((skill) => asText(asRecord(skill).id));
