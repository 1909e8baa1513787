import { z } from "zod";
import type { Caller } from "../../domain/access/caller.ts";
import { balanceOf } from "../../domain/budgets/balance.ts";
import {
  type Delegation,
  isWorkCovered,
  listDelegations,
  rootIntentFor,
  rootOf,
  visibleDelegation,
} from "../../domain/delegation/delegations.ts";
import { dependentsOf, endOnRequest, mayEnd, STATUS_AFTER } from "../../domain/delegation/end.ts";
import type { Uses } from "../../domain/services.ts";
import { anyId, text } from "../../platform/config/fields.ts";
import type { Sql } from "../../platform/store/index.ts";
import { balanceView, viewOfBalance } from "./amounts.ts";
import { bySeq, page, pageOf } from "./paging.ts";
import { type Api, idParams } from "./route.ts";

const status = z.enum(["pending", "active", "closed", "revoked", "expired", "denied"]);

const delegationView = z
  .object({
    id: z.string(),
    parent: z.string().nullable(),
    root: z.string(),
    room: z.string(),
    from: z.string(),
    to: z.string(),
    chain: z.array(z.string()),
    depth: z.number(),
    scope: z.array(z.string()),
    ...balanceView.shape,
    intent: z.string().describe("This handoff's own wording"),
    door: z.string(),
    skill: z.string().nullable(),
    task: z.string().nullable(),
    outcome: z.string().nullable().describe("How its task ended, if that ended it"),
    status,
    createdAt: z.string(),
    expiresAt: z.string(),
    endedAt: z.string().nullable(),
  })
  .meta({ id: "Delegation" });

export const detailView = delegationView.extend({
  rootIntent: z
    .string()
    .describe("The original request, whose digest is in each token. Empty for someone who may not read it."),
  mayRevoke: z.boolean().describe("Whether it has yet to end, and the caller may revoke it"),
  mayClose: z.boolean().describe("Whether it has yet to end, and the caller may close it"),
});

async function view(store: Sql, delegation: Delegation): Promise<z.output<typeof delegationView>> {
  const { createdAt, expiresAt, endedAt } = delegation;
  return {
    ...delegation,
    ...viewOfBalance(await balanceOf(store, delegation)),
    door: delegation.endpoint,
    parent: delegation.ancestors.at(-1) ?? null,
    root: rootOf(delegation),
    createdAt: new Date(createdAt).toISOString(),
    expiresAt: new Date(expiresAt).toISOString(),
    endedAt: endedAt === null ? null : new Date(endedAt).toISOString(),
  };
}

const WHO_MAY = { revoke: "an admin, or someone above the delegate in the chain", close: "one of its two parties" };

export const detail = async (
  store: Sql,
  caller: Caller,
  delegation: Delegation,
): Promise<z.output<typeof detailView>> => ({
  ...(await view(store, delegation)),
  rootIntent: await rootIntentFor(store, caller, delegation),
  mayRevoke: mayEnd("revoke", caller, delegation),
  mayClose: mayEnd("close", caller, delegation),
});

export function delegationRoutes(api: Api, { store }: Uses<"store">): void {
  const tags = ["delegations"];
  const views = (items: Delegation[]) => Promise.all(items.map((item) => view(store, item)));

  const querystring = bySeq.extend({
    room: text(128).optional(),
    tree: text(128).optional().describe("Any delegation of the tree"),
    status: status.optional(),
    agent: anyId.optional().describe("Only those that were handed to this agent"),
    from: anyId.optional().describe("Only those that this user or agent handed over"),
    credential: text(128).optional().describe("Only the roots that were opened with this grant or issued API key"),
  });
  api.get(
    "/delegations",
    {
      schema: {
        tags,
        summary: "List delegations, newest first",
        querystring,
        response: { 200: pageOf(delegationView) },
      },
    },
    async ({ caller, query }) => {
      const tree = query.tree === undefined ? undefined : await visibleDelegation(store, caller, query.tree);
      const read = (limit: number): Promise<Delegation[]> =>
        listDelegations(store, caller, { ...query, tree, before: query.cursor, limit });
      const { items, next } = await page(query.limit, read, (item) => item.seq);
      return { items: await views(items), next };
    },
  );

  api.get(
    "/delegations/:id",
    { schema: { tags, summary: "Get a delegation", params: idParams, response: { 200: detailView } } },
    async ({ caller, params }) => detail(store, caller, await visibleDelegation(store, caller, params.id)),
  );

  const dependents = {
    tags,
    summary: "List what would end with a delegation: itself, those below it and their step-up grants, oldest first",
    params: idParams,
    response: { 200: pageOf(delegationView) },
  };
  api.get("/delegations/:id/dependents", { schema: dependents }, async ({ caller, params }) => {
    const all = await dependentsOf(store, await visibleDelegation(store, caller, params.id));
    // A step-up grant may be wider than the work that it serves.
    const covered = await Promise.all(all.map(({ id }) => isWorkCovered(store, caller, "delegation", id)));
    return { items: await views(all.filter((_, index) => covered[index])), next: null };
  });

  for (const verb of ["revoke", "close"] as const) {
    const schema = {
      tags,
      summary: `Mark a delegation ${STATUS_AFTER[verb]}, with everything below it. For ${WHO_MAY[verb]}.`,
      params: idParams,
      body: z.strictObject({ reason: text(1024).optional() }).nullish(),
      response: {
        200: delegationView.extend({ ended: z.array(z.string()).describe("The delegations that this call ended") }),
      },
    };
    api.post(`/delegations/:id/${verb}`, { schema }, async ({ caller, params, body }) => {
      const { delegation, ended } = await endOnRequest(store, caller, verb, params.id, body?.reason);
      return { ...(await view(store, delegation)), ended: ended.map(({ id }) => id) };
    });
  }
}
