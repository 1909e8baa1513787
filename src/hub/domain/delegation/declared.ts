import type { AgentCard } from "../../../a2a/card/model.ts";
import { delegatedBy, delegatesFault, scopeFor, skillTerms } from "../../../a2a/extension.ts";
import { excess, scopesFault, splitScopes } from "../../../authority/scope.ts";
import { isObject } from "../../../net/json.ts";
import type { Agent } from "../directory/principal.ts";
import { type Denial, deny, tooWide } from "./rules.ts";

/** The scope of a handoff to a skill that declares what it passes on. A card only asks: the usual bounds still decide. */

export interface Declared {
  skill: string;
  /** What the skill passes on, as far as the input tells. */
  delegates: string[];
  /** Those and the skill's own scope, if the input tells all of them. */
  scope?: string[];
  /** Why the declaration cannot stand in for a scope that the caller names. */
  fault?: string;
}

/** As a library agent reads it: the fields of the data, and the text. */
function inputIn(content: unknown): object {
  const parts = Array.isArray(content) ? content.filter(isObject) : [];
  const text = parts.flatMap((part) => (typeof part.text === "string" ? part.text : [])).join("\n");
  const fields = parts.flatMap(({ data }) => (isObject(data) ? Object.entries(data) : []));
  return { text, ...Object.fromEntries(fields) };
}

/** `parts` are the message's, if the hub has them. A message that names no skill is for the agent's only one. */
export function declaredIn(
  card: AgentCard | null | undefined,
  named: string | undefined,
  parts: unknown,
): Declared | undefined {
  const skill = named ?? (card?.skills.length === 1 ? card.skills[0]?.id : undefined);
  if (!card || skill === undefined) return undefined;
  const templates = skillTerms(card, skill)?.delegates;
  if (!templates) return undefined;
  const fault = delegatesFault(templates);
  if (fault) return { skill, delegates: [], fault };
  const input = inputIn(parts);
  const delegates = delegatedBy(templates, input).scope;
  // Without the message, not even the skill's default scope is known.
  const whole = parts === undefined ? undefined : scopeFor(card, skill, input);
  const scope = whole === undefined ? undefined : splitScopes(whole);
  return { skill, delegates, scope, fault: scopesFault(scope ?? delegates) };
}

/**
 * Work that lacks some of what it passes on would fail halfway, so it is refused at the start. A caller who names a
 * narrower scope has chosen that, and gets it.
 */
export function lacksDeclared(
  { skill, delegates, fault }: Declared,
  named: string[] | undefined,
  from: { id: string; holds: string[] },
  to: Agent,
): Denial | undefined {
  if (fault && !named)
    return deny("scope_too_wide", `name a scope: what the skill ${skill} of ${to.id} declares is refused (${fault})`);
  const asked = named ? delegates.filter((scope) => excess(named, [scope]).length === 0) : delegates;
  const denial =
    tooWide(asked, from.holds, `what ${from.id} holds`) ?? tooWide(asked, to.scope, `the ceiling of ${to.id}`);
  const advice = `, and the skill ${skill} passes it on; get that scope, or name a narrower scope to run the skill without it`;
  return denial && deny(denial.rule, denial.reason + advice);
}
