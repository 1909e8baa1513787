import { append } from "../../platform/journal/append.ts";
import { type Batch, type Finder, query, type Sql, type Store, type Tables } from "../../platform/store/index.ts";
import { authorize, enforce } from "../access/authorize.ts";
import type { Caller } from "../access/caller.ts";
import { grantedUnder, pendingUnder, withdrawApprovals } from "../approvals/approvals.ts";
import { refundHandoff } from "../budgets/handoffs.ts";
import { grantBehind } from "../budgets/holders.ts";
import { allowanceOf } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { type FederatedDelegation, updateFederated } from "../federation/federated.ts";
import { openQuestions, withdrawQuestion } from "../rooms/questions.ts";
import { type Delegation, delegationFrom, findDelegation, rootOf, under, visibleDelegation } from "./delegations.ts";
import {
  candidatesOf,
  type Ending,
  endingBelow,
  endingBy,
  endingDue,
  endingOfGrant,
  type Revocation,
  removeRevocation,
  revocationsInForce,
  storeRevocation,
} from "./revocations.ts";
import { byId, delegations, liveChildren } from "./rows.ts";
import { openRuns } from "./runs.ts";

/** Announced when any delegation ends. */
export const ENDINGS = "endings";

/**
 * @limit Delegations and policies: One write records about {SLICE} endings. When more delegations end together, all
 * stop counting at once, at the hub and at guards, and the journal gets the rest in further writes.
 */
const SLICE = 100;

const unended = () => query.selectFrom("delegations").selectAll().where("ended_seq", "is", null);

type Row = Tables["delegations"];

/**
 * A delegation and those below it, where they have yet to end, oldest first; past `limit`, the nearest. It loads all
 * that ending them looks up.
 */
export async function unendedFrom(rows: Finder, id: string, limit: number = SLICE): Promise<Row[]> {
  const found: Row[] = [];
  for (let level = (await byId(rows, id)).filter(({ ended_seq }) => ended_seq === null); level.length > 0; ) {
    level = level.slice(0, limit - found.length);
    for (const row of level) found.push(row);
    const below = level.flatMap(({ id, leaf }) =>
      leaf
        ? []
        : Promise.all([
            liveChildren(rows, id),
            pendingUnder(rows, id),
            grantedUnder(rows, id),
            openQuestions(rows, id),
          ]),
    );
    level = below.length === 0 ? [] : (await Promise.all(below)).flatMap(([children]) => children);
  }
  return found.sort((a, b) => a.seq - b.seq);
}

async function unendedGrants(rows: Finder, id: string): Promise<Row[]> {
  const granted = (await grantedUnder(rows, id)).map(({ granted_id }) => byId(rows, granted_id as string));
  return (await Promise.all(granted)).flat().filter(({ ended_seq }) => ended_seq === null);
}

/** What `endDelegation` would end now, oldest first. */
export async function dependentsOf(store: Sql, top: Delegation): Promise<Delegation[]> {
  const now = Date.now();
  const found = new Map<string, Delegation>();
  const tops = [top];
  for (const run of await openRuns(store, top)) tops.push(delegationFrom(run, now));
  for (const next of tops) {
    for (const row of await unendedFrom(store, next.id, Infinity)) {
      if (found.has(row.id)) continue;
      found.set(row.id, delegationFrom(row, now));
      if (!row.leaf) tops.push(...(await unendedGrants(store, row.id)).map((grant) => delegationFrom(grant, now)));
    }
  }
  return [...found.values()].sort((a, b) => a.seq - b.seq);
}

/**
 * Ends a delegation and everything below it, and returns those whose endings were recorded, which in a large tree are
 * not all. What has already ended stays as it is, and what a revocation covers ends as that says.
 */
export async function endDelegation(batch: Batch, top: Delegation, asked: Ending): Promise<Delegation[]> {
  const rows = await unendedFrom(batch, top.id);
  if (rows.length === 0) return [];
  const ending = (await endingDue(batch, await revocationsInForce(batch), rows[0] as Row)) ?? asked;
  const ended: Delegation[] = [];
  for (const row of rows) {
    const delegation = delegationFrom(row, batch.now);
    const status = delegation.status === "expired" ? "expired" : ending.status;
    const { actor, cause, ancestor, comment, outcome } = row.id === top.id ? ending : endingBelow(ending, top.id);
    const neverApproved = row.status === "pending" || undefined;
    if (neverApproved && row.counted_in) await refundHandoff(batch, JSON.parse(row.counted_in));
    const entry = await append(batch, {
      type: "delegation.ended",
      actor,
      target: delegation.to,
      ...under(delegation),
      data: { status, cause, ancestor, neverApproved },
      content: comment ? { comment } : null,
    });
    delegations.update(batch, { ...row, status, ended_at: batch.now, ended_seq: entry, outcome: outcome || null });
    const over = { ...delegation, status, endedAt: batch.now };
    if (!row.leaf) {
      await withdrawApprovals(batch, over);
      for (const grant of await unendedGrants(batch, row.id))
        ended.push(...(await endDelegation(batch, delegationFrom(grant, batch.now), endingOfGrant({ status, actor }))));
      await withdrawQuestion(batch, row.id);
    }
    const consent = grantBehind(delegation);
    if (consent) {
      // A denial's cause may quote the request, and sinks pass on the cause of a revocation.
      const why = ending.status === "denied" ? "it was denied" : cause;
      await revoke(batch, { of: "credential", id: consent.id, actor, cause: `its grant ended: ${why}` });
    }
    ended.push(over);
  }
  if (rows.length === SLICE) {
    const { status, actor } = ending;
    await storeRevocation(batch, { of: "descendants", id: top.id, room: top.room, root: rootOf(top), status, actor });
  }
  batch.notify(ENDINGS);
  return ended;
}

/** Ends delegations in turn until one write has recorded enough, and gives how many of them it has dealt with. */
async function endSlice(batch: Batch, rows: Row[], endingOf: (row: Row) => Ending | undefined): Promise<number> {
  let recorded = 0;
  for (const [index, row] of rows.entries()) {
    if (recorded >= SLICE) return index;
    const ending = endingOf(row);
    if (ending) recorded += (await endDelegation(batch, delegationFrom(row, batch.now), ending)).length;
  }
  return rows.length;
}

const findAll = async (rows: Finder, ids: { id: string }[]): Promise<Row[]> =>
  (await Promise.all(ids.map(({ id }) => byId(rows, id)))).flat();

/** Ends all that a revocation covers. If one write cannot record that, the revocation is stored, and stands for the rest. */
export async function revoke(batch: Batch, revocation: Revocation): Promise<void> {
  const ids = await batch.all(candidatesOf(revocation).select("id").limit(SLICE));
  const rows = (await findAll(batch, ids)).sort((a, b) => a.seq - b.seq);
  if (rows.length === SLICE || (await endSlice(batch, rows, (row) => endingBy(revocation, row))) < rows.length) {
    await storeRevocation(batch, revocation);
    batch.notify(ENDINGS);
  }
}

/** Records the endings that stored revocations stand for. Any node may, at any time, and others write in between. */
export async function finishRevocations(store: Store, closing: AbortSignal): Promise<void> {
  for (const revocation of await revocationsInForce(store)) {
    // Narrowed and sorted here: the database would walk every delegation that there ever was, by its `seq`.
    const candidates = await store.all(candidatesOf(revocation).select(["id", "seq"]));
    const ids = candidates.filter(({ seq }) => seq <= revocation.lastSeq).sort((a, b) => a.seq - b.seq);
    for (let done = 0; done < ids.length; ) {
      if (closing.aborted) return;
      const next = ids.slice(done, done + SLICE);
      done += await store.write(async (batch) => {
        const rows = await findAll(batch, next);
        const dealtWith = await endSlice(batch, rows, (row) => endingBy(revocation, row));
        return dealtWith === rows.length ? next.length : dealtWith;
      });
    }
    await store.write((batch) => removeRevocation(batch, revocation));
  }
}

/** Ends this hub's side of a federated delegation. One that has yet to open a delegation now never will. */
export async function endFederated(
  batch: Batch,
  federated: FederatedDelegation,
  status: Ending["status"],
  cause: string = `it has ended at the hub ${federated.peer}`,
): Promise<void> {
  if (!federated.ended) await updateFederated(batch, federated, { ended: 1 });
  const delegation = federated.delegation_id && (await findDelegation(batch, federated.delegation_id));
  if (delegation) await endDelegation(batch, delegation, { status, cause });
}

/** Records the expiry of every delegation whose time has passed. */
export async function sweepExpired(store: Store): Promise<void> {
  for (;;) {
    const rows = await store.all(unended().where("expires_at", "<=", Date.now()).orderBy("expires_at").limit(SLICE));
    if (rows.length === 0) return;
    await store.write(async (batch) =>
      endSlice(batch, await findAll(batch, rows), () => ({ status: "expired", cause: "its time ran out" })),
    );
  }
}

/** After a principal has changed: revokes each live delegation of theirs that would no longer be granted. */
export async function revokeOutOfBounds(batch: Batch, id: string, actor?: string): Promise<void> {
  const principal = await activePrincipal(batch, id);
  await revoke(batch, { of: "principal", id, actor, allowance: principal && allowanceOf(principal) });
  // A resource is in no delegation, and the calls to it are to stop too.
  if (!principal) batch.notify(ENDINGS);
}

/** The delegations that have yet to end: in a room, or else all. Oldest first. */
export async function unendedDelegations(
  store: Sql,
  { room, limit }: { room?: string; limit?: number },
): Promise<Delegation[]> {
  let select = unended();
  if (room !== undefined) select = select.where("room_id", "=", room);
  const rows = await store.all(limit === undefined ? select : select.limit(limit));
  return rows.sort((a, b) => a.seq - b.seq).map((row) => delegationFrom(row, Date.now()));
}

/** When the last live delegation that came through the gateway expires. */
export async function lastGatewayExpiry(store: Sql): Promise<number | undefined> {
  return (await store.one(unended().where("door", "=", "gateway").orderBy("expires_at", "desc").limit(1)))?.expires_at;
}

/** The two ways in which a caller can end a delegation. `authorize` says who may use each. */
export const STATUS_AFTER = { revoke: "revoked", close: "closed" } as const;

export function mayEnd(verb: keyof typeof STATUS_AFTER, caller: Caller, delegation: Delegation): boolean {
  const live = delegation.status === "active" || delegation.status === "pending";
  return live && !authorize(caller, `delegation.${verb}`, delegation);
}

/** Gives the delegation as it is afterwards, and those that this call ended. */
export async function endOnRequest(
  store: Store,
  caller: Caller,
  verb: keyof typeof STATUS_AFTER,
  id: string,
  comment?: string,
): Promise<{ delegation: Delegation; ended: Delegation[] }> {
  const delegation = await visibleDelegation(store, caller, id);
  enforce(caller, `delegation.${verb}`, delegation);
  const [actor, status] = [caller.principal.id, STATUS_AFTER[verb]];
  const result = await store.write(async (batch) => {
    const ended = await endDelegation(batch, delegation, { status, actor, cause: `${actor} ${status} it`, comment });
    return { delegation: (await findDelegation(batch, id)) ?? delegation, ended };
  });
  if (result.ended.length >= SLICE) result.ended = result.ended.concat(await restOfTree(store, result));
  return result;
}

/** Those below a delegation that ended with it, and whose endings were left to later writes. */
async function restOfTree(
  store: Sql,
  { delegation: top, ended }: { delegation: Delegation; ended: Delegation[] },
): Promise<Delegation[]> {
  const [{ ended_seq }] = (await byId(store, top.id)) as [Row];
  const tree = query
    .selectFrom("delegations")
    .selectAll()
    .where("room_id", "=", top.room)
    .where("root_id", "=", rootOf(top));
  const recorded = new Set(ended.map(({ id }) => id));
  return (await store.all(tree.orderBy("nth")))
    .filter((row) => row.path.includes(`${top.id}/`) && !recorded.has(row.id))
    .filter((row) => row.ended_seq === null || row.ended_seq > Number(ended_seq))
    .map((row) => ({ ...delegationFrom(row, Date.now()), status: top.status }));
}
