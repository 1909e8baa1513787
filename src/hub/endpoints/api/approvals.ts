import { z } from "zod";
import { amountsIn, type Budget } from "../../../authority/budget.ts";
import { type Caller, isNarrowed } from "../../domain/access/caller.ts";
import {
  APPROVALS,
  type Approval,
  approvalFrom,
  findApproval,
  gateAfter,
  stepUpBehind,
} from "../../domain/approvals/approvals.ts";
import { askForAction, askForBudget, askForScope, withdrawAction } from "../../domain/approvals/step-up.ts";
import { approvalsAt, recount, type Vote } from "../../domain/approvals/tally.ts";
import { mayDecide, vote } from "../../domain/approvals/votes.ts";
import {
  type Delegation,
  findDelegation,
  readUnder,
  rootIntent,
  rootIntentFor,
} from "../../domain/delegation/delegations.ts";
import { groupMember, namesOf } from "../../domain/rooms/rooms.ts";
import { listWaiting } from "../../domain/rooms/waiting.ts";
import type { Services } from "../../domain/services.ts";
import { budget } from "../../platform/config/budgets.ts";
import { flag, id, scopes, text } from "../../platform/config/fields.ts";
import { contentOf, readEntry } from "../../platform/journal/read.ts";
import { Problem } from "../../platform/problem.ts";
import type { Tables } from "../../platform/store/index.ts";
import { amountsView, viewOfAmounts } from "./amounts.ts";
import { bySeq, page, pageOf } from "./paging.ts";
import { type Api, awaited, idParams, waitQuery } from "./route.ts";
import { stepKey } from "./steps.ts";

/**
 * Each may carry half a mebibyte of content.
 * @limit Requests: A page of approvals has at most {MAX_PAGE} items.
 */
const MAX_PAGE = 100;

const status = z.enum(["pending", "approved", "denied", "expired", "withdrawn"]);
const names = z.array(z.string());

export const gateView = z.object({ policy: z.string(), group: z.string(), quorum: z.number() });

const voteView = z.object({
  by: z.string(),
  decision: z.enum(["approve", "deny"]),
  at: z.string(),
  comment: z.string().nullable(),
});

const approvalView = z
  .object({
    id: z.string(),
    kind: z.enum(["handoff", "message", "access", "action", "scope", "call", "account", "budget"]),
    status,
    reason: z.string().nullable(),
    requester: z.string().describe("Who asks"),
    user: z.string().describe("For whom: the root of the chain"),
    target: z.string(),
    chain: names,
    scope: names,
    budget: amountsView.nullable().describe("Of the kind budget: how much more the delegate asks to spend"),
    handoffBudget: amountsView.optional().describe("The budget that a handoff is to be given"),
    charge: amountsView.optional().describe("The price of a call"),
    room: z.string(),
    delegation: z.string(),
    delegationEnded: z.boolean(),
    granted: z.string().nullable().describe("The delegation that a step-up was granted"),
    rootIntent: z.string(),
    request: z.record(z.string(), z.unknown()).nullable().describe("Exactly what is to be approved; null once erased"),
    gates: z.array(gateView),
    tally: z
      .array(gateView.extend({ approvals: z.number() }))
      .describe("Each gate, with the votes that count at it now or, once it is settled, that counted then"),
    votes: z.array(
      voteView.extend({
        lapsed: z.enum(["disabled", "left_group"]).nullable().describe("Why it does not count; null if it does"),
      }),
    ),
    lateVotes: z.array(voteView).describe("Votes that came when it could no longer be decided. They changed nothing."),
    stepUp: z
      .object({
        approval: z.string(),
        chain: names.describe("The agent that asks is last"),
        reason: z.string().nullable().describe("In the agent's words; null once erased, or if you may not read it"),
      })
      .nullable()
      .describe("Of a handoff: the step-up that the user granted, and that this approval holds at a gate"),
    gate: z
      .object({ approval: z.string(), status, reason: z.string().nullable(), groups: names })
      .nullable()
      .describe("Of a step-up that the user granted: the approval that the grant needs too"),
    uncollected: z
      .boolean()
      .describe("It is approved, but its caller has not asked again since, so the handoff or the call has not run"),
    mayDecide: z.boolean().describe("Whether the caller can decide it now"),
    createdAt: z.string(),
    deadline: z.string(),
  })
  .meta({ id: "Approval" });

const isUncollected = ({ kind, status, request_digest }: Approval): boolean =>
  status === "approved" && request_digest !== null && (kind === "handoff" || kind === "call");

export function approvalRoutes(api: Api, context: Services): void {
  const { store, config } = context;
  const tags = ["approvals"];

  async function stepUpView(
    caller: Caller,
    stepUp: Approval,
    asked: boolean,
  ): Promise<z.output<typeof approvalView>["stepUp"]> {
    const { chain } = (await findDelegation(store, stepUp.delegation_id)) as Delegation;
    const readable =
      asked ||
      (await readUnder(store, caller, "approval", stepUp).catch((error: unknown) => {
        if (!(error instanceof Problem)) throw error;
      }));
    const reason = readable ? ((await contentOf(store, stepUp.seq))?.reason as string) : undefined;
    return { approval: stepUp.id, chain, reason: reason ?? null };
  }

  async function view(caller: Caller, approval: Approval): Promise<z.output<typeof approvalView>> {
    const delegation = (await findDelegation(store, approval.delegation_id)) as Delegation;
    const withComment = async (cast: Vote) => ({
      ...cast,
      lapsed: cast.lapsed ?? null,
      comment: ((await contentOf(store, cast.seq))?.comment as string) ?? null,
    });
    // Those who are asked to approve must know what the work is for.
    const ownAndNarrowed = isNarrowed(caller) && delegation.chain.includes(caller.principal.id);
    const asked =
      !ownAndNarrowed && approval.gates.some(({ group }) => namesOf(caller.principal).includes(groupMember(group)));
    const entry = await readEntry(store, approval.seq);
    const amounts = (given: unknown) => (given ? viewOfAmounts(amountsIn(given as Budget)) : undefined);
    const votes = approval.status === "pending" ? await recount(store, approval) : approval.votes;
    const [stepUp, gate] = [await stepUpBehind(store, approval), await gateAfter(store, approval)];
    return {
      ...approval,
      handoffBudget: amounts(entry?.data.handoffBudget),
      charge: amounts(entry?.data.charge),
      user: delegation.chain[0] as string,
      chain: delegation.chain,
      room: delegation.room,
      delegation: delegation.id,
      delegationEnded: delegation.status !== "active" && delegation.status !== "pending",
      budget: approval.budget && viewOfAmounts(amountsIn(approval.budget)),
      granted: approval.granted_id,
      rootIntent: await (asked ? rootIntent(store, delegation) : rootIntentFor(store, caller, delegation)),
      request: entry?.content ?? null,
      tally: approval.gates.map((one) => ({ ...one, approvals: approvalsAt(one, votes) })),
      votes: await Promise.all(votes.map(withComment)),
      lateVotes: await Promise.all(approval.lateVotes.map(withComment)),
      stepUp: stepUp ? await stepUpView(caller, stepUp, asked) : null,
      gate: gate
        ? {
            approval: gate.id,
            status: gate.status,
            reason: gate.reason,
            groups: [...new Set(gate.gates.map(({ group }) => group))],
          }
        : null,
      uncollected: isUncollected(approval),
      mayDecide: await mayDecide(store, caller, approval, delegation),
      createdAt: new Date(approval.created_at).toISOString(),
      deadline: new Date(approval.deadline).toISOString(),
    };
  }

  async function find(caller: Caller, id: string): Promise<Approval> {
    const approval = await findApproval(store, id);
    await readUnder(store, caller, "approval", approval);
    return approval as Approval;
  }

  const querystring = bySeq.extend({
    status: status.optional(),
    room: text(128).optional(),
    mayDecide: flag.optional().describe("Only those that the caller can, or cannot, decide now"),
  });
  api.get(
    "/approvals",
    { schema: { tags, summary: "List approvals, newest first", querystring, response: { 200: pageOf(approvalView) } } },
    async ({ caller, query }) => {
      const maySettle = async (row: Tables["approvals"]): Promise<boolean> =>
        mayDecide(store, caller, approvalFrom(row), (await findDelegation(store, row.delegation_id)) as Delegation);
      const filter = { status: query.status, room: query.room, mine: query.mayDecide, maySettle, before: query.cursor };
      const read = (limit: number) => listWaiting(store, caller, "approvals", { ...filter, limit });
      const { items, next } = await page(Math.min(query.limit, MAX_PAGE), read, (row) => row.seq);
      return { items: await Promise.all(items.map((row) => view(caller, approvalFrom(row)))), next };
    },
  );

  const one = {
    tags,
    summary: "Get an approval",
    params: idParams,
    querystring: waitQuery,
    response: { 200: approvalView },
  };
  api.get("/approvals/:id", { schema: one }, async ({ caller, params, query }, reply) =>
    view(
      caller,
      await awaited(
        context,
        reply,
        APPROVALS,
        query.wait,
        () => find(caller, params.id),
        (found) => found.status !== "pending",
      ),
    ),
  );

  const decision = z.strictObject({ decision: z.enum(["approve", "deny"]), comment: text(4096).optional() });
  const deciding = {
    tags,
    summary:
      "Decide an approval, as a person in one of its groups and not in its chain or, if it has none, as its root user",
    params: idParams,
    body: decision,
    response: { 200: approvalView },
  };
  api.post("/approvals/:id/decision", { schema: deciding }, async ({ caller, params, body }) => {
    await find(caller, params.id);
    const refusal = await store.write((batch) => vote(batch, config, params.id, caller, body.decision, body.comment));
    if (refusal) throw refusal;
    return view(caller, (await findApproval(store, params.id)) as Approval);
  });

  const withdrawing = {
    tags,
    summary: "As the delegate, take back a request for approval of an action",
    params: idParams,
    response: { 200: approvalView },
  };
  api.post("/approvals/:id/withdraw", { schema: withdrawing }, async ({ caller, params }) => {
    await withdrawAction(store, caller, await find(caller, params.id));
    return view(caller, (await findApproval(store, params.id)) as Approval);
  });

  const key = stepKey.optional().describe("A repeat with the same key gets the same approval");
  const wanted = z
    .strictObject({
      scope: scopes.refine((list) => list.length > 0, "must name a scope").optional(),
      budget: budget
        .refine(
          (more) => Object.keys(more).length > 0 && !Object.values(more).includes("0"),
          'must ask for more than 0 of each unit, as in {"usd": 50}',
        )
        .optional()
        .describe("In place of a scope: how much the task is to be able to spend from now on"),
      reason: text(4096).min(1),
      key,
    })
    .refine(({ scope, budget }) => !scope !== !budget, "give either scope or budget; ask twice for both");
  const stepping = {
    tags,
    summary: "As the delegate, ask the root user for a scope that the task lacks, or for more budget",
    params: idParams,
    body: wanted,
    response: { 201: approvalView },
  };
  api.post("/delegations/:id/step-up", { schema: stepping }, async ({ caller, params, body }, reply) => {
    const { scope = [], budget, reason, key } = body;
    const approval = await (budget
      ? askForBudget(context, caller, params.id, { budget, reason, key })
      : askForScope(context, caller, params.id, { scope, reason, key }));
    return reply.code(201).send(await view(caller, approval));
  });

  const action = z
    .strictObject({
      action: id.describe("The agent's name for what it is about to do"),
      group: id.optional().describe("Whose members decide. Without it, the user at the root of the chain does."),
      quorum: z.int().min(1).max(20).default(1),
      content: z.unknown().optional(),
      key,
    })
    .refine(({ group, quorum }) => group !== undefined || quorum === 1, "a quorum above 1 needs a group");
  const asking = {
    tags,
    summary: "As the delegate, ask for approval of an action in mid-task",
    params: idParams,
    body: action,
    response: { 201: approvalView },
  };
  api.post("/delegations/:id/approvals", { schema: asking }, async ({ caller, params, body }, reply) => {
    const approval = await askForAction(context, caller, params.id, body);
    return reply.code(201).send(await view(caller, approval));
  });
}
