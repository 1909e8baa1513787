import type { Context } from "../context.ts";
import { type Delegation, findDelegation } from "../delegation/delegations.ts";
import { parentEnded } from "../delegation/rules.ts";
import type { Caller } from "../oauth/tokens.ts";
import { forbidden, Problem } from "../problem.ts";
import type { Batch } from "../store/index.ts";
import { inReach, visible } from "./delegations.ts";

/** Makes a change that only the delegate of a live delegation may. A `Problem` that `change` returns is thrown. */
export async function asDelegate<T>(
  { store }: Context,
  caller: Caller,
  id: string,
  change: (batch: Batch, delegation: Delegation) => Promise<T | Problem>,
): Promise<T> {
  const seen = await visible(store, caller, id);
  if (caller.principal.id !== seen.to || !inReach(caller, seen)) throw forbidden("only the delegate may do this");
  const result = await store.write(async (batch) => {
    const delegation = (await findDelegation(batch, id)) as Delegation;
    const ended = parentEnded(delegation);
    return ended ? new Problem(409, ended.rule, ended.reason) : change(batch, delegation);
  });
  if (result instanceof Problem) throw result;
  return result;
}
