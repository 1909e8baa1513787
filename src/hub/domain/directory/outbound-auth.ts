import { LRUCache } from "lru-cache";
import type { Dispatcher } from "undici";
import type { Connection } from "../../../a2a/card/download.ts";
import type { AgentCard } from "../../../a2a/card/model.ts";
import { type OAuthClient, oauthClient } from "../../../a2a/oauth-client.ts";
import type { FileLog } from "../../../net/follow-files.ts";
import { newDispatcher } from "../../../net/http.ts";
import { type CurrentTls, CurrentTlsDispatcher, followTlsFrom } from "../../../net/tls-files.ts";
import type { AnyAuth } from "../../platform/config/principals.ts";
import { maskFetchedToken } from "../../platform/journal/redact.ts";
import type { Keys } from "../../platform/keys/index.ts";
import { declaredKeyOf } from "./card-security.ts";
import { maskCredentials } from "./masking.ts";
import type { Agent, Resource } from "./principal.ts";
import { credentialsOf } from "./principals.ts";

/** How the hub authenticates to an agent or a resource that has an `auth`. */

interface OutboundAuth {
  auth: AnyAuth;
  oauth?: OAuthClient;
  tls?: CurrentTls;
  dispatcher?: Dispatcher;
}

/** By the encrypted text, so that a change of credentials is a miss. */
const byCiphertext = new LRUCache<string, OutboundAuth>({
  max: 1_000,
  dispose: ({ dispatcher }) => void dispatcher?.close().catch(() => {}),
});

/** Each node follows the files by itself, since each may have its own certificate. The stored text is where it starts. */
function tlsOf(id: string, { files, ...texts }: NonNullable<AnyAuth["tls"]>, log: FileLog): CurrentTls {
  const current = followTlsFrom(texts, files, log);
  let masked = texts.key;
  return () => {
    const tls = current();
    if (tls.key !== masked) maskCredentials(id, { tls });
    masked = tls.key;
    return tls;
  };
}

export function outboundAuthOf({ keys, log }: { keys: Keys; log: FileLog }, principal: Agent | Resource): OutboundAuth {
  if (principal.encrypted === undefined) return { auth: {} };
  let prepared = byCiphertext.get(principal.encrypted);
  if (!prepared) {
    const auth = credentialsOf(keys, principal) ?? {};
    maskCredentials(principal.id, auth);
    const tls = auth.tls && tlsOf(principal.id, auth.tls, log);
    prepared = {
      auth,
      oauth: auth.oauth && oauthClient(auth.oauth),
      tls,
      dispatcher: tls && new CurrentTlsDispatcher(tls, newDispatcher),
    };
    byCiphertext.set(principal.encrypted, prepared);
  }
  return prepared;
}

export const lowerCased = (headers: Record<string, string> = {}): Record<string, string> =>
  Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));

/** Trusted authorities alone prove nothing to the agent. */
export const hasCredential = ({ tls, ...others }: AnyAuth): boolean =>
  tls?.cert !== undefined || Object.keys(others).length > 0;

/** The keys of a principal's `auth`, which say what is stored and nothing of its value. */
export const credentialKindsOf = (keys: Keys, principal: Agent | Resource): string[] =>
  Object.keys(credentialsOf(keys, principal) ?? {});

/** For a card or a key set that lies behind the same check as the calls. `card` is the one before, if there was one. */
export function cardCredentials(
  { id, fixedHeaders: fixed }: Pick<Agent, "id" | "fixedHeaders">,
  outbound: OutboundAuth,
  card?: AgentCard,
): Connection["credentials"] {
  if (!fixed && Object.keys(outbound.auth).every((key) => key === "tls")) return undefined;
  return async () => {
    const { headers, query } = await present(id, outbound, declaredKeyOf(card));
    return { headers: { ...lowerCased(fixed), ...headers }, query };
  };
}

/** The credential for one request. An API key goes as configured, else as an agent's card has `declared`, else in `X-API-Key`. */
export async function present(
  id: string,
  { auth: { apiKey, basic, bearer: fixed, headers: own }, oauth }: OutboundAuth,
  declared?: Record<string, unknown>,
): Promise<{ headers: Record<string, string>; query?: Record<string, string> }> {
  const headers = lowerCased(own);
  let query: Record<string, string> | undefined;
  if (apiKey) {
    const name = apiKey.name ?? String(declared?.name ?? "X-API-Key");
    const place = apiKey.in ?? (apiKey.name ? "header" : declared?.location);
    if (place === "query") query = { [name]: apiKey.value };
    else if (place === "cookie") headers.cookie = `${name}=${apiKey.value}`;
    else headers[name.toLowerCase()] = apiKey.value;
  }
  const bearer = fixed ?? (await oauth?.token());
  if (bearer && oauth) maskFetchedToken(id, bearer);
  if (bearer) headers.authorization = `Bearer ${bearer}`;
  if (basic) headers.authorization = `Basic ${Buffer.from(`${basic.username}:${basic.password}`).toString("base64")}`;
  return { headers, query };
}
