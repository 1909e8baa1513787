import { scopesFault, splitScopes } from "../authority/scope.ts";
import { fillScope } from "../authority/skill-scope.ts";
import { isObject } from "../net/json.ts";
import type { AgentCard } from "./card/model.ts";
import type { Metadata } from "./model.ts";

/** What Legate adds to A2A: one extension in a card, and keys in a message's metadata. */

/** A card that declares this belongs to an agent that checks the hub's tokens itself. */
export const LEGATE_EXTENSION = "urn:legate:delegation:v1";

/** A caller may set these. */
export const SKILL_KEY = "legate/skill";
export const SCOPE_KEY = "legate/scope";
export const BUDGET_KEY = "legate/budget";
export const ROOM_KEY = "legate/room";
export const WORDING_KEY = "legate/wording";

export const SHARE_KEY = "legate/share";

/** On a question: the JSON Schema of its answer, and the person whom it is for. */
export const SCHEMA_KEY = "legate/schema";
export const TO_KEY = "legate/to";

/** On a question that is asked again: the `Rejection` of the answer that it was given. */
export const REJECTED_KEY = "legate/rejected";

export interface Rejection {
  /** The id of the status message that asked before. */
  question: string;
  reason: string;
}

export function rejectionIn(metadata: Metadata | undefined): Rejection | undefined {
  const given = metadata?.[REJECTED_KEY];
  const { question, reason } = isObject(given) ? given : ({} as Metadata);
  return typeof question === "string" && typeof reason === "string" ? { question, reason } : undefined;
}

/** On an answer: the id of the status message that asked, so that a late answer is not taken for the next question's. */
export const ANSWERS_KEY = "legate/answers";

/** On a status of the hub's: "hub", and the approval that the task waits for. */
export const FROM_KEY = "legate/from";
export const APPROVAL_KEY = "legate/approval";

/** On an `auth-required` status of a library agent or another hub: it waits for a person, and wants no credentials. */
export const WAITING_KEY = "legate/waiting";

/** A request with this header, set to `auth-required`, is shown that state for an approval even if an agent makes it. */
export const APPROVAL_HEADER = "legate-approval";

/** On a result: the handoffs below it that needed an approval, and never ran. */
export const NOT_RUN_KEY = "legate/notRun";

/** On a result: the hub did not hear all of the agent's stream. */
export const INCOMPLETE_KEY = "legate/mayBeIncomplete";

/** The hub writes these from its records: the first two into a message to an agent, the last into a task. */
export const CHAIN_KEY = "legate/chain";
export const INTENT_KEY = "legate/intent";
export const DELEGATION_KEY = "legate/delegation";

/** On a request of the hub's: it takes the task for resumable, and so may send this first message more than once. */
export const RESUMABLE_KEY = "legate/resumable";

/** In the `_meta` of an MCP tool result that is the hub's own refusal. */
export const RULE_KEY = "legate/rule";

/** Metadata with no key under `legate/` but those allowed, since any other could pass for the hub's word. */
export function onlyLegateKeys(metadata: Metadata | undefined, allowed: readonly string[]): Metadata | undefined {
  if (!metadata) return undefined;
  const kept = Object.entries(metadata).filter(([key]) => !key.startsWith("legate/") || allowed.includes(key));
  return kept.length > 0 ? Object.fromEntries(kept) : undefined;
}

/** Where a hub's gateway serves an agent. It is also the audience of a token that is for that agent's endpoint alone. */
export const gatewayUrl = (hub: string, agent: string): string => `${hub}/agents/${encodeURIComponent(agent)}`;

export interface SkillParams {
  /** The scope that the skill needs, with `{field}` for a field of its input. */
  scope?: string;
  /** The agent works the scope out by itself, so it is neither `scope` nor the default. */
  computed?: boolean;
  /** The scopes that the skill passes on to other agents and to tools, as templates like `scope`. */
  delegates?: string[];
  /** Through the gateway, its task outlives the process that runs it, and acts once on a message that comes twice. */
  resumable?: boolean;
  inputSchema?: Record<string, unknown>;
}

export interface ExtensionParams {
  /** The issuer whose tokens the agent takes. */
  hub: string;
  skills: Record<string, SkillParams>;
}

export function extensionOf(card: AgentCard): Partial<ExtensionParams> | undefined {
  const declared = card.capabilities.extensions?.find(({ uri }) => uri === LEGATE_EXTENSION);
  return declared && (isObject(declared.params) ? declared.params : {});
}

export function skillTerms(card: AgentCard, skill: string): SkillParams | undefined {
  const params: unknown = extensionOf(card)?.skills?.[skill];
  if (!isObject(params)) return undefined;
  const delegates = Array.isArray(params.delegates) ? params.delegates.filter((one) => typeof one === "string") : [];
  return {
    scope: typeof params.scope === "string" ? params.scope : undefined,
    computed: params.computed === true,
    resumable: params.resumable === true || undefined,
    delegates: delegates.length > 0 ? delegates : undefined,
    inputSchema: isObject(params.inputSchema) ? params.inputSchema : undefined,
  };
}

/** Whether a skill is resumable. With none named, whether all are that a message could go to. */
export function resumes(card: AgentCard, skill: string | undefined): boolean {
  if (skill !== undefined) return skillTerms(card, skill)?.resumable === true;
  const { skills, capabilities } = card;
  return !capabilities.extendedAgentCard && skills.length > 0 && skills.every(({ id }) => resumes(card, id));
}

/** `<skill id>:<target>`, or the skill's id alone for an input that has no target. */
export function defaultScope(skill: string, input: unknown): string {
  return isObject(input) && input.target !== undefined ? `${skill}:{target}` : skill;
}

/** Why a skill may not declare that it passes these on. A card must say what it wants, so it cannot ask for everything. */
export function delegatesFault(templates: readonly string[]): string | undefined {
  const samples = templates.map((template) => template.replace(/\{\w+\}/g, "x"));
  if (samples.some((sample) => /[{}]/.test(sample))) return "write a field of the input as {name}";
  if (samples.some((sample) => sample.split(":")[0] === "*"))
    return "a scope must start with a name, not with a wildcard";
  return scopesFault(samples);
}

/** What a skill passes on for an input. It is not `complete` if the input lacks a field that a template names. */
export function delegatedBy(templates: readonly string[], input: object): { scope: string[]; complete: boolean } {
  const scope = templates.map((one) => fillScope(one, input)).flatMap((one) => ("scope" in one ? one.scope : []));
  return { scope, complete: scope.length === templates.length };
}

/** The narrowest scope that a skill is known to need for an input, with what it passes on. */
export function scopeFor(card: AgentCard, skill: string, input: object): string | undefined {
  const params = skillTerms(card, skill);
  const byDefault = params ? !params.computed : "target" in input;
  const template = params?.scope ?? (byDefault ? defaultScope(skill, input) : undefined);
  const filled = template === undefined ? undefined : fillScope(template, input);
  if (!filled || "missing" in filled) return undefined;
  if (!params?.delegates) return filled.scope;
  if (delegatesFault(params.delegates)) return undefined;
  const { scope, complete } = delegatedBy(params.delegates, input);
  return complete ? splitScopes([filled.scope, ...scope].join(" ")).join(" ") : undefined;
}
