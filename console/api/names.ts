import { queryOptions } from "@tanstack/react-query";
import { ID_PATTERN } from "../../src/authority/ids.ts";
import { api, body, type Schemas } from "./client.ts";

/** Names are asked for one by one, and fetched together. */

type Name = Schemas["Name"];

/** As many as the hub takes in one request. */
const BATCH_SIZE = 50;

let collecting: { ids: string[]; answer: Promise<Name[]> } | undefined;

async function loadName(id: string): Promise<Name> {
  if (!collecting || collecting.ids.length === BATCH_SIZE) {
    const ids: string[] = [];
    const answer = new Promise((resolve) => setTimeout(resolve)).then(async () => {
      if (collecting?.ids === ids) collecting = undefined;
      return (await body(api.GET("/api/v1/names", { params: { query: { id: ids } } }))).items;
    });
    collecting = { ids, answer };
  }
  collecting.ids.push(id);
  return (await collecting.answer).find((name) => name.id === id) ?? { id, handle: id };
}

/** Groups and other hubs' members have no name here. */
export const nameQuery = (id: string) =>
  queryOptions({
    queryKey: ["name", id],
    queryFn: () => loadName(id),
    enabled: ID_PATTERN.test(id),
    staleTime: 300_000,
  });
