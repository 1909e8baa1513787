import { z } from "zod";
import { CSV_HEADER, csvRow } from "../../../authority/audit/csv.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { searchJournal } from "../../domain/rooms/entries.ts";
import type { Uses } from "../../domain/services.ts";
import { anyId, text } from "../../platform/config/fields.ts";
import { ENTRY_TYPES } from "../../platform/journal/entry.ts";
import type { EntryPage } from "../../platform/journal/read.ts";
import { bySeq, pageOf } from "./paging.ts";
import type { Api } from "./route.ts";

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
    erased: z.literal(true).optional(),
  })
  .meta({ id: "Entry" });

const time = z
  .union([z.iso.datetime({ offset: true }), z.iso.date()], "must be a date, or a time with its zone")
  .transform(Date.parse);

const filters = bySeq.extend({
  user: anyId.optional(),
  agent: anyId.optional(),
  resource: anyId.optional(),
  room: text(128).optional().describe("Whoever is neither an admin nor an audit reader must name a room of theirs"),
  type: z.enum(ENTRY_TYPES).optional(),
  logOnly: text(1024).min(1).optional().describe("The id of a log-only policy that would have acted, or * for any"),
  since: time.optional().describe("At or after this time"),
  until: time.optional().describe("Before this time"),
  order: z.enum(["oldest", "newest"]).default("oldest").describe("Which entries come first"),
});

export function entryRoutes(api: Api, { store, config }: Uses<"store" | "config">): void {
  function find(
    caller: Caller,
    { user, agent, resource, order, ...rest }: z.output<typeof filters>,
  ): Promise<EntryPage> {
    const principals = [user, agent, resource].filter((given) => given !== undefined);
    return searchJournal({ store, config }, caller, { ...rest, principals, newestFirst: order === "newest" });
  }

  const schema = { tags: ["audit"], summary: "Search the whole journal, or one room of it", querystring: filters };
  api.get("/entries", { schema: { ...schema, response: { 200: pageOf(entryView) } } }, ({ caller, query }) =>
    find(caller, query),
  );

  const summary = "The same as CSV. The Link header names the next page.";
  api.get("/entries.csv", { schema: { ...schema, summary } }, async ({ caller, query, url }, reply) => {
    const { items, next } = await find(caller, query);
    if (next !== null) {
      const { searchParams } = new URL(url, config.url);
      searchParams.set("cursor", next);
      reply.header("link", `<${config.url}/api/v1/entries.csv?${searchParams}>; rel="next"`);
    }
    return reply.type("text/csv; charset=utf-8").send(CSV_HEADER + items.map(csvRow).join(""));
  });
}
