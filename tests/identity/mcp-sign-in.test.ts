import { StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { decodeJwt } from "jose";
import { beforeAll, expect, test } from "vitest";
import { mcpClient } from "../mcp/client.ts";
import { testHub } from "../support/hub.ts";
import { CALLBACK, clientOf, codeRequest, people, visitor } from "./sign-in-parties.ts";

let hub, user;
beforeAll(async () => {
  hub = await testHub(people());
  user = visitor(hub);
  await user.signIn();
});

async function register(metadata) {
  const response = await fetch(`${hub.url}/register`, { method: "POST", body: JSON.stringify(metadata) });
  return response.json();
}

/** What an MCP host keeps for the official client. */
function host() {
  const kept = {};
  const redirectUrl = "http://localhost:6274/callback";
  const keep = (name) => (value) => void Object.assign(kept, { [name]: value });
  return {
    kept,
    redirectUrl,
    clientMetadata: { client_name: "Editor", redirect_uris: [redirectUrl] },
    clientInformation: () => kept.client,
    saveClientInformation: keep("client"),
    tokens: () => kept.tokens,
    saveTokens: keep("tokens"),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: keep("verifier"),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: keep("discovery"),
    redirectToAuthorization: keep("url"),
  };
}

test("the official client gets from the 401 to a token that is good at /mcp alone, and refreshes it", async () => {
  const [authProvider, url] = [host(), `${hub.url}/mcp`];
  const { kept } = authProvider;
  await expect(mcpClient(url, authProvider)).rejects.toThrow(UnauthorizedError);
  const page = await user.open(kept.url.href);
  expect(page.text).toMatch(/calls itself <b><bdi>Editor<.*login token.*unverified/s);
  const { location } = await page.submit({ decision: "allow" });
  await new StreamableHTTPClientTransport(new URL(url), { authProvider }).finishAuth(new URL(location).searchParams);

  const { client } = await mcpClient(url, authProvider);
  expect((await client.listTools()).tools.length).toBeGreaterThan(0);
  const { access_token, refresh_token } = kept.tokens;
  expect(decodeJwt(access_token)).toMatchObject({ kind: "login", sub: "user", aud: url });
  expect((await hub.api(access_token, "GET", "me")).body.rule).toBe("wrong_audience");
  expect((await hub.delegate(access_token, "orchestrator")).body.rule).toBe("wrong_audience");
  const widened = { grant_type: "refresh_token", refresh_token, client_id: kept.client.client_id, resource: hub.url };
  expect((await hub.form("/token", widened)).body.error).toBe("invalid_target");
  expect((await hub.form("/revoke", { token: refresh_token, client_id: "legate:cli" })).status).toBe(400);

  kept.tokens.access_token = "stale";
  expect((await client.listTools()).tools.length).toBeGreaterThan(0);
  expect(kept.tokens.refresh_token).not.toBe(refresh_token);
});

test("a registration is checked and bounded", async () => {
  const bad = ["http://app.example/", "javascript:alert(1)", "https://a.example/#x", "https://a.example;b/", "/x"];
  for (const uris of [...bad.map((uri) => [uri]), [], Array(9).fill(CALLBACK)])
    expect((await register({ redirect_uris: uris })).error, String(uris)).toBe("invalid_redirect_uri");
  const long = await register({ redirect_uris: [CALLBACK], client_name: "x".repeat(81) });
  expect(long.error).toBe("invalid_client_metadata");
});

test("a client id cannot be altered, and a stranger's site gets no redirect before the user has seen it", async () => {
  const { client_id } = await register({ redirect_uris: [CALLBACK] });
  const open = async (id, parameters?) => user.open((await codeRequest(await clientOf(hub, id), parameters)).url);
  expect((await open(client_id)).status).toBe(200);
  expect((await open(client_id.slice(0, -1))).status).toBe(400);
  expect(await open(client_id, { scope: "deploy:*" })).toMatchObject({ status: 400, location: null });

  await hub.restart({ signIn: { registration: false } });
  await expect.poll(async () => (await open(client_id)).status).toBe(400);
  expect((await register({ redirect_uris: [CALLBACK] })).status).toBe(404);
});
