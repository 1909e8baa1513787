import type { CrossingTerms } from "../../authority/crossing.ts";
import type { Config } from "../config.ts";
import type { Batch } from "../store/index.ts";
import type { Decision, DelegateAsk } from "./ask.ts";
import { type Crossing, guest, updateCrossing } from "./crossings.ts";
import { handOff } from "./hand-off.ts";
import { deny, type Terms } from "./rules.ts";

/** A peer's handoff is decided anew, and once, as a root whose chain and bounds continue those that were admitted. */
export async function handIn(batch: Batch, config: Config, crossing: Crossing, ask: DelegateAsk): Promise<Decision> {
  const [above, { agent, skill }] = [crossing.admitted as Terms, crossing.terms as CrossingTerms];
  if (crossing.delegation_id !== null) return deny("replayed", "this handoff has already opened its task");
  if (crossing.ended || above.expiresAt <= batch.now) return deny("parent_ended", "this handoff has ended");
  const standing = { principal: guest(ask.by.principal, above), parent: undefined, above, held: above.scope };
  const bounded = { ...ask, to: agent, scope: above.scope, skill: skill ?? ask.skill, room: undefined, share: false };
  const decision = await handOff(batch, config, standing, bounded);
  await updateCrossing(
    batch,
    crossing,
    decision.outcome === "deny" ? { ended: 1 } : { delegation_id: decision.delegation.id },
  );
  return decision;
}
