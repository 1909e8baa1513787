import { outboundFetch } from "../net/http.ts";
import { A2AError } from "./errors.ts";

interface Settings {
  tokenUrl?: string;
  /** An issuer, or the URL of its metadata. */
  issuer?: string;
  clientId: string;
  clientSecret: string;
  method?: "client_secret_basic" | "client_secret_post";
  scope?: string;
  audience?: string;
}

/** A client of an agent's own authorization server. */
export interface OAuthClient {
  token(): Promise<string>;
  /** With `refused`, only if that is still the token, so that many refusals of one token fetch one successor. */
  forget(refused?: string): void;
}

async function fetchToken({
  tokenUrl,
  issuer,
  clientId,
  clientSecret,
  method,
  scope,
  audience,
}: Settings): Promise<{ token: string; renewAt: number }> {
  const client = await import("openid-client");
  const authentication = (method === "client_secret_post" ? client.ClientSecretPost : client.ClientSecretBasic)(
    clientSecret,
  );
  const plain = (tokenUrl ?? issuer)?.startsWith("http:");
  const configuration = issuer
    ? await client.discovery(new URL(issuer), clientId, undefined, authentication, {
        execute: plain ? [client.allowInsecureRequests] : [],
        timeout: 10,
        [client.customFetch]: outboundFetch,
      })
    : new client.Configuration(
        { issuer: tokenUrl as string, token_endpoint: tokenUrl },
        clientId,
        undefined,
        authentication,
      );
  if (plain) client.allowInsecureRequests(configuration);
  configuration[client.customFetch] = outboundFetch;
  configuration.timeout = 10;
  const reply = await client.clientCredentialsGrant(configuration, {
    ...(scope && { scope }),
    ...(audience && { audience }),
  });
  return { token: reply.access_token, renewAt: Date.now() + (reply.expires_in ?? 300) * 800 };
}

export function oauthClient(settings: Settings): OAuthClient {
  let current: ReturnType<typeof fetchToken> | undefined;
  let renewAt = 0;
  let latest: string | undefined;
  return {
    async token() {
      if (!current || Date.now() >= renewAt) [current, renewAt, latest] = [fetchToken(settings), Infinity, undefined];
      try {
        const fetched = await current;
        [renewAt, latest] = [fetched.renewAt, fetched.token];
        return fetched.token;
      } catch (error) {
        current = undefined;
        const { error: code, message } = error as { error?: string; message: string };
        throw new A2AError("UNAVAILABLE", `no token could be had from its authorization server: ${code ?? message}`);
      }
    },
    forget(refused) {
      if (refused === undefined || refused === latest) current = undefined;
    },
  };
}
