import { z } from "zod";
import { amountNumber } from "../../../authority/budget.ts";
import { splitScopes } from "../../../authority/scope.ts";
import { enforce } from "../../domain/access/authorize.ts";
import { budgetsOfGrant } from "../../domain/budgets/grants.ts";
import { findGrant } from "../../domain/credentials/find-grant.ts";
import { type Grant, grantsOf, revokeGrant } from "../../domain/credentials/grants.ts";
import { type Work, workOf } from "../../domain/credentials/live-work.ts";
import { findDelegation } from "../../domain/delegation/delegations.ts";
import { countWorkUnder } from "../../domain/delegation/work.ts";
import type { Uses } from "../../domain/services.ts";
import { text } from "../../platform/config/fields.ts";
import { notFound } from "../../platform/problem.ts";
import type { Sql } from "../../platform/store/index.ts";
import { amountView } from "./amounts.ts";
import { bySeq, page, pageOf } from "./paging.ts";
import { type Api, idParams } from "./route.ts";

const grantView = z
  .object({
    id: z.string(),
    user: z.string(),
    kind: z.enum(["login", "delegation"]),
    client: z.string().describe("The agent's id or, for a login, the unverified name that the program gave"),
    scope: z.array(z.string()),
    audience: z.string(),
    delegation: z.string().nullable(),
    budgets: z.array(
      z.object({
        unit: z.string(),
        limit: amountView,
        per: z.string().describe("`request` for each run, a period, or `grant` for the whole of its life"),
        spent: amountView.optional().describe("In this period, or in all. Each run shows its own."),
        resetsAt: z.string().optional().describe("When this period ends"),
      }),
    ),
    createdAt: z.string(),
    expiresAt: z.string(),
  })
  .meta({ id: "Grant" });

async function view(store: Sql, grant: Grant): Promise<z.output<typeof grantView>> {
  const delegation = grant.delegation_id === null ? undefined : await findDelegation(store, grant.delegation_id);
  const budgets = delegation ? await budgetsOfGrant(store, delegation) : [];
  return {
    id: grant.id,
    user: grant.user_id,
    kind: grant.delegation_id === null ? "login" : "delegation",
    client: grant.client_name,
    scope: splitScopes(grant.scope),
    audience: grant.audience,
    delegation: grant.delegation_id,
    budgets: budgets.map(({ unit, limit, per, spent, endsAt }) => ({
      unit,
      limit: amountNumber(limit),
      per,
      spent: spent === null ? undefined : amountNumber(spent),
      resetsAt: endsAt === null ? undefined : new Date(endsAt).toISOString(),
    })),
    createdAt: new Date(grant.created_at).toISOString(),
    expiresAt: new Date(grant.ends_at).toISOString(),
  };
}

const workView = z
  .object({
    id: z.string().describe("Its topmost delegation"),
    room: z.string(),
    chain: z.array(z.string()),
    scope: z.array(z.string()),
    intent: z.string(),
    state: z
      .enum(["running", "waiting", "not_started"])
      .describe(
        "`waiting` if it, or any handoff or call below it, needs approval. `not_started` if it is approved, and the program that asked has not come back for its token.",
      ),
    isGrant: z.boolean().describe("The delegation is a grant's own, so revoking it ends the grant"),
    startedBy: z.object({
      type: z
        .enum(["agent", "app", "key", "session", "step-up", "login"])
        .describe("`login` is any other sign-in, such as the account's own `apiKey` or an identity provider's token"),
      id: z.string().nullable().describe("Of the grant, the issued API key or the browser's session"),
      name: z.string().nullable().describe("The agent's id, the app's unverified name, or the API key's name"),
      isThisSession: z.boolean(),
    }),
    createdAt: z.string(),
    expiresAt: z.string(),
  })
  .meta({ id: "Work" });

function viewOfWork({ delegation, state, isGrant, startedBy }: Work, session?: string): z.output<typeof workView> {
  const { id, room, chain, scope, intent, createdAt, expiresAt } = delegation;
  return {
    ...{ id, room, chain, scope, intent, state, isGrant },
    startedBy: { ...startedBy, isThisSession: startedBy.id === session },
    createdAt: new Date(createdAt).toISOString(),
    expiresAt: new Date(expiresAt).toISOString(),
  };
}

const revokedView = grantView.extend({
  endedWork: z.number().describe("How many pieces of work, as `GET /grants/work` lists them, this call ended"),
});

export function grantRoutes(api: Api, { store }: Uses<"store">): void {
  const tags = ["grants"];
  const querystring = bySeq.extend({ user: text(128).optional().describe("For an admin: whose grants") });
  const summary = "List what you have granted to agents and programs, newest first";
  api.get(
    "/grants",
    { schema: { tags, summary, querystring, response: { 200: pageOf(grantView) } } },
    async ({ caller, query: { user = caller.principal.id, cursor, limit } }) => {
      enforce(caller, "user.read", { id: user });
      enforce(caller, "credentials.manage", { holder: user, noun: "user" });
      const read = (limit: number): Promise<Grant[]> => grantsOf(store, user, { before: cursor, limit });
      const { items, next } = await page(limit, read, (item) => item.seq);
      return { items: await Promise.all(items.map((item) => view(store, item))), next };
    },
  );

  const listingWork = {
    tags,
    summary: "List your work that is running or waits for approval, and what started it, newest first",
    querystring,
    response: { 200: pageOf(workView) },
  };
  api.get(
    "/grants/work",
    { schema: listingWork },
    async ({ caller, query: { user = caller.principal.id, cursor, limit } }) => {
      enforce(caller, "user.read", { id: user });
      enforce(caller, "credentials.manage", { holder: user, noun: "user" });
      const read = (limit: number): Promise<Work[]> => workOf(store, caller, user, { before: cursor, limit });
      const { items, next } = await page(limit, read, ({ delegation }) => delegation.seq);
      const live = items.filter(({ delegation: { status } }) => status === "active" || status === "pending");
      return { items: live.map((work) => viewOfWork(work, caller.authority.session)), next };
    },
  );

  api.post(
    "/grants/:id/revoke",
    {
      schema: {
        tags,
        summary: "Revoke a grant, with its tokens and the work that was started with them. For its user, or an admin.",
        params: idParams,
        response: { 200: revokedView },
      },
    },
    async ({ caller, params }) => {
      const { principal } = caller;
      const grant = await findGrant(store, params.id);
      if (!grant) throw notFound("grant");
      enforce(caller, "credentials.manage", { holder: grant.user_id, noun: "grant" });
      const endedWork = await store.write(async (batch) => {
        const count = await countWorkUnder(batch, grant.user_id, grant.id, grant.delegation_id);
        await revokeGrant(batch, grant, `${principal.id} revoked the grant`, principal.id);
        return count;
      });
      return { ...(await view(store, grant)), endedWork };
    },
  );
}
