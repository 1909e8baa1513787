import { decodeJwt } from "jose";
import * as oauth from "openid-client";
import { CLI_CLIENT_ID } from "../authority/cli-client.ts";
import { outboundFetch } from "../net/http.ts";

/** The command line as a public OAuth client of a hub. */

/** What `legate login` leaves for the other commands. */
export interface SavedLogin {
  hub: string;
  id: string;
  scope: string;
  accessToken: string;
  refreshToken: string;
  expiresAt: number;
}

function clientAt(hub: string): oauth.Configuration {
  const server = {
    issuer: hub,
    token_endpoint: `${hub}/token`,
    device_authorization_endpoint: `${hub}/device_authorization`,
    revocation_endpoint: `${hub}/revoke`,
  };
  const client = new oauth.Configuration(server, CLI_CLIENT_ID, undefined, oauth.None());
  client[oauth.customFetch] = outboundFetch;
  if (hub.startsWith("http:")) oauth.allowInsecureRequests(client);
  return client;
}

function failure(hub: string): (error: Error) => never {
  return (error) => {
    if (error instanceof oauth.ResponseBodyError) {
      const hint = error.error === "invalid_grant" ? "; run `legate login` again" : "";
      throw new Error(`${error.error_description ?? error.error}${hint}`);
    }
    if (error instanceof oauth.ClientError && error.code === "OAUTH_TIMEOUT")
      throw new Error(`there was no answer in time at ${hub}; run \`legate login\` again`);
    const { message } = error.cause instanceof Error ? error.cause : error;
    throw new Error(
      `cannot use the hub at ${hub}: ${message}; check that the hub is running, and that this is its URL`,
    );
  };
}

function loginFrom(hub: string, reply: oauth.TokenEndpointResponse): SavedLogin {
  return {
    hub,
    id: String(decodeJwt(reply.access_token).sub),
    scope: reply.scope ?? "",
    accessToken: reply.access_token,
    refreshToken: String(reply.refresh_token),
    expiresAt: Date.now() + (reply.expires_in ?? 0) * 1000,
  };
}

/** RFC 8628. `show` tells the user where to go. */
export async function signInAsDevice(
  hub: string,
  scope: string[],
  show: (url: string, code: string) => void,
): Promise<SavedLogin> {
  const client = clientAt(hub);
  const started = await oauth.initiateDeviceAuthorization(client, { scope: scope.join(" ") }).catch(failure(hub));
  show(started.verification_uri_complete ?? started.verification_uri, started.user_code);
  return loginFrom(hub, await oauth.pollDeviceAuthorizationGrant(client, started).catch(failure(hub)));
}

export async function refresh({ hub, refreshToken }: SavedLogin): Promise<SavedLogin> {
  return loginFrom(hub, await oauth.refreshTokenGrant(clientAt(hub), refreshToken).catch(failure(hub)));
}

export function revoke({ hub, refreshToken }: SavedLogin): Promise<void> {
  return oauth.tokenRevocation(clientAt(hub), refreshToken).catch(failure(hub));
}

/** Whether work that a login started has yet to end. A login that has itself ended has none to keep. */
export async function hasLiveWork(saved: SavedLogin): Promise<boolean> {
  const tokens = await oauth
    .refreshTokenGrant(clientAt(saved.hub), saved.refreshToken)
    .catch((error) => (error.error === "invalid_grant" ? undefined : failure(saved.hub)(error)));
  if (!tokens) return false;
  const headers = { authorization: `Bearer ${tokens.access_token}` };
  const credential = String(decodeJwt(saved.accessToken).grant_id);
  for (const status of ["active", "pending"]) {
    const url = `${saved.hub}/api/v1/delegations?${new URLSearchParams({ credential, status, limit: "1" })}`;
    const reply = await outboundFetch(url, { headers, signal: AbortSignal.timeout(10_000) }).catch(failure(saved.hub));
    if (!reply.ok) throw new Error(`the hub answered HTTP ${reply.status} when asked about its work`);
    if (((await reply.json()) as { items: unknown[] }).items.length > 0) return true;
  }
  return false;
}
