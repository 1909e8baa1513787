import { v7 as uuid } from "uuid";
import { contentDigest, digest } from "../../../authority/claims.ts";
import type { Config } from "../../platform/config/schema.ts";
import { append } from "../../platform/journal/append.ts";
import { redact } from "../../platform/journal/redact.ts";
import { traceToKeep } from "../../platform/monitoring/span.ts";
import { type Batch, type Finder, query } from "../../platform/store/index.ts";
import { type CountedIn, drawsOnAfterStepUp, type Spender } from "../budgets/holders.ts";
import { adoptedCard } from "../directory/card-records.ts";
import { enforcesSkill } from "../policy/evaluate.ts";
import { listDelegate, memberSince, openRoom } from "../rooms/rooms.ts";
import { type Delegation, insertDelegation, noteDependent, rootOf } from "./delegations.ts";
import type { DelegateRequest, Subject } from "./request.ts";
import { latestInTree, liveChildIds } from "./rows.ts";
import { type Bounds, type Denial, deny } from "./rules.ts";

interface Opening {
  subject: Subject;
  request: DelegateRequest;
  bounds: Bounds;
  place: Spender;
  nth: number;
  /** It waits for approval. */
  gated: boolean;
  countedIn: CountedIn;
  /** For its entry. */
  facts: Record<string, unknown>;
}

/** Where a handoff will stand among delegations and budgets. */
export function placeFor(
  parent: Delegation | undefined,
  chain: string[],
  { serves, budget, grant, runOf }: DelegateRequest,
): Spender {
  const own = budget || grant ? { grant, delegations: runOf && [runOf.id] } : null;
  return {
    id: uuid(),
    ancestors: parent ? [...parent.ancestors, parent.id] : [],
    chain,
    intentId: parent?.intentId ?? (serves ? (serves.intentId ?? rootOf(serves)) : null),
    drawsOn: parent?.drawsOn ?? (serves ? drawsOnAfterStepUp(serves) : own),
  };
}

/** Stores a handoff that the decision has let through, in its parent's room, the one that it names, or a new one. */
export async function openDelegation(
  batch: Batch,
  { subject, request, bounds, place, nth, gated, countedIn, facts }: Opening,
): Promise<Delegation> {
  const { principal: from, parent } = subject;
  const { chain, depth, maxDepth, scope, expiresAt } = bounds;
  const { to, endpoint, serves, skill = null } = request;
  const credential = request.by.credential?.id ?? null;
  // The whole room reads it, and agents are to get the same words as approvers.
  const intent = redact(request.intent ?? "");
  const { id, ancestors, intentId, drawsOn } = place;
  const room = parent?.room ?? request.room ?? openRoom(batch, from.id, intent);
  const horizon =
    parent?.horizon ?? (request.room === undefined ? 0 : ((await memberSince(batch, room, from)) as number));
  const status = gated ? "pending" : "active";
  const seq = await append(batch, {
    type: "delegation.opened",
    actor: from.id,
    target: to,
    room,
    delegation: id,
    chain,
    data: {
      parent: parent?.id ?? null,
      status,
      scope,
      budget: request.budget,
      skill,
      expiresAt: new Date(expiresAt).toISOString(),
      door: endpoint,
      credential: credential ?? undefined,
      session: request.by.session,
      runOf: request.runOf?.id,
      stepUpOf: serves?.id,
      ...facts,
    },
    content: intent === "" ? null : { intent },
  });
  const delegation: Delegation = {
    id,
    seq,
    nth,
    ancestors,
    room,
    from: from.id,
    to,
    chain,
    depth,
    maxDepth,
    scope,
    skill,
    soleSkill: skill !== null && enforcesSkill((await adoptedCard(batch, to))?.card) ? skill : null,
    intent,
    intentDigest: (parent ?? serves)?.intentDigest ?? digest(intent),
    intentId,
    credential,
    drawsOn,
    contentDigest:
      gated && endpoint === "token" && request.content !== undefined ? contentDigest(request.content) : null,
    // Being handed a task does not open the room's past, unless the delegator shares it.
    readsFrom: request.share
      ? Math.max(horizon, Math.min((await memberSince(batch, room, from)) ?? seq, parent?.readsFrom ?? seq))
      : seq,
    horizon,
    endpoint,
    task: request.task ?? null,
    outcome: null,
    status,
    createdAt: batch.now,
    expiresAt,
    endedAt: null,
    trace: traceToKeep(id, request.task, parent),
  };
  insertDelegation(batch, delegation, gated ? countedIn : null);
  if (parent) await noteDependent(batch, parent.id);
  if (!gated) listDelegate(batch, room, to, delegation.readsFrom);
  return delegation;
}

/** The delegate enters the room only now, so one whose handoff is denied never sees it. */
export async function activate(batch: Batch, { seq, room, to, readsFrom }: Delegation): Promise<void> {
  await batch.all(query.updateTable("delegations").set({ status: "active" }).where("seq", "=", seq));
  listDelegate(batch, room, to, readsFrom);
}

/** Gives the number that a new delegation gets in its tree, unless the tree or its parent already has too many. */
export async function placeInTree(
  rows: Finder,
  { limits }: Config,
  parent: Delegation | undefined,
): Promise<number | Denial> {
  if (!parent) return 1;
  const size = (await latestInTree(rows, parent.room, rootOf(parent)))[0]?.nth ?? 1;
  if (size >= limits.tree)
    return deny("tree_too_large", `this tree already has ${limits.tree} delegations, which is limits.tree`);
  // Only a tree that is large enough to break the limit is counted.
  if (size > limits.fanOut && (await liveChildIds(rows, parent.id)).length >= limits.fanOut) {
    return deny(
      "fan_out",
      `${parent.to} already has ${limits.fanOut} handoffs open under this delegation, which is limits.fanOut`,
    );
  }
  return size + 1;
}
