import { z } from "zod";
import { MERGE_PATCH } from "../../../net/merge-patch.ts";
import { enforce } from "../../domain/access/authorize.ts";
import {
  addPrincipal,
  changePrincipal,
  deletePrincipal,
  requirePrincipal,
  secretKeyOf,
} from "../../domain/directory/manage.ts";
import { searchUsers } from "../../domain/directory/people.ts";
import { presenceOf } from "../../domain/directory/presence.ts";
import type { Principal } from "../../domain/directory/principal.ts";
import { listPrincipals } from "../../domain/directory/principals.ts";
import type { Uses } from "../../domain/services.ts";
import { text } from "../../platform/config/fields.ts";
import { DEFINITIONS, type Kind } from "../../platform/config/principals.ts";
import { byName, page, pageOf } from "./paging.ts";
import { type Api, idParams } from "./route.ts";

const names = z.array(z.string());

export const principalView = z
  .object({
    id: z.string(),
    kind: z.enum(["user", "agent", "resource"]),
    origin: z.enum(["config", "api", "provider", "peer"]),
    peer: z
      .object({ id: z.string(), issuer: z.string() })
      .optional()
      .describe("The hub whose agent it is, if not this one"),
    disabled: z.boolean(),
    disabledBy: z
      .array(z.enum(["config", "api"]))
      .optional()
      .describe("Where it was disabled, and so where it has to be enabled again"),
    scope: names,
    groups: names.optional(),
    name: z.string().optional().describe("A user's display name"),
    email: z.string().optional(),
    budgets: z.array(z.object({ unit: z.string(), limit: z.string(), per: z.string() })).optional(),
    url: z.string().optional(),
    connect: z.boolean().optional(),
    protocol: z.enum(["mcp", "http"]).optional().describe("Set for a resource that the hub serves"),
    operations: z.record(z.string(), z.looseObject({})).optional().describe("Each operation's settings, by name"),
    redirectUris: names.optional(),
    ownScope: names.optional(),
    delegatesTo: names.optional(),
    labels: z.array(z.string()).optional(),
    workload: z.object({ issuer: z.string(), subject: z.string() }).optional(),
    binding: z.enum(["dpop", "mtls"]).optional(),
    acceptsHandoff: z.boolean().optional(),
    pin: z
      .object({
        version: z.string().optional(),
        binding: z.string().optional(),
        url: z.string().optional(),
        blocking: z.boolean().optional(),
      })
      .optional(),
    fixedHeaders: z.record(z.string(), z.string()).optional(),
    contextHeader: z.string().optional(),
    cardKeys: z.array(z.looseObject({})).optional(),
    requireSignature: z.boolean().optional(),
    idempotent: z.boolean().optional(),
    deduplicate: z.boolean().optional(),
  })
  .meta({ id: "Principal" });

export const presenceView = z
  .object({
    connected: z.boolean(),
    replicas: z.array(z.object({ id: z.string(), since: z.string() })),
    since: z.string().nullable(),
    lastSeen: z.string().nullable().describe("While none is connected"),
    cause: z.string().nullable().describe("Why the last replica left"),
  })
  .nullable();

const withPresence = principalView.extend({
  presence: presenceView.optional().describe("Of a resource that is registered with connect"),
});

function readRoutes(api: Api, { store }: Uses<"store">, kind: Kind): void {
  const path = `/${kind}s`;
  const tags = [`${kind}s`];
  const view = kind === "resource" ? withPresence : principalView;

  async function present(principals: Principal[]): Promise<Principal[]> {
    const connecting = principals.filter((principal) => "connect" in principal && principal.connect);
    const presences = await presenceOf(
      store,
      connecting.map(({ id }) => id),
    );
    return principals.map((principal) => ({ ...principal, presence: presences.get(principal.id) }));
  }

  const searchable = byName.extend({ q: text(256).optional().describe("Words in the id, name, email or groups") });
  const querystring = (kind === "user" ? searchable : byName) as typeof searchable;
  const read = (q: string | undefined, range: { after: string; limit: number }): Promise<Principal[]> =>
    q ? searchUsers(store, q, range) : listPrincipals(store, kind, range);
  api.get(
    path,
    { schema: { tags, summary: `List ${kind}s`, querystring, response: { 200: pageOf(view) } } },
    ({ caller, query }) => {
      if (kind === "user") enforce(caller, "hub.administer");
      return page(
        query.limit,
        async (limit) => present(await read(query.q, { after: query.cursor ?? "", limit })),
        (item) => item.id,
      );
    },
  );

  api.get(
    `${path}/:id`,
    { schema: { tags, summary: `Get one ${kind}`, params: idParams, response: { 200: view } } },
    async ({ caller, params }) => {
      if (kind === "user") enforce(caller, "user.read", params);
      return (await present([await requirePrincipal(store, kind, params.id)]))[0] as Principal;
    },
  );
}

function writeRoutes(api: Api, context: Uses<"store" | "config" | "keys">, kind: Kind): void {
  const path = `/${kind}s`;
  const tags = [`${kind}s`];

  const created = principalView.extend({ apiKey: z.string().optional(), secret: z.string().optional() });
  api.post(
    path,
    {
      schema: {
        tags,
        summary: `Add one ${kind}. Without ${secretKeyOf(kind)} or workload, one is made and shown once.`,
        body: DEFINITIONS[kind],
        response: { 201: created },
      },
    },
    async ({ caller, body }, reply) => {
      enforce(caller, "hub.administer");
      return reply.code(201).send(await addPrincipal(context, kind, body, caller.principal.id));
    },
  );

  api.patch(
    `${path}/:id`,
    {
      schema: {
        tags,
        summary: `Change the given keys of one ${kind}; null resets a key. As ${MERGE_PATCH}, it merges nested objects too. One from the config file or a peer takes only disabled. Delegations that no longer fit are revoked.`,
        params: idParams,
        body: z.record(z.string(), z.unknown()),
        response: { 200: principalView },
      },
    },
    async ({ caller, params, body, headers }) => {
      enforce(caller, "hub.administer");
      const merge = headers["content-type"]?.toLowerCase().startsWith(MERGE_PATCH);
      return changePrincipal(context, kind, params.id, body, caller.principal.id, { merge });
    },
  );

  api.delete(
    `${path}/:id`,
    { schema: { tags, summary: `Remove one ${kind}, and revoke its delegations`, params: idParams } },
    async ({ caller, params }, reply) => {
      enforce(caller, "hub.administer");
      await deletePrincipal(context.store, kind, params.id, caller.principal.id);
      return reply.code(204).send();
    },
  );
}

export function principalRoutes(api: Api, context: Uses<"store" | "config" | "keys">): void {
  api.get(
    "/me",
    { schema: { summary: "Who the token belongs to", response: { 200: principalView } } },
    ({ caller }) => caller.principal,
  );
  for (const kind of ["user", "resource"] as const) readRoutes(api, context, kind);
  for (const kind of ["user", "agent", "resource"] as const) writeRoutes(api, context, kind);
}
