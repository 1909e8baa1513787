import { queryOptions } from "@tanstack/react-query";
import { api, at, body, type Schemas } from "../api/client.ts";

export type Operation = Schemas["Operation"];

export const operationsQuery = (id: string) =>
  queryOptions({
    queryKey: ["resource", id, "operations"],
    queryFn: () => body(api.GET("/api/v1/resources/{id}/operations", at(id))),
  });

export const TYPES = { mcp: "MCP server", http: "HTTP API", guarded: "Guarded resource" };

export const typeOf = ({ protocol }: Schemas["Principal"]): string => TYPES[protocol ?? "guarded"];
