import { z } from "zod";
import type { Context } from "../context.ts";
import { ENTRY_TYPES } from "../journal/entry.ts";
import { readEntries } from "../journal/read.ts";
import type { Caller } from "../oauth/tokens.ts";
import { findRoom, listRooms, participantsOf, type Room, readableSince } from "../rooms/rooms.ts";
import { notFound } from "./problem.ts";
import { type Api, byName, bySeq, idParams, page, pageOf, requireAdmin } from "./route.ts";

const roomView = z
  .object({
    id: z.string(),
    title: z.string(),
    label: z.string().nullable(),
    createdBy: z.string(),
    createdAt: z.string(),
  })
  .meta({ id: "Room" });

const entryView = z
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

export function roomRoutes(api: Api, { store }: Context): void {
  const tags = ["rooms"];
  const entries = {
    querystring: bySeq.extend({ type: z.enum(ENTRY_TYPES).optional() }),
    response: { 200: pageOf(entryView) },
  };

  async function enter(caller: Caller, room: string): Promise<number> {
    const since = await readableSince(store, room, caller);
    if (since === undefined) throw notFound("room");
    return since;
  }

  api.get(
    "/rooms",
    {
      schema: {
        tags,
        summary: "List the caller's rooms, newest first",
        querystring: byName,
        response: { 200: pageOf(roomView) },
      },
    },
    ({ caller, query }) =>
      page(
        query.limit,
        (limit) => listRooms(store, caller, { before: query.cursor, limit }),
        (room) => room.id,
      ),
  );

  const response = { 200: roomView.extend({ participants: z.array(z.string()) }) };
  api.get(
    "/rooms/:id",
    { schema: { tags, summary: "Get a room", params: idParams, response } },
    async ({ caller, params }) => {
      await enter(caller, params.id);
      return { ...((await findRoom(store, params.id)) as Room), participants: await participantsOf(store, params.id) };
    },
  );

  api.get(
    "/rooms/:id/entries",
    { schema: { tags, summary: "Read a room's record, oldest first", params: idParams, ...entries } },
    async ({ caller, params, query }) => {
      const after = Math.max(query.cursor ?? 0, (await enter(caller, params.id)) - 1);
      return page(
        query.limit,
        (limit) => readEntries(store, { room: params.id, type: query.type, after, limit }),
        (entry) => entry.id,
      );
    },
  );

  api.get(
    "/entries",
    { schema: { tags: ["audit"], summary: "Read the whole journal, oldest first", ...entries } },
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
