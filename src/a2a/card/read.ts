import { isDeepStrictEqual } from "node:util";
import { parseExact, writeExact } from "../../authority/exact-json.ts";
import { isObject } from "../../net/json.ts";
import { A2AError } from "../errors.ts";
import type { Metadata } from "../model.ts";
import { endpointsOf } from "./endpoints.ts";
import { quoted, stringsIn, textFields, type Warn, withJsonNames } from "./fields.ts";
import type { AgentCard, AgentExtension, AgentSkill } from "./model.ts";
import { requirementsOf, securityOf } from "./security.ts";

/**
 * @limit Registry: A card or a key set is at most {MAX_CARD_BYTES}. The hub shows {MAX_WARNINGS} warnings about one
 * card.
 */
export const MAX_CARD_BYTES = 512 * 1024;
const MAX_WARNINGS = 50;

export interface Reading {
  /** Absent if there are errors. It has no `signatures`, which hold only for the card as it was written. */
  card?: AgentCard;
  name?: string;
  warnings: string[];
  errors: string[];
}

function itemsOf(value: unknown, field: string, warn: Warn): unknown[] {
  if (Array.isArray(value)) return value;
  if (value !== undefined && value !== null) warn(`${field} is not a list, and is ignored`);
  return [];
}

function skillsOf(card: Metadata, warn: Warn): AgentSkill[] {
  const skills = new Map<string, AgentSkill>();
  for (const [index, skill] of itemsOf(card.skills, "skills", warn).entries()) {
    const source = isObject(skill) ? skill : {};
    const { name, id = name, description = "" } = textFields(source, "id", "name", "description");
    if (id === undefined || skills.has(id)) {
      warn(`skills[${index}] ${id ? `repeats the id ${quoted(id)}` : "has no id"}, and is ignored`);
      continue;
    }
    for (const field of ["id", "name", "description", "tags"])
      if (source[field] === undefined) warn(`a skill has no ${field}`);
    const optional = (field: string): string[] | undefined => (source[field] ? stringsIn(source[field]) : undefined);
    skills.set(id, {
      id,
      name: name ?? id,
      description,
      tags: stringsIn(source.tags),
      examples: optional("examples"),
      inputModes: optional("inputModes"),
      outputModes: optional("outputModes"),
      securityRequirements: requirementsOf(source),
    });
  }
  return [...skills.values()];
}

function capabilitiesOf(card: Metadata, warn: Warn): AgentCard["capabilities"] {
  const source = isObject(card.capabilities) ? card.capabilities : {};
  function flag(name: string, value: unknown): boolean | undefined {
    if (typeof value === "boolean" || value === undefined || value === null) return value ?? undefined;
    warn(`${name} is not true or false; it is read as ${value === "true"}`);
    return value === "true";
  }
  const extensions = itemsOf(source.extensions, "capabilities.extensions", warn).flatMap((entry): AgentExtension[] => {
    const extension = isObject(entry) ? entry : { uri: entry };
    const { uri, description } = textFields(extension, "uri", "description");
    if (!uri) warn("an extension has no uri, and is ignored");
    const params = isObject(extension.params) ? extension.params : undefined;
    return uri ? [{ uri, description, required: flag("an extension's required", extension.required), params }] : [];
  });
  return {
    streaming: flag("capabilities.streaming", source.streaming),
    pushNotifications: flag("capabilities.pushNotifications", source.pushNotifications),
    extendedAgentCard: flag(
      "capabilities.extendedAgentCard",
      source.extendedAgentCard ?? card.supportsAuthenticatedExtendedCard ?? card.supportsExtendedAgentCard,
    ),
    extensions: extensions.length > 0 ? extensions : undefined,
  };
}

/** Reads a card of A2A 0.1, 0.2, 0.3 or 1.0, or of a mixture. Only the lack of an A2A endpoint is an error. */
export function readCard(written: unknown): Reading {
  const value = withJsonNames(written);
  if (!isObject(value)) return { warnings: [], errors: ["the card is not a JSON object"] };
  const warnings = new Set<string>();
  const warn: Warn = (warning) => void (warnings.size < MAX_WARNINGS && warnings.add(warning));
  if (isObject(value.agentCard) && value.url === undefined && value.supportedInterfaces === undefined) {
    const error = "no A2A endpoint: this is an envelope around a card, as Sigstore makes; use its agentCard alone";
    return { ...textFields(value.agentCard, "name"), warnings: [], errors: [error] };
  }

  if (!isDeepStrictEqual(value, written)) warn("some fields are named in snake_case, which not every client reads");
  const { interfaces, faults } = endpointsOf(value, warn);
  const text = textFields(value, "name", "description", "version", "documentationUrl", "iconUrl");
  for (const field of ["name", "description", "version"] as const)
    if (!text[field]) warn(`${field} is missing, or is not text`);
  for (const field of ["capabilities", "skills", "defaultInputModes", "defaultOutputModes"])
    if (!value[field]) warn(`${field} is missing`);
  const modes = (given: unknown): string[] => (given ? stringsIn(given) : ["text/plain"]);
  const link = (url: string | undefined): string | undefined => {
    if (url === undefined || /^https?:\/\//i.test(url)) return url;
    warn(`the link ${quoted(url)} is not an http or https URL, and is ignored`);
    return undefined;
  };
  const provider = textFields(isObject(value.provider) ? value.provider : {}, "organization", "url");
  const card: AgentCard = {
    name: text.name ?? "Unnamed agent",
    description: text.description ?? "",
    version: text.version ?? "0",
    supportedInterfaces: interfaces,
    provider: provider.organization
      ? { organization: provider.organization, url: link(provider.url) ?? "" }
      : undefined,
    documentationUrl: link(text.documentationUrl),
    iconUrl: link(text.iconUrl),
    capabilities: capabilitiesOf(value, warn),
    ...securityOf(value, warn),
    defaultInputModes: modes(value.defaultInputModes),
    defaultOutputModes: modes(value.defaultOutputModes),
    skills: skillsOf(value, warn),
  };
  if (interfaces.length === 0) {
    const cause = faults.slice(0, 4).join("; ") || "the card has neither supportedInterfaces nor url";
    return { name: text.name, warnings: [...warnings], errors: [`no A2A endpoint: ${cause}`] };
  }
  for (const fault of faults) warn(`${fault}; it is ignored`);
  return { card: parseExact(writeExact(card)), name: text.name, warnings: [...warnings], errors: [] };
}

/** Any version's card in the model of 1.0. Throws `INVALID_AGENT_RESPONSE`, with the cause, if it is unusable. */
export function normalCard(value: unknown): AgentCard {
  const { card, errors } = readCard(value);
  if (!card) throw new A2AError("INVALID_AGENT_RESPONSE", `the card is unusable: ${errors.join("; ")}`);
  return card;
}
