import type { AgentCard } from "../../a2a/card/model.ts";
import { type ExtensionParams, LEGATE_EXTENSION, type SkillTerms } from "../../a2a/extension.ts";
import type { Skill, Skills } from "./skill.ts";

export interface About {
  name: string;
  description?: string;
  /** The agent's own version. Default: "1.0.0". */
  version?: string;
}

function inputSchemaOf({ input }: Skill): Record<string, unknown> | undefined {
  try {
    return input?.["~standard"].jsonSchema?.input({ target: "draft-2020-12" });
  } catch {
    // Some schemas have no JSON Schema. They are still enforced.
    return undefined;
  }
}

function termsOf(id: string, skill: Skill): SkillTerms {
  const inputSchema = inputSchemaOf(skill);
  const targeted = inputSchema && Object.hasOwn(inputSchema.properties ?? {}, "target");
  const byDefault = inputSchema && (targeted ? `${id}:{target}` : id);
  return { scope: typeof skill.scope === "function" ? undefined : (skill.scope ?? byDefault), inputSchema };
}

export function cardFor(
  { name, description, version = "1.0.0" }: About,
  skills: Skills,
  url: string,
  hub: string,
): AgentCard {
  const entries = Object.entries(skills);
  const params: ExtensionParams = {
    hub,
    invoke: `${url}/invoke`,
    skills: Object.fromEntries(entries.map(([id, skill]) => [id, termsOf(id, skill)])),
  };
  return {
    name,
    description: description ?? entries.map(([, skill]) => skill.description).join(". "),
    version,
    supportedInterfaces: [
      { url: `${url}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
      { url, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
    ],
    capabilities: {
      streaming: true,
      extensions: [
        { uri: LEGATE_EXTENSION, description: "Takes delegation tokens of a Legate hub", params: { ...params } },
      ],
    },
    securitySchemes: {
      legate: {
        httpAuthSecurityScheme: {
          scheme: "Bearer",
          bearerFormat: "JWT",
          description: `A handoff token for this agent, from ${hub}/token`,
        },
      },
    },
    // The official SDKs leave a requirement that lists nothing out of a card's signature.
    securityRequirements: [{ schemes: { legate: { list: ["handoff"] } } }],
    defaultInputModes: ["application/json", "text/plain"],
    defaultOutputModes: ["application/json", "text/plain"],
    skills: entries.map(([id, skill]) => ({
      id,
      name: skill.name ?? id,
      description: skill.description,
      tags: skill.tags ?? [id],
      examples: skill.examples,
    })),
  };
}
