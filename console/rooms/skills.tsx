import type { ReactNode } from "react";
import { splitScopes } from "../../src/authority/scope.ts";
import { fillScope } from "../../src/authority/skill-scope.ts";
import type { Schemas } from "../api/client.ts";
import { fieldsOf, type SchemaField } from "../content/schema-fields.ts";
import { asList, asRecord, asText, isRecord, type Loose } from "../content/shapes.ts";
import { visible } from "../content/visible.ts";
import { Field } from "../ui/fields.tsx";

/** What an agent's card says about giving it a task. */

type Agent = Schemas["Agent"] | undefined;

/** As in `src/a2a/extension.ts`, which the console may not import. */
const LEGATE_EXTENSION = "urn:legate:delegation:v1";
/** The choice that leaves the skill to the agent. No skill's id has a control character. */
const ANY = "\u0001";

const extensionsOf = (agent: Agent): Loose[] =>
  asList(asRecord(asRecord(agent?.card).capabilities).extensions).map(asRecord);

const termsOf = (agent: Agent): Loose | undefined => extensionsOf(agent).find(({ uri }) => uri === LEGATE_EXTENSION);

/** Each skill's name, by its id. */
function skillsOf(agent: Agent): Map<string, string> {
  const skills = asList(asRecord(agent?.card).skills).map(asRecord);
  return new Map(skills.map(({ id, name }) => [asText(id), asText(name)]));
}

export const requiredExtensions = (agent: Agent): string[] =>
  extensionsOf(agent).flatMap(({ uri, required }) => (required && uri !== LEGATE_EXTENSION ? asText(uri) : []));

/** The skill that will run, given what was chosen in a `SkillField`. Undefined leaves it to the agent. */
export function skillOf(agent: Agent, chosen: string): string | undefined {
  const ids = [...skillsOf(agent).keys()];
  return ids.length === 1 ? ids[0] : ids.find((id) => id === chosen);
}

export const hasSeveralSkills = (agent: Agent): boolean => skillsOf(agent).size > 1;

const skillTermsOf = (agent: Agent, skill: string): Loose =>
  asRecord(asRecord(asRecord(termsOf(agent)?.params).skills)[skill]);

/** The scope that a skill's card names, with its `{field}`s. If the skill also passes scopes on, the hub works out the whole. */
export function scopeTemplateOf(agent: Agent, skill: string | undefined): string | undefined {
  if (skill === undefined) return undefined;
  const { scope, delegates } = skillTermsOf(agent, skill);
  return asList(delegates).length > 0 ? undefined : asText(scope) || undefined;
}

/** Undefined if the input lacks a field that the template names. */
export function scopeFrom(template: string | undefined, input: object): string[] | undefined {
  const filled = template === undefined ? undefined : fillScope(template, input);
  return filled && "scope" in filled ? splitScopes(filled.scope) : undefined;
}

/** A library agent publishes each skill's input in its card. An input of text alone is the request itself. */
export function inputOf(agent: Agent, skill: string | undefined): SchemaField[] | undefined {
  if (skill === undefined) return undefined;
  const { inputSchema } = skillTermsOf(agent, skill);
  if (!isRecord(inputSchema)) return undefined;
  return Object.keys(asRecord(inputSchema.properties)).some((key) => key !== "text")
    ? fieldsOf(inputSchema)
    : undefined;
}

interface Props {
  label: string;
  agent: Agent;
  chosen: string;
  onChoose(value: string): void;
}

/** A library agent may have no way to choose a skill itself, so there the person has to say. */
export function SkillField({ label, agent, chosen, onChoose }: Props): ReactNode {
  if (!hasSeveralSkills(agent)) return null;
  const mustChoose = termsOf(agent) !== undefined;
  const value = skillOf(agent, chosen) ?? (chosen === ANY || !mustChoose ? ANY : "");
  return (
    <Field label={label}>
      <select required value={value} onChange={({ target }) => onChoose(target.value)}>
        {mustChoose && <option value="">Choose…</option>}
        {[...skillsOf(agent)].map(([id, name]) => (
          <option key={id} value={id}>
            {visible(name && name !== id ? `${name} (${id})` : id)}
          </option>
        ))}
        <option value={ANY}>Let the agent choose</option>
      </select>
    </Field>
  );
}
