import { createHash } from "node:crypto";
import { createRemoteJWKSet, decodeJwt, jwtVerify } from "jose";
import * as oauth from "openid-client";
import { beforeAll, expect, test } from "vitest";
import { issueDelegated } from "../../src/hub/domain/credentials/issue.ts";
import { Possession } from "../../src/hub/domain/credentials/possession.ts";
import { SPECIALIST, twoHubs } from "../mesh/hubs.ts";
import { onEachDatabase } from "../support/databases.ts";
import { CAST, secretOf, testHub } from "../support/hub.ts";
import { later, renew, SCOPE, statusOf, tree } from "./flow.ts";
import { afterFirstWrite, contextOf } from "./midway.ts";

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const ODD_SECRET = "a+b c:d%2F&é=0123456789";

const discover = (hub, id, method = oauth.ClientSecretBasic, secret = secretOf(id)) =>
  oauth.discovery(new URL(hub.url), id, undefined, method(secret), {
    algorithm: "oauth2",
    execute: [oauth.allowInsecureRequests],
  });

async function verify(client, token, audience) {
  const { issuer, jwks_uri } = client.serverMetadata();
  const checks = {
    issuer,
    audience,
    typ: "at+jwt",
    algorithms: ["ES256"],
    requiredClaims: ["exp", "iat", "jti", "sub", "client_id"],
  };
  return (await jwtVerify(token, createRemoteJWKSet(new URL(jwks_uri)), checks)).payload;
}

test("a hub under a base path is discovered, and answers with the path stripped too", async () => {
  const hub = await testHub({ path: "/auth/legate" });
  const client = await discover(hub, "user");
  expect((await verify(client, (await oauth.clientCredentialsGrant(client)).access_token, hub.url)).iss).toBe(hub.url);
  expect((await fetch(new URL("/healthz", hub.url))).status).toBe(200);
});

test("a handoff to a peer that ends just after its decision gets no grant", async () => {
  const { acme, peers } = await twoHubs();
  const context = afterFirstWrite(await contextOf(acme, { peers: [peers.globex] }), async ({ delegation }) =>
    expect((await acme.apiAs("user", "POST", `delegations/${delegation.id}/revoke`)).status).toBe(200),
  );
  const request = {
    action: "delegate",
    endpoint: "token",
    by: { principal: "user", scope: ["review:*"] },
    to: SPECIALIST,
  };
  await expect(issueDelegated(context, new Possession(), request, "handoff")).rejects.toMatchObject({
    code: "invalid_grant",
    rule: "parent_ended",
    message: "the delegation has ended",
  });
  expect((await acme.entries()).filter(({ data }) => data?.kind === "grant")).toEqual([]);
});

onEachDatabase("the token endpoint", (engine) => {
  let hub;
  let flow;
  const agents = [
    ...CAST.agents,
    { id: "cron", scope: ["security-scan:*"], ownScope: ["security-scan:nightly"], delegatesTo: ["*"] },
    { id: "odd", secret: ODD_SECRET },
    { id: "retired", scope: ["security-scan:*"], disabled: true },
  ];
  const resources = [...CAST.resources, { id: "wiki", url: "http://127.0.0.1:9/wiki", scope: ["security-scan:*"] }];
  beforeAll(async () => {
    hub = await testHub({ engine, agents, resources, limits: { depth: 2 } });
    flow = await tree(hub);
  });

  test.each([
    ["basic", oauth.ClientSecretBasic],
    ["post", oauth.ClientSecretPost],
  ])("client_credentials with %s gives a login token", async (_, method) => {
    const client = await discover(hub, "user", method);
    const { access_token, expires_in } = await oauth.clientCredentialsGrant(client, { scope: SCOPE });
    expect(await verify(client, access_token, hub.url)).toMatchObject({ kind: "login", sub: "user", scope: SCOPE });
    expect(expires_in).toBe(300);
    expect((await oauth.clientCredentialsGrant(await discover(hub, "odd", method, ODD_SECRET))).scope).toBe("");
    await expect(oauth.clientCredentialsGrant(await discover(hub, "user", method, "wrong"))).rejects.toMatchObject({
      status: 401,
    });
  });

  test("grant_type=delegation gives the reference flow's token, uncached", async () => {
    const { body, headers } = await hub.delegate(flow.root.access_token, "specialist", {
      client: "orchestrator",
      scope: SCOPE,
    });
    expect([headers.get("cache-control"), headers.get("pragma")]).toEqual(["no-store", "no-cache"]);
    expect(await verify(await discover(hub, "repos"), body.access_token, "repos")).toMatchObject({
      kind: "handoff",
      sub: "specialist",
      act: [{ sub: "orchestrator" }, { sub: "user" }],
      aud: ["specialist", "repos"],
      client_id: "orchestrator",
      scope: SCOPE,
      delegation_id: body.delegation_id,
      ancestors: [flow.root.delegation_id],
      room: flow.root.room,
      intent_digest: createHash("sha256").update("Review PR #123").digest("base64url"),
    });
  });

  test("a standard client exchanges, renews, introspects and revokes", async () => {
    const [orchestrator, specialist, vault, intern] = await Promise.all(
      ["orchestrator", "specialist", "vault", "intern"].map((id) => discover(hub, id)),
    );
    const exchange = (client, { access_token }, fields = {}) =>
      oauth.genericGrantRequest(client, EXCHANGE, {
        subject_token: access_token,
        subject_token_type: ACCESS_TOKEN,
        ...fields,
      });
    const handoff = await exchange(orchestrator, flow.root, { audience: "specialist" });
    expect(handoff).toMatchObject({ issued_token_type: ACCESS_TOKEN, scope: "security-scan:*" });
    expect(await verify(specialist, handoff.access_token, "specialist")).toMatchObject({
      kind: "handoff",
      sub: "user",
      aud: "specialist",
      act: { sub: "orchestrator" },
      may_act: { sub: "specialist" },
    });

    const held = await exchange(specialist, handoff, { audience: "vault", scope: SCOPE });
    const shape = {
      kind: "held",
      sub: "user",
      act: { sub: "specialist", act: { sub: "orchestrator" } },
      client_id: "specialist",
    };
    expect(await verify(vault, held.access_token, "vault")).toMatchObject({ ...shape, aud: "vault", scope: SCOPE });
    expect(decodeJwt((await exchange(specialist, handoff)).access_token)).toMatchObject({ ...shape, aud: hub.url });
    expect(
      decodeJwt((await exchange(specialist, handoff, { resource: "http://127.0.0.1:9/wiki/" })).access_token).aud,
    ).toBe("wiki");

    for (const [client, reply] of [
      [orchestrator, handoff],
      [specialist, held],
    ]) {
      const { jti, iat, exp, ...same } = decodeJwt(reply.access_token);
      const renewed = decodeJwt((await oauth.refreshTokenGrant(client, reply.refresh_token)).access_token);
      expect(renewed).toMatchObject(same);
      expect(renewed.jti).not.toBe(jti);
    }

    expect(await oauth.tokenIntrospection(vault, held.access_token)).toMatchObject({
      active: true,
      chain: ["user", "orchestrator", "specialist"],
    });
    expect(await oauth.tokenIntrospection(intern, held.access_token)).toEqual({ active: false });
    expect(await oauth.tokenIntrospection(vault, "nonsense")).toEqual({ active: false });
    await oauth.tokenRevocation(intern, "nonsense");
    await expect(oauth.tokenRevocation(intern, held.access_token)).rejects.toMatchObject({
      error: "unauthorized_client",
    });
    await oauth.tokenRevocation(orchestrator, handoff.refresh_token);
    expect(await oauth.tokenIntrospection(vault, held.access_token)).toEqual({ active: false });
    await expect(oauth.refreshTokenGrant(specialist, held.refresh_token)).rejects.toMatchObject({
      error: "invalid_grant",
    });
  });

  test("a revoked login token counts nowhere", async () => {
    const token = await hub.login("user");
    expect((await hub.form("/revoke", { token }, { client: "other" })).body.error).toBe("unauthorized_client");
    expect((await hub.form("/revoke", { token }, { bearer: token })).status).toBe(200);
    expect((await hub.delegate(token, "orchestrator")).body.error_description).toBe("the token was revoked");
    expect((await hub.api(token, "GET", "me")).status).toBe(401);
    expect((await hub.form("/introspect", { token }, { client: "user" })).body).toEqual({ active: false });
  });

  test("an agent starts work with its ownScope, and a user may go on in their own room", async () => {
    expect((await hub.delegate(await hub.login("cron"), "intern")).body.scope).toBe("security-scan:nightly");
    expect((await hub.delegate(flow.login, "intern", { room: flow.root.room })).body.room).toBe(flow.root.room);
  });

  test("a delegator renews with the parent's token, and not with one of other work", async () => {
    expect((await renew(hub, flow.child, { bearer: flow.orchestrator.access_token })).status).toBe(200);
    expect((await renew(hub, flow.root, { bearer: flow.login })).status).toBe(200);
    const elsewhere = (await tree(hub)).orchestrator.access_token;
    expect((await renew(hub, flow.child, { bearer: elsewhere })).body).toMatchObject({
      error: "invalid_grant",
      rule: "wrong_client",
    });
  });

  const onward = (to, fields?) => hub.delegate(flow.orchestrator.access_token, to, fields);
  const start = async (id, to, fields?) => hub.delegate(await hub.login(id), to, fields);
  const access = (audience, fields?) =>
    hub.exchange(flow.child.access_token, { client: "specialist", audience, ...fields });
  const ended = async () => {
    const { login, root, orchestrator } = await tree(hub);
    await hub.api(login, "POST", `delegations/${root.delegation_id}/close`);
    return orchestrator.access_token;
  };
  const narrowLogin = async () =>
    (await hub.form("/token", { grant_type: "client_credentials", scope: SCOPE }, { client: "user" })).body
      .access_token;
  const [HANDOFF, TOKEN, REQUEST] = ["delegation.refused", "token.refused", "request.refused"];

  // biome-ignore format: a table
  test.each([
    ["scope_too_wide", "invalid_scope", ": deploy:prod is beyond what orchestrator holds", HANDOFF, "orchestrator", () => onward("specialist", { scope: `${SCOPE} deploy:prod` })],
    ["scope_too_wide", "invalid_scope", "notes:a is beyond the ceiling of specialist", HANDOFF, "orchestrator", () => onward("specialist", { scope: "notes:a" })],
    ["scope_too_wide", "invalid_scope", "notes:a is beyond what user holds", HANDOFF, "user", async () => hub.delegate(await narrowLogin(), "orchestrator", { scope: "notes:a" })],
    ["scope_too_wide", "invalid_scope", "beyond what cron holds", HANDOFF, "cron", () => start("cron", "intern", { scope: SCOPE })],
    ["scope_too_wide", "invalid_scope", "may start work with", REQUEST, "cron", () => hub.form("/token", { grant_type: "client_credentials", scope: SCOPE }, { client: "cron" })],
    ["scope_too_wide", "invalid_scope", "security-scan:pr-12 is beyond", TOKEN, "specialist", () => access("vault", { scope: "security-scan:pr-12" })],
    ["scope_too_wide", "invalid_scope", "security-scan:* is beyond", TOKEN, "orchestrator", () => renew(hub, flow.child, { client: "orchestrator" }, { scope: "security-scan:*" })],
    ["no_common_scope", "invalid_scope", "no scope in common", HANDOFF, "orchestrator", () => start("orchestrator", "specialist")],
    ["may_not_delegate", "unauthorized_client", "may not delegate to intern", HANDOFF, "orchestrator", () => onward("intern")],
    ["may_not_delegate", "unauthorized_client", "may not delegate", HANDOFF, "repos", () => start("repos", "intern")],
    ["unknown_delegate", "invalid_target", "nobody is not", HANDOFF, "orchestrator", () => onward("nobody")],
    ["unknown_delegate", "invalid_target", "retired is not", HANDOFF, "user", () => start("user", "retired")],
    ["unknown_delegate", "invalid_target", "other is not", HANDOFF, "user", () => start("user", "other")],
    ["unknown_delegate", "invalid_target", "the given name", HANDOFF, "user", () => start("user", flow.login)],
    ["unknown_resource", "invalid_target", "exactly one", REQUEST, "specialist", () => access(undefined, { resource: "http://127.0.0.1:9/" })],
    [undefined, "invalid_target", "resource is longer than 2048", REQUEST, "specialist", () => access(undefined, { resource: `${"/".repeat(60_000)}x` })],
    ["too_deep", "invalid_grant", "the depth limit is 2", HANDOFF, "specialist", () => hub.delegate(flow.specialist.access_token, "intern")],
    ["loop", "invalid_grant", "user -> orchestrator -> specialist", HANDOFF, "specialist", () => hub.delegate(flow.specialist.access_token, "orchestrator")],
    ["parent_ended", "invalid_grant", "it is closed", HANDOFF, "orchestrator", async () => hub.delegate(await ended(), "specialist")],
    ["parent_ended", "invalid_request", "it is closed", TOKEN, "orchestrator", async () => hub.exchange(await ended(), { client: "orchestrator", audience: "vault" })],
    ["no_delegation", "invalid_target", "under a delegation", TOKEN, "user", () => hub.exchange(flow.login, { client: "user", audience: "vault" })],
    ["wrong_audience", "invalid_grant", "is for vault", REQUEST, null, async () => hub.delegate((await access("vault")).body.access_token, "intern")],
    ["handoff_needs_delegate", "invalid_client", "its delegate, specialist", REQUEST, null, () => hub.delegate(flow.child.access_token, "intern")],
    ["handoff_needs_delegate", "invalid_grant", "its delegate", REQUEST, "orchestrator", () => hub.delegate(flow.child.access_token, "intern", { client: "orchestrator" })],
    ["handoff_needs_delegate", "invalid_request", "its delegate", REQUEST, "repos", () => access("vault", { client: "repos" })],
    ["wrong_client", "invalid_grant", "held by orchestrator", REQUEST, "intern", () => onward("specialist", { client: "intern" })],
    ["wrong_client", "invalid_grant", "client_id is not", REQUEST, "orchestrator", () => onward("specialist", { client_id: "intern" })],
    ["wrong_client", "invalid_grant", "another client", REQUEST, "specialist", () => renew(hub, flow.child, { client: "specialist" })],
    ["ttl_too_long", "invalid_request", "maxTtl", HANDOFF, "user", () => start("user", "intern", { delegation_ttl: 86_401 })],
    ["ttl_too_long", "invalid_request", "its parent has left", HANDOFF, "orchestrator", () => onward("specialist", { delegation_ttl: 86_400 })],
    ["unknown_room", "invalid_request", "in no room with that id", HANDOFF, "other", () => start("other", "intern", { room: flow.root.room })],
    ["unknown_room", "invalid_request", "stays in", HANDOFF, "orchestrator", async () => onward("specialist", { room: (await tree(hub)).root.room })],
    [undefined, "invalid_client", "a held token needs", REQUEST, "specialist", () => hub.exchange(flow.specialist.access_token, { audience: "vault" })],
    [undefined, "invalid_grant", "not one that this hub issued", REQUEST, "orchestrator", () => renew(hub, { refresh_token: `e${flow.child.refresh_token}` }, { client: "orchestrator" })],
    [undefined, "invalid_request", "delegate_to is required", REQUEST, "user", () => start("user", "")],
    [undefined, "invalid_request", "intent is longer", REQUEST, "user", () => start("user", "intern", { intent: "x".repeat(16_385) })],
    [undefined, "invalid_request", "skill is longer than 128 characters", REQUEST, "user", () => start("user", "intern", { skill: "x".repeat(129) })],
    [undefined, "invalid_target", "give audience or resource, not both", REQUEST, "specialist", () => access("vault", { resource: hub.url })],
    [undefined, "invalid_request", "whole number", REQUEST, "user", () => start("user", "intern", { delegation_ttl: "5m" })],
    [undefined, "invalid_scope", "empty segment", REQUEST, "user", () => start("user", "intern", { scope: "a::b" })],
    [undefined, "invalid_request", "subject_token_type must be", REQUEST, "specialist", () => access("vault", { subject_token_type: "saml" })],
    [undefined, "invalid_request", "actor_token_type is required", REQUEST, "specialist", () => access("vault", { actor_token: flow.login })],
    [undefined, "invalid_request", "intent holds a NUL", REQUEST, "user", () => start("user", "intern", { client: "user", intent: "a\0b" })],
    [undefined, "unsupported_grant_type", "must be one of", REQUEST, "user", () => hub.form("/token", { grant_type: "password" }, { client: "user" })],
  ])("refuses and records %s as %s: %s", async (rule, error, words, type, actor, ask) => {
    const { status, body } = await ask();
    expect(body).toEqual({ error, rule, error_description: expect.stringContaining(words) });
    expect(status).toBe(error === "invalid_client" ? 401 : 400);
    expect((await hub.entries()).at(-1)).toMatchObject({ type, actor, data: { rule: rule ?? error } });
  });

  test("a held token is not renewed without its holder's credentials", async () => {
    expect((await renew(hub, flow.specialist, { bearer: flow.specialist.access_token })).body.error).toBe(
      "invalid_client",
    );
  });

  const basic = { authorization: `Basic ${btoa(`user:${secretOf("user")}`)}` };
  // biome-ignore format: a table
  test.each([
    ["grant_type is required", 400, "", {}],
    ["given more than once", 400, "grant_type=delegation&grant_type=delegation", {}],
    ["NUL", 400, "grant_type=delegation&intent=a%00b", basic],
    ["not both", 400, "grant_type=client_credentials&client_secret=x", basic],
    ["unknown or disabled", 401, "grant_type=client_credentials&client_id=other", basic],
    ["unknown or disabled", 401, `grant_type=client_credentials&client_id=retired&client_secret=${secretOf("retired")}`, {}],
    ["unknown or disabled", 401, "grant_type=client_credentials", { authorization: `Basic ${btoa("a\0b:c")}` }],
    ["needs the parent token", 401, "grant_type=delegation", {}],
    ["not a JWT", 400, "grant_type=delegation", { authorization: "Bearer nonsense" }],
    ["x-www-form-urlencoded", 400, "{}", { "content-type": "application/json" }],
    ["larger than", 413, `intent=${"x".repeat(256 * 1024)}`, {}],
  ])("a malformed request is told: %s (%#)", async (words, status, body, headers) => {
    const form = { "content-type": "application/x-www-form-urlencoded" };
    const response = await fetch(`${hub.url}/token`, { method: "POST", body, headers: { ...form, ...headers } });
    expect([response.status, (await response.json()).error_description]).toEqual([status, expect.stringContaining(words)]);
  });

  test("the journal has no gap, no secret and no token", async () => {
    const entries = await hub.entries();
    expect(entries.map(({ id }) => id)).toEqual(entries.map((_, index) => index + 1));
    expect(JSON.stringify(entries)).not.toMatch(/0123456789"|-secret-|eyJ[\w-]{20}/);
  });

  test("a token is renewed past its expiry, but nothing outlives the root", async () => {
    const { root, child, specialist } = await tree(hub, { delegation_ttl: 500 });
    const { expiresAt } = (await hub.api(flow.login, "GET", `delegations/${root.delegation_id}`)).body;
    await later(301, async () => {
      expect((await hub.delegate(specialist.access_token, "intern")).body.error_description).toContain("expired");
      const renewed = await renew(hub, specialist, { client: "specialist" });
      expect(decodeJwt(renewed.body.access_token).exp).toBe(Math.floor(Date.parse(expiresAt) / 1000));
    });
    await later(501, async () => {
      const admin = await hub.login("lead");
      const listed = async (status) =>
        (await hub.api(admin, "GET", `delegations?room=${root.room}&status=${status}`)).body.items.length;
      expect([await listed("active"), await listed("expired")]).toEqual([0, 2]);
      expect((await renew(hub, specialist, { client: "specialist" })).body.rule).toBe("parent_ended");
      expect(await statusOf(hub, child)).toBe("expired");
      const endings = async () => (await hub.entries(root.room)).filter(({ type }) => type === "delegation.ended");
      await expect.poll(endings).toMatchObject([{ data: { status: "expired" } }, { data: { status: "expired" } }]);
    });
  });
});
