import type { AgentCard } from "../../../a2a/card/model.ts";
import { extensionOf } from "../../../a2a/extension.ts";
import { isObject } from "../../../net/json.ts";
import type { AnyAuth } from "../../platform/config/principals.ts";

/** Which credentials an agent's card requires, and whether the hub has them. */

const NAMES = {
  apiKey: "an API key",
  bearer: "a bearer token",
  basic: "a user name and password",
  oauth: "an OAuth token",
  certificate: "a client certificate",
  other: "a credential of another kind",
};

export const CREDENTIAL_KINDS = Object.keys(NAMES) as [keyof typeof NAMES, ...(keyof typeof NAMES)[]];

/** All but `kind` is the card's own text. */
export interface RequiredCredential {
  kind: keyof typeof NAMES;
  name?: string;
  in?: string;
  tokenUrl?: string;
  issuer?: string;
  scope?: string;
}

const recordOf = (value: unknown): Record<string, unknown> => (isObject(value) ? value : {});
const textOf = (value: unknown): string | undefined => (typeof value === "string" && value) || undefined;

const carriesHubToken = (key: Record<string, unknown>): boolean => /^legate-token$/i.test(String(key.name));

/** Nothing for a scheme that the hub's own token meets. */
function credentialFor(card: AgentCard, name: string, scopes: string[]): RequiredCredential | undefined {
  if (name === "legate" && extensionOf(card)) return undefined;
  const [kind, body] = Object.entries(card.securitySchemes?.[name] ?? {})[0] ?? [];
  const fields = recordOf(body);
  const scope = textOf(scopes.join(" "));
  switch (kind) {
    case "apiKeySecurityScheme":
      if (carriesHubToken(fields)) return undefined;
      return { kind: "apiKey", name: textOf(fields.name), in: textOf(fields.location) };
    case "httpAuthSecurityScheme": {
      const scheme = String(fields.scheme).toLowerCase();
      return { kind: scheme === "basic" || scheme === "bearer" ? scheme : "other" };
    }
    case "oauth2SecurityScheme":
      return { kind: "oauth", tokenUrl: textOf(recordOf(recordOf(fields.flows).clientCredentials).tokenUrl), scope };
    case "openIdConnectSecurityScheme":
      return { kind: "oauth", issuer: textOf(fields.openIdConnectUrl), scope };
    default:
      return { kind: kind === "mtlsSecurityScheme" ? "certificate" : "other" };
  }
}

/** Alternatives, each with all that it takes. It is empty if the hub's own token, or no credential, will do. */
export function requiredCredentials(card: AgentCard): RequiredCredential[][] {
  const alternatives = (card.securityRequirements ?? []).map(({ schemes }) =>
    Object.entries(schemes).flatMap(([name, { list = [] }]) => credentialFor(card, name, list) ?? []),
  );
  return alternatives.some(({ length }) => length === 0) ? [] : alternatives;
}

/** Where the card wants the agent's own API key: a scheme that it requires comes before one that it only declares. */
export function declaredKeyOf(card: AgentCard | undefined): Record<string, unknown> | undefined {
  const schemes = card?.securitySchemes ?? {};
  const required = (card?.securityRequirements ?? []).flatMap((requirement) => Object.keys(requirement.schemes));
  return [...required, ...Object.keys(schemes)]
    .map((name) => schemes[name]?.apiKeySecurityScheme)
    .filter(isObject)
    .find((key) => !carriesHubToken(key));
}

interface Configured {
  auth: AnyAuth;
  fixedHeaders?: Record<string, string>;
}

function isMet(required: RequiredCredential, { auth, fixedHeaders }: Configured): boolean {
  const headers = Object.keys({ ...fixedHeaders, ...auth.headers }).map((name) => name.toLowerCase());
  const isToken = Boolean(auth.bearer ?? auth.oauth);
  const byHeader = headers.includes("authorization") || auth.apiKey?.name?.toLowerCase() === "authorization";
  switch (required.kind) {
    case "apiKey": {
      const header = required.in === "cookie" ? "cookie" : (required.name ?? "X-API-Key").toLowerCase();
      return auth.apiKey !== undefined || headers.includes(header) || (header === "authorization" && isToken);
    }
    case "basic":
      return auth.basic !== undefined || byHeader;
    case "bearer":
    case "oauth":
      return isToken || byHeader;
    case "certificate":
      return auth.tls?.cert !== undefined;
    default:
      return Object.keys(auth).length > 0;
  }
}

/** What the hub lacks to meet any of the card's alternatives, in words that quote nothing of the card. */
export function missingCredentials(card: AgentCard, configured: Configured): string | undefined {
  const lacking = requiredCredentials(card).map((all) => all.filter((one) => !isMet(one, configured)));
  if (lacking.length === 0 || lacking.some(({ length }) => length === 0)) return undefined;
  const named = lacking.map((all) => [...new Set(all.map(({ kind }) => NAMES[kind]))].sort().join(" and "));
  const some = [...new Set(named)].slice(0, CREDENTIAL_KINDS.length).join(", or ");
  return `its card requires ${some}, which the hub has not been given`;
}
