import { writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { decodeJwt, exportJWK, generateKeyPair, SignJWT } from "jose";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { loadConfig } from "../../src/hub/platform/config/file.ts";
import { configOf } from "../../src/hub/platform/config/schema.ts";
import { HubLink } from "../../src/sdk/hub-link.ts";
import { certificateFor } from "../support/certificates.ts";
import { legate, signedIn, startLegate } from "../support/cli.ts";
import { tempFolder } from "../support/databases.ts";
import { CAST, closeAfter, secretOf, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";

const TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const POD = "system:serviceaccount:agents:scanner";
const SVID = "spiffe://example.org/scanner";
const now = () => Math.floor(Date.now() / 1000);

let hub, admin, folder, issuer, cluster, twin, spire, authority, served;
const reads = [];

async function newKey(kid, use = "sig", alg = "ES256") {
  const { publicKey, privateKey } = await generateKeyPair(alg);
  return { privateKey, header: { alg, kid }, jwk: { ...(await exportJWK(publicKey)), kid, use } };
}

function save(name, content) {
  writeFileSync(join(folder, name), typeof content === "string" ? content : JSON.stringify(content));
  return join(folder, name);
}

const tokenOf = (claims = {}, key = cluster, header = {}) =>
  new SignJWT({ iss: issuer, sub: POD, aud: [hub.url], iat: now(), exp: now() + 3600, ...claims })
    .setProtectedHeader({ ...key.header, ...header })
    .sign(key.privateKey);
const svidOf = (claims = {}, key = spire) => tokenOf({ iss: undefined, iat: undefined, sub: SVID, ...claims }, key);

const signIn = async (id, token, fields = {}, at = hub) =>
  at.form("/token", {
    grant_type: "client_credentials",
    client_id: id,
    client_assertion_type: TYPE,
    client_assertion: await token,
    ...fields,
  });

beforeAll(async () => {
  folder = tempFolder();
  [cluster, twin, spire, authority] = await Promise.all([
    newKey("one", "sig", "RS256"),
    newKey("twin"),
    newKey("svid", "jwt-svid"),
    newKey("ca", "x509-svid"),
  ]);
  served = [cluster.jwk];
  const tls = certificateFor("/CN=cluster");
  const port = await freePort();
  issuer = `https://127.0.0.1:${port}`;
  const server = createServer(tls, ({ url, headers }, response) => {
    reads.push(url);
    if (headers.authorization !== "Bearer reader") return void response.writeHead(401).end();
    if (url.startsWith("/plain/"))
      return void response.end(
        JSON.stringify({ issuer: `${issuer}/plain`, jwks_uri: `http://127.0.0.1:${port}/keys` }),
      );
    response.end(JSON.stringify(url === "/keys" ? { keys: served } : { issuer, jwks_uri: `${issuer}/keys` }));
  });
  await new Promise((resolve) => server.listen(port, "127.0.0.1", resolve));
  closeAfter({ close: () => server.close() });
  const access = { ca: save("ca.pem", tls.cert), tokenFile: save("reader", "reader\n") };
  const agent = (id, issuer, subject, more?) => ({ id, secret: undefined, workload: { issuer, subject }, ...more });
  hub = await testHub({
    workloadIssuers: [
      { id: "cluster", issuer, ...access },
      { id: "twin", issuer, jwks: save("twin.json", { keys: [twin.jwk] }) },
      { id: "spire", issuer: "spiffe://example.org", jwks: save("bundle.json", { keys: [authority.jwk, spire.jwk] }) },
      { id: "no-ca", issuer: `${issuer}/no-ca`, tokenFile: access.tokenFile },
      { id: "no-token", issuer: `${issuer}/no-token`, ca: tls.cert },
      { id: "misnamed", issuer: `${issuer}/misnamed`, ...access },
      { id: "plain", issuer: `${issuer}/plain`, ...access },
    ],
    agents: [
      ...CAST.agents,
      agent("scanner", "cluster", POD, { connect: true }),
      agent("elsewhere", "twin", POD),
      agent("meshed", "spire", SVID),
      agent("off", "cluster", POD, { disabled: true }),
      { id: "signer", jwks: [twin.jwk] },
    ],
  });
  admin = await hub.login("lead");
});

test("a token with no jti signs in again and again, and a login ends with it at the latest", async () => {
  const [long, exp] = [await tokenOf(), now() + 40];
  for (const _ of [1, 2]) {
    const { body } = await signIn("scanner", long);
    expect(body.expires_in).toBeLessThanOrEqual(300);
    expect((await hub.api(body.access_token, "GET", "me")).body).toMatchObject({ id: "scanner" });
  }
  expect(decodeJwt((await signIn("scanner", tokenOf({ exp }))).body.access_token).exp).toBe(exp);
});

test("a JWT-SVID needs no iss and no kid, and the bundle's certificate authority signs none", async () => {
  const spiffe = { client_assertion_type: TYPE.replace("bearer", "spiffe") };
  expect((await signIn("meshed", svidOf(), spiffe)).status).toBe(200);
  expect((await signIn("meshed", svidOf({ iss: "https://spire.example.org" }))).status).toBe(200);
  expect((await signIn("meshed", svidOf({}, authority))).body.error_description).toContain("not signed");
  const next = await newKey("next", "jwt-svid");
  save("bundle.json", { keys: [spire.jwk, next.jwk] });
  expect((await signIn("meshed", svidOf({}, { ...next, header: { alg: "ES256" } }))).status).toBe(200);
});

test.concurrent.for([
  ["another audience", "scanner", () => tokenOf({ aud: issuer }), "only audience"],
  ["a second audience", "scanner", () => tokenOf({ aud: [hub.url, issuer] }), "only audience"],
  ["no exp", "scanner", () => tokenOf({ exp: undefined }), "no exp"],
  ["an exp that has passed", "scanner", () => tokenOf({ exp: now() - 1 }), "has expired"],
  ["a later nbf", "scanner", () => tokenOf({ nbf: now() + 600 }), "not valid yet"],
  ["a later iat", "scanner", () => tokenOf({ iat: now() + 9e6, exp: now() + 9e6 + 60 }), "not valid yet"],
  ["a long life", "scanner", () => tokenOf({ iat: now() - 86_400 }), "maxLifetime"],
  ["a long life and no iat", "meshed", () => svidOf({ exp: now() + 90_000 }), "maxLifetime"],
  ["another type", "scanner", () => tokenOf({}, cluster, { typ: "logout+jwt" }), "another type"],
  ["almost the issuer", "scanner", () => tokenOf({ iss: `${issuer}/` }), "workloadIssuers"],
  ["no issuer", "scanner", () => tokenOf({ iss: undefined }), "workloadIssuers"],
  ["almost the trust domain", "meshed", () => svidOf({ sub: "spiffe://example.org.test/scanner" }), "workloadIssuers"],
  ["almost the subject", "scanner", () => tokenOf({ sub: `${POD}2` }), `is not ${POD}2`],
  ["a client with no workload", "intern", () => tokenOf(), "unknown or disabled"],
  ["a disabled client", "off", () => tokenOf(), "unknown or disabled"],
  ["an unknown client", "nobody", () => tokenOf(), "unknown or disabled"],
  ["no client", undefined, () => tokenOf(), "client_id"],
  ["its subject from another issuer", "meshed", () => tokenOf({ sub: SVID }), "not signed"],
  ["the key of a cluster with the same iss", "scanner", () => tokenOf({}, twin), "not signed"],
  [
    "a shared key",
    "scanner",
    () => tokenOf({}, { privateKey: Buffer.alloc(32), header: { alg: "HS256" } }),
    "not signed",
  ],
])("a token with %s is refused", async ([, id, token, cause], { expect }) => {
  expect(await signIn(id, token())).toMatchObject({
    status: 401,
    body: { error: "invalid_client", rule: "wrong_workload_token", error_description: expect.stringContaining(cause) },
  });
});

test("a refusal is journaled, and needs the right assertion type", async () => {
  const { body } = await signIn("elsewhere", tokenOf({}, twin), { client_assertion_type: "other" });
  expect(body.error_description).toContain("client_assertion_type");
  expect((await signIn("elsewhere", tokenOf({}, twin))).status).toBe(200);
  const entry = { type: "sign_in.refused", data: expect.objectContaining({ rule: "wrong_workload_token" }) };
  await expect.poll(hub.entries).toContainEqual(expect.objectContaining({ ...entry, target: "elsewhere" }));
});

test.concurrent.for([
  ["no-ca", /self.signed/],
  ["no-token", /HTTP 401; set tokenFile/],
  ["misnamed", /another issuer/],
  ["plain", /no HTTPS jwks_uri/],
])("keys that cannot be read are no fault of the token: %s", async ([id, cause], { expect }) => {
  expect(await signIn("scanner", tokenOf({ iss: `${issuer}/${id}` }))).toMatchObject({
    status: 503,
    body: { rule: "workload_issuer_unavailable", error_description: expect.stringMatching(cause) },
  });
});

test("private_key_jwt still needs a jti and works once, and a platform's key signs none", async () => {
  const own = { iss: "signer", sub: "signer", exp: now() + 60 };
  expect((await signIn("signer", tokenOf(own, twin))).body.error_description).toContain("jti");
  const once = await tokenOf({ ...own, jti: "1" }, twin);
  expect([(await signIn("signer", once)).status, (await signIn("signer", once)).status]).toEqual([200, 401]);
  expect((await signIn("signer", tokenOf({ sub: "signer" }, twin))).status).toBe(401);
  expect((await signIn("scanner", tokenOf({ ...own, iss: "scanner", sub: "scanner", jti: "2" }))).status).toBe(401);
});

test("a new key works at once, in one reading for many tokens, and outlasts an outage of its issuer", async () => {
  const old = cluster;
  cluster = await newKey("two");
  served = [cluster.jwk];
  const token = await tokenOf();
  reads.length = 0;
  const replies = await Promise.all(Array.from({ length: 12 }, () => signIn("scanner", token)));
  expect(replies.map(({ status }) => status)).toEqual(Array(12).fill(200));
  expect(reads.filter((url) => url === "/keys").length).toBeLessThan(4);
  expect((await signIn("scanner", tokenOf({}, old))).status).toBe(401);

  save("reader", "withdrawn");
  onTestFinished(() => void save("reader", "reader"));
  expect((await signIn("scanner", tokenOf({}, old))).status).toBe(503);
  expect((await signIn("scanner", token)).status).toBe(200);
});

test("the API makes no secret for a workload, and changing the workload ends its logins", async () => {
  const workload = { issuer: "cluster", subject: POD };
  const added = await hub.api(admin, "POST", "agents", { id: "added", workload });
  expect(added.body.workload).toEqual(workload);
  expect(added.body).not.toHaveProperty("secret");
  const login = (await signIn("added", tokenOf())).body.access_token;
  await hub.api(admin, "PATCH", "agents/added", { labels: ["eu"] });
  expect((await hub.api(login, "GET", "me")).status).toBe(200);
  await hub.api(admin, "PATCH", "agents/added", { workload: { ...workload, subject: "other" } });
  expect((await hub.api(login, "GET", "me")).status).toBe(401);

  const wrong = { workload: { ...workload, issuer: "clutser" } };
  expect((await hub.api(admin, "POST", "agents", { id: "typo", ...wrong })).body.detail).toContain("clutser");
  expect((await hub.api(admin, "PATCH", "agents/added", wrong)).body.detail).toContain("clutser");
});

test("an agent gives up its secret for a workload, and for nothing less", async () => {
  await hub.api(admin, "POST", "agents", { id: "moved", secret: secretOf("moved") });
  expect((await hub.api(admin, "PATCH", "agents/moved", { secret: null })).status).toBe(400);
  expect(await hub.login("moved")).toBeDefined();
  await hub.api(admin, "PATCH", "agents/moved", { secret: null, workload: { issuer: "cluster", subject: POD } });
  expect(await hub.login("moved")).toBeUndefined();
  expect((await signIn("moved", tokenOf())).status).toBe(200);
});

test("refused tokens count against their address", async () => {
  const strict = await testHub({ limits: { failures: { rate: 1, burst: 1 } } });
  const token = await tokenOf();
  const replies = await Promise.all([1, 2, 3, 4, 5, 6].map(() => signIn("intern", token, {}, strict)));
  expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([401, 429]));
});

test("the library reads the file at each use, and sends nothing but a token", async () => {
  const link = new HubLink({ hub: hub.url, id: "scanner", tokenFile: join(folder, "token") });
  const login = () => link.form("/token", { grant_type: "client_credentials" });
  await expect(login()).rejects.toThrow("no such file");
  for (const [content, code] of [
    ["", "unavailable"],
    ["password=hunter2", "not_configured"],
    [`a.b.${"c".repeat(70_000)}`, "not_configured"],
    [await tokenOf({ exp: now() - 1 }), "wrong_workload_token"],
  ]) {
    save("token", content);
    await expect(login()).rejects.toMatchObject({ code });
  }
  save("token", `${await tokenOf()}\n`);
  expect(await link.api("GET", "me")).toMatchObject({ id: "scanner" });

  const pasted = new HubLink({ hub: hub.url, id: "scanner", tokenFile: await tokenOf() });
  await expect(pasted.login.get()).rejects.toThrow(/^(?!.*eyJ).*looks like a token/);
});

test("a credential that was passed comes before the environment's, and two of one rank are refused", async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  const [scanner, tokenFile] = [{ hub: hub.url, id: "scanner" }, save("token", await tokenOf())];
  vi.stubEnv("LEGATE_TOKEN_FILE", tokenFile);
  expect(await new HubLink(scanner).api("GET", "me")).toMatchObject({ id: "scanner" });
  expect(await new HubLink(hub.as("intern")).api("GET", "me")).toMatchObject({ id: "intern" });
  vi.stubEnv("LEGATE_SECRET", "left-over");
  expect(await new HubLink({ ...scanner, tokenFile }).api("GET", "me")).toMatchObject({ id: "scanner" });
  expect(() => new HubLink(scanner)).toThrow("only one of");
  expect(() => new HubLink({ ...hub.as("intern"), tokenFile })).toThrow("only one of");
});

test("commands and the connector sign in with a token file", async () => {
  const file = save("token", await tokenOf());
  const env = { LEGATE_HUB: hub.url, LEGATE_ID: "scanner" };
  const [shown, passed, added] = await Promise.all([
    legate(["agents", "show", "scanner", "--token-file", file], { env }),
    legate(["connect", "--token-file", file, "--env", "LEGATE_TOKEN_FILE=x", "--", "true"], { env }),
    legate(["agents", "add", "typed", "--workload", `cluster=${POD}`], { env: signedIn(hub.as("lead")) }),
  ]);
  expect(shown).toMatchObject({ code: 0, stdout: expect.stringContaining(POD) });
  expect(added).toMatchObject({ code: 0, stdout: expect.not.stringContaining("Secret") });
  expect((await signIn("typed", tokenOf())).status).toBe(200);
  expect(passed.stderr).toContain("never given to the server");
  const { output } = startLegate(["connect", (await mockAgent()).url], {
    env: { ...env, LEGATE_TOKEN_FILE: file },
  });
  await expect.poll(() => output.stdout, { timeout: 30_000 }).toContain("scanner is connected");
});

const URL = "https://hub.example.com";
const ONE = { id: "a", issuer: "https://issuer.example.com" };
const SPIRE = { id: "a", issuer: "spiffe://example.org", jwks: "bundle.json" };

test.each([
  [[{ ...ONE, issuer: "http://issuer.example.com" }], "jwks: is required"],
  [[{ ...SPIRE, jwks: undefined }], "jwks: is required"],
  [[{ ...ONE, jwks: "http://issuer.example.com/keys" }], "must be an https:// URL"],
  [[{ ...SPIRE, issuer: "spiffe://example.org/scanner" }], "must be a trust domain"],
  [[{ ...ONE, ca: "-----BEGIN nothing" }], "is not a certificate"],
  [[ONE, ONE], "defined twice"],
  [[{ ...ONE, issuer: URL }], "must not be this hub"],
  [[], "no entry of workloadIssuers has the id a"],
  [[SPIRE], "must start with spiffe://example.org/"],
])("the config %j is refused", (workloadIssuers, cause) => {
  const agents = [{ id: "scanner", workload: { issuer: "a", subject: POD } }];
  expect(() => configOf({ url: URL, workloadIssuers, agents })).toThrow(cause);
});

test("an issuer's paths are taken from the config's folder", () => {
  const file = save("legate.yaml", { url: URL, workloadIssuers: [{ ...SPIRE, ca: "ca.pem", tokenFile: "reader" }] });
  expect(loadConfig(file).workloadIssuers).toMatchObject([
    { jwks: join(folder, "bundle.json"), ca: join(folder, "ca.pem"), tokenFile: join(folder, "reader") },
  ]);
});
