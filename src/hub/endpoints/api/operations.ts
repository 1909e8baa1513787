import { z } from "zod";
import { enforce } from "../../domain/access/authorize.ts";
import { actsAsAdmin } from "../../domain/access/caller.ts";
import { usesAccounts } from "../../domain/accounts/accounts.ts";
import {
  acceptDefinition,
  DEFINITION_STATES,
  type Definition,
  definitionsOf,
  INSTRUCTIONS,
  unseen,
} from "../../domain/calls/mcp/definitions.ts";
import { readTools } from "../../domain/calls/mcp/sessions.ts";
import { listedOperation, listedOperations } from "../../domain/calls/operations.ts";
import { requirePrincipal } from "../../domain/directory/manage.ts";
import { credentialKindsOf } from "../../domain/directory/outbound-auth.ts";
import type { Services } from "../../domain/services.ts";
import { text } from "../../platform/config/fields.ts";
import { Problem } from "../../platform/problem.ts";
import { type Api, idParams } from "./route.ts";

const version = z
  .object({ digest: z.string(), definition: z.looseObject({ name: z.string() }) })
  .meta({ id: "ToolDefinition" });

const operationView = z
  .object({
    name: z.string(),
    state: z
      .enum([...DEFINITION_STATES, "unlisted", "configured"])
      .describe(
        "A tool is unseen until its server has been asked, then pinned, changed (and so held) or missing. An unlisted tool is no operation of the resource. An HTTP API's operation is configured.",
      ),
    scope: z.union([z.string(), z.array(z.string())]).optional(),
    route: z.string().optional(),
    charge: z.record(z.string(), z.string()).optional().describe("What a call costs in each unit"),
    description: z.string().optional(),
    pinned: version.nullable().describe("The definition that callers are shown, and that calls are judged by"),
    offered: version.nullable().describe("The definition that the server offers now. Only admins are shown it."),
  })
  .meta({ id: "Operation" });

const operationList = z.object({
  credentials: z.array(z.string()).optional().describe("The keys of the resource's stored `auth`. For admins."),
  items: z.array(operationView),
  instructions: operationView
    .nullable()
    .describe(`The server's instructions, as the description of a definition. They are accepted as ${INSTRUCTIONS}.`),
});

export function operationRoutes(api: Api, context: Services): void {
  const { store, keys } = context;
  const tags = ["resources"];

  api.get(
    "/resources/:id/operations",
    {
      schema: {
        tags,
        summary: "List a resource's operations. An admin also sees the tools that its server offers beyond them.",
        params: idParams,
        querystring: z.strictObject({
          refresh: z.enum(["true", "false"]).optional().describe("Asks the server first. It is for admins."),
        }),
        response: { 200: operationList },
      },
    },
    async ({ caller, params, query }) => {
      if (query.refresh === "true") enforce(caller, "hub.administer");
      const resource = await requirePrincipal(store, "resource", params.id);
      const listed = listedOperations(resource);
      const admin = actsAsAdmin(caller);
      const credentials = admin ? credentialKindsOf(keys, resource) : undefined;
      if (resource.protocol !== "mcp") {
        const configured = { state: "configured", pinned: null, offered: null } as const;
        return { items: listed.map((operation) => ({ ...operation, ...configured })), instructions: null, credentials };
      }
      if (query.refresh === "true") {
        if (resource.disabled)
          throw new Problem("conflict", "unknown_resource", `${resource.id} is disabled, so its server is not asked`);
        await readTools(context, resource, usesAccounts(resource) ? { user: caller.principal.id } : {});
      }
      const known = await definitionsOf(store, resource.id);
      // What a server told one user's account is not for other users.
      const hidden = usesAccounts(resource) ? { pinned: null, offered: null } : { offered: null };
      const shown = (found: Definition): Definition => (admin ? found : { ...found, ...hidden });
      const unlisted = [...known.values()]
        .filter(({ name, offered }) => admin && offered && name !== INSTRUCTIONS && !listedOperation(resource, name))
        .map((found) => ({ ...found, state: "unlisted" as const }));
      const items = listed.map((operation) => ({
        ...operation,
        ...shown(known.get(operation.name) ?? unseen(operation.name)),
      }));
      const instructions = known.get(INSTRUCTIONS);
      return { items: [...items, ...unlisted], instructions: instructions ? shown(instructions) : null, credentials };
    },
  );

  api.post(
    "/resources/:id/operations/:name/accept",
    {
      schema: {
        tags,
        summary:
          "Pin the definition that the server now offers, if it has this digest. An unlisted tool stays unlisted.",
        params: idParams.extend({ name: text(128) }),
        body: z.strictObject({ digest: text(128) }),
        response: { 200: operationView },
      },
    },
    async ({ caller, params: { id, name }, body }) => {
      enforce(caller, "hub.administer");
      const resource = await requirePrincipal(store, "resource", id);
      const accepted = await acceptDefinition(store, id, name, body.digest, caller.principal.id);
      const listed = listedOperation(resource, name);
      return listed || name === INSTRUCTIONS ? { ...listed, ...accepted } : { ...accepted, state: "unlisted" as const };
    },
  );
}
