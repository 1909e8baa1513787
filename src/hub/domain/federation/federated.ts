import type { FederationTerms } from "../../../authority/federation.ts";
import { isForeign } from "../../../authority/ids.ts";
import { type Batch, query, type Sql, type Tables } from "../../platform/store/index.ts";
import type { Bounds } from "../delegation/rules.ts";
import type { Principal } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";

/** A federated delegation is one handoff between this hub and a peer. Each of the two stores its own side. */

type Row = Tables["crossings"];

/** Announced when a federated delegation may have a receipt to issue. */
export const FEDERATED = "federated delegations";

/** The bit of `heard` for each of the other hub's receipts. */
export const HEARD = { handoff: 1, end: 2, result: 4 } as const;

export type FederationKey = Pick<Row, "peer" | "side" | "id">;

export interface FederatedDelegation extends Omit<Row, "terms" | "admitted"> {
  /** As the two hubs name them. Null if the handoff had ended before its grant was presented here. */
  terms: FederationTerms | null;
  /** For one that came in: the chain so far and its bounds, in this hub's names. */
  admitted: Bounds | null;
}

export const federatedFrom = (row: Row): FederatedDelegation => ({
  ...row,
  terms: JSON.parse(row.terms ?? "null"),
  admitted: JSON.parse(row.admitted ?? "null"),
});

export async function findFederated(
  sql: Sql,
  { peer, side, id }: FederationKey,
): Promise<FederatedDelegation | undefined> {
  const row = await sql.one(
    query
      .selectFrom("crossings")
      .selectAll()
      .where((where) => where.and({ peer, side, id })),
  );
  return row && federatedFrom(row);
}

export async function addFederated(
  batch: Batch,
  given: FederationKey &
    Pick<FederatedDelegation, "expires_at"> &
    Partial<Omit<FederatedDelegation, "open" | "told" | "heard">>,
): Promise<FederatedDelegation> {
  const { terms, admitted, ...rest } = given;
  const row: Row = {
    delegation_id: null,
    salt: null,
    opening: null,
    ended: 0,
    told: 0,
    heard: 0,
    open: terms ? 1 : null,
    ...rest,
    terms: terms ? JSON.stringify(terms) : null,
    admitted: admitted ? JSON.stringify(admitted) : null,
  };
  await batch.all(query.insertInto("crossings").values(row));
  return federatedFrom(row);
}

export async function updateFederated(
  batch: Batch,
  { peer, side, id }: FederationKey,
  change: Partial<Row>,
): Promise<void> {
  await batch.all(
    query
      .updateTable("crossings")
      .set(change)
      .where((where) => where.and({ peer, side, id })),
  );
  batch.notify(FEDERATED);
}

/** A member of another hub, as rules and policies see it. It is in no group here, and has no authority of its own. */
export function guest(id: string, { chain, depth }: Pick<Bounds, "chain" | "depth">): Principal {
  const common = { id, origin: "peer" as const, epoch: 0, disabled: false, scope: [] };
  if (id === chain[0] && depth < chain.length) return { ...common, kind: "user", groups: [] };
  return {
    ...common,
    kind: "agent",
    ownScope: [],
    delegatesTo: ["*"],
    labels: [],
    idempotent: false,
    deduplicate: true,
  };
}

/** Someone in a chain, unless they are this hub's own and have been disabled. */
export async function memberOf(sql: Sql, id: string, terms: Bounds | undefined): Promise<Principal | undefined> {
  return terms && isForeign(id) ? guest(id, terms) : activePrincipal(sql, id);
}

/** Forgets the digests by which the first messages of these delegations are recognised. */
export async function forgetOpenings(batch: Batch, delegations: string[]): Promise<void> {
  const opened = query
    .updateTable("crossings")
    .where("delegation_id", "in", delegations)
    .where("opening", "is not", null);
  await batch.all(opened.set({ opening: null }));
}

/** From now on, none that is open can open a delegation here. */
export async function endAllFederated(batch: Batch): Promise<void> {
  await batch.all(query.updateTable("crossings").set({ ended: 1 }).where("open", "is not", null));
}

/** Ends the peers' handoffs that were admitted and have yet to open a delegation. The others end with theirs. */
export async function endUnopenedFederated(batch: Batch): Promise<void> {
  const open = query.updateTable("crossings").where("open", "is not", null);
  await batch.all(open.where("delegation_id", "is", null).set({ ended: 1 }));
  batch.notify(FEDERATED);
}

/** For a condition in another folder's query: the delegations that have a receipt yet to be issued. */
export const awaitingReceipts = query
  .selectFrom("crossings")
  .select("crossings.delegation_id")
  .where("crossings.open", "is not", null);
