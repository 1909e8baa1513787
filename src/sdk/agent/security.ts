import { hash, timingSafeEqual } from "node:crypto";
import { parseCookie } from "cookie";
import { createRemoteJWKSet, customFetch, type JWTVerifyGetKey, jwtVerify } from "jose";
import type { AgentCard } from "../../a2a/card/model.ts";
import { A2AError } from "../../a2a/errors.ts";
import type { Metadata } from "../../a2a/model.ts";
import { PROOF_ALGORITHMS } from "../../authority/dpop.ts";
import type { TextOrFile } from "../../net/follow-files.ts";
import { headerOf, outboundFetch, send } from "../../net/http.ts";
import { isObject, parseJson } from "../../net/json.ts";
import { isIssuedBy, type Presented } from "../../net/presented.ts";
import { followTls } from "../../net/tls-files.ts";
import { LegateError } from "../error.ts";
import { FILE_LOG, readOption } from "../files.ts";

/** An agent's own authentication, on top of the hub's token. One value makes both the check and the card's entry. */

interface OutsideTokens {
  issuer: string;
  audience: string;
  scopes?: string[];
}

export type SecurityScheme =
  | { type: "apiKey"; keys: string[]; name?: string; in?: "header" | "query" | "cookie" }
  | { type: "http"; scheme: "basic"; users: Record<string, string> }
  | { type: "http"; scheme: "bearer"; tokens: string[] }
  | ({ type: "oauth2"; tokenUrl: string; jwksUrl: string } & OutsideTokens)
  | ({ type: "openIdConnect" } & OutsideTokens)
  | { type: "mutualTLS"; ca: TextOrFile };

type Request = Presented & { query?: URLSearchParams };

interface Enforced {
  declared: Metadata;
  scopes?: string[];
  challenge?: string;
  admits(request: Request): boolean | Promise<boolean>;
}

function among(secrets: string[], what: string): (given: string | null | undefined) => boolean {
  if (secrets.length === 0 || !secrets.every((secret) => typeof secret === "string" && secret !== "")) {
    throw new LegateError("not_configured", `security: ${what} must be one or more secrets, none of them empty`);
  }
  const digests = secrets.map((secret) => hash("sha256", secret, "buffer"));
  return (given) =>
    typeof given === "string" && digests.some((known) => timingSafeEqual(known, hash("sha256", given, "buffer")));
}

function credentialsIn({ headers }: Request, scheme: string): string | undefined {
  const [, named, credentials] = /^(\S+) +(\S+)$/.exec(headers.authorization ?? "") ?? [];
  return named?.toLowerCase() === scheme ? credentials : undefined;
}

function keyIn({ headers, query }: Request, name: string, place: string): string | null | undefined {
  if (place === "query") return query?.get(name);
  if (place === "header") return headerOf(headers, name.toLowerCase());
  // A key is compared as it was sent, without percent-decoding.
  return parseCookie(headers.cookie ?? "", { decode: String })[name];
}

const discoveryUrl = (issuer: string): string => `${issuer.replace(/\/$/, "")}/.well-known/openid-configuration`;

function discoveredKeys(issuer: string): JWTVerifyGetKey {
  let keys: JWTVerifyGetKey | undefined;
  return async (...args) => {
    if (!keys) {
      const url = discoveryUrl(issuer);
      const reply = await send({ url, timeoutMs: 5_000 });
      const parsed = parseJson((await reply.bytes(256 * 1024)).toString());
      // OpenID Connect Discovery §4.3.
      if (!("value" in parsed) || !isObject(parsed.value) || parsed.value.issuer !== issuer)
        throw new Error(`${url} is not the metadata of ${issuer}`);
      keys = createRemoteJWKSet(new URL(String(parsed.value.jwks_uri)), { [customFetch]: outboundFetch });
    }
    return keys(...args);
  };
}

function outsideTokens(
  { issuer, audience, scopes = [] }: OutsideTokens,
  keys: JWTVerifyGetKey,
): Omit<Enforced, "declared"> {
  if (!issuer || !audience)
    throw new LegateError("not_configured", "security: an OAuth or OpenID Connect scheme needs issuer and audience");
  async function admits(request: Request): Promise<boolean> {
    const expected = { issuer, audience, algorithms: PROOF_ALGORITHMS, requiredClaims: ["exp"] };
    const { payload } = await jwtVerify(credentialsIn(request, "bearer") ?? "", keys, expected);
    // An ID token is no access token, and a token that is bound to a key cannot be checked here.
    if (["nonce", "at_hash", "cnf"].some((claim) => claim in payload)) return false;
    const granted = [payload.scope, payload.scp, payload.roles]
      .flat()
      .flatMap((claim) => (typeof claim === "string" ? claim.split(" ") : []));
    return scopes.every((scope) => granted.includes(scope));
  }
  return { scopes, challenge: "Bearer", admits: (request) => admits(request).catch(() => false) };
}

function enforce(scheme: SecurityScheme): Enforced {
  switch (scheme.type) {
    case "apiKey": {
      const { name = "X-API-Key", in: location = "header" } = scheme;
      const known = among(scheme.keys, "keys");
      return {
        declared: { apiKeySecurityScheme: { name, location } },
        admits: (request) => known(keyIn(request, name, location)),
      };
    }
    case "http": {
      const basic = scheme.scheme === "basic";
      const pairs = basic
        ? Object.entries(scheme.users).map(
            ([user, password]) => password && Buffer.from(`${user}:${password}`).toString("base64"),
          )
        : [];
      const known = basic ? among(pairs, "users") : among(scheme.tokens, "tokens");
      const name = basic ? "Basic" : "Bearer";
      return {
        declared: { httpAuthSecurityScheme: { scheme: name } },
        challenge: name,
        admits: (request) => known(credentialsIn(request, scheme.scheme)),
      };
    }
    case "oauth2": {
      const clientCredentials = {
        tokenUrl: scheme.tokenUrl,
        scopes: Object.fromEntries((scheme.scopes ?? []).map((scope) => [scope, scope])),
      };
      return {
        declared: { oauth2SecurityScheme: { flows: { clientCredentials } } },
        ...outsideTokens(scheme, createRemoteJWKSet(new URL(scheme.jwksUrl), { [customFetch]: outboundFetch })),
      };
    }
    case "openIdConnect":
      return {
        declared: { openIdConnectSecurityScheme: { openIdConnectUrl: discoveryUrl(scheme.issuer) } },
        ...outsideTokens(scheme, discoveredKeys(scheme.issuer)),
      };
    case "mutualTLS": {
      const trusted = readOption("security", () => followTls({ ca: scheme.ca }, FILE_LOG));
      return {
        declared: { mtlsSecurityScheme: { description: "A client certificate" } },
        admits(request) {
          const certificate = request.certificate?.();
          return certificate !== undefined && isIssuedBy(certificate, trusted().ca ?? "");
        },
      };
    }
    default:
      throw new LegateError(
        "not_configured",
        "security: type must be apiKey, http, oauth2, openIdConnect or mutualTLS",
      );
  }
}

/** A caller must satisfy any one of the schemes. */
export class Security {
  readonly #schemes: [name: string, enforced: Enforced][];

  constructor(schemes: SecurityScheme[]) {
    this.#schemes = schemes.map((scheme, index) => [
      `${scheme.type}${schemes.length > 1 ? `-${index + 1}` : ""}`,
      enforce(scheme),
    ]);
  }

  async check(request: Request): Promise<void> {
    if (this.#schemes.length === 0) return;
    for (const [, { admits }] of this.#schemes) if (await admits(request)) return;
    const challenges = new Set(
      this.#schemes.flatMap(([, { challenge }]) => (challenge ? `${challenge} realm="agent"` : [])),
    );
    const headers = { "www-authenticate": [...challenges].join(", ") || 'Bearer realm="legate"' };
    const names = this.#schemes.map(([name]) => name).join(" or ");
    throw new A2AError("UNAUTHENTICATED", `the agent's own authentication failed; its card asks for ${names}`, {
      rule: "agent_authentication",
      headers,
    });
  }

  declare(hub: string, bound: boolean): Pick<AgentCard, "securitySchemes" | "securityRequirements"> {
    const description = `A ${bound ? "key-bound " : ""}handoff token for this agent, from ${hub}/token`;
    const own = this.#schemes.length > 0;
    const legate = own
      ? { apiKeySecurityScheme: { name: "Legate-Token", location: "header", description } }
      : { httpAuthSecurityScheme: { scheme: bound ? "DPoP" : "Bearer", bearerFormat: "JWT", description } };
    // The official SDKs leave a requirement that lists nothing out of a card's signature.
    const token = { legate: { list: ["handoff"] } };
    const listOf = ({ scopes, declared }: Enforced): string[] => scopes ?? [Object.keys(declared)[0] as string];
    return {
      securitySchemes: { legate, ...Object.fromEntries(this.#schemes.map(([name, { declared }]) => [name, declared])) },
      securityRequirements: own
        ? this.#schemes.map(([name, scheme]) => ({ schemes: { ...token, [name]: { list: listOf(scheme) } } }))
        : [{ schemes: token }],
    };
  }
}
