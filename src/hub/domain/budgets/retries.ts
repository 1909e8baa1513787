import canonicalize from "canonicalize";
import { budgetFrom } from "../../../authority/budget.ts";
import { digest } from "../../../authority/claims.ts";
import { exactly } from "../../../authority/exact-json.ts";
import { lengthOf } from "../../platform/config/budgets.ts";
import { type Batch, type Finder, type Tables, table } from "../../platform/store/index.ts";
import type { CallRequest } from "../delegation/request.ts";
import type { CountedIn } from "./holders.ts";

/** An API that honours `Idempotency-Key` runs a repeated call once, so all of its attempts share one price. */

const rows = table("budget_retries", { key: ["id"], mutable: ["call_id", "attempts", "counted_in", "ends_at"] });
const byId = rows.by(["id"]);

type Paid = Tables["budget_retries"];

/** What the attempts of one call have in common, or nothing if each would run. */
export function retryIdOf(
  { by, asRead, operation, input, details, price }: CallRequest,
  key: string | undefined,
): string | undefined {
  if (!key || operation.idempotentFor === undefined || price.size === 0) return undefined;
  const call = [by.delegation, asRead.id, asRead.url, operation.name, key, input, details, budgetFrom(price)];
  return digest(exactly(() => canonicalize(call.map((part) => part ?? null)) as string));
}

export const loadRetry = (finder: Finder, id: string): Promise<readonly Paid[]> => byId(finder, id);

/** The earlier attempt that paid for this one, while the API still remembers its key. */
export async function paidBefore(batch: Batch, id: string): Promise<Paid | undefined> {
  return (await byId(batch, id)).find(({ ends_at }) => ends_at > batch.now);
}

/** Where a price is kept once its key has lapsed and been paid for again, since its attempts may still be under way. */
const lapsedId = (id: string, paidBy: string): string => `${id} ${paidBy}`;

/** Gives the id of the attempt that paid. */
export async function addAttempt(
  batch: Batch,
  id: string,
  { id: call, operation }: CallRequest,
  countedIn: CountedIn,
): Promise<string> {
  const [stored] = await byId(batch, id);
  if (stored && stored.ends_at > batch.now) {
    rows.update(batch, { ...stored, attempts: stored.attempts + 1 });
    return stored.call_id;
  }
  if (stored && stored.attempts > 0) rows.insert(batch, { ...stored, id: lapsedId(id, stored.call_id) });
  const ends_at = batch.now + lengthOf(operation.idempotentFor as string);
  const counted_in = JSON.stringify(countedIn);
  rows[stored ? "update" : "insert"](batch, { id, call_id: call, attempts: 1, counted_in, ends_at });
  return call;
}

/** Takes out an attempt that was not sent. If no other may have run, it gives where the price to refund was counted. */
export async function dropAttempt(batch: Batch, id: string, paidBy: string): Promise<CountedIn | undefined> {
  const [latest] = await byId(batch, id);
  const [stored] = latest?.call_id === paidBy ? [latest] : await byId(batch, lapsedId(id, paidBy));
  if (!stored) return undefined;
  const attempts = stored.attempts - 1;
  // Not the present time, which is still to come at a node whose clock is behind.
  rows.update(batch, { ...stored, attempts, ends_at: attempts === 0 ? 0 : stored.ends_at });
  return attempts === 0 ? JSON.parse(stored.counted_in) : undefined;
}
