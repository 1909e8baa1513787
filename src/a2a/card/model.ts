import type { Metadata } from "../model.ts";

/** An Agent Card of A2A 1.0, as it is written in JSON. */

export interface AgentInterface {
  url: string;
  /** "JSONRPC", "HTTP+JSON", "GRPC", or another that Legate cannot call. */
  protocolBinding: string;
  /** Major and minor, such as "1.0". */
  protocolVersion: string;
  tenant?: string;
  /**
   * The hub's mark, never read from a card: the URL is in a connected agent's own network, and is not to be dialled.
   * @internal
   */
  connected?: true;
}

export interface AgentExtension {
  uri: string;
  description?: string;
  required?: boolean;
  params?: Metadata;
}

export interface SecurityRequirement {
  schemes: Record<string, { list?: string[] }>;
}

export interface AgentSkill {
  id: string;
  name: string;
  description: string;
  tags: string[];
  examples?: string[];
  inputModes?: string[];
  outputModes?: string[];
  securityRequirements?: SecurityRequirement[];
}

export interface AgentCard {
  name: string;
  description: string;
  version: string;
  supportedInterfaces: AgentInterface[];
  capabilities: {
    streaming?: boolean;
    pushNotifications?: boolean;
    extendedAgentCard?: boolean;
    extensions?: AgentExtension[];
  };
  defaultInputModes: string[];
  defaultOutputModes: string[];
  skills: AgentSkill[];
  provider?: { organization: string; url: string };
  documentationUrl?: string;
  iconUrl?: string;
  securitySchemes?: Record<string, Metadata>;
  securityRequirements?: SecurityRequirement[];
  signatures?: { protected: string; signature: string; header?: Metadata }[];
}

export const CARD_PATHS = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
