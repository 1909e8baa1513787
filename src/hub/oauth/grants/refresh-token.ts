import { requireClient } from "../client-authentication.ts";
import { OAuthError } from "../error.ts";
import { type GrantHandler, grant, parentAuthority } from "../grant.ts";
import { openRenewal } from "../refresh-token.ts";

/** RFC 6749 §6: the same token again, for as long as its delegation lives. It passes the decision each time. */
export const refreshToken: GrantHandler = async (context, request) => {
  const { form, bearer } = request;
  const renewal = openRenewal(context.keys, form.require("refresh_token"));
  if (!renewal) throw new OAuthError("invalid_grant", "the refresh token is not one that this hub issued");
  const { client, delegation, shape, resource } = renewal;
  // A delegator that needed no client credentials to make the handoff needs none to renew it.
  const asker =
    shape !== "held" && bearer !== undefined
      ? (await parentAuthority(context, request, bearer)).principal
      : requireClient(request.client, "renewal").id;
  if (asker !== client)
    throw new OAuthError("invalid_grant", "the refresh token was issued to another client", "wrong_client");

  const asked = { by: { principal: client, scope: renewal.scope, delegation }, scope: form.scope() };
  if (resource !== undefined) return grant(context, { action: "access", resource, ...asked }, shape);
  return grant(context, { action: "renew", kind: shape === "held" ? "held" : "handoff", ...asked }, shape);
};
