import type { Checked, Trust } from "../../a2a/card/check.ts";
import { digest } from "../../authority/claims.ts";
import type { Context } from "../context.ts";
import type { CardRow } from "./card-records.ts";
import type { Agent } from "./principal.ts";

/** Which cards the hub adopts. */

export type Rules = Context["config"]["cards"];

export const digestOfTrust = ({ keys, requireSignature }: Rules): string =>
  digest(JSON.stringify([keys, requireSignature]));

/** An agent's own `cardKeys` are all that counts for it. Otherwise the hub's do, and those on the origin of `url`. */
export function trustFor(rules: Rules, { cardKeys }: Pick<Agent, "cardKeys">, origin: Omit<Trust, "keys">): Trust {
  return cardKeys ? { keys: cardKeys, url: undefined } : { keys: rules.keys, ...origin };
}

export function needsSignature(rules: Rules, agent: Pick<Agent, "cardKeys" | "requireSignature">): boolean {
  return rules.requireSignature || agent.requireSignature === true || agent.cardKeys !== undefined;
}

/** Why a card that was received may not take the place of the one before, if it may not. */
export function objection(
  rules: Rules,
  agent: Agent,
  before: CardRow,
  checked: Checked,
  allowUnsigned?: boolean,
): string | undefined {
  const { errors, warnings, signature } = checked;
  if (errors.length > 0) return errors.join("; ");
  if (signature === "valid") return undefined;
  const lack = signature === "none" ? "the card is not signed" : warnings.at(-1);
  if (needsSignature(rules, agent)) return `a valid signature is required, and ${lack}`;
  const dropped = before.signature === "valid" || (before.signature === "unverified" && signature === "none");
  return dropped && !allowUnsigned ? `the card before was signed, and now ${lack}` : undefined;
}
