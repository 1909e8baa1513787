import type { Context } from "../context.ts";
import { findDelegation } from "../delegation/delegations.ts";
import { endDelegation } from "../delegation/end.ts";
import { isAdmin, type Principal } from "../directory/principal.ts";
import { revokeLogin } from "./ended.ts";
import { OAuthError } from "./error.ts";
import { readRenewal } from "./refresh-token.ts";

const notYours = (): OAuthError =>
  new OAuthError("unauthorized_client", "the token was issued to another client", "wrong_client");

/** RFC 7009. A token is a view of a delegation, so revoking it revokes that (§2.1). An invalid token is no error (§2.2). */
export async function revoke({ keys, store }: Context, asker: Principal, token: string): Promise<void> {
  // An expired token still names its delegation, and whoever revokes it means the work to stop.
  const claims = keys.checkToken(token).claims;
  if (claims?.kind === "login") {
    if (claims.sub !== asker.id && !isAdmin(asker)) throw notYours();
    return store.write((batch) => revokeLogin(batch, claims, asker.id));
  }
  if (claims?.kind === "guest")
    throw new OAuthError("invalid_request", "a guest token is ended by revoking its delegation");
  const id = claims?.delegation_id ?? readRenewal(keys, token)?.delegation;
  const delegation = id === undefined ? undefined : await findDelegation(store, id);
  if (!delegation) return;
  if (!delegation.chain.includes(asker.id) && !isAdmin(asker)) throw notYours();
  await store.write((batch) =>
    endDelegation(batch, delegation, { status: "revoked", actor: asker.id, cause: "a token of it was revoked" }),
  );
}
