import { referencesIn } from "../../../../net/reference.ts";
import { type Authority, type Caller, callerWith } from "../../../domain/access/caller.ts";
import { parentAuthority } from "../../../domain/credentials/callers.ts";
import type { IssuedToken } from "../../../domain/credentials/issue.ts";
import { loginClaims } from "../../../domain/credentials/mint.ts";
import { OAuthError } from "../../../domain/credentials/oauth-error.ts";
import { underReference } from "../../../domain/credentials/references.ts";
import { authorityOf } from "../../../domain/credentials/token-status.ts";
import { activePrincipal } from "../../../domain/directory/principals.ts";
import type { Services, Uses } from "../../../domain/services.ts";
import type { RateLimitKey } from "../../../platform/limits/key.ts";
import type { OAuthRequest } from "../request.ts";

export const JWT_TYPE = "urn:ietf:params:oauth:token-type:jwt";

export interface Verified {
  /** Whom the request counts against, if no client authenticated. By default it is its address. */
  limitKey?: RateLimitKey;
}

/** One `grant_type`. `token.ts` calls `verify`, applies the limits, and then calls `issue`. */
export interface GrantType<Found extends Verified = Verified> {
  /** Finds out who is asking. A refusal here counts as a failure to authenticate, unless a client has done so. */
  verify(context: Services, request: OAuthRequest): Promise<Found>;
  /** Reads the rest of the form, and gets the token from the domain. */
  issue(context: Services, request: OAuthRequest, found: Found): Promise<IssuedToken & { issuedTokenType?: string }>;
  /** It may open a delegation, so it reads `budget` or refuses it. With any other grant, a budget is refused. */
  readsBudget?: true;
  /** The error code that its RFC uses in place of `invalid_grant`. */
  invalidGrantCode?: OAuthError["code"];
}

export interface Parent extends Verified {
  by: Authority;
}

/** The `verify` of a grant that builds on one of the hub's own tokens. */
export async function verifyParent(
  context: Uses<"store" | "config" | "keys">,
  request: OAuthRequest,
  token: string,
): Promise<Parent> {
  const verified = await authorityOf(context, token, request.client);
  request.claims = verified.claims;
  const by = await parentAuthority(context, request.possession, verified, request.client);
  const { claims } = verified;
  // One who is disabled is refused by the decision.
  const principal = claims?.kind === "login" && (await activePrincipal(context.store, by.principal));
  if (principal) return withReference(context, request, callerWith(principal, claims));
  return { by, limitKey: { kind: "principal", id: by.principal, for: claims?.sub } };
}

/** The same with no parent token, if the request has an agent's credentials and a task's reference in its place. */
export function verifyReference(
  context: Uses<"store" | "config" | "keys">,
  request: OAuthRequest,
): Promise<Parent> | undefined {
  const { client, presented } = request;
  if (client?.kind !== "agent" || referencesIn(presented.headers).references.length === 0) return undefined;
  return withReference(context, request, callerWith(client, loginClaims(context.config, client)));
}

async function withReference(
  context: Uses<"store" | "config" | "keys">,
  request: OAuthRequest,
  own: Caller,
): Promise<Parent> {
  const found = await underReference(context, own, request.presented.headers);
  request.claims = found.claims;
  if ("rule" in found) throw new OAuthError("invalid_grant", found.reason, found.rule);
  return { by: found.authority, limitKey: { kind: "principal", id: found.principal.id, for: found.claims.sub } };
}
