import { z } from "zod";
import type { Context } from "../context.ts";
import { ENTRY_TYPES } from "../journal/entry.ts";
import { readEntries } from "../journal/read.ts";
import { type Api, bySeq, page, pageOf, requireAdmin } from "./route.ts";

export const entryView = z
  .object({
    id: z.number(),
    at: z.string(),
    type: z.enum(ENTRY_TYPES),
    source: z.enum(["hub", "reported"]),
    actor: z.string().nullable(),
    target: z.string().nullable(),
    room: z.string().nullable(),
    delegation: z.string().nullable(),
    chain: z.array(z.string()).nullable(),
    data: z.record(z.string(), z.unknown()),
    content: z.record(z.string(), z.unknown()).nullable(),
  })
  .meta({ id: "Entry" });

export function entryRoutes(api: Api, { store }: Context): void {
  const querystring = bySeq.extend({ type: z.enum(ENTRY_TYPES).optional() });
  api.get(
    "/entries",
    {
      schema: {
        tags: ["audit"],
        summary: "Read the whole journal, oldest first",
        querystring,
        response: { 200: pageOf(entryView) },
      },
    },
    ({ caller, query }) => {
      requireAdmin(caller);
      return page(
        query.limit,
        (limit) => readEntries(store, { type: query.type, after: query.cursor ?? 0, limit }),
        (entry) => entry.id,
      );
    },
  );
}
