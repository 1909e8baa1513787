import { randomUUID } from "node:crypto";
import { decodeJwt, exportJWK, exportSPKI, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import Provider from "oidc-provider";
import * as oidc from "openid-client";
import { describe, expect, test } from "vitest";
import {
  beginSignIn,
  finishSignIn,
  leaveForProvider,
  providersOf,
  returnFromProvider,
  takeVisit,
} from "../../src/hub/domain/credentials/providers/code-flow.ts";
import { endLogins, findPrincipal, savePrincipal } from "../../src/hub/domain/directory/principals.ts";
import { DEFINITIONS } from "../../src/hub/platform/config/principals.ts";
import { checkConfig, configSchema } from "../../src/hub/platform/config/schema.ts";
import { loadKeys } from "../../src/hub/platform/keys/index.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { afterFirstWrite } from "../hub/midway.ts";
import { serve } from "../support/agents.ts";
import { newDatabase, onEachDatabase } from "../support/databases.ts";
import { CAST, closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { visitor } from "./sign-in-parties.ts";

const AUDIENCE = "https://legate.example/api";
const CALLBACK = "http://127.0.0.1:7420/sign-in/callback/corp";
const { privateKey, publicKey } = await generateKeyPair("RS256", { extractable: true });
const jwk = { ...(await exportJWK(privateKey)), kid: "one" };
const now = () => Math.floor(Date.now() / 1000);

/** Each account's claims. */
const people = new Map();
function person(claims) {
  const sub = randomUUID();
  people.set(sub, claims);
  return sub;
}

/** A real provider, at which whoever `login_hint` names signs in and consents. */
async function identityProvider(ending = "") {
  const port = await freePort();
  const issuer = `http://127.0.0.1:${port}${ending}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "hub", client_secret: "s3cret +/%", redirect_uris: [CALLBACK] }],
    jwks: { keys: [jwk] },
    cookies: { keys: ["for tests"] },
    pkce: { required: () => true },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    // As at Okta, the ID token has the address, and only UserInfo says whether it is verified.
    claims: { openid: ["sub", "email"], profile: ["preferred_username", "groups", "hd", "email_verified", "name"] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people.get(sub) }) }),
    extraTokenClaims: (_, token) => people.get(token.accountId),
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: { getResourceServerInfo: () => ({ scope: "legate", accessTokenFormat: "jwt" }) },
    },
  });
  const callback = provider.callback();
  await serve(async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return callback(request, response);
    const { params } = await provider.interactionDetails(request, response);
    if (!params.login_hint) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId: params.login_hint, clientId: "hub" });
    grant.addOIDCScope(params.scope);
    grant.addResourceScope(AUDIENCE, "legate");
    const result = { login: { accountId: params.login_hint }, consent: { grantId: await grant.save() } };
    await provider.interactionFinished(request, response, result);
  }, port);
  return issuer;
}

/** Follows redirects as a browser does, up to the hub's callback. */
async function visit(start, sub) {
  const cookies = new Map();
  let url = new URL(`${start}${sub ? `&login_hint=${sub}` : ""}`);
  while (!url.href.startsWith(CALLBACK)) {
    const response = await fetch(url, { redirect: "manual", headers: { cookie: [...cookies.values()].join("; ") } });
    for (const line of response.headers.getSetCookie()) cookies.set(line.split("=")[0], line.split(";")[0]);
    if (!response.headers.has("location")) throw new Error(await response.text());
    url = new URL(response.headers.get("location"), url);
  }
  return url;
}

const [issuer, slashed] = [await identityProvider(), await identityProvider("/")];
const corp = {
  id: "corp",
  issuer,
  clientId: "hub",
  clientSecret: "s3cret +/%",
  accessTokens: { audience: AUDIENCE, scope: "legate" },
  groups: {
    dev: { scope: ["security-scan:*"] },
    "/org/writers": { scope: ["notes:*"], groups: ["security"] },
    owners: { groups: ["admin"] },
  },
};
/** Auth0's trailing slash, Entra ID's `oid` and Keycloak's nested roles. */
const quirky = {
  ...corp,
  id: "quirky",
  issuer: slashed.slice(0, -1),
  subjectClaim: "oid",
  groupsClaim: ["realm_access", "roles"],
};

/** As at Google: no groups, and `hd` only for an account of an organization. */
const workspace = { ...corp, groups: {}, everyone: { scope: ["notes:*"] }, requiredClaims: { hd: "acme.example" } };

describe("sign-in", async () => {
  const config = configSchema.parse({
    url: "http://127.0.0.1:7420",
    database: await newDatabase(),
    identityProviders: [corp, quirky],
  });
  const store = closeAfter(await openStore(config.database));
  const keys = await loadKeys(store, config);
  async function begin(sub, provider = corp) {
    const context = {
      store,
      keys,
      config: configSchema.parse({ url: config.url, identityProviders: [provider, quirky] }),
    };
    const { url, secrets } = await beginSignIn(context, "corp", { redirectUri: CALLBACK, state: "s" });
    const back = await visit(url, sub);
    const finish = ({ at = "corp", state = "s", ...changes } = {}) =>
      finishSignIn(context, at, back, { state, secrets: JSON.stringify({ ...JSON.parse(secrets), ...changes }) });
    return { back, finish };
  }

  test("makes a user from their groups, and knows them again under another name", async () => {
    expect(providersOf({ config }).map(({ id }) => id)).toEqual(["corp", "quirky"]);
    const sub = person({ preferred_username: "Lead", groups: ["dev", "/org/writers", "admin", "constructor"] });
    const { finish } = await begin(sub);
    const user = await finish();
    expect(user).toMatchObject({ origin: "provider", scope: ["notes:*", "security-scan:*"], groups: ["security"] });
    expect(user.id).toMatch(/^lead\.[\da-f]{16}@corp$/);
    await expect(finish()).rejects.toThrow("invalid_grant");
    people.set(sub, { preferred_username: "renamed", groups: "owners" });
    expect(await (await begin(sub)).finish()).toMatchObject({ id: user.id, scope: [], groups: ["admin"] });
  });

  test("takes a name, and an address only while the provider has verified it", async () => {
    const sub = person({});
    const after = async (claims) => {
      people.set(sub, { groups: ["dev"], ...claims });
      const { name, email } = await (await begin(sub)).finish();
      return [name, email];
    };
    const verified = { email: "dev@acme.example", email_verified: true };
    expect(await after({ name: "Dev One", email: "lead@acme.example" })).toEqual(["Dev One", undefined]);
    expect(await after(verified)).toEqual(["Dev One", "dev@acme.example"]);
    const unusable = { name: "Two\nlines", email: "a@acme.example, b@acme.example", email_verified: true };
    expect(await after(unusable)).toEqual(["Dev One", "dev@acme.example"]);
    expect(await after({ email: "lead@acme.example", email_verified: false })).toEqual(["Dev One", undefined]);
  });

  test("asks UserInfo for an address if the hub mails people", async () => {
    const mail = { id: "mail", email: { host: "127.0.0.1", from: "hub@acme.example" } };
    const identityProviders = [{ ...workspace, requiredClaims: {} }];
    const settings = { url: config.url, identityProviders, approvals: { notify: [mail] } };
    const context = { store, keys, config: configSchema.parse(settings) };
    const { url, secrets } = await beginSignIn(context, "corp", { redirectUri: CALLBACK, state: "s" });
    const back = await visit(url, person({ email: "dev@acme.example", email_verified: true }));
    expect((await finishSignIn(context, "corp", back, { state: "s", secrets })).email).toBe("dev@acme.example");
  });

  test.each([
    [{ state: "other" }, "state"],
    [{ nonce: "other" }, "nonce"],
    [{ verifier: "v".repeat(43) }, "invalid_grant"],
    [{ at: "quirky" }, "another provider"],
    [{ at: "none" }, "no such identity provider"],
  ])("refuses %o", async (change, why) => {
    await expect((await begin(person({ groups: ["dev"] }))).finish(change)).rejects.toThrow(why);
  });

  test.each([
    [{ hd: "acme.example" }, { hd: "acme.example" }, true],
    [{ hd: ["acme.example", "b.example"] }, { hd: "b.example" }, true],
    [{ hd: "acme.example" }, { email: "kim@acme.example", email_verified: true }, false],
    [{ hd: "acme.example" }, { hd: "notacme.example" }, false],
    [{ hd: "acme.example", email_verified: true }, { hd: "acme.example", email_verified: false }, false],
    [{ email: "kim@acme.example" }, { email: "kim@acme.example", email_verified: true }, true],
    [{ email: "kim@acme.example" }, { email: "kim@acme.example" }, false],
    [{ groups: "acme" }, { groups: ["else", "acme"] }, true],
  ])("requiring %j, %j is admitted: %s", async (requiredClaims, claims, admitted) => {
    const { finish } = await begin(person(claims), { ...workspace, requiredClaims });
    expect(await finish().catch((error) => error)).toMatchObject(
      admitted ? { scope: ["notes:*"] } : { rule: "claim_required" },
    );
  });

  test.each([
    ["a required claim", workspace, "claim_required"],
    ["their last group, and so the claim", corp, "no_group"],
  ])("someone who has lost %s loses their scope", async (_, provider, rule) => {
    const sub = person({ hd: "acme.example", groups: ["dev"] });
    const { id, scope } = await (await begin(sub, provider)).finish();
    people.set(sub, {});
    await expect((await begin(sub, provider)).finish()).rejects.toMatchObject({ rule });
    expect([scope.length, (await findPrincipal(store, id)).scope]).toEqual([1, []]);
  });

  const disable = (batch, id) =>
    savePrincipal(batch, keys, {
      kind: "user",
      definition: DEFINITIONS.user.parse({ id, disabled: true }),
      origin: "provider",
    });
  test.each([
    ["disabled", /^kim\.\w+@corp is disabled\.$/, disable],
    ["signed_out", /^You were signed out meanwhile\.$/, endLogins],
  ])("someone who is %s just after the provider vouched for them gets no session", async (rule, words, change) => {
    const [context, from] = [
      { store, keys, config },
      { provider: "corp", browser: randomUUID(), address: "127.0.0.1" },
    ];
    const sub = person({ preferred_username: "kim", groups: ["dev"] });
    const answer = (await visit(await leaveForProvider(context, from, "/"), sub)).search.slice(1);
    const begun = await takeVisit(context, from, answer);
    const overtaken = afterFirstWrite(context, ({ id }) => store.write((batch) => change(batch, id)));
    await expect(returnFromProvider(overtaken, from, answer, begun)).rejects.toMatchObject({
      rule,
      message: expect.stringMatching(words),
    });
    expect(await store.all(query.selectFrom("sessions").selectAll())).toEqual([]);
  });

  test("refuses another issuer's answer, a denial, and someone in no mapped group", async () => {
    const { back, finish } = await begin(person({ groups: ["dev"] }));
    back.searchParams.set("iss", slashed);
    await expect(finish()).rejects.toThrow("iss");
    await expect((await begin()).finish()).rejects.toThrow("access_denied");
    await expect((await begin(person({ groups: ["sales"] }))).finish()).rejects.toMatchObject({ rule: "no_group" });
  });
});

describe("a provider whose UserInfo is down, and whose keys change", async () => {
  const newKey = async (kid) => ({ kid, ...(await generateKeyPair("ES256")) });
  let [published, signing, nonce, readings] = [undefined, undefined, undefined, 0];
  const sign = (claims) =>
    new SignJWT({ ...claims, iss: url, sub: "kim", iat: now(), exp: now() + 60 })
      .setProtectedHeader({ alg: "ES256", kid: signing.kid })
      .sign(signing.privateKey);
  const documents = {
    "/.well-known/openid-configuration": () => ({
      issuer: url,
      id_token_signing_alg_values_supported: ["ES256"],
      jwks_uri: `${url}/keys`,
      ...Object.fromEntries(
        ["authorization", "token", "userinfo"].map((name) => [`${name}_endpoint`, `${url}/${name}`]),
      ),
    }),
    "/keys": async () => ++readings && { keys: [{ ...(await exportJWK(published.publicKey)), kid: published.kid }] },
    "/token": async () => ({ access_token: "a", token_type: "Bearer", id_token: await sign({ aud: "hub", nonce }) }),
  };
  const url = await serve(async (request, response) => {
    const body = await documents[request.url]?.();
    response.writeHead(body ? 200 : 500, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  const open = { ...workspace, issuer: url, requiredClaims: {} };
  const hub = await testHub({ identityProviders: [open] });
  async function signIn(at = hub) {
    const browser = visitor(at);
    const { searchParams } = new URL((await browser.open(`${at.url}/sign-in/with/corp`)).location);
    nonce = searchParams.get("nonce");
    const page = await browser.open(`${at.url}/sign-in/callback/corp?code=c&state=${searchParams.get("state")}`);
    return (await browser.isSignedIn()) || /<code>(\w+)/.exec(page.text)[1];
  }
  const exchange = async () => (await hub.exchange(await sign({ aud: AUDIENCE, scope: "legate" }))).status;

  test("UserInfo blocks a sign-in only where a claim is needed from it", async () => {
    published = signing = await newKey("first");
    expect(await signIn()).toBe(true);
    expect(await signIn(await testHub({ identityProviders: [{ ...open, groups: corp.groups }] }))).toBe(
      "sign_in_failed",
    );
  });

  test("a new key counts at once, under a new id or the old one", async () => {
    published = signing = await newKey("second");
    expect(await signIn()).toBe(true);
    published = signing = await newKey("second");
    expect(await exchange()).toBe(200);
  });

  test("a key that is not published is refused, and many such tokens cost the provider few readings", async () => {
    [signing, readings] = [await newKey("unknown"), 0];
    const outcomes = await Promise.all([signIn(), ...Array.from({ length: 8 }, exchange)]);
    expect(outcomes).toEqual(["sign_in_failed", ...Array(8).fill(400)]);
    expect(readings).toBeLessThan(5);
  });
});

const claimsWith = (claims) => ({
  iss: issuer,
  aud: AUDIENCE,
  sub: "someone",
  client_id: "app",
  scope: "legate",
  groups: ["dev"],
  iat: now(),
  exp: now() + 60,
  ...claims,
});
const signed = (claims = {}, alg = "RS256", key = privateKey) =>
  new SignJWT(claimsWith(claims)).setProtectedHeader({ alg, kid: "one" }).sign(key);

/** The claims of a service account's token at Keycloak, less those of its optional mappers. */
const keycloak = { sub: randomUUID(), typ: "Bearer", azp: "crawler", client_id: undefined };

describe("exchange", async () => {
  const down = { ...corp, id: "down", issuer: await serve((_, response) => response.writeHead(500).end()) };
  const hub = await testHub({ identityProviders: [corp, quirky, down] });

  test("a real access token gets a login token, and the ID token beside it does not", async () => {
    const insecure = { execute: [oidc.allowInsecureRequests] };
    const app = await oidc.discovery(new URL(issuer), "hub", corp.clientSecret, undefined, insecure);
    const pkceCodeVerifier = oidc.randomPKCECodeVerifier();
    const url = oidc.buildAuthorizationUrl(app, {
      ...{ redirect_uri: CALLBACK, scope: "openid legate", resource: AUDIENCE, code_challenge_method: "S256" },
      code_challenge: await oidc.calculatePKCECodeChallenge(pkceCodeVerifier),
    });
    const back = await visit(url, person({ groups: ["dev"] }));
    const tokens = await oidc.authorizationCodeGrant(app, back, { pkceCodeVerifier }, { resource: AUDIENCE });
    const { body } = await hub.exchange(tokens.access_token);
    expect(decodeJwt(body.access_token)).toMatchObject({ kind: "login", scope: "security-scan:*", aud: hub.url });
    expect((await hub.delegate(body.access_token, "intern")).status).toBe(200);
    expect((await hub.exchange(tokens.id_token)).body.error).toBe("invalid_request");
    expect((await hub.api(tokens.access_token, "GET", "me")).status).toBe(401);
  });

  test("its login token gets no sign-in link, which would outlast it", async () => {
    const { access_token } = (await hub.exchange(await signed())).body;
    expect((await hub.api(access_token, "POST", "sign-in-links", {})).body.rule).toBe("link_refused");
  });

  test.each([
    ["alg none", () => new UnsecuredJWT(claimsWith({})).encode(), "alg"],
    ["alg swapped", async () => signed({}, "HS256", Buffer.from(await exportSPKI(publicKey))), "alg"],
    [
      "altered claims",
      async () => (await signed()).replace(/\..*\./, (await signed({ sub: "x" })).match(/\..*\./)[0]),
      "signature",
    ],
    ["an unknown issuer", () => signed({ iss: "https://elsewhere.example" }), "ES256"],
    ["a near-miss issuer", () => signed({ iss: `${issuer}/` }), "iss"],
    ["the wrong audience", () => signed({ aud: "hub" }), "aud"],
    ["an old token", () => signed({ exp: now() - 5 }), "expired"],
    ["an ID token with the audience", () => signed({ scope: undefined, nonce: "n" }), "ID token"],
    ["an ID token with a scope", () => signed({ at_hash: "h" }), "ID token"],
    ["another scope", () => signed({ scope: "mail" }), "lacks the scope"],
    ["a client's own token", () => signed({ sub: "app" }), "not a person"],
    ["a client's token that has two names for it", () => signed({ sub: "other", azp: "other" }), "not a person"],
    ["Auth0's machine token", () => signed({ sub: "app@clients" }), "not a person"],
    ["a token of the client credentials grant", () => signed({ gty: "client_credentials" }), "not a person"],
    ["Entra ID's marked application token", () => signed({ idtyp: "app" }), "not a person"],
    ["Entra ID's unmarked one", () => signed({ scope: undefined, roles: ["dev"], oid: "someone" }), "no access token"],
    [
      "a service account by name",
      () => signed({ ...keycloak, preferred_username: "service-account-a" }),
      "not a person",
    ],
    ["a service account with a session", () => signed({ ...keycloak, sid: "s", clientHost: "::1" }), "not a person"],
    ["a service account without mappers", () => signed(keycloak), "not a person"],
    ["a bound token without its key", () => signed({ cnf: { jkt: "k" } }), "bound to a key"],
    ["a token without the subject claim", () => signed({ iss: slashed }), "oid"],
    ["group overage", () => signed({ groups: undefined, _claim_names: { groups: "src1" } }), "too many"],
  ])("refuses %s", async (_, make, why) => {
    const { status, body } = await hub.exchange(await make());
    expect([status, body.error, body.error_description]).toEqual([
      400,
      "invalid_request",
      expect.stringContaining(why),
    ]);
  });

  test.each([{ sid: "s" }, { session_state: "s" }, { sid: "s", preferred_username: "kim" }])(
    "takes a person's token from Keycloak, with %o",
    async (claims) => expect((await hub.exchange(await signed({ ...keycloak, ...claims }))).status).toBe(200),
  );

  test.each([
    [{ groups: undefined }, "no_groups_claim"],
    [{ groups: null }, "no_groups_claim"],
    [{ groups: undefined, hasgroups: true }, "group_overage"],
    [{ groups: undefined, _claim_names: { groups: "src1" } }, "group_overage"],
    [{ hd: undefined }, "claim_required"],
  ])("a token with %o is refused, and changes nothing", async (silent, rule) => {
    const hub = await testHub({ identityProviders: [{ ...workspace, groups: corp.groups }] });
    const enter = async (claims) => (await hub.exchange(await signed({ hd: "acme.example", ...claims }))).body;
    const { access_token: login } = await enter({ iat: now() - 10 });
    const { delegation_id } = (await hub.delegate(login, "intern")).body;
    const before = (await hub.entries()).length;
    expect((await enter(silent)).rule).toBe(rule);
    expect((await hub.api(login, "GET", `delegations/${delegation_id}`)).body.status).toBe("active");
    expect((await hub.entries()).slice(before).map(({ type }) => type)).toEqual(["request.refused"]);
    expect((await enter({ sub: "in no group", groups: undefined })).scope).toBe("notes:*");
  });

  test("it lasts no longer than the provider's, and is not for an agent, a wider scope or another audience", async () => {
    const token = await signed();
    expect((await hub.exchange(token)).body.expires_in).toBeLessThanOrEqual(60);
    expect((await hub.exchange(token, { client: "intern" })).body.rule).toBe("wrong_client");
    expect((await hub.exchange(token, { scope: "notes:*" })).body.error).toBe("invalid_scope");
    expect((await hub.exchange(token, { audience: "intern" })).body.error).toBe("invalid_target");
    const actor = { actor_token: await hub.login("intern"), actor_token_type: "urn:ietf:params:oauth:token-type:jwt" };
    expect((await hub.exchange(token, actor)).body.error_description).toContain("actor_token is refused");
    expect((await hub.exchange(await signed({ iss: down.issuer }))).status).toBe(503);
  });

  test("one subject at two providers is two users, and neither is a local one", async () => {
    const tokens = [{ sub: "lead" }, { sub: "lead", oid: "lead", iss: slashed, realm_access: { roles: ["dev"] } }];
    const ids = [];
    for (const claims of tokens) ids.push(decodeJwt((await hub.exchange(await signed(claims))).body.access_token).sub);
    expect(ids).toEqual([expect.stringMatching(/@corp$/), expect.stringMatching(/@quirky$/)]);
    const squatted = await testHub({ identityProviders: [corp], users: [...CAST.users, { id: ids[0] }] });
    expect((await squatted.exchange(await signed(tokens[0]))).body.rule).toBe("id_taken");
  });
});

onEachDatabase("a provider's user", (engine) => {
  test("loses what a lost group gave, stays disabled, and follows the config", async () => {
    const hub = await testHub({ engine, identityProviders: [corp] });
    const lead = await hub.login("lead");
    const enter = async (claims) => (await hub.exchange(await signed(claims))).body;
    const earlier = { groups: ["dev", "/org/writers"], iat: now() - 10 };
    const { access_token: login } = await enter(earlier);
    const path = `users/${decodeJwt(login).sub}`;
    const open = async (token, scope) => (await hub.delegate(token, "orchestrator", { scope })).body.delegation_id;
    const status = async (id) => (await hub.api(lead, "GET", `delegations/${id}`)).body.status;
    const [scan, notes] = [await open(login, "security-scan:x"), await open(login, "notes:x")];
    await enter({ groups: ["dev"] });
    expect([await status(scan), await status(notes)]).toEqual(["active", "revoked"]);
    expect((await enter(earlier)).scope).toBe("security-scan:*");
    expect((await enter({ groups: [] })).rule).toBe("no_group");
    expect([await status(scan), (await hub.api(login, "GET", "me")).status]).toEqual(["revoked", 401]);

    expect((await hub.api(lead, "PATCH", path, { groups: ["admin"] })).status).toBe(409);
    expect((await hub.api(lead, "POST", "api-keys", { principal: decodeJwt(login).sub })).status).toBe(409);
    await hub.api(lead, "PATCH", path, { disabled: true });
    expect((await enter({})).rule).toBe("disabled");
    await hub.api(lead, "PATCH", path, { disabled: false });
    const again = await open((await enter({})).access_token, "security-scan:x");
    await hub.restart();
    expect(await status(again)).toBe("active");
    await hub.restart({ identityProviders: [] });
    expect(await status(again)).toBe("revoked");
  });

  test("who has not shown a claim that is now required loses their access at the start", async () => {
    const requiring = (requiredClaims) => ({ identityProviders: [{ ...workspace, requiredClaims }] });
    const hub = await testHub({ engine, ...requiring({}) });
    const enter = async (sub, hd) => (await hub.exchange(await signed({ sub, hd }))).body.access_token;
    const me = async (token) => (await hub.api(token, "GET", "me")).status;
    const stranger = await enter("stranger");
    await hub.restart(requiring({ hd: ["a.example", "b.example"] }));
    await expect.poll(() => me(stranger)).toBe(401);
    const [a, b] = [await enter("a", "a.example"), await enter("b", "b.example")];
    await hub.restart(requiring({ hd: "a.example" }));
    await expect.poll(async () => [await me(a), await me(b)]).toEqual([200, 401]);
  });
});

test.each([
  [{ issuer: "http://sso.example" }, "https://"],
  [{ issuer: "https://login.microsoftonline.com/common/v2.0" }, "one tenant"],
  [{ issuer: slashed }, "listed twice"],
  [{ everyone: { groups: ["admin"] } }, "must not give admin"],
  [{ issuer: "https://accounts.google.com", everyone: {} }, "requiredClaims for one of hd"],
  [{ issuer: "https://Accounts.Google.com:443/", everyone: {}, requiredClaims: { email_verified: true } }, "anyone"],
  [{ issuer: "https://login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0", everyone: {} }, "anyone"],
  [{ issuer: "https://gitlab.com", everyone: {} }, "anyone"],
  [{ accessTokens: { audience: "a", issuer: "https://appleid.apple.com" }, everyone: {} }, "anyone"],
  [{ requiredClaims: { hd: [] } }, "Too small"],
  [{ accessTokens: { audience: "hub" } }, "must differ from clientId"],
])("the settings refuse %o", (change, why) => {
  const { faults } = checkConfig({ url: "http://127.0.0.1:7420", identityProviders: [{ ...corp, ...change }, quirky] });
  expect(faults[0].message).toContain(why);
});

test.each([
  { ...workspace, issuer: "https://accounts.google.com" },
  { ...corp, issuer: "https://accounts.google.com", groupsClaim: "hd" },
  { ...corp, issuer: "https://gitlab.acme.example", everyone: {} },
])("the settings take $issuer where it does not admit all comers", (provider) => {
  expect(checkConfig({ url: "http://127.0.0.1:7420", identityProviders: [provider] }).faults).toBeUndefined();
});
