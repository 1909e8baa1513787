import { presentAccount, usesAccounts } from "../accounts/accounts.ts";
import { outboundAuthOf, present } from "../directory/outbound-auth.ts";
import type { Resource } from "../directory/principal.ts";
import type { Services } from "../services.ts";
import { ConnectedDispatcher } from "./connected/dispatcher.ts";
import { Masker } from "./masker.ts";
import type { Credential } from "./presented.ts";

export { type Credential, CredentialRefused } from "./presented.ts";

/** `user` is the root of the chain. Without one, no user's account is presented. */
export async function credentialFor(
  services: Services,
  resource: Resource,
  user?: string,
  delegation?: string,
): Promise<Credential> {
  // A connected server has its secrets where it runs.
  if (resource.connect)
    return { headers: {}, dispatcher: new ConnectedDispatcher(services, resource, delegation), masker: Masker.of({}) };
  const outbound = outboundAuthOf(services, resource);
  const { oauth, dispatcher } = outbound;
  const shared = await present(resource.id, outbound);
  const account =
    user !== undefined && usesAccounts(resource) ? await presentAccount(services, user, resource) : undefined;
  const headers = Object.assign(shared.headers, account?.headers);
  const renew = account
    ? account.renew
    : oauth && (async () => oauth.forget(headers.authorization?.slice("Bearer ".length)));
  const masker = Masker.of(headers, shared.query);
  return { headers, query: shared.query, dispatcher, connectedAt: account?.connectedAt, masker, renew };
}
