import type { CrossingTerms } from "../../authority/crossing.ts";
import { isForeign } from "../../authority/ids.ts";
import type { Principal } from "../directory/principal.ts";
import { activePrincipal } from "../directory/principals.ts";
import { type Batch, query, type Sql, type Tables } from "../store/index.ts";
import type { Terms } from "./rules.ts";

/** A crossing is one handoff between this hub and a peer. Each of the two stores its own side. */

type Row = Tables["crossings"];

/** Announced when a crossing may have a receipt to issue. */
export const CROSSINGS = "crossings";

/** The bit of `heard` for each of the other hub's receipts. */
export const HEARD = { handoff: 1, end: 2, result: 4 } as const;

export type CrossingKey = Pick<Row, "peer" | "side" | "id">;

export interface Crossing extends Omit<Row, "terms" | "admitted"> {
  /** As the two hubs name them. Null if the handoff had ended before its grant was shown here. */
  terms: CrossingTerms | null;
  /** For one that came in: the chain so far and its bounds, in this hub's names. */
  admitted: Terms | null;
}

export const crossingFrom = (row: Row): Crossing => ({
  ...row,
  terms: JSON.parse(row.terms ?? "null"),
  admitted: JSON.parse(row.admitted ?? "null"),
});

export async function findCrossing(sql: Sql, { peer, side, id }: CrossingKey): Promise<Crossing | undefined> {
  const row = await sql.one(
    query
      .selectFrom("crossings")
      .selectAll()
      .where((where) => where.and({ peer, side, id })),
  );
  return row && crossingFrom(row);
}

export async function addCrossing(
  batch: Batch,
  given: CrossingKey & Pick<Crossing, "expires_at"> & Partial<Omit<Crossing, "open" | "told" | "heard">>,
): Promise<Crossing> {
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
  return crossingFrom(row);
}

export async function updateCrossing(
  batch: Batch,
  { peer, side, id }: CrossingKey,
  change: Partial<Row>,
): Promise<void> {
  await batch.all(
    query
      .updateTable("crossings")
      .set(change)
      .where((where) => where.and({ peer, side, id })),
  );
  batch.notify(CROSSINGS);
}

/** A member of another hub, as rules and policies see it. It is in no group here, and has no authority of its own. */
export function guest(id: string, { chain, depth }: Pick<Terms, "chain" | "depth">): Principal {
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
export async function memberOf(sql: Sql, id: string, terms: Terms | undefined): Promise<Principal | undefined> {
  return terms && isForeign(id) ? guest(id, terms) : activePrincipal(sql, id);
}
