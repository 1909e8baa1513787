import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { defineAgent } from "legate/agent";
import { createClient } from "legate/client";
import Provider from "oidc-provider";
import { describe, expect, test } from "vitest";
import { post, serve } from "../support/agents.ts";
import { tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

function certificate(name) {
  const cwd = tempFolder();
  const options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key -out cert";
  execFileSync("openssl", [...options.split(" "), "-subj", `/CN=${name}`, "-addext", "subjectAltName=IP:127.0.0.1"], {
    cwd,
    stdio: "pipe",
  });
  return { key: readFileSync(join(cwd, "key"), "utf8"), cert: readFileSync(join(cwd, "cert"), "utf8") };
}
const [server, trusted, stranger] = ["server", "client", "client"].map(certificate);

let callback;
const issuer = await serve((request, response) => callback(request, response));
const { privateKey } = await generateKeyPair("RS256", { extractable: true });
const audience = "https://agent.example";
callback = new Provider(issuer, {
  jwks: { keys: [await exportJWK(privateKey)] },
  clients: [
    {
      client_id: "app",
      client_secret: "right",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
  ],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      defaultResource: () => audience,
      getResourceServerInfo: () => ({ scope: "work", audience, accessTokenFormat: "jwt" }),
    },
  },
  ttl: { ClientCredentials: 600 },
}).callback();

const outside = { issuer, audience, scopes: ["work"] };
const oauth = { clientId: "app", clientSecret: "right" };
const apiKey = (place) => [
  { type: "apiKey", keys: ["right"], in: place, name: "key" },
  "apiKeySecurityScheme",
  { apiKey: "right" },
  { apiKey: "wrong" },
];
/** By agent: its scheme, the card's name for that kind, and credentials that are right and wrong. */
const AGENTS = {
  header: apiKey("header"),
  query: apiKey("query"),
  cookie: apiKey("cookie"),
  basic: [
    { type: "http", scheme: "basic", users: { app: "right" } },
    "httpAuthSecurityScheme",
    { basic: { username: "app", password: "right" } },
    { basic: { username: "app", password: "wrong" } },
  ],
  bearer: [
    { type: "http", scheme: "bearer", tokens: ["right"] },
    "httpAuthSecurityScheme",
    { bearer: "right" },
    { bearer: "wrong" },
  ],
  oauth2: [
    { type: "oauth2", tokenUrl: `${issuer}/token`, jwksUrl: `${issuer}/jwks`, ...outside },
    "oauth2SecurityScheme",
    { oauth },
    { bearer: "wrong" },
  ],
  oidc: [{ type: "openIdConnect", ...outside }, "openIdConnectSecurityScheme", { oauth }, { bearer: "wrong" }],
  mtls: [{ type: "mutualTLS", ca: trusted.cert }, "mtlsSecurityScheme"],
};

const definition = {
  name: "Guarded",
  skills: { chain: { description: "Tells the chain", scope: "notes:read", run: (_, task) => task.chain } },
};
const urls = {};
for (const id of Object.keys(AGENTS)) urls[id] = `${id === "mtls" ? "https" : "http"}://127.0.0.1:${await freePort()}`;
const implicit = {
  name: "Old",
  supportedInterfaces: [{ url: `${issuer}/none`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  securitySchemes: {
    web: { oauth2SecurityScheme: { flows: { implicit: { authorizationUrl: `${issuer}/auth`, scopes: {} } } } },
  },
  securityRequirements: [{ schemes: { web: { list: [] } } }],
};
const hub = await testHub({
  agents: [
    ...Object.entries(AGENTS).map(([id, [, , auth]]) => ({
      id,
      url: urls[id],
      scope: ["notes:*"],
      auth:
        id === "mtls"
          ? { tls: { ...trusted, ca: server.cert } }
          : auth.oauth
            ? { oauth: { ...oauth, issuer, scope: "work" } }
            : auth,
    })),
    { id: "implicit", card: implicit, scope: ["notes:*"] },
  ],
});
for (const [id, [scheme]] of Object.entries(AGENTS)) {
  closeAfter(
    await defineAgent(definition).listen({
      ...hub.as(id),
      security: [scheme],
      https: id === "mtls" ? server : undefined,
    }),
  );
}

const call = (to, options, via = "direct") =>
  createClient({ ...hub.as("user"), ...options }).delegate("chain", "x", { to, via });

describe.each(Object.entries(AGENTS))("an agent with the scheme %s", (id, [scheme, kind, right, wrong]) => {
  const holding = (credentials, client) =>
    id === "mtls" ? { tls: { ...client, ca: server.cert } } : { agentCredentials: { [id]: credentials } };

  test("declares it, and the client meets it from the card", async () => {
    const { card } = await createClient(hub.as("user")).discover(id);
    expect(Object.keys(card.securitySchemes[scheme.type])).toEqual([kind]);
    expect(card.securityRequirements.map(({ schemes }) => Object.keys(schemes).sort())).toEqual([
      ["legate", scheme.type].sort(),
    ]);
    expect(await call(id, holding(right, trusted))).toEqual(["user", id]);
  });

  test("refuses wrong credentials, though the hub's token is good", async () => {
    await expect(call(id, holding(wrong, stranger))).rejects.toMatchObject({ code: "agent_authentication" });
  });

  test("is reached through the gateway by a client that has none", async () => {
    await expect(call(id, {})).rejects.toMatchObject({
      code: "security_not_met",
      message: expect.stringContaining("needs"),
    });
    expect(await createClient(hub.as("user")).delegate("chain", "x", { to: id })).toEqual(["user", id]);
  });
});

test("an agent's own credentials do not stand in for the hub's token", async () => {
  expect((await post(`${urls.header}/invoke`, undefined, { task: "chain" }, { key: "right" })).status).toBe(401);
});

test.each([
  ["another audience", { aud: "https://other.example" }, 401],
  ["another issuer", { iss: "https://other.example" }, 401],
  ["too little scope", { scope: "read" }, 401],
  ["an ID token's nonce", { nonce: "n" }, 401],
  ["nothing wrong", {}, 200],
])("an outside token with %s", async (_, claims, status) => {
  const token = await new SignJWT({ iss: issuer, aud: audience, scope: "work", ...claims })
    .setProtectedHeader({ alg: "RS256" })
    .setExpirationTime("1m")
    .sign(privateKey);
  const handoff = (await hub.delegate(await hub.login("user"), "oidc")).body.access_token;
  expect((await post(`${urls.oidc}/invoke`, token, { task: "chain" }, { "legate-token": handoff })).status).toBe(
    status,
  );
});

test("the implicit flow is read from a card, and refused with the reason", async () => {
  await expect(call("implicit", { agentCredentials: { implicit: { oauth } } })).rejects.toThrow(
    /implicit flow.*RFC 9700/,
  );
});

test("a scheme that could not be enforced is not declared", async () => {
  const listen = (scheme) => defineAgent(definition).listen({ ...hub.as("header"), port: 0, security: [scheme] });
  await expect(listen(AGENTS.mtls[0])).rejects.toThrow("mutualTLS needs https");
  await expect(listen({ type: "apiKey", keys: [""] })).rejects.toThrow("none of them empty");
});
