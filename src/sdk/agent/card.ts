import { interfacesAt } from "../../a2a/card/interfaces.ts";
import type { AgentCard } from "../../a2a/card/model.ts";
import { type ExtensionParams, LEGATE_EXTENSION, type SkillParams } from "../../a2a/extension.ts";
import { type Definition, inputModesOf, type Skill } from "./definition.ts";
import { jsonSchemaOf } from "./schema.ts";

/** Where an agent is, and whose tokens it takes. */
interface CardLocation {
  url: string;
  grpc?: { url: string };
  hub: string;
  security: Pick<AgentCard, "securitySchemes" | "securityRequirements">;
}

function paramsOf(id: string, { scope, delegates, input }: Skill): SkillParams {
  const inputSchema = jsonSchemaOf(input);
  if (typeof scope === "function") return { computed: true, delegates, inputSchema };
  const alwaysTargeted = Array.isArray(inputSchema?.required) && inputSchema.required.includes("target");
  return { scope: scope ?? (alwaysTargeted ? `${id}:{target}` : undefined), delegates, inputSchema };
}

export function cardFor(
  definition: Definition,
  { url, grpc, hub, security }: CardLocation,
  which: "public" | "extended",
): AgentCard {
  const { name, description, version = "1.0.0", extensions = [] } = definition;
  const all = Object.entries(definition.skills);
  const listed = all.filter(([, skill]) => which === "extended" || !skill.hidden);
  const params: ExtensionParams = {
    hub,
    skills: Object.fromEntries(listed.map(([id, skill]) => [id, paramsOf(id, skill)])),
  };
  return {
    name,
    description: description ?? (listed.map(([, skill]) => skill.description).join(". ") || name),
    version,
    supportedInterfaces: interfacesAt(url, grpc),
    capabilities: {
      streaming: true,
      pushNotifications: true,
      extendedAgentCard: all.some(([, skill]) => skill.hidden),
      extensions: [
        { uri: LEGATE_EXTENSION, description: "Takes delegation tokens of a Legate hub", params: { ...params } },
        ...extensions,
      ],
    },
    ...security,
    defaultInputModes: inputModesOf(definition),
    defaultOutputModes: definition.outputModes ?? ["application/json", "text/plain"],
    skills: listed.map(([id, skill]) => ({
      id,
      name: skill.name ?? id,
      description: skill.description,
      tags: skill.tags ?? [id],
      examples: skill.examples,
    })),
  };
}
