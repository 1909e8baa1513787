import type { ServerMetadata } from "openid-client";
import type { Provider } from "../../../platform/config/providers.ts";

/** How to get a refresh token from a provider, and what that token is worth. */

export const OFFLINE_ACCESS = "offline_access";

export interface OfflineAccess {
  /** With the scope of OpenID Connect Core §11, with Google's `access_type=offline`, or not at all. */
  askBy: "scope" | "access_type" | undefined;
  /** Its refresh tokens outlast sessions, even if its replies do not name the scope. */
  outlastsSessions: boolean;
}

/** The providers that depart from §11. Okta, Auth0, Keycloak and Dex do not. */
function departure({ issuer, claims_supported, cloud_instance_name }: ServerMetadata): OfflineAccess | undefined {
  const host = URL.parse(issuer)?.hostname ?? "";
  if (host === "accounts.google.com") return { askBy: "access_type", outlastsSessions: true };
  // Entra ID, in any of its clouds, wants the scope and leaves it out of its reply.
  if (cloud_instance_name !== undefined || /^login\.microsoftonline\.(com|us)$|\.ciamlogin\.com$/.test(host))
    return { askBy: "scope", outlastsSessions: true };
  // These two refuse the scope, and give a token unasked. GitLab may be at any host, so it is known by a claim of its own.
  const isCognito = /^(issuer-)?cognito-idp\.[a-z0-9-]+\.amazonaws\.com(\.cn)?$/.test(host);
  const isGitLab = Array.isArray(claims_supported) && claims_supported.includes("groups_direct");
  return isCognito || isGitLab ? { askBy: undefined, outlastsSessions: true } : undefined;
}

export function offlineAccessAt(server: ServerMetadata, setting: Provider["recheck"]["offlineAccess"]): OfflineAccess {
  const known = departure(server);
  if (setting === "never") return { askBy: undefined, outlastsSessions: known !== undefined };
  if (known) return known;
  if (setting === "always") return { askBy: "scope", outlastsSessions: true };
  // A provider that does not know the parameter ignores it (RFC 6749 §3.1), while an unknown scope is an error.
  return {
    askBy: server.scopes_supported?.includes(OFFLINE_ACCESS) ? "scope" : "access_type",
    outlastsSessions: false,
  };
}
