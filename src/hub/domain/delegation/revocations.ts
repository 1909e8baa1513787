import { v7 as uuid } from "uuid";
import { isForeign } from "../../../authority/ids.ts";
import { excess, splitScopes } from "../../../authority/scope.ts";
import { type Batch, type Finder, query, type Sql, type Tables } from "../../platform/store/index.ts";
import { grantingApproval } from "../approvals/views.ts";
import { type Allowance, allowsDelegate } from "../directory/principal.ts";
import { byId } from "./rows.ts";

/**
 * A revocation ends more delegations than one write should record. It is one row, cached with the directory, and all
 * that it covers read as ended from the moment it is stored. `finishRevocations` records their endings and removes it.
 */

type Row = Tables["delegations"];

/** As much of a delegation as a revocation's terms look at. */
type Judged = Pick<Row, "from_id" | "to_id" | "parent_id" | "scope" | "path" | "credential_id">;

/** Announced when a revocation is stored. */
export const REVOCATIONS = "revocations";

export interface Ending {
  status: Exclude<Row["status"], "pending" | "active">;
  /** How its task ended, if that is the cause. */
  outcome?: string;
  /** Who ended it; none for the hub. */
  actor?: string;
  /** Why, in the hub's words. */
  cause: string;
  /** Why, in the actor's words. */
  comment?: string;
  /** The delegation above it whose end is the cause. */
  ancestor?: string;
}

export type Revocation = { id: string; actor?: string } & (
  | {
      of: "principal" /** What it may still have; nothing if it was disabled or removed. */;
      allowance?: Allowance;
      cause?: string;
    }
  | { of: "credential"; cause: string }
  | { of: "everything"; cause: string }
  | { of: "descendants"; room: string; root: string; status: Ending["status"] }
);

/** It covers no delegation that was opened after `lastSeq`, so a principal that is enabled again starts afresh. */
export type StoredRevocation = Revocation & { key: string; lastSeq: number };

export const endingBelow = ({ status, actor, ancestor }: Omit<Ending, "cause">, id: string): Ending => ({
  status,
  actor,
  cause: "an ancestor ended",
  ancestor: ancestor ?? id,
});

/** What a user granted a task in a step-up ends with that task's own delegation. */
export const endingOfGrant = ({ status, actor }: Pick<Ending, "status" | "actor">): Ending => ({
  status: status === "revoked" ? status : "closed",
  actor,
  cause: "the work that it was granted for has ended",
});

function whyOutOfBounds(id: string, allowance: Allowance | undefined, row: Judged): string | undefined {
  // What a partner's agent may hand to ours rests on the settings for its hub, not on its listing here.
  const isDelegator = row.from_id === id && !isForeign(id);
  if (!isDelegator && row.to_id !== id) return undefined;
  if (!allowance) return `${id} was disabled or removed`;
  if (isDelegator && !allowsDelegate(allowance, row.to_id)) return `${id} may no longer delegate to ${row.to_id}`;
  const bound = isDelegator && row.parent_id === null ? allowance.startingScope : allowance.scope;
  return excess(bound, splitScopes(row.scope)).length > 0 ? `the scope of ${id} was narrowed` : undefined;
}

/** How a revocation ends this very delegation, if it does. */
export function endingBy(revocation: Revocation, row: Judged): Ending | undefined {
  const { id, actor } = revocation;
  if (revocation.of === "descendants") return row.path.includes(`${id}/`) ? endingBelow(revocation, id) : undefined;
  const cause =
    revocation.of === "principal"
      ? whyOutOfBounds(id, revocation.allowance, row)
      : (revocation.of === "everything" || row.credential_id === id) && revocation.cause;
  return cause ? { status: "revoked", actor, cause: revocation.cause ?? cause } : undefined;
}

/** The delegations that have yet to end, and that a revocation may end by itself. */
export function candidatesOf(revocation: Revocation) {
  const { id } = revocation;
  const unended = query.selectFrom("delegations").where("ended_seq", "is", null);
  if (revocation.of === "everything") return unended;
  if (revocation.of === "descendants")
    return unended.where("room_id", "=", revocation.room).where("root_id", "=", revocation.root);
  if (revocation.of === "credential") return unended.where("credential_id", "=", id);
  return unended.where((where) => where.or(isForeign(id) ? { to_id: id } : { from_id: id, to_id: id }));
}

export async function storeRevocation(batch: Batch, revocation: Revocation): Promise<void> {
  const last = await batch.one(query.selectFrom("delegations").select("seq").orderBy("seq", "desc").limit(1));
  const row = { id: uuid(), last_seq: last?.seq ?? 0, terms: JSON.stringify(revocation) };
  await batch.all(query.insertInto("revocations").values(row));
  batch.notify(REVOCATIONS);
}

export async function removeRevocation(batch: Batch, { key }: StoredRevocation): Promise<void> {
  await batch.all(query.deleteFrom("revocations").where("id", "=", key));
}

/** Oldest first, and nearly always none. Outside a batch, read them before the delegations: they go once those have ended. */
export function revocationsInForce(sql: Sql): Promise<StoredRevocation[]> {
  return sql.shared("revocations", "all", () => readRevocations(sql));
}

/** The same, past the cache, which may be older than a notice from another node. */
export async function readRevocations(sql: Sql): Promise<StoredRevocation[]> {
  const rows = await sql.all(query.selectFrom("revocations").selectAll().orderBy("id"));
  return rows.map(({ id, last_seq, terms }) => ({ ...JSON.parse(terms), key: id, lastSeq: last_seq }));
}

/** The ending that has yet to be recorded for a delegation, because a revocation covers it or one that it rests on. */
export async function endingDue(rows: Finder, revocations: StoredRevocation[], row: Row): Promise<Ending | undefined> {
  return revocations.length === 0 || row.ended_seq !== null ? undefined : coveredBy(rows, revocations, row);
}

/** It pays no heed to what has ended, since endings above `row` may have been recorded after that was read. */
async function coveredBy(rows: Finder, revocations: StoredRevocation[], row: Row): Promise<Ending | undefined> {
  const ancestors = row.path.split("/").slice(0, -1);
  const line = [...(await Promise.all(ancestors.map((id) => byId(rows, id)))).flat(), row];
  const root = line[0] as Row;
  const from = (link: Row, ending: Ending): Ending => (link === row ? ending : endingBelow(ending, link.id));
  for (const link of line)
    for (const revocation of revocations) {
      const ending = link.seq <= revocation.lastSeq && endingBy(revocation, link);
      if (ending) return from(link, ending);
    }
  const [stepUp] = root.door === "step-up" ? await grantingApproval(rows, root.id) : [];
  // A step-up rests on the work that asked for it, and a run on its grant's delegation.
  const restsOn: string | undefined = stepUp?.delegation_id ?? JSON.parse(root.draws_on ?? "{}").delegations?.at(-1);
  const [task] = restsOn ? await byId(rows, restsOn) : [];
  const ending = task && (await coveredBy(rows, revocations, task));
  return ending && from(root, endingOfGrant(ending));
}
