import { z } from "zod";
import type { Context } from "../context.ts";
import { activePrincipal } from "../directory/principals.ts";
import { roomTopic } from "../journal/append.ts";
import { ENTRY_TYPES } from "../journal/entry.ts";
import { searchEntries } from "../journal/search.ts";
import { whyCutOff } from "../oauth/ended.ts";
import { findSession } from "../oauth/sign-in/session.ts";
import type { Caller } from "../oauth/tokens.ts";
import { enter, readableSince } from "../rooms/rooms.ts";
import { entryView } from "./entries.ts";
import { bySeq, pageOf } from "./paging.ts";
import { type Api, idParams, streamTo } from "./route.ts";

const tags = ["rooms"];

const FEED_PAGE = 100;

/** A feed outlasts the check that opened it, and someone may have been in the room only through a group. */
async function stillReads(context: Context, caller: Caller, room: string): Promise<boolean> {
  const { store } = context;
  const principal = await activePrincipal(store, caller.principal.id);
  if (!principal || (await whyCutOff(context, caller.claims))) return false;
  if (caller.session !== undefined && (principal.binding || !(await findSession(store, caller.session)))) return false;
  return (await readableSince(store, room, { ...caller, principal })) !== undefined;
}

export function roomEntryRoutes(api: Api, context: Context): void {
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
