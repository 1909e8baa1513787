import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { actsAsAdmin } from "../../domain/access/caller.ts";
import { namesFor, whoIsCalled } from "../../domain/directory/people.ts";
import { previewChange } from "../../domain/directory/preview.ts";
import { listGroups } from "../../domain/policy/approvers.ts";
import { previewRemoval } from "../../domain/rooms/manage.ts";
import { enter } from "../../domain/rooms/rooms.ts";
import type { Uses } from "../../domain/services.ts";
import { id, scopes, text } from "../../platform/config/fields.ts";
import { pageOf } from "./paging.ts";
import { type Api, idParams, participantParams } from "./route.ts";

/** People's names and groups, and what changing or removing someone would end. */

/** @limit Registry: One request asks for the names of at most {MAX_NAMES} ids. */
const MAX_NAMES = 50;
/** @limit Registry: A group is listed with its first {MAX_MEMBERS} members. A search of the users finds the others. */
const MAX_MEMBERS = 50;

const names = z.array(z.string());

const nameView = z
  .object({
    id: z.string(),
    name: z.string().optional().describe("The user or their provider chose it, so show it only beside the handle"),
    handle: z.string().describe("The id, shortened only as far as it still names nobody else"),
  })
  .meta({ id: "Name" });

const groupView = z
  .object({
    id: z.string(),
    size: z.number(),
    enabled: z.number().describe("How many of its members are enabled"),
    members: z.array(z.object({ id: z.string(), disabled: z.boolean() })),
    readsJournal: z.boolean().describe("It is admin, or is in audit.readers"),
    rules: z.array(
      z.object({
        policy: z.string(),
        quorum: z.number(),
        logOnly: z.boolean(),
        actions: names.describe("The actions in the policy's head. None stands for any."),
        targets: names.describe("The agents or resources in the policy's head. None stands for any."),
        conditional: z.boolean().describe("It holds only some of the requests to those targets"),
        text: z.string(),
      }),
    ),
  })
  .meta({ id: "Group" });

export const endingWork = z
  .object({
    items: z.array(z.object({ id: z.string(), chain: names, scope: names })),
    more: z.boolean().describe("More would end than are listed"),
  })
  .meta({ id: "EndingWork" });

function userRoutes(api: Api, { store, config }: Uses<"store" | "config">): void {
  const tags = ["users"];

  const ids = z.preprocess(
    (given: string | string[]) => [given].flat(),
    z.array(id).max(MAX_NAMES, `must be given at most ${MAX_NAMES} times`),
  ) as z.ZodType<string[], string[]>;
  const naming = {
    tags,
    summary: "As a person, get the names of users whose ids you know. An id that has no better name is left out.",
    querystring: z.strictObject({ id: ids.describe("Give it once for each id") }),
    response: { 200: pageOf(nameView) },
  };
  api.get("/names", { schema: naming }, async ({ caller, query }) => {
    enforce(caller, "names.read");
    return { items: await namesFor(store, query.id), next: null };
  });

  const grouping = {
    tags,
    summary: "List the groups, with their members and the policies in force that ask them for approval",
    response: { 200: pageOf(groupView) },
  };
  api.get("/groups", { schema: grouping }, async ({ caller }) => {
    enforce(caller, "hub.administer");
    const readers = ["admin", ...config.audit.readers];
    const items = (await listGroups(store, readers)).map(({ id, members, rules }) => ({
      id,
      size: members.length,
      enabled: members.filter(({ disabled }) => !disabled).length,
      members: members.slice(0, MAX_MEMBERS),
      readsJournal: readers.includes(id),
      rules,
    }));
    return { items, next: null };
  });

  const previewing = {
    tags,
    summary: "See what a change to a user would end. Nothing is changed.",
    params: idParams,
    body: z.strictObject({
      scope: scopes.optional(),
      disabled: z.boolean().optional().describe("Removing the user ends the same"),
      newPassword: z.boolean().optional(),
    }),
    response: {
      200: z.object({ work: endingWork, grants: z.number().describe("How many of their grants would end") }),
    },
  };
  api.post("/users/:id/preview", { schema: previewing }, ({ caller, params, body }) => {
    enforce(caller, "hub.administer");
    return previewChange(store, params.id, body);
  });
}

function participantRoutes(api: Api, { store, config }: Uses<"store" | "config">): void {
  const tags = ["rooms"];

  const finding = {
    tags,
    summary: "As a person in the room, find someone to add",
    params: idParams,
    querystring: z.strictObject({
      name: text(256).trim().min(1).describe("An id, a handle or a whole name. An admin may give a part of one."),
    }),
    response: { 200: pageOf(nameView) },
  };
  api.get("/rooms/:id/candidates", { schema: finding }, async ({ caller, params, query }) => {
    await enter(store, params.id, caller, "room.addParticipant");
    return { items: await whoIsCalled(store, query.name, actsAsAdmin(caller)), next: null };
  });

  const previewing = {
    tags,
    summary: "See what removing a participant would end. Nothing is changed.",
    params: participantParams,
    response: {
      200: z.object({
        refusal: z.string().nullable().describe("Why the caller cannot remove them, if that is so"),
        work: endingWork,
        stillReads: z.boolean().describe("They would still read the room, as an admin, an audit reader or in a group"),
      }),
    },
  };
  api.get("/rooms/:id/participants/:principal/removal", { schema: previewing }, ({ caller, params }) =>
    previewRemoval({ store, config }, caller, params.id, params.principal),
  );
}

export function peopleRoutes(api: Api, context: Uses<"store" | "config">): void {
  userRoutes(api, context);
  participantRoutes(api, context);
}
