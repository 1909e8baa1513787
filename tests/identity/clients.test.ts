import { generateKeyPairSync, randomUUID } from "node:crypto";
import { decodeJwt, importJWK, SignJWT } from "jose";
import { createClient } from "legate/client";
import * as oidc from "openid-client";
import { expect, test, vi } from "vitest";
import { CAST, secretOf, testHub } from "../support/hub.ts";
import { dpopKey, unsigned } from "./binding-parties.ts";

const pairs = {
  ES256: generateKeyPairSync("ec", { namedCurve: "P-256" }),
  RS256: generateKeyPairSync("rsa", { modulusLength: 2048 }),
  Ed25519: generateKeyPairSync("ed25519"),
};
const jwks = Object.values(pairs).map(({ publicKey }) => publicKey.export({ format: "jwk" }));
const stranger = generateKeyPairSync("ec", { namedCurve: "P-256" });
const hub = await testHub({
  users: [...CAST.users, { id: "keyed", apiKey: undefined, jwks }, { id: "off", jwks, disabled: true }],
});

const official = (id, method) =>
  oidc.discovery(new URL(hub.url), id, {}, method, { algorithm: "oauth2", execute: [oidc.allowInsecureRequests] });
const signed = async (alg) =>
  official("keyed", oidc.PrivateKeyJwt(await importJWK(pairs[alg].privateKey.export({ format: "jwk" }), alg)));

const now = () => Math.floor(Date.now() / 1000);
const assertion = ({ header, key = pairs.ES256.privateKey, ...claims } = {}) =>
  new SignJWT({ iss: "keyed", sub: "keyed", aud: hub.url, jti: randomUUID(), exp: now() + 60, ...claims })
    .setProtectedHeader({ alg: "ES256", ...header })
    .sign(key);
async function signIn(client_assertion, fields = {}) {
  const client_assertion_type = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
  const form = { grant_type: "client_credentials", client_assertion_type, client_assertion, ...fields };
  const { status, body } = await hub.form("/token", form);
  return `${status} ${body.error ?? decodeJwt(body.access_token).sub}`;
}

test.each([
  ["client_secret_basic", oidc.ClientSecretBasic],
  ["client_secret_post", oidc.ClientSecretPost],
])("%s takes the secret and no other", async (_, method) => {
  const { access_token } = await oidc.clientCredentialsGrant(await official("user", method(secretOf("user"))));
  expect(decodeJwt(access_token).sub).toBe("user");
  for (const id of ["user", "keyed"]) {
    const wrong = await official(id, method(secretOf("other")));
    await expect(oidc.clientCredentialsGrant(wrong)).rejects.toMatchObject({ status: 401 });
  }
});

test.each(Object.keys(pairs))("private_key_jwt with %s, by the official client and by the library", async (alg) => {
  const config = await signed(alg);
  const { access_token } = await oidc.clientCredentialsGrant(config);
  expect(await oidc.tokenIntrospection(config, access_token)).toMatchObject({ active: true, sub: "keyed" });
  await oidc.tokenRevocation(config, access_token);
  expect(await oidc.tokenIntrospection(config, access_token)).toEqual({ active: false });

  const privateKey = pairs[alg].privateKey.export({ type: "pkcs8", format: "pem" });
  // With DPoP, the assertion is sent twice: being asked for a nonce must not use it up.
  const client = createClient({ hub: hub.url, id: "keyed", privateKey, binding: "dpop" });
  await expect(client.discover("nobody")).rejects.toMatchObject({ code: "unknown_delegate" });
});

test.each([
  ["another's key", { key: stranger.privateKey }],
  [
    "a key of its own in the header",
    { key: stranger.privateKey, header: { jwk: stranger.publicKey.export({ format: "jwk" }) } },
  ],
  [
    "alg swapped",
    { header: { alg: "HS256" }, key: Buffer.from(pairs.RS256.publicKey.export({ type: "spki", format: "pem" })) },
  ],
  ["the wrong issuer", { iss: "user" }],
  ["another subject", { iss: "user", sub: "user" }],
  ["a disabled subject", { iss: "off", sub: "off" }],
  ["an unknown subject", { iss: "nobody", sub: "nobody" }],
  ["the wrong audience", { aud: "http://127.0.0.1/other" }],
  ["a second audience", { aud: [hub.url, "http://127.0.0.1/other"] }],
  ["no jti", { jti: undefined }],
  ["no expiry", { exp: undefined }],
  ["an expiry that is past", { exp: now() - 120 }],
  ["an expiry that is far off", { exp: now() + 3_600 }],
  ["another JWT's type", { header: { typ: "dpop+jwt" } }],
])("an assertion with %s is refused", async (_, changes) => {
  expect(await signIn(await assertion(changes))).toBe("401 invalid_client");
});

test("an assertion must be signed, alone, and for the client that is named", async () => {
  expect(await signIn(unsigned(await assertion()))).toBe("401 invalid_client");
  expect(await signIn("not a JWT")).toBe("401 invalid_client");
  expect(await signIn(await assertion(), { client_id: "user" })).toBe("401 invalid_client");
  expect(await signIn(await assertion(), { client_assertion_type: "saml" })).toBe("401 invalid_client");
  expect(await signIn(await assertion(), { client_secret: "a secret" })).toBe("400 invalid_request");
  expect(await signIn(undefined, { client_id: "keyed" })).toBe("401 invalid_client");
});

test("the official client proves a key of its choice beside its assertion", async () => {
  const [config, key] = [await signed("ES256"), await dpopKey()];
  const { access_token } = await oidc.clientCredentialsGrant(
    config,
    {},
    { DPoP: oidc.getDPoPHandle(config, key.pair) },
  );
  expect(decodeJwt(access_token).cnf).toEqual({ jkt: key.jkt });
});

test("an assertion counts once, in a race and after a restart", async () => {
  const once = await assertion({ aud: `${hub.url}/token` });
  const outcomes = await Promise.all([1, 2, 3].map(() => signIn(once)));
  expect(outcomes.sort()).toEqual(["200 keyed", "401 invalid_client", "401 invalid_client"]);
  await hub.restart();
  expect(await vi.waitFor(() => signIn(once), 10_000)).toBe("401 invalid_client");
});

test("the library names an option that it cannot use", () => {
  expect(() => createClient({ hub: hub.url, id: "keyed", privateKey: "nonsense" })).toThrow(/privateKey must be/);
  expect(() => createClient({ ...hub.as("user"), binding: "mtls" })).toThrow(/binding must be/);
});

test("a token exchange takes the client's own actor_token, and no other", async () => {
  const handoff = async () => (await hub.delegate(await hub.login("user"), "orchestrator")).body;
  const { access_token: subject } = await handoff();
  const actor_token_type = "urn:ietf:params:oauth:token-type:access_token";
  const asked = { client: "orchestrator", audience: "vault", actor_token_type };
  const exchange = async (actor_token, more?) => (await hub.exchange(subject, { ...asked, actor_token, ...more })).body;
  const own = await hub.login("orchestrator");
  const { sub, act, aud, scope } = decodeJwt((await exchange(undefined)).access_token);
  expect(decodeJwt((await exchange(own)).access_token)).toMatchObject({ sub, act, aud, scope });
  expect(act).toEqual({ sub: "orchestrator" });

  expect(await exchange(await hub.login("intern"))).toMatchObject({ error: "invalid_request", rule: "wrong_client" });
  expect(await exchange(unsigned(own))).toMatchObject({ error: "invalid_request", rule: "invalid_token" });
  expect((await exchange(own, { actor_token_type: "saml" })).error_description).toContain("actor_token_type must be");
  expect((await exchange(own, { client: undefined })).error).toBe("invalid_client");

  const config = await official("orchestrator", oidc.ClientSecretPost(secretOf("orchestrator")));
  const bound = await oidc.clientCredentialsGrant(
    config,
    {},
    { DPoP: oidc.getDPoPHandle(config, (await dpopKey()).pair) },
  );
  expect((await exchange(bound.access_token)).rule).toBe("not_proved");
  const held = (await hub.exchange((await handoff()).access_token, { client: "orchestrator" })).body.access_token;
  await hub.form("/revoke", { token: held }, { client: "orchestrator" });
  expect((await exchange(held)).rule).toBe("parent_ended");
});

test("a token exchange reads resource in any spelling", async () => {
  const { access_token } = (await hub.delegate(await hub.login("user"), "orchestrator")).body;
  await hub.api(await hub.login("lead"), "POST", "resources", {
    id: "wiki",
    url: "https://wiki.example/v1",
    scope: ["notes:*"],
  });
  const audienceFor = async (resource) =>
    decodeJwt((await hub.exchange(access_token, { client: "orchestrator", resource })).body.access_token).aud;
  expect(await audienceFor("HTTPS://Wiki.Example:443/v1/")).toBe("wiki");
  expect(await audienceFor(hub.url.toUpperCase())).toBe(hub.url);
});
