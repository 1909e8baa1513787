import * as oidc from "openid-client";
import type { Provider } from "../../../platform/config/providers.ts";
import { claimAt, hasOverage } from "./person.ts";

/** OpenID Connect Core §5.4 lets a provider keep claims for its UserInfo endpoint, which is asked if any is needed. */
export async function withUserInfo(
  provider: Provider,
  client: oidc.Configuration,
  accessToken: string,
  claims: Record<string, unknown> & { sub: string },
  needsEmail: boolean = false,
): Promise<Record<string, unknown>> {
  const needsGroups = Object.keys(provider.groups).length > 0 && !hasOverage(provider, claims);
  const needed = Object.keys(provider.requiredClaims).map((name) => [name]);
  if ("email" in provider.requiredClaims) needed.push(["email_verified"]);
  if (needsEmail) needed.push(["email"], ["email_verified"]);
  if (needsGroups) needed.push(provider.groupsClaim);
  const thin = needed.some((path) => claimAt(claims, path) === undefined);
  const ask = thin && client.serverMetadata().userinfo_endpoint !== undefined;
  return { ...(ask && (await oidc.fetchUserInfo(client, accessToken, claims.sub))), ...claims };
}
