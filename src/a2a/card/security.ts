import { isObject } from "../../net/json.ts";
import type { Metadata } from "../model.ts";
import { quoted, stringsIn, textFields, type Warn } from "./fields.ts";
import type { SecurityRequirement } from "./model.ts";

/** Reads security schemes and requirements, as any version writes them, into the form of 1.0. */

/** Each kind of scheme by its key in 1.0, with its `type` in 0.3. */
export const SCHEME_TYPES: Record<string, string> = {
  apiKeySecurityScheme: "apiKey",
  httpAuthSecurityScheme: "http",
  oauth2SecurityScheme: "oauth2",
  openIdConnectSecurityScheme: "openIdConnect",
  mtlsSecurityScheme: "mutualTLS",
};

const FLOWS = ["authorizationCode", "clientCredentials", "deviceCode", "implicit", "password"];

/** The official SDK's card handler serves a `oneof` as it holds it in memory. */
function chosen(source: Metadata, field: string): Metadata {
  const choice = source[field];
  return isObject(choice) && typeof choice.$case === "string" ? { [choice.$case]: choice.value } : source;
}

function flowsOf(value: unknown): Metadata {
  const flows = isObject(value) ? chosen(value, "flow") : {};
  return Object.fromEntries(FLOWS.filter((flow) => isObject(flows[flow])).map((flow) => [flow, flows[flow]]));
}

function schemeOf(value: unknown): Metadata | undefined {
  if (!isObject(value)) return undefined;
  const source = chosen(value, "scheme");
  const type = stringsIn(source.type)[0]?.toLowerCase();
  const kinds = Object.keys(SCHEME_TYPES);
  const kind =
    kinds.find((key) => isObject(source[key])) ??
    kinds.find((key) =>
      [SCHEME_TYPES[key]?.toLowerCase(), key.replace("SecurityScheme", "").toLowerCase()].includes(type),
    );
  if (!kind) return undefined;
  const body = isObject(source[kind]) ? source[kind] : source;
  const fields: Record<string, Metadata> = {
    apiKeySecurityScheme: textFields({ location: body.in, ...body }, "location", "name"),
    httpAuthSecurityScheme: textFields(body, "scheme", "bearerFormat"),
    oauth2SecurityScheme: { flows: flowsOf(body.flows), ...textFields(body, "oauth2MetadataUrl") },
    openIdConnectSecurityScheme: textFields(body, "openIdConnectUrl"),
  };
  return { [kind]: { ...textFields(body, "description"), ...fields[kind] } };
}

/** 0.1 names a scheme and says no more of it. */
function schemeNamed(name: string, authentication: Metadata): Metadata {
  const { credentials: description, apiKeyHeader = "X-API-Key" } = textFields(
    authentication,
    "credentials",
    "apiKeyHeader",
  );
  const type = name.replace(/[-_ ]/g, "");
  const declared = schemeOf({ type, description, in: "header", name: apiKeyHeader });
  return declared ?? { httpAuthSecurityScheme: { scheme: name, ...(description && { description }) } };
}

export function requirementsOf({ securityRequirements, security }: Metadata): SecurityRequirement[] | undefined {
  const requirements = [securityRequirements ?? security]
    .flat()
    .filter(isObject)
    .map((entry) => ({
      schemes: Object.fromEntries(
        Object.entries(isObject(entry.schemes) ? entry.schemes : entry).map(([name, scopes]) => [
          name,
          { list: stringsIn(isObject(scopes) ? scopes.list : scopes) },
        ]),
      ),
    }));
  return requirements.length > 0 ? requirements : undefined;
}

export function securityOf(
  card: Metadata,
  warn: Warn,
): { securitySchemes?: Record<string, Metadata>; securityRequirements?: SecurityRequirement[] } {
  const schemes = new Map<string, Metadata>();
  for (const [name, value] of Object.entries(isObject(card.securitySchemes) ? card.securitySchemes : {})) {
    const scheme = schemeOf(value);
    if (scheme) schemes.set(name, scheme);
    else warn(`the security scheme ${quoted(name)} is of no known type, and is ignored`);
  }
  let securityRequirements = requirementsOf(card);
  if (isObject(card.authentication)) {
    warn("authentication is a field of A2A 0.1; later versions have securitySchemes");
    if (schemes.size === 0) {
      const names = stringsIn(card.authentication.schemes).filter((name) => !/^(none|public|)$/i.test(name));
      for (const name of names) schemes.set(name, schemeNamed(name, card.authentication));
      securityRequirements ??= requirementsOf({ security: names.map((name) => ({ [name]: [] })) });
    }
  }
  for (const name of (securityRequirements ?? []).flatMap((requirement) => Object.keys(requirement.schemes)))
    if (!schemes.has(name)) warn(`the security scheme ${quoted(name)} is required but not declared`);
  return { securitySchemes: schemes.size > 0 ? Object.fromEntries(schemes) : undefined, securityRequirements };
}
