import { z } from "zod";
import { writeExact } from "../../../authority/exact-json.ts";
import { MAX_ANY_ID } from "../../../authority/ids.ts";
import { enforce } from "../../domain/access/authorize.ts";
import type { Caller } from "../../domain/access/caller.ts";
import { followRoom, readRoom } from "../../domain/rooms/entries.ts";
import { listRooms } from "../../domain/rooms/list.ts";
import { addParticipant, createRoom, labelRoom, removeParticipant } from "../../domain/rooms/manage.ts";
import { postAndMention, postedView } from "../../domain/rooms/mentions.ts";
import { peopleIn } from "../../domain/rooms/names.ts";
import { messagePost, notePost, postNote } from "../../domain/rooms/posts.ts";
import { enter, participantsOf } from "../../domain/rooms/rooms.ts";
import { searchRooms } from "../../domain/rooms/search.ts";
import { PLACES } from "../../domain/rooms/searchable.ts";
import type { Services, Uses } from "../../domain/services.ts";
import type { Relays } from "../../domain/tasks/relays.ts";
import { id, text } from "../../platform/config/fields.ts";
import { ENTRY_TYPES } from "../../platform/journal/entry.ts";
import { notFound } from "../../platform/problem.ts";
import { entryView } from "./entries.ts";
import { byName, bySeq, page, pageOf } from "./paging.ts";
import { type Api, idParams, participantParams, streamTo } from "./route.ts";

const roomView = z.object({
  id: z.string(),
  title: z.string(),
  label: z.string().nullable(),
  state: z.enum(["waiting", "active", "idle"]),
  createdBy: z.string(),
  createdAt: z.string(),
});

const matchView = z
  .object({
    in: z.enum(PLACES),
    entry: z.number().nullable().describe("Null for the title and the label"),
    before: z.string(),
    match: z.string(),
    after: z.string(),
  })
  .meta({ id: "RoomMatch" });

const listedView = roomView
  .extend({ matches: z.array(matchView).optional().describe("Where the words of `q` are") })
  .meta({ id: "Room" });
const detailView = roomView.extend({ participants: z.array(z.string()) });
const label = text(128).min(1);
const tags = ["rooms"];

function managementRoutes(api: Api, { store, config }: Uses<"store" | "config">): void {
  async function detail(caller: Caller, room: string): Promise<z.output<typeof detailView>> {
    const [found] = await listRooms(store, caller, { id: room, limit: 1 });
    if (!found) throw notFound("room");
    return { ...found, participants: await participantsOf(store, room) };
  }

  const querystring = byName.extend({
    cursor: text(4_096).optional(),
    q: text(256)
      .optional()
      .describe("Words that are all in the room. A page may then be short, and still have a `next`."),
    id: text(MAX_ANY_ID).optional().describe("Only this room. The list is empty if the caller may not read it."),
    label: label.optional(),
    state: roomView.shape.state.optional(),
  });
  api.get(
    "/rooms",
    {
      schema: {
        tags,
        summary: "List the caller's rooms, newest first",
        querystring,
        response: { 200: pageOf(listedView) },
      },
    },
    ({ caller, query: { q, ...query } }) =>
      q?.trim()
        ? searchRooms(store, caller, { ...query, q })
        : page(
            query.limit,
            (limit) => listRooms(store, caller, { ...query, before: query.cursor, limit }),
            (room) => room.id,
          ),
  );

  api.get(
    "/rooms/:id",
    { schema: { tags, summary: "Get a room", params: idParams, response: { 200: detailView } } },
    ({ caller, params }) => detail(caller, params.id),
  );

  const opening = z.strictObject({ title: text(120).default(""), label: label.optional() });
  api.post(
    "/rooms",
    { schema: { tags, summary: "Open an empty room", body: opening, response: { 201: detailView } } },
    async ({ caller, body }, reply) => {
      enforce(caller, "hub.openRoom");
      const room = await createRoom(store, caller, body);
      return reply.code(201).send(await detail(caller, room));
    },
  );

  const relabel = {
    tags,
    summary: "Set a room's label",
    params: idParams,
    body: z.strictObject({ label: label.nullable() }),
    response: { 200: detailView },
  };
  api.patch("/rooms/:id", { schema: relabel }, async ({ caller, params: { id: room }, body }) => {
    await labelRoom(store, caller, room, body.label);
    return detail(caller, room);
  });

  const joining = z.strictObject({
    id,
    history: z.boolean().optional().describe("Share the room's past. Default: with a person, but not with an agent."),
  });
  const added = z.object({
    id: z.string(),
    changed: z.boolean().describe("False if they were a participant already, and were given nothing more"),
    reads: z
      .enum(["everything", "part", "fromNow"])
      .describe("How much of the room they can really read. Adding someone never takes anything away."),
  });
  const admit = {
    tags,
    summary: "As a person in the room, add a participant",
    params: idParams,
    body: joining,
    response: { 200: detailView.extend({ added }) },
  };
  api.post("/rooms/:id/participants", { schema: admit }, async ({ caller, params: { id: room }, body }) => {
    const outcome = await addParticipant({ store, config }, caller, room, body);
    return { ...(await detail(caller, room)), added: outcome };
  });

  const removing = {
    tags,
    summary: "As a person in the room, remove a participant. The work that they are part of there is revoked.",
    params: participantParams,
    response: { 204: z.undefined() },
  };
  api.delete("/rooms/:id/participants/:principal", { schema: removing }, async ({ caller, params }, reply) => {
    await removeParticipant(store, caller, params.id, params.principal);
    return reply.code(204).send();
  });
}

function entryRoutes(api: Api, context: Uses<"store" | "config" | "keys" | "log" | "closing">): void {
  const querystring = bySeq.extend({ type: z.enum(ENTRY_TYPES).optional() });
  const schema = {
    tags,
    summary: "Read a room's record, oldest first",
    params: idParams,
    querystring,
    response: { 200: pageOf(entryView) },
  };
  api.get("/rooms/:id/entries", { schema }, ({ caller, params, query }) =>
    readRoom(context.store, caller, { ...query, room: params.id }),
  );

  const summary = "Follow a room's record as server-sent events, from `cursor` or Last-Event-ID";
  api.get(
    "/rooms/:id/feed",
    { schema: { tags, summary, params: idParams, querystring: bySeq.pick({ cursor: true }) } },
    async ({ caller, params: { id: room }, query, headers }, reply) => {
      const resumed = /^\d{1,15}$/.test(String(headers["last-event-id"]))
        ? Number(headers["last-event-id"])
        : query.cursor;
      const follow = await followRoom(context, caller, room, resumed);
      return streamTo(context, reply, async function* (signal) {
        for await (const entry of follow(signal)) yield { id: String(entry.id), data: writeExact(entry) };
      });
    },
  );
}

function postRoutes(api: Api, context: Services, relays: Relays): void {
  const people = z.object({ items: z.array(z.object({ id: z.string(), name: z.string().optional() })) });
  api.get(
    "/rooms/:id/people",
    {
      schema: {
        tags,
        summary: "As a person, list the people that a message can mention",
        params: idParams,
        response: { 200: people },
      },
    },
    async ({ caller, params }) => {
      await enter(context.store, params.id, caller);
      enforce(caller, "names.read");
      return { items: await peopleIn(context.store, params.id) };
    },
  );

  const response = { 201: postedView };
  api.post(
    "/rooms/:id/messages",
    {
      schema: {
        tags,
        summary: "Post a message. An agent that it mentions is given a task.",
        params: idParams,
        body: messagePost,
        response,
      },
    },
    async ({ caller, params, body }, reply) =>
      reply.code(201).send(await postAndMention(context, relays, caller, params.id, body)),
  );

  const summary = "Note what was believed, assumed or decided, or forward context";
  api.post(
    "/rooms/:id/notes",
    { schema: { tags, summary, params: idParams, body: notePost, response: { 201: z.object({ id: z.number() }) } } },
    async ({ caller, params, body }, reply) =>
      reply.code(201).send({ id: await postNote(context.store, caller, params.id, body) }),
  );
}

export function roomRoutes(api: Api, context: Services, relays: Relays): void {
  managementRoutes(api, context);
  entryRoutes(api, context);
  postRoutes(api, context, relays);
}
