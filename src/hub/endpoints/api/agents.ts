import { z } from "zod";
import { checkCardAt, reportOf } from "../../../a2a/card/check.ts";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { SIGNATURE_STATES } from "../../../a2a/card/signature.ts";
import { oauthClient } from "../../../a2a/oauth-client.ts";
import { enforce } from "../../domain/access/authorize.ts";
import { actsAsAdmin, type Caller } from "../../domain/access/caller.ts";
import { coveredBy, foreseeEndings } from "../../domain/delegation/foresee.ts";
import { cardRow } from "../../domain/directory/card-records.ts";
import { CREDENTIAL_KINDS, missingCredentials, requiredCredentials } from "../../domain/directory/card-security.ts";
import { trustFor } from "../../domain/directory/card-trust.ts";
import {
  type AgentListing,
  describeAgents,
  HEALTH_STATES,
  previousCard,
  watchAgents,
} from "../../domain/directory/listing.ts";
import { requirePrincipal } from "../../domain/directory/manage.ts";
import { cardCredentials, credentialKindsOf } from "../../domain/directory/outbound-auth.ts";
import { type Agent, allowanceOf } from "../../domain/directory/principal.ts";
import { listPrincipals } from "../../domain/directory/principals.ts";
import { searchAgents } from "../../domain/directory/search.ts";
import type { Services } from "../../domain/services.ts";
import { callAtNode } from "../../domain/tasks/node-rpc.ts";
import { anyId, httpUrl, listOf, scopes, text } from "../../platform/config/fields.ts";
import { agentAuth, pinnedKeys } from "../../platform/config/principals.ts";
import { notFound } from "../../platform/problem.ts";
import { byName, page, pageOf } from "./paging.ts";
import { endingWork } from "./people.ts";
import { presenceView, principalView } from "./principals.ts";
import { type Api, idParams } from "./route.ts";

const texts = z.array(z.string());
const signature = z.enum(SIGNATURE_STATES);
const card = (z.looseObject({}) as unknown as z.ZodType<AgentCard, AgentCard>)
  .nullable()
  .describe("In the model of A2A 1.0");

const agentView = principalView
  .extend({
    card,
    cardUrl: z.string().nullable(),
    cardChangedAt: z.string().nullable().describe("When the card last took the place of a different one"),
    signature,
    health: z.object({
      status: z.enum(HEALTH_STATES),
      problems: texts,
      checkedAt: z.string().nullable(),
      down: z.literal(true).optional().describe("The latest check of its card got no answer"),
      untried: z.literal(true).optional().describe("It has neither taken nor refused its `auth` yet"),
    }),
    presence: presenceView.describe("Of an agent that is registered with connect"),
    warnings: texts,
    gateway: z.string().describe("Where to call the agent through the hub"),
  })
  .meta({ id: "Agent" });

const said = z.string().optional();
const requires = z
  .array(
    z.array(
      z
        .object({ kind: z.enum(CREDENTIAL_KINDS), name: said, in: said, tokenUrl: said, issuer: said, scope: said })
        .meta({ id: "RequiredCredential" }),
    ),
  )
  .describe("The credentials that the card requires beside the hub's token: alternatives, each with all that it takes");

const detailView = agentView.extend({
  previousCard: card.describe("The card before `cardChangedAt`"),
  requires,
  credentials: texts.optional().describe("The keys of its stored `auth`. For admins."),
});

const previewView = z.object({
  usable: z.boolean(),
  name: z.string().nullable(),
  interfaces: z.array(z.object({ url: z.string(), binding: z.string(), version: z.string() })),
  signature,
  warnings: texts,
  errors: texts,
  card,
  cardUrl: z.string().nullable(),
  requires,
  missing: z.string().nullable().describe("What the card requires beyond the given `auth`"),
  unauthorized: z.boolean().describe("The server answered 401 or 403 in place of the card"),
});

const watch = z
  .enum(["true", "false"])
  .optional()
  .describe("Checks, in the background, each card that was last checked over `cards.minRefresh` ago");

const term = (meaning: string): z.ZodOptional<z.ZodString> => text(256).min(1).optional().describe(meaning);
const querystring = byName.extend({
  cursor: text(200).optional(),
  skill: term("A skill's id"),
  tag: term("A skill's tag"),
  mediaType: term("A media type, or a range of them, that a skill takes or gives"),
  q: term("Words"),
  watch,
});

/** The registry. Agents are added, changed and removed as any principal is. */
export function agentRoutes(api: Api, context: Services): void {
  const { store, config, keys, closing } = context;
  const tags = ["agents"];
  const one = { tags, params: idParams, response: { 200: detailView } };

  const find = (id: string): Promise<Agent> => requirePrincipal(store, "agent", id);
  const describe = async (id: string): Promise<AgentListing> =>
    (await describeAgents(context, [await find(id)]))[0] as AgentListing;
  const detail = async (caller: Caller, agent: AgentListing): Promise<z.input<typeof detailView>> => ({
    ...agent,
    previousCard: agent.cardChangedAt ? await previousCard(context, agent.id) : null,
    requires: agent.card && !agent.peer ? requiredCredentials(agent.card) : [],
    credentials: actsAsAdmin(caller) ? credentialKindsOf(keys, agent) : undefined,
  });

  api.get(
    "/agents",
    {
      schema: {
        tags,
        summary: "List agents by id, or search the enabled ones, the best first",
        querystring,
        response: { 200: pageOf(agentView) },
      },
    },
    async ({ query: { limit, cursor, watch, ...search } }) => {
      const read = async (limit: number): Promise<AgentListing[]> =>
        describeAgents(context, await listPrincipals(store, "agent", { after: cursor ?? "", limit }));
      const found = await (Object.keys(search).length > 0
        ? page(
            limit,
            () => searchAgents(context, search, cursor),
            (agent) => agent.cursor,
          )
        : page(limit, read, ({ id }) => id));
      if (watch === "true") watchAgents(context, found.items);
      return found;
    },
  );

  api.get(
    "/agents/:id",
    { schema: { ...one, summary: "Get one agent", querystring: z.object({ watch }) } },
    async ({ caller, params, query }) => {
      const agent = await describe(params.id);
      if (query.watch === "true") watchAgents(context, [agent]);
      return detail(caller, agent);
    },
  );

  api.post(
    "/agents/:id/preview",
    {
      schema: {
        tags,
        summary:
          "List the delegations that a change to an agent would end, and change nothing. Removing it ends what disabling it does.",
        params: idParams,
        body: z.strictObject({
          disabled: z.boolean().optional(),
          scope: scopes.optional(),
          ownScope: scopes.optional(),
          delegatesTo: listOf(z.union([z.literal("*"), anyId]), 1024).optional(),
        }),
        response: { 200: endingWork },
      },
    },
    async ({ caller, params, body }) => {
      enforce(caller, "hub.administer");
      const after = { ...(await find(params.id)), ...body };
      const allowance = after.disabled ? undefined : allowanceOf(after);
      return foreseeEndings(store, await coveredBy(store, { of: "principal", id: params.id, allowance }));
    },
  );

  api.get(
    "/agents/:id/card",
    { schema: { tags, summary: "Get the adopted card, byte for byte as it was received", params: idParams } },
    async ({ params }, reply) => {
      const { card } = await describe(params.id);
      const received = card && (await cardRow(store, params.id))?.received;
      if (!received) throw notFound("card");
      return reply
        .type("application/json")
        .header("x-content-type-options", "nosniff")
        .send(Buffer.from(received, "base64"));
    },
  );

  const allowUnsigned = z.boolean().optional().describe("Adopt the card even if it has lost its signature");
  api.post(
    "/agents/:id/refresh",
    { schema: { ...one, summary: "Fetch the card now", body: z.strictObject({ allowUnsigned }).nullish() } },
    async ({ caller, params, body }) => {
      enforce(caller, "hub.administer");
      const refresh = { ...body, force: true, actor: caller.principal.id };
      await callAtNode(context, await find(params.id), { refresh });
      return detail(caller, await describe(params.id));
    },
  );

  const auth = agentAuth
    .refine(({ tls }) => tls === undefined, "cannot have tls in a preview; register the agent to try it")
    .optional()
    .describe("Credentials as in an agent's `auth`, without `tls`. They are presented only if the card needs them.");
  const body = z.strictObject({ url: httpUrl, cardKeys: pinnedKeys.optional(), auth });
  api.post(
    "/cards/preview",
    {
      schema: {
        tags,
        summary: "Read the card at a URL, with its problems, and store nothing",
        body,
        response: { 200: previewView },
      },
    },
    async ({ caller, body: { url, cardKeys, auth = {} } }) => {
      enforce(caller, "hub.administer");
      const trust = trustFor(config.cards, { cardKeys }, {});
      const credentials = cardCredentials({ id: "a preview" }, { auth, oauth: auth.oauth && oauthClient(auth.oauth) });
      const checked = await checkCardAt(url, { ...trust, credentials, signal: closing });
      const { card = null, cardUrl = null, unauthorized = false } = checked;
      const missing = (card && missingCredentials(card, { auth })) ?? null;
      return {
        ...reportOf(checked),
        card,
        cardUrl,
        requires: card ? requiredCredentials(card) : [],
        missing,
        unauthorized,
      };
    },
  );
}
