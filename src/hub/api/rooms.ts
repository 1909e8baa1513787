import { z } from "zod";
import type { Context } from "../context.ts";
import { activePrincipal } from "../directory/principals.ts";
import { id, text } from "../fields.ts";
import type { Relays } from "../gateway/relays.ts";
import { say } from "../gateway/say.ts";
import { append, roomTopic } from "../journal/append.ts";
import { ENTRY_TYPES } from "../journal/entry.ts";
import { searchEntries } from "../journal/search.ts";
import { findSession } from "../oauth/sign-in/session.ts";
import { type Caller, whyEnded } from "../oauth/tokens.ts";
import { forbidden, notFound, Problem } from "../problem.ts";
import { listRooms } from "../rooms/list.ts";
import { messagePost, notePost, postNote } from "../rooms/posts.ts";
import { enter, join, openRoom, participantsOf, readableSince } from "../rooms/rooms.ts";
import { query as sql } from "../store/index.ts";
import { entryView } from "./entries.ts";
import { type Api, byName, bySeq, idParams, page, pageOf, streamTo } from "./route.ts";

const FEED_PAGE = 100;

const roomView = z
  .object({
    id: z.string(),
    title: z.string(),
    label: z.string().nullable(),
    state: z.enum(["waiting", "active", "idle"]),
    createdBy: z.string(),
    createdAt: z.string(),
  })
  .meta({ id: "Room" });

const detailView = roomView.extend({ participants: z.array(z.string()) });
const label = text(128).min(1);
const tags = ["rooms"];

function requirePerson({ principal }: Caller, deed: string): void {
  if (principal.kind !== "user") throw forbidden(`only a person may ${deed}`);
}

function housekeeping(api: Api, { store }: Context): void {
  async function detail(caller: Caller, room: string): Promise<z.output<typeof detailView>> {
    const [found] = await listRooms(store, caller, { id: room, limit: 1 });
    if (!found) throw notFound("room");
    return { ...found, participants: await participantsOf(store, room) };
  }

  const querystring = byName.extend({
    q: text(256).optional().describe("Words in the title or label"),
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
        response: { 200: pageOf(roomView) },
      },
    },
    ({ caller, query }) =>
      page(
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
      if (caller.onlyRoom !== undefined || caller.principal.kind === "resource")
        throw forbidden("a room is opened with the login token of a user or an agent");
      const actor = caller.principal.id;
      const room = await store.write(async (batch) => {
        const opened = await openRoom(batch, actor, body.title, body.label);
        await append(batch, { type: "room.changed", actor, room: opened, data: { change: "opened" }, content: body });
        return opened;
      });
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
    await enter(store, room, caller);
    requirePerson(caller, "label a room");
    await store.write(async (batch) => {
      await batch.all(sql.updateTable("rooms").set(body).where("id", "=", room));
      await append(batch, {
        type: "room.changed",
        actor: caller.principal.id,
        room,
        data: { change: "labelled" },
        content: body,
      });
    });
    return detail(caller, room);
  });

  const joining = z.strictObject({
    id,
    history: z.boolean().optional().describe("Share the room's past. Default: with a person, but not with an agent."),
  });
  const admit = {
    tags,
    summary: "As a person in the room, add a participant",
    params: idParams,
    body: joining,
    response: { 200: detailView },
  };
  api.post("/rooms/:id/participants", { schema: admit }, async ({ caller, params: { id: room }, body }) => {
    const since = await enter(store, room, caller);
    requirePerson(caller, "add a participant");
    const added = await activePrincipal(store, body.id);
    if (!added || added.kind === "resource")
      throw new Problem(400, "invalid_request", `id: ${body.id} is not a registered, enabled user or agent`);
    const history = body.history ?? added.kind === "user";
    await store.write(async (batch) => {
      const seq = await append(batch, {
        type: "room.changed",
        actor: caller.principal.id,
        target: added.id,
        room,
        data: { change: "joined", history },
      });
      // Nobody shares more than they can read.
      await join(batch, room, added.id, history ? since : seq);
    });
    return detail(caller, room);
  });
}

/** A feed outlasts the check that opened it, and someone may have been in the room only through a group. */
async function stillReads({ store }: Context, caller: Caller, room: string): Promise<boolean> {
  const principal = await activePrincipal(store, caller.principal.id);
  if (!principal || (await whyEnded(store, caller.claims))) return false;
  if (caller.session !== undefined && (principal.binding || !(await findSession(store, caller.session)))) return false;
  return (await readableSince(store, room, { ...caller, principal })) !== undefined;
}

function reading(api: Api, context: Context): void {
  const { store } = context;
  const querystring = bySeq.extend({ type: z.enum(ENTRY_TYPES).optional() });
  const schema = {
    tags,
    summary: "Read a room's record, oldest first",
    params: idParams,
    querystring,
    response: { 200: pageOf(entryView) },
  };
  api.get("/rooms/:id/entries", { schema }, async ({ caller, params, query }) => {
    const after = Math.max(query.cursor ?? 0, (await enter(store, params.id, caller)) - 1);
    return searchEntries(store, { room: params.id, type: query.type, after, limit: query.limit });
  });

  const summary = "Follow a room's record as server-sent events, from `cursor` or Last-Event-ID";
  api.get(
    "/rooms/:id/feed",
    { schema: { tags, summary, params: idParams, querystring: bySeq.pick({ cursor: true }) } },
    async ({ caller, params: { id: room }, query, headers }, reply) => {
      const resumed = /^\d{1,15}$/.test(String(headers["last-event-id"]))
        ? Number(headers["last-event-id"])
        : query.cursor;
      let after = Math.max(resumed ?? 0, (await enter(store, room, caller)) - 1);
      return streamTo(context, reply, async function* (signal) {
        for await (const _ of store.watch(roomTopic(room), 5_000, [signal])) {
          if (!(await stillReads(context, caller, room))) return;
          for (let more = true; more && !signal.aborted; ) {
            const { items: entries, next } = await searchEntries(store, { room, after, limit: FEED_PAGE });
            for (const entry of entries) yield { id: String(entry.id), data: JSON.stringify(entry) };
            after = entries.at(-1)?.id ?? after;
            more = next !== null;
          }
        }
      });
    },
  );
}

function posting(api: Api, context: Context, relays: Relays): void {
  const mentioned = z.object({
    agent: z.string(),
    task: z.string().optional(),
    refused: z.object({ rule: z.string(), reason: z.string() }).optional(),
  });
  const response = { 201: z.object({ id: z.number(), tasks: z.array(mentioned) }) };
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
      reply.code(201).send(await say(context, relays, caller, params.id, body)),
  );

  const summary = "Note what was believed, assumed or decided, or forward context";
  api.post(
    "/rooms/:id/notes",
    { schema: { tags, summary, params: idParams, body: notePost, response: { 201: z.object({ id: z.number() }) } } },
    async ({ caller, params, body }, reply) =>
      reply.code(201).send({ id: await context.store.write((batch) => postNote(batch, caller, params.id, body)) }),
  );
}

export function roomRoutes(api: Api, context: Context, relays: Relays): void {
  housekeeping(api, context);
  reading(api, context);
  posting(api, context, relays);
}
