import type { Budget } from "../../../authority/budget.ts";
import { digest } from "../../../authority/claims.ts";
import { writeExact } from "../../../authority/exact-json.ts";
import { living, ownLease } from "../../platform/cluster/lease.ts";
import { append, excerpt, MAX_EXCERPT } from "../../platform/journal/append.ts";
import { type Batch, query, type Sql, type Tables, table } from "../../platform/store/index.ts";
import { journaled } from "../budgets/prices.ts";
import { type Delegation, under } from "../delegation/delegations.ts";
import type { CallRequest } from "../delegation/request.ts";
import type { Input } from "./operations.ts";

/** The record of proxied calls. A call has a row from the decision that allows it until its outcome is in the journal. */

export type CallRow = Tables["calls"];

export interface CallOutcome {
  /** `failed` is the resource's own answer. `not_sent` certainly did not run, and `unknown` may have. */
  outcome: "succeeded" | "failed" | "not_sent" | "unknown";
  /** An HTTP API's. */
  status?: number;
  /** Why it did not succeed. These may be the resource's words, so they can be erased. */
  text?: string;
  /** The price of a call that was not sent. */
  refund?: Budget;
}

const calls = table("calls", { key: ["id"] });

const sizeAndDigest = (json: string): object => ({ length: json.length, digest: digest(json) });

/** Where the arguments are too large for an entry, the largest are given by their length and digest. */
function argumentsOf(input: Input): Record<string, unknown> {
  if (excerpt(input)) return { input };
  const sized = Object.entries(input).map((member) => ({ member, size: writeExact(member).length }));
  let room = MAX_EXCERPT;
  const small: [string, unknown][] = [];
  for (const { member, size } of sized.sort((a, b) => a.size - b.size)) {
    room -= size;
    if (size > 4_096 || room < 0) break;
    small.push(member);
  }
  return { input: Object.fromEntries(small), whole: sizeAndDigest(writeExact(input)) };
}

export async function recordCallStart(
  batch: Batch,
  delegation: Delegation,
  { id, node, resource, operation: { name: operation }, scope, input, price, details }: CallRequest,
  facts: Record<string, unknown>,
): Promise<void> {
  calls.insert(batch, { id, node, delegation_id: delegation.id, resource_id: resource, operation });
  await append(batch, {
    type: "call.started",
    actor: delegation.to,
    target: resource,
    ...under(delegation),
    data: { call: id, operation, scope, charge: journaled(price), ...facts },
    content: Object.assign(argumentsOf(input), details),
  });
}

export async function recordCallEnd(
  batch: Batch,
  delegation: Delegation,
  row: CallRow,
  { outcome, status, text, refund }: CallOutcome,
  type: "call.ended" | "call.interrupted" | "call.resolved" = "call.ended",
): Promise<void> {
  const { id, resource_id, operation } = row;
  calls.delete(batch, row);
  await append(batch, {
    type,
    target: resource_id,
    ...under(delegation),
    data: { call: id, operation, outcome, status, refund },
    content: text === undefined ? null : { text },
  });
}

/** What a caller named and sent is their own words, so it is the entry's content. */
export async function recordRefusedCall(
  batch: Batch,
  delegation: Delegation | undefined,
  call: { actor: string; resource: string; operation?: string; scope?: string[]; input?: Input },
  { reason, ...facts }: { rule: string; reason: string },
): Promise<void> {
  const { actor, resource, operation, scope, input } = call;
  await append(batch, {
    type: "call.refused",
    actor,
    target: resource,
    ...(delegation && under(delegation)),
    data: { operation, scope, ...facts },
    content: { reason, ...(input && argumentsOf(input)) },
  });
}

export async function isOpen(sql: Sql, id: string): Promise<boolean> {
  return (await sql.one(query.selectFrom("calls").select("id").where("id", "=", id))) !== undefined;
}

/** The open calls of this node and, with `orphans`, of the nodes that are gone. */
export function openCalls(sql: Sql, node: string, orphans: boolean): Promise<CallRow[]> {
  return sql.all(
    query
      .selectFrom("calls")
      .selectAll()
      .where(({ eb, or, exists }) =>
        or([
          eb("node", "=", node),
          ...(orphans ? [eb("node", "not in", living().select("id")).and(exists(ownLease(node)))] : []),
        ]),
      ),
  );
}

/** How many calls, at all nodes, were allowed and have no outcome yet. */
export async function countOpenCalls(sql: Sql): Promise<number> {
  return (await sql.all(query.selectFrom("calls").select("id"))).length;
}
