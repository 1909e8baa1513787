import type { IncomingHttpHeaders } from "node:http";
import { isJavaClient } from "../../../a2a/bindings/parameters.ts";
import { interfacesAt } from "../../../a2a/card/interfaces.ts";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { gatewayUrl, LEGATE_EXTENSION } from "../../../a2a/extension.ts";
import { isForeign } from "../../../authority/ids.ts";
import type { Config } from "../../platform/config/schema.ts";

/** An agent's card as the hub serves it. Its addresses and its security are the hub's, and come from the config alone. */
export function gatewayCard(config: Config, id: string, card: AgentCard, headers: IncomingHttpHeaders): AgentCard {
  const {
    name,
    description,
    version,
    provider,
    documentationUrl,
    iconUrl,
    defaultInputModes,
    defaultOutputModes,
    capabilities,
  } = card;
  // A link to the agent's own origin would show an address that callers are not meant to use.
  const origins = card.supportedInterfaces.map(({ url }) => URL.parse(url)?.origin);
  const outside = (url: string | undefined): string | undefined =>
    url && !origins.includes(URL.parse(url)?.origin) ? url : undefined;
  return {
    name,
    description,
    version,
    provider: outside(provider?.url) ? provider : undefined,
    documentationUrl: outside(documentationUrl),
    iconUrl: outside(iconUrl),
    supportedInterfaces: interfacesAt(gatewayUrl(config.url, id), config.grpc && { url: config.grpc.url, tenant: id }),
    capabilities: {
      // The Java SDK streams whenever it may, and reads no event over 64 KiB. So it streams only where it would directly.
      streaming: !isJavaClient(headers) || capabilities.streaming === true,
      pushNotifications: true,
      extendedAgentCard: capabilities.extendedAgentCard === true && !isForeign(id),
      extensions: capabilities.extensions?.filter(({ uri }) => uri !== LEGATE_EXTENSION),
    },
    securitySchemes: {
      legate: {
        httpAuthSecurityScheme: {
          scheme: "Bearer",
          bearerFormat: "JWT",
          description: `A login or held token from ${config.url}/token`,
        },
      },
      apiKey: { apiKeySecurityScheme: { location: "header", name: "X-API-Key" } },
    },
    // The official SDKs leave a requirement that lists nothing out of a card's signature.
    securityRequirements: [
      { schemes: { legate: { list: ["delegate"] } } },
      { schemes: { apiKey: { list: ["delegate"] } } },
    ],
    defaultInputModes,
    defaultOutputModes,
    skills: card.skills.map(({ securityRequirements: _, ...skill }) => skill),
  };
}

/** What anyone may know of a card that its agent shows only to those with credentials: how to call it. */
export function withheld(id: string, { capabilities, defaultInputModes, defaultOutputModes }: AgentCard): AgentCard {
  return {
    name: id,
    description: "Ask for this card with your credentials to see the agent's description and skills.",
    version: "unknown",
    supportedInterfaces: [],
    capabilities: { streaming: capabilities.streaming, extendedAgentCard: capabilities.extendedAgentCard },
    defaultInputModes,
    defaultOutputModes,
    skills: [],
  };
}
