import { randomUUID } from "node:crypto";
import { calculateJwkThumbprint, decodeJwt } from "jose";
import * as oauth from "openid-client";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { readRenewal, signRenewal } from "../../src/hub/domain/credentials/issue.ts";
import { passwordMatches } from "../../src/hub/domain/credentials/passwords.ts";
import { openSession, userOfSession } from "../../src/hub/domain/credentials/sessions.ts";
import { addressOf } from "../../src/hub/endpoints/http/request.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { contextOf } from "../hub/midway.ts";
import { serve } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { whileLocked } from "../support/lock.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";
import { CALLBACK, CLI_CALLBACK, clientOf, codeRequest, PASSWORD, people, visitor } from "./sign-in-parties.ts";

const refusedWith = (promise, error, rule?) =>
  expect(promise).rejects.toMatchObject({ error, ...(rule && { cause: { rule } }) });

const realNow = Date.now;
function skipAhead(ms) {
  const clock = vi.spyOn(Date, "now").mockImplementation(() => realNow() + ms);
  onTestFinished(() => clock.mockRestore());
}

onEachDatabase("consent", (engine) => {
  let hub, user, agent, cli;
  const me = async ({ access_token }) => (await hub.api(access_token, "GET", "me")).status;
  async function consent(client, parameters?) {
    const request = await codeRequest(client, parameters);
    const callback = await user.answer(request.url);
    return { ...request, callback, tokens: (changes?, options?) => request.redeem(callback, changes, options) };
  }

  beforeAll(async () => {
    const policies = policyFolder();
    hub = governed(await testHub({ engine, path: "/hub", policies, ...people() }), policies);
    [user, agent, cli] = [visitor(hub), await clientOf(hub, "orchestrator"), await clientOf(hub)];
    await user.signIn();
  });

  test("an agent gets a held token under a new root delegation, and can hand work on and renew", async () => {
    const tokens = await (await consent(agent, { scope: "security-scan:1", delegation_ttl: "600" })).tokens();
    expect(decodeJwt(tokens.access_token)).toMatchObject({ kind: "held", sub: "user", act: { sub: "orchestrator" } });
    const { body } = await hub.apiAs("user", "GET", `delegations/${tokens.delegation_id}`);
    expect(body).toMatchObject({ chain: ["user", "orchestrator"], scope: ["security-scan:1"], status: "active" });
    expect(Date.parse(body.expiresAt) - Date.parse(body.createdAt)).toBe(600_000);
    expect((await hub.delegate(tokens.access_token, "specialist")).status).toBe(200);
    expect(await me(await oauth.refreshTokenGrant(agent, tokens.refresh_token))).toBe(200);
  });

  test("a reused code is refused, and revokes what it gave", async () => {
    for (const client of [agent, cli]) {
      const { tokens } = await consent(client);
      const first = await tokens();
      expect(await me(first)).toBe(200);
      await refusedWith(tokens(), "invalid_grant", "reused");
      expect(await me(first)).toBe(401);
      await refusedWith(oauth.refreshTokenGrant(client, first.refresh_token), "invalid_grant");
    }
  });

  test("a code needs its verifier, its redirect URI, and its client's credentials", async () => {
    const { tokens, callback, verifier } = await consent(agent);
    await refusedWith(tokens({ pkceCodeVerifier: oauth.randomPKCECodeVerifier() }), "invalid_grant", "wrong_verifier");
    const code = new URL(callback).searchParams.get("code");
    const fields = { grant_type: "authorization_code", code, code_verifier: verifier, redirect_uri: CALLBACK };
    const answer = async (changes, client?) => (await hub.form("/token", { ...fields, ...changes }, { client })).body;
    expect(await answer({ redirect_uri: `${CALLBACK}/` }, "orchestrator")).toMatchObject({ rule: "wrong_redirect" });
    expect(await answer({ code: `${code}x` }, "orchestrator")).toMatchObject({ error: "invalid_grant" });
    expect(await answer({}, "intern")).toMatchObject({ error: "invalid_grant", rule: "wrong_client" });
    expect(await answer({ client_id: "orchestrator" })).toMatchObject({ error: "invalid_client" });
    expect(await me(await tokens())).toBe(200);
  });

  test("a code is no refresh token", async () => {
    const code = new URL((await consent(cli)).callback).searchParams.get("code");
    await refusedWith(oauth.refreshTokenGrant(cli, code), "invalid_grant");
  });

  test("a user who is signed out comes back to the longest request", async () => {
    const { url } = await codeRequest(agent);
    const longest = `${url}&padding=`.padEnd(url.indexOf("?") + 1 + 8_192, "x");
    const page = await (await visitor(hub).open(longest)).submit({ user: "user", password: PASSWORD });
    expect(page.url).toBe(longest);
    expect((await page.submit({ decision: "allow" })).location).toContain("code=");
    expect((await user.open(`${longest}x`)).text).toContain("longer than 8192 characters");
  });

  test("a near-miss redirect URI gets a page, and no redirect", async () => {
    const misses = [
      ...["/", "x", "?a=b", "#a", "/../callback"].map((end) => [agent, CALLBACK + end]),
      [agent, "https://app.example:8443/callback"],
      [agent, "https://APP.example/callback"],
      [agent, "http://app.example/callback"],
      [cli, "http://localhost:49152/callback"],
      [cli, "http://127.0.0.1:1@app.example/callback"],
      [cli, "http://127.0.0.1:99999/callback"],
      [cli, `${CLI_CALLBACK}/`],
    ];
    for (const [client, redirect_uri] of misses) {
      const page = await user.open((await codeRequest(client, { redirect_uri })).url);
      expect(page, redirect_uri).toMatchObject({
        status: 400,
        location: null,
        text: expect.stringContaining("invalid_request"),
      });
    }
  });

  test.each([
    [{ code_challenge_method: "plain" }, "invalid_request"],
    [{ code_challenge: "" }, "invalid_request"],
    [{ response_type: "token" }, "unsupported_response_type"],
    [{ scope: "deploy:*" }, "invalid_scope"],
    [{ resource: "https://other.example/mcp" }, "invalid_target"],
  ])("%o is answered with %s", async (parameters, error) => {
    for (const client of [agent, cli]) {
      const { url, redeem } = await codeRequest(client, parameters);
      await refusedWith(redeem((await user.open(url)).location), error);
    }
  });

  const NO_DIGEST = "code_challenge and dpop_jkt must each be a SHA-256 digest in base64url";
  // biome-ignore format: a table
  test.each([
    [{ response_mode: "fragment" }, "invalid_request", "invalid_request", "response_mode must be query"],
    [{ code_challenge: "x".repeat(42) }, "invalid_request", "invalid_request", NO_DIGEST],
    [{ dpop_jkt: "x".repeat(44) }, "invalid_request", "invalid_request", NO_DIGEST],
    [{ delegation_ttl: "86401" }, "invalid_request", "ttl_too_long", "delegation_ttl must be at most 86400"],
    [{ scope: "notes:1 legate:admin legate:approve" }, "invalid_scope", "scope_too_wide", "an agent cannot be given legate:admin or legate:approve"],
  ])("an agent that asks with %o gets no code, and is told why", async (parameters, error, rule, reason) => {
    const { location } = await user.open((await codeRequest(agent, parameters)).url);
    const answer = Object.fromEntries(new URL(location).searchParams);
    expect(answer).toEqual({ error, error_description: reason, state: expect.any(String), iss: hub.url });
    const recorded = (await hub.entries()).findLast(({ type }) => type === "request.refused");
    expect(recorded).toMatchObject({ actor: "user", data: { rule, reason } });
  });

  test("no run starts under a grant that is no longer on record", async () => {
    const [{ refresh_token }, { keys }] = [await (await consent(agent)).tokens(), await contextOf(hub)];
    // As after a restore from a backup that is older than the consent.
    const orphan = signRenewal(keys, { ...readRenewal(keys, refresh_token), delegation: randomUUID() });
    const opened = async () => (await hub.apiAs("user", "GET", "delegations")).body.items.map(({ id }) => id);
    const before = await opened();
    const { body } = await hub.form("/token", { grant_type: "run", refresh_token: orphan }, { client: "orchestrator" });
    expect(body).toEqual({
      error: "invalid_grant",
      rule: "grant_ended",
      error_description: "the grant is no longer on record",
    });
    expect(await opened()).toEqual(before);
  });

  test("a forged form post is refused, and put on record", async () => {
    const { url } = await codeRequest(agent);
    const page = await user.open(url);
    const strangers = (await visitor(hub).open(url)).forms[0].hidden.csrf;
    for (const [fields, headers] of [[{ csrf: "" }], [{ csrf: strangers }], [{}, { origin: "https://app.example" }]])
      expect(await page.submit({ decision: "allow", ...fields }, { headers })).toMatchObject({ status: 403 });
    expect((await hub.entries()).at(-1)).toMatchObject({ actor: "user", data: { rule: "forged_form" } });
    const body = new URLSearchParams({ user: "user", password: PASSWORD });
    expect((await fetch(`${hub.url}/sign-in`, { method: "POST", body })).status).toBe(403);
  });

  test("an answer counts only for the terms that were shown", async () => {
    const page = await user.open((await codeRequest(agent, { scope: "notes:1" })).url);
    const query = page.forms[0].hidden.query.replace("notes%3A1", "notes%3A*");
    expect(await page.submit({ decision: "allow", query })).toMatchObject({ status: 200, location: null });
  });

  test("the user can say no, policy can forbid, and a gate holds the code", async () => {
    const { url, redeem } = await codeRequest(agent);
    await refusedWith(redeem(await user.answer(url, "deny")), "access_denied");
    await hub.use(onAgent("orchestrator", '@id("no")'));
    await refusedWith((await consent(agent)).tokens(), "access_denied");
    await hub.use(onAgent("orchestrator", '@id("gate") @approval("security")'));
    const { tokens } = await consent(agent, { intent: "gated work" });
    await refusedWith(tokens(), "authorization_pending");
    await hub.decide((await hub.pending("gated work")).id, "lead");
    expect(await me(await tokens())).toBe(200);
    await hub.use("");
  });

  test("refresh tokens rotate, and reuse ends the family with its access tokens", async () => {
    const first = await (await consent(cli, { scope: "notes:*" })).tokens();
    expect(decodeJwt(first.access_token)).toMatchObject({ kind: "login", sub: "user", client_id: "legate:cli" });
    await refusedWith(oauth.refreshTokenGrant(cli, first.refresh_token, { scope: "security-scan:1" }), "invalid_scope");
    const second = await oauth.refreshTokenGrant(cli, first.refresh_token);
    skipAhead(121_000);
    const third = await oauth.refreshTokenGrant(cli, second.refresh_token);
    expect(new Set([first, second, third].map(({ refresh_token }) => refresh_token)).size).toBe(3);
    expect([await me(first), await me(third)]).toEqual([200, 200]);
    await refusedWith(oauth.refreshTokenGrant(cli, first.refresh_token), "invalid_grant", "reused");
    expect([await me(first), await me(third)]).toEqual([401, 401]);
    await refusedWith(oauth.refreshTokenGrant(cli, third.refresh_token), "invalid_grant");
  });

  test("a refresh may be repeated for two minutes, and after that is taken for theft", async () => {
    const first = await (await consent(cli)).tokens();
    const repeat = () => oauth.refreshTokenGrant(cli, first.refresh_token);
    const replies = await Promise.all([repeat(), repeat(), repeat()]);
    skipAhead(76_000);
    replies.push(await oauth.refreshTokenGrant(cli, replies[0].refresh_token), await repeat());
    expect(new Set(replies.map(({ refresh_token }) => refresh_token)).size).toBe(1);
    expect(await Promise.all(replies.map(me))).toEqual(Array(5).fill(200));

    // The repeat did not begin the two minutes anew.
    skipAhead(121_000);
    await refusedWith(repeat(), "invalid_grant", "reused");
    expect(await Promise.all(replies.map(me))).toEqual(Array(5).fill(401));
    await refusedWith(oauth.refreshTokenGrant(cli, replies[0].refresh_token), "invalid_grant");
  });

  test("with no grace period, any repeat of a refresh revokes the grant", async () => {
    const strict = await testHub({ engine, signIn: { refreshGrace: "0s" }, ...people() });
    const [person, client] = [visitor(strict), await clientOf(strict)];
    await person.signIn();
    const { url, redeem } = await codeRequest(client);
    const { refresh_token } = await redeem(await person.answer(url));
    await oauth.refreshTokenGrant(client, refresh_token);
    await refusedWith(oauth.refreshTokenGrant(client, refresh_token), "invalid_grant", "reused");
  });

  test("with DPoP, the access token and the refresh token are bound", async () => {
    const handle = async () => ({ DPoP: oauth.getDPoPHandle(cli, await oauth.randomDPoPKeyPair()) });
    const key = await handle();
    const { refresh_token, token_type } = await (await consent(cli)).tokens({}, key);
    expect(token_type).toBe("dpop");
    for (const other of [undefined, await handle()])
      await refusedWith(oauth.refreshTokenGrant(cli, refresh_token, {}, other), "invalid_grant", "not_proved");
    expect((await oauth.refreshTokenGrant(cli, refresh_token, {}, key)).token_type).toBe("dpop");
  });

  test.each([0, 1])("a thief who binds a stolen refresh token to a key is found out (%i)", async (rotations) => {
    let own = await (await consent(cli)).tokens();
    if (rotations) own = await oauth.refreshTokenGrant(cli, own.refresh_token);
    const key = { DPoP: oauth.getDPoPHandle(cli, await oauth.randomDPoPKeyPair()) };
    const stolen = await oauth.refreshTokenGrant(cli, own.refresh_token, {}, key);
    await refusedWith(oauth.refreshTokenGrant(cli, own.refresh_token), "invalid_grant", "reused");
    await refusedWith(oauth.refreshTokenGrant(cli, stolen.refresh_token, {}, key), "invalid_grant", "grant_ended");
  });

  test("an old refresh token that was bound does nothing without its key", async () => {
    const key = { DPoP: oauth.getDPoPHandle(cli, await oauth.randomDPoPKeyPair()) };
    const first = await (await consent(cli)).tokens({}, key);
    const second = await oauth.refreshTokenGrant(cli, first.refresh_token, {}, key);
    await refusedWith(oauth.refreshTokenGrant(cli, first.refresh_token), "invalid_grant", "not_proved");
    expect((await oauth.refreshTokenGrant(cli, first.refresh_token, {}, key)).refresh_token).toBe(second.refresh_token);
  });

  test("dpop_jkt binds the code itself", async () => {
    const [own, other] = [await oauth.randomDPoPKeyPair(), await oauth.randomDPoPKeyPair()];
    const dpop_jkt = await calculateJwkThumbprint(await crypto.subtle.exportKey("jwk", own.publicKey));
    const { tokens } = await consent(cli, { dpop_jkt });
    for (const options of [undefined, { DPoP: oauth.getDPoPHandle(cli, other) }])
      await refusedWith(tokens({}, options), "invalid_grant", "not_proved");
    expect((await tokens({}, { DPoP: oauth.getDPoPHandle(cli, own) })).token_type).toBe("dpop");
  });

  test("a user lists and revokes their own grants, and nobody else's", async () => {
    const [held, login] = [await (await consent(agent)).tokens(), await (await consent(cli)).tokens()];
    const { items } = (await hub.apiAs("user", "GET", "grants?limit=2")).body;
    expect(items).toMatchObject([{ kind: "login" }, { client: "orchestrator", delegation: held.delegation_id }]);
    expect((await hub.apiAs("other", "GET", "grants")).body.items).toEqual([]);
    expect((await hub.apiAs("other", "GET", "grants?user=user")).status).toBe(403);
    expect((await hub.api(held.access_token, "GET", "grants")).status).toBe(403);
    for (const { id } of items) {
      expect((await hub.apiAs("other", "POST", `grants/${id}/revoke`)).status).toBe(404);
      expect((await hub.apiAs("user", "POST", `grants/${id}/revoke`)).status).toBe(200);
    }
    expect([await me(held), await me(login)]).toEqual([401, 401]);
    expect((await hub.apiAs("user", "GET", "grants")).body.items).not.toContainEqual(items[0]);
  });

  test("a new password, or being disabled, ends sessions and logins for good", async () => {
    const admin = await hub.login("lead");
    const added = await hub.api(admin, "POST", "users", { id: "ada", password: PASSWORD });
    expect([added.status, JSON.stringify(added.body).includes(PASSWORD)]).toEqual([201, false]);
    for (const changes of [[{ disabled: true }, { disabled: false }], [{ password: `${PASSWORD} staple` }]]) {
      const [ada, { url, redeem }] = [visitor(hub), await codeRequest(cli)];
      await ada.signIn("ada");
      const tokens = await redeem(await ada.answer(url));
      await hub.api(admin, "PATCH", "users/ada", { groups: ["staff"] });
      expect([await ada.isSignedIn(), await me(tokens)]).toEqual([true, 200]);
      for (const change of changes) await hub.api(admin, "PATCH", "users/ada", change);
      expect([await ada.isSignedIn(), await me(tokens)]).toEqual([false, 401]);
      await refusedWith(oauth.refreshTokenGrant(cli, tokens.refresh_token), "invalid_grant");
    }
    expect(JSON.stringify(await hub.entries())).not.toMatch(/correct horse|scrypt/);
  });
});

describe("passwords and sessions", () => {
  let hub;
  let addresses = 0;
  const newVisitor = () => visitor(hub, { "x-forwarded-for": `192.0.2.${++addresses}` });
  const alertOf = ({ status, text }) => [status, /role="alert">(.*?)</.exec(text)?.[1]];

  beforeAll(async () => {
    const signIn = { attemptsPerUser: 2, attemptsPerAddress: 3 };
    hub = await testHub({ signIn, proxies: { trusted: ["127.0.0.1"] }, ...people() });
  });

  test("a session leads to no other site, outlives a restart, and ends at sign-out", async () => {
    const user = newVisitor();
    const form = await user.open(`${hub.url}/sign-in?next=@app.example/`);
    expect((await form.submit({ user: "user", password: PASSWORD })).url).toBe(`${hub.url}/`);
    const home = await user.open(`${hub.url}/sign-in?next=/sign-in`);
    await hub.restart();
    await expect.poll(user.isSignedIn).toBe(true);
    const copy = visitor(hub, { cookie: [...user.cookies.values()].join("; ") });
    expect(await copy.isSignedIn()).toBe(true);
    await home.submit({});
    expect(await copy.isSignedIn()).toBe(false);
  });

  test.each(["with/none", "callback/none?code=c&state=s"])("/sign-in/%s names no identity provider", async (path) => {
    const stranger = newVisitor();
    const page = await stranger.open(`${hub.url}/sign-in/${path}`);
    expect(alertOf(page)).toEqual([404, expect.stringContaining("is no such identity provider")]);
    expect(page.text).toContain("<code>not_found</code>");
    expect([page.location, await stranger.isSignedIn()]).toEqual([null, false]);
  });

  test("a user's 33rd session ends their oldest", async () => {
    const store = closeAfter(await openStore(hub.database));
    const by = { method: "password", address: "127.0.0.1" };
    const secrets = [];
    // Opened in the store, because 33 password checks take many seconds.
    for (let hours = 1; hours <= 33; hours++) {
      const config = { signIn: { sessionTtl: hours * 3_600_000 } };
      secrets.push(await store.write((batch) => openSession(batch, { config }, "other", by)));
    }
    const users = await Promise.all(secrets.map((secret) => userOfSession(store, secret)));
    expect(users.map((user) => user?.id)).toEqual([undefined, ...Array(32).fill("other")]);
  });

  test("a user's 257th grant is refused", async () => {
    const [user, cli] = [newVisitor(), await clientOf(hub)];
    await user.signIn();
    const { url, redeem } = await codeRequest(cli);
    const page = await user.open(url);
    // The same request, allowed again, would make no further grant.
    const allowOther = (_, nth) =>
      page.submit({ decision: "allow", query: `${page.forms[0].hidden.query}&nonce=${nth}` });
    for (const { location } of await Promise.all(Array.from({ length: 256 }, allowOther)))
      expect(location).toContain("code=");
    await refusedWith(redeem((await page.submit({ decision: "allow" })).location), "access_denied");
  });

  test("an unknown user and a wrong password get the same answers, and are throttled alike", async () => {
    const answers = [];
    for (const id of ["user", "nobody-at-all"]) {
      const form = await newVisitor().open(`${hub.url}/sign-in`);
      const guesses = await Promise.all([1, 2, 3].map(() => form.submit({ user: id, password: "not the password" })));
      answers.push([...guesses.map(alertOf).sort(), alertOf(await form.submit({ user: id, password: PASSWORD }))]);
    }
    expect(answers[0].map(([status]) => status)).toEqual([403, 403, 429, 429]);
    expect(answers[1]).toEqual(answers[0]);
    const refusals = (await hub.entries()).filter(({ type }) => type === "sign_in.refused");
    expect(refusals.map(({ data }) => data.rule).sort()).toEqual(
      ["too_many_attempts", "unknown_user", "wrong_password"].flatMap((rule) => [rule, rule]),
    );
    expect(JSON.stringify(refusals)).not.toContain("nobody-at-all");
  });

  describe("a stranger who knows a user's name", () => {
    const start = (signIn) => testHub({ signIn, proxies: { trusted: ["127.0.0.1"] }, ...people() });
    const at = (hub, address, more = {}) => visitor(hub, { "x-forwarded-for": address, ...more });
    const guess = async (stranger) => (await stranger.signIn("user", "not the password")).status;
    const entersFrom = async (browser) => (await browser.signIn()).status !== 429 && browser.isSignedIn();
    const deviceIn = ({ cookies }) => [...cookies].find(([name]) => name.includes("device"));
    function returning(hub, address, [name, cookie]) {
      const browser = at(hub, address);
      browser.cookies.set(name, cookie);
      return browser;
    }

    test("does not keep them out of a new browser elsewhere, nor out of their own at the same address", async () => {
      const hub = await start({ attemptsPerUser: 1, attemptsPerAddress: 1 });
      const user = at(hub, "192.0.2.1");
      await user.signIn();
      const stranger = at(hub, "192.0.2.1");
      expect([await guess(stranger), await guess(stranger), await entersFrom(stranger)]).toEqual([403, 429, false]);
      expect(await entersFrom(at(hub, "192.0.2.2"))).toBe(true);
      expect(await entersFrom(returning(hub, "192.0.2.1", deviceIn(user)))).toBe(true);
      const thief = returning(hub, "192.0.2.3", deviceIn(user));
      expect([await thief.isSignedIn(), await guess(thief), await guess(thief)]).toEqual([false, 403, 429]);
    });

    test("gets a bounded number of guesses from many addresses, and no more with a cookie that is not theirs", async () => {
      const hub = await start({ attemptsPerUser: 1 });
      await hub.api(await hub.login("lead"), "POST", "users", { id: "kim", password: PASSWORD });
      const [user, kim] = [at(hub, "198.51.100.1"), at(hub, "198.51.100.2")];
      await Promise.all([user.signIn(), kim.signIn("kim")]);
      const checked = async (count, address) =>
        (await Promise.all(Array.from({ length: count }, (_, n) => guess(at(hub, address(n)))))).filter(
          (status) => status === 403,
        ).length;
      expect([await checked(8, (n) => `2001:db8:1:${n}::1`), await checked(20, (n) => `192.0.2.${n}`)]).toEqual([3, 7]);
      const [name, cookie] = deviceIn(user);
      for (const other of [deviceIn(kim), [name, cookie.replace(/=./, (old) => (old === "=A" ? "=B" : "=A"))]])
        expect(await entersFrom(returning(hub, "198.51.100.3", other))).toBe(false);
      expect(await entersFrom(returning(hub, "198.51.100.3", deviceIn(user)))).toBe(true);
    });

    test("gets two guesses from each address once the name is under attack, and none by an old password's cookie", async () => {
      const hub = await start({ attemptsPerUser: 3 });
      const lead = await hub.login("lead");
      await hub.api(lead, "POST", "users", { id: "kim", password: "the old password" });
      const before = at(hub, "192.0.2.9");
      await before.signIn("kim", "the old password");
      await hub.api(lead, "PATCH", "users/kim", { password: PASSWORD });
      const checked = [];
      for (const stranger of [
        at(hub, "192.0.2.1"),
        at(hub, "192.0.2.2"),
        returning(hub, "192.0.2.3", deviceIn(before)),
      ]) {
        const form = await stranger.open(`${hub.url}/sign-in`);
        const pages = await Promise.all([1, 2, 3, 4].map(() => form.submit({ user: "kim", password: "wrong" })));
        checked.push(pages.filter(({ status }) => status === 403).length);
      }
      expect(checked).toEqual([3, 3, 2]);
    });

    test("cannot keep their browser waiting by filling the queue of password checks", async () => {
      const cheap = "scrypt$2$1$1$salt$";
      const done = [];
      const strangers = Array.from({ length: 66 }, () => passwordMatches("x", cheap).then(() => done.push("stranger")));
      const [refused, known] = [passwordMatches("x", cheap), passwordMatches("x", cheap, true)];
      await Promise.all([
        expect(refused).rejects.toThrow("waiting"),
        known.then(() => done.push("user")),
        ...strangers,
      ]);
      expect(done.slice(0, -1)).toContain("user");
    });
  });

  test("one address is throttled across accounts", async () => {
    const sprayer = newVisitor();
    const form = await sprayer.open(`${hub.url}/sign-in`);
    const pages = await Promise.all(["a", "b", "c", "d"].map((user) => form.submit({ user, password: PASSWORD })));
    expect(pages.map(({ status }) => status).sort()).toEqual([403, 403, 403, 429]);
  });

  test("a stranger's flood is refused with no turn at the journal's lock", async () => {
    const identityProviders = [{ id: "corp", issuer: await serve((_, response) => response.end()), clientId: "hub" }];
    const hub = await testHub({ signIn: { attemptsPerAddress: 1 }, identityProviders });
    const stranger = visitor(hub);
    const guess = async () => (await stranger.signIn("user", "not the password")).status;
    expect([await guess(), await guess()]).toEqual([403, 429]);
    await whileLocked(hub.database, async () => {
      expect(await guess()).toBe(429);
      expect((await stranger.open(`${hub.url}/sign-in/callback/corp?state=guess`)).text).toContain("wrong_state");
    });
  });

  test("only a trusted proxy says where a request came from", () => {
    const from = (remoteAddress, forwarded) =>
      addressOf(
        { proxies: { trusted: ["10.0.0.0/8"] } },
        { socket: { remoteAddress }, headers: { "x-forwarded-for": forwarded } },
      );
    expect(from("192.0.2.1", "192.0.2.9")).toBe("192.0.2.1");
    expect(from("10.0.0.1", "192.0.2.7, 192.0.2.9:4711, 10.0.0.2")).toBe("192.0.2.9");
    expect(from("2001:db8::1:2", "")).toBe("2001:db8::/64");
  });
});
