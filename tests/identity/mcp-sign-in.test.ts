import { request as forward } from "node:http";
import { StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { decodeJwt } from "jose";
import * as oauth from "openid-client";
import { beforeAll, expect, test } from "vitest";
import { host, mcpClient, signedInClient } from "../mcp/client.ts";
import { serve } from "../support/agents.ts";
import { testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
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

test("calls that meet an expired token together all succeed, and the client stays signed in", async () => {
  const { call, kept } = await signedInClient(`${hub.url}/mcp`, user);
  for (const calls of [2, 30, 1]) {
    kept.tokens.access_token = "stale";
    const found = await Promise.all(Array.from({ length: calls }, () => call("find_agents")));
    expect(found.map(({ agents }) => agents.length)).toEqual(Array(calls).fill(3));
  }
  expect(await hub.entries()).not.toContainEqual(expect.objectContaining({ type: "grant.revoked" }));
});

test("the official client signs in where a proxy passes on only the hub's base path", async () => {
  const port = await freePort();
  const origin = await serve((request, response) => {
    const { url: path, method, headers } = request;
    if (!path.startsWith("/team/")) return response.writeHead(404).end();
    const relay = (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    request.pipe(forward({ host: "127.0.0.1", port, path, method, headers }, relay));
  });
  const below = { url: `${origin}/team` };
  await testHub({ ...people(), ...below, listen: `127.0.0.1:${port}` });
  const person = visitor(below);
  await person.signIn();
  const { call } = await signedInClient(`${below.url}/mcp`, person);
  expect((await call("find_agents")).agents).toHaveLength(3);
});

test.each([
  ["legate:delegate", "security-scan:* notes:*"],
  ["openid email profile", "security-scan:* notes:*"],
  ["openid offline_access notes:1", "notes:1"],
])("asking for %s gives %s, on a refresh too", async (scope, given) => {
  const cli = await clientOf(hub);
  const { url, redeem } = await codeRequest(cli, { scope });
  const tokens = await redeem(await user.answer(url));
  const again = await oauth.refreshTokenGrant(cli, tokens.refresh_token, { scope });
  expect([tokens.scope, again.scope, decodeJwt(again.access_token).powers]).toEqual([given, given, []]);
});

test("without openid, email is a scope like any other", async () => {
  const { url } = await codeRequest(await clientOf(hub), { scope: "email" });
  expect((await user.open(url)).location).toContain("error=invalid_scope");
});

test.each(["oauth-authorization-server", "oauth-protected-resource/mcp", "oauth-protected-resource/resources/a/mcp"])(
  "%s names the scope to ask for, and no power",
  async (path) => {
    const { scopes_supported } = await (await fetch(`${hub.url}/.well-known/${path}`)).json();
    expect(scopes_supported).toEqual(["legate:delegate"]);
  },
);

test.each(["cursor://anysphere.cursor-mcp/oauth/callback", "com.example.app:/callback"])(
  "an app registers %s beside other URIs, and gets its code there",
  async (redirect_uri) => {
    const redirect_uris = [redirect_uri, CALLBACK, "http://localhost:8787/callback"];
    const { client_id } = await register({ redirect_uris, client_name: null, logo_uri: null });
    const { url, redeem } = await codeRequest(await clientOf(hub, client_id), { redirect_uri });
    const page = await user.open(url);
    expect(page.text).toContain("Unnamed program");
    expect(page.text).toContain(`the program on this computer that opens ${redirect_uri.split(":")[0]}: links`);
    const { location } = await page.submit({ decision: "allow" });
    expect(location.split("?")[0]).toBe(redirect_uri);
    expect(decodeJwt((await redeem(location)).access_token).sub).toBe("user");
  },
);

test("redirect_uri may be left out of both requests by a client that has only one", async () => {
  const ask = async (client_id, redirect_uri) => codeRequest(await clientOf(hub, client_id), { redirect_uri });
  const { client_id } = await register({ redirect_uris: [CALLBACK] });
  async function outcome(first, second) {
    const { url, verifier: code_verifier } = await ask(client_id, first);
    const [place, query] = (await user.answer(url)).split("?");
    expect(place).toBe(CALLBACK);
    const fields = { client_id, code: new URLSearchParams(query).get("code"), code_verifier, redirect_uri: second };
    return (await hub.form("/token", { grant_type: "authorization_code", ...fields })).body.error ?? "token";
  }
  expect([await outcome("", undefined), await outcome("", CALLBACK)]).toEqual(["token", "token"]);
  expect(await outcome("", `${CALLBACK}/other`)).toBe("invalid_grant");
  expect(await outcome(CALLBACK, undefined)).toBe("invalid_request");
  const several = await register({ redirect_uris: [CALLBACK, `${CALLBACK}/other`] });
  expect((await user.open((await ask(several.client_id, "")).url)).text).toContain("redirect_uri is required");
});

test("resource narrows a login by client credentials, however its URL is spelled", async () => {
  const login = async (resource) =>
    (await hub.form("/token", { grant_type: "client_credentials", resource }, { client: "user" })).body;
  for (const path of ["", "/mcp", "/resources/notes/mcp"])
    for (const resource of [hub.url + path, `${hub.url.toUpperCase()}${path}/`]) {
      const { access_token } = await login(resource);
      expect(decodeJwt(access_token).aud).toBe(hub.url + path);
      expect((await hub.api(access_token, "GET", "me")).status).toBe(path ? 401 : 200);
    }
  for (const resource of [`${hub.url}/MCP`, `${hub.url}/mcp#x`, "https://other.example/mcp", "mcp"])
    expect((await login(resource)).error, resource).toBe("invalid_target");
  const { url, redeem } = await codeRequest(await clientOf(hub), { resource: `${hub.url.toUpperCase()}/mcp` });
  expect(decodeJwt((await redeem(await user.answer(url))).access_token).aud).toBe(`${hub.url}/mcp`);
});

test("a registration is checked and bounded", async () => {
  const bad = ["http://app.example/", "javascript:alert(1)", "https://a.example/#x", "https://a.example;b/", "/x"];
  bad.push("HTTP://app.example/", "JavaScript://x/%0Aalert(1)", "data:/x", "file:///x", "web+app://x/", "app://x/#y");
  for (const uris of [...bad.map((uri) => [uri]), [], Array(9).fill(CALLBACK)])
    expect((await register({ redirect_uris: uris })).error, String(uris)).toBe("invalid_redirect_uri");
  const long = await register({ redirect_uris: [CALLBACK], client_name: "x".repeat(81) });
  expect(long.error).toBe("invalid_client_metadata");
});

test.each([undefined, "{", "redirect_uris=x"])("a registration whose body is %j gets no client id", async (body) => {
  const response = await fetch(`${hub.url}/register`, { method: "POST", body });
  expect([response.status, await response.json()]).toEqual([
    400,
    { error: "invalid_client_metadata", error_description: expect.stringContaining("the body is not valid JSON") },
  ]);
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
