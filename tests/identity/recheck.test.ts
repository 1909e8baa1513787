import { randomUUID } from "node:crypto";
import { decodeJwt, generateKeyPair, UnsecuredJWT } from "jose";
import { afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { forgetRefreshTokens } from "../../src/hub/domain/credentials/forget.ts";
import { recheckNow } from "../../src/hub/domain/credentials/providers/recheck.ts";
import { checkConfig } from "../../src/hub/platform/config/schema.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { run as runSql } from "../data/parts.ts";
import { contextOf } from "../hub/midway.ts";
import { legate, signedIn } from "../support/cli.ts";
import { onEachDatabase } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";
import { AUDIENCE, jwk, now, realProvider } from "./recheck-parties.ts";
import { clientOf, codeRequest, people } from "./sign-in-parties.ts";

const EVENTS = { "http://schemas.openid.net/event/backchannel-logout": {} };
const [MINUTE, DAY] = [60_000, 86_400_000];

afterEach(() => void vi.useRealTimers());
const later = (ms) => vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + ms, shouldAdvanceTime: true });
const daysLeft = ({ deadline }) => Math.round((Date.parse(deadline) - Date.now()) / DAY);
const eventually = (read) => expect.poll(read, { timeout: 15_000 });

/** A hub with its provider, and what people do at them. */
async function scene({ engine, provider = {}, options } = {}) {
  const port = await freePort();
  const idp = await realProvider(`http://127.0.0.1:${port}`, options);
  const settings = (changes = {}) => ({
    ...people(),
    resources: [
      ...CAST.resources,
      {
        id: "git",
        protocol: "http",
        url: idp.settings.issuer,
        scope: ["notes:*"],
        auth: { perUser: { token: {} } },
        operations: { read: { route: "GET /jwks", scope: "notes:read" } },
      },
    ],
    delegations: { ttl: "30d" },
    signIn: { loginTtl: "30d", attemptsPerAddress: 1_000 },
    identityProviders: [{ ...idp.settings, ...provider, ...changes }],
  });
  const hub = await testHub({ engine, port, ...settings() });
  const admin = async (method, path, at = hub) => (await at.api(await hub.login("lead"), method, path)).body;
  async function consent(browser, client?) {
    const { url, redeem } = await codeRequest(await clientOf(hub, client));
    return redeem(await browser.answer(url));
  }
  const work = async (token, scope = "security-scan:x") =>
    (await hub.delegate(token, "orchestrator", { scope })).body.delegation_id;
  const statusOf = async (id) => (await admin("GET", `delegations/${id}`)).status;
  const works = async (token) => (await hub.api(token, "GET", "me")).status === 200;
  return {
    hub,
    idp,
    settings,
    admin,
    work,
    statusOf,
    works,
    check: ({ id }, at?) => admin("POST", `users/${id}/check`, at),
    view: ({ id }) => admin("GET", `users/${id}/confirmation`),
    entries: async ({ id }) =>
      (await hub.entries()).filter(({ type, target }) => target === id && /^user\./.test(type)),
    exchange: async (sub, claims = {}) =>
      (await hub.exchange(await idp.sign({ sub, aud: AUDIENCE, scope: "x", groups: ["dev"], ...claims }))).body,
    async logOut(claims, { header = {}, key, at = hub } = {}) {
      const token = await idp.sign({ aud: "hub", jti: randomUUID(), events: EVENTS, ...claims }, header, key);
      return at.form("/sign-out/back-channel/corp", { logout_token: token });
    },
    sql: (text, parameters = []) => runSql(hub.database, text, ...parameters),
    /** Someone with a session, a login, work that the login started, and a grant to an agent. */
    async busy(sub = idp.person()) {
      const browser = await idp.signIn(hub, sub);
      const login = (await consent(browser)).access_token;
      const [task, grant] = [
        await work(login),
        decodeJwt((await consent(browser, "intern")).access_token).delegation_id,
      ];
      const has = async () => ({
        session: await browser.isSignedIn(),
        login: await works(login),
        work: (await statusOf(task)) === "active",
        grant: (await statusOf(grant)) === "active",
      });
      return { ...browser, login, task, has };
    },
  };
}

const ALL = { session: true, login: true, work: true, grant: true };
const NOTHING = { session: false, login: false, work: false, grant: false };
const ONLY_WORK = { ...ALL, session: false, login: false };

onEachDatabase("a user of an identity provider", (engine) => {
  let at;
  beforeAll(async () => {
    at = await scene({ engine });
  });
  afterEach(() => void Object.assign(at.idp.state, { intercept: undefined, decline: undefined }));

  test("who is disabled there loses everything, on the record, until they sign in again", async () => {
    const [kim, lee] = [await at.busy(), await at.busy()];
    expect((await at.hub.api(kim.login, "GET", `users/${kim.id}/confirmation`)).body.refreshToken).toBe("offline");
    expect(await at.check(kim)).toMatchObject({ status: "confirmed", problem: null, notAsked: null });
    const claims = at.idp.people.get(kim.sub);
    at.idp.people.delete(kim.sub);
    expect(await at.check(kim)).toMatchObject({ status: "refused", refreshToken: "none", deadline: null });
    expect([await kim.has(), await lee.has()]).toEqual([NOTHING, ALL]);
    const ending = (await at.hub.entries()).find(
      ({ type, delegation }) => type === "delegation.ended" && delegation === kim.task,
    );
    expect(ending.data.cause).toBe(`corp no longer vouches for ${kim.id}`);
    expect((await at.exchange(kim.sub, { iat: now() - 5 })).rule).toBe("not_confirmed");
    await at.hub.restart();
    await eventually(() => at.admin("GET", `users/${kim.id}`)).toMatchObject({ scope: [], groups: [] });

    at.idp.people.set(kim.sub, claims);
    const again = await at.busy(kim.sub);
    expect([await again.has(), await kim.has(), (await at.check(kim)).status]).toEqual([ALL, NOTHING, "confirmed"]);
    expect(await at.entries(kim)).toMatchObject([
      { type: "user.suspended", actor: "lead", data: { as: "refused" } },
      { type: "user.reinstated" },
    ]);
  });

  test("who is suspended is told on the sign-in page why their session ended", async () => {
    const kim = await at.idp.signIn(at.hub, at.idp.person());
    const page = async () => (await kim.open(`${at.hub.url}/sign-in`)).text;
    expect(await page()).not.toContain("Your session has ended");
    at.idp.people.delete(kim.sub);
    expect((await at.check(kim)).status).toBe("refused");
    expect(await page()).toMatch(/Your session has ended.*suspended.*Continue with/s);
  });

  test("a logout there ends what came from that session, and no more", async () => {
    const laptop = await at.busy();
    const phone = await at.busy(laptop.sub);
    const before = (await at.view(phone)).confirmedAt;
    await phone.logOut();
    expect(at.idp.state.logouts.at(-1)).toBe(200);
    await eventually(async () => (await at.view(phone)).confirmedAt).not.toBe(before);
    expect([await phone.has(), await laptop.has()]).toEqual([{ ...NOTHING, grant: true }, ALL]);
    expect(await at.entries(phone)).toMatchObject([
      { type: "user.logged_out", data: { by: "sid", sessions: 1, logins: 1 } },
    ]);
  });

  test("a logout with only sub ends every session and login, and the work only if they are refused", async () => {
    const kim = await at.busy();
    const { access_token: exchanged } = await at.exchange(kim.sub, { groups: ["dev", "writers"] });
    const { status, headers } = await at.logOut({ sub: kim.sub });
    expect([status, headers.get("cache-control")]).toEqual([200, "no-store"]);
    expect((await at.check(kim)).status).toBe("confirmed");
    expect([await kim.has(), await at.works(exchanged)]).toEqual([ONLY_WORK, false]);
    at.idp.people.delete(kim.sub);
    await at.logOut({ sub: kim.sub });
    await eventually(kim.has).toEqual(NOTHING);
  });

  test("a check applies changed groups", async () => {
    const kim = await at.busy();
    const notes = await at.work(kim.login, "notes:x");
    at.idp.people.set(kim.sub, { groups: ["dev"] });
    await at.check(kim);
    expect([await kim.has(), await at.statusOf(notes)]).toEqual([ALL, "revoked"]);
    expect((await at.admin("GET", `users/${kim.id}`)).groups).toEqual([]);
    at.idp.people.set(kim.sub, {});
    expect([(await at.check(kim)).status, await kim.has()]).toEqual(["refused", NOTHING]);
  });

  test("checks that meet, at one node or two, use each refresh token once", async () => {
    const kim = await at.busy();
    const listen = `127.0.0.1:${await freePort()}`;
    const second =
      engine === "postgres" &&
      (await testHub({ ...at.settings(), database: at.hub.database, url: at.hub.url, listen }));
    const base = second ? `http://${listen}` : at.hub.url;
    const request = { method: "POST", headers: { authorization: `Bearer ${await at.hub.login("lead")}` } };
    const checks = [at.hub.url, base, at.hub.url, base].map((url) =>
      fetch(`${url}/api/v1/users/${kim.id}/check`, request),
    );
    for (const answer of await Promise.all(checks)) expect((await answer.json()).status).toBe("confirmed");

    const logout_token = await at.idp.sign({ aud: "hub", jti: randomUUID(), events: EVENTS, sub: kim.sub });
    const post = (url) =>
      fetch(`${url}/sign-out/back-channel/corp`, { method: "POST", body: new URLSearchParams({ logout_token }) });
    expect([(await post(base)).status, await kim.has()]).toEqual([200, ONLY_WORK]);
    expect((await (await post(at.hub.url)).json()).error_description).toContain("used before");
    if (second) await second.close();
  });

  test("a check that has waited in vain for another gives up, and does not ask the provider", async () => {
    const kim = await at.idp.signIn(at.hub, at.idp.person());
    const context = await contextOf(at.hub, { identityProviders: [at.idp.settings] });
    const check = { provider: context.config.identityProviders[0], user: kim.id, actor: "lead" };
    let [asked, refusal] = [0, undefined];
    at.idp.state.intercept = async (request, response, provider) => {
      if (++asked === 1) refusal = await recheckNow(context, check).catch((error) => error);
      provider(request, response);
    };
    expect([(await at.check(kim)).status, asked, await kim.isSignedIn()]).toEqual(["confirmed", 1, true]);
    expect(refusal).toMatchObject({
      rule: "provider_unavailable",
      message: `another check of ${kim.id} is still under way`,
      retryAfter: 15,
    });
  });

  test.each(["a lost reply", "a crash"])("after %s, a refusal of the spent token ends no work", async (fault) => {
    const kim = await at.busy();
    if (fault === "a crash") {
      const [{ encrypted }] = await at.sql("select encrypted from confirmations where user_id = ?", [kim.id]);
      await at.check(kim);
      const died = "update confirmations set encrypted = ?, claim = 'dead', claimed_until = 1 where user_id = ?";
      await at.sql(died, [encrypted, kim.id]);
    } else {
      at.idp.state.intercept = (request, response, provider) =>
        provider(request, Object.assign(response, { end: () => response.destroy() }));
      await at.check(kim);
      at.idp.state.intercept = undefined;
    }
    expect(await at.check(kim)).toMatchObject({ status: "unconfirmed", problem: expect.stringContaining("spent") });
    expect(await kim.has()).toEqual(ONLY_WORK);
    expect((await at.view(await at.busy(kim.sub))).refreshToken).toBe("offline");
  });
});

describe("one provider", async () => {
  const at = await scene();
  const { state } = at.idp;
  afterEach(() => void Object.assign(state, { intercept: undefined, decline: undefined }));
  const bystander = await at.busy();
  const answering = (status, error) => (_, response) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify({ error }));

  test.each([
    [{ iss: "https://elsewhere.example" }, "iss"],
    [{ aud: "another" }, "aud"],
    [{ aud: ["hub", "another"] }, "azp"],
    [{ exp: now() - 60 }, "exp"],
    [{ exp: undefined }, "exp"],
    [{ iat: undefined }, "iat"],
    [{ iat: now() - 700 }, "iat"],
    [{ iat: now() + 700 }, "iat"],
    [{ jti: undefined }, "jti"],
    [{ sub: undefined }, "neither sub nor sid"],
    [{ sid: 7 }, "its sid"],
    [{ sub: "a\0b" }, "its sub"],
    [{ events: undefined }, "events"],
    [{ events: { other: {} } }, "events"],
    [{ events: { [Object.keys(EVENTS)[0]]: true } }, "events"],
    [{ nonce: "n" }, "nonce"],
  ])("a logout token with %o is refused", async (claims, why) => {
    const { status, body, headers } = await at.logOut({ sub: bystander.sub, ...claims });
    expect([status, headers.get("cache-control"), await bystander.isSignedIn()]).toEqual([400, "no-store", true]);
    expect(body).toMatchObject({ error: "invalid_request", error_description: expect.stringContaining(why) });
  });

  test("so is one that the provider did not sign as such, and a request that has none", async () => {
    const { sub } = bystander;
    const claims = {
      iss: at.idp.settings.issuer,
      aud: "hub",
      sub,
      jti: "j",
      iat: now(),
      exp: now() + 60,
      events: EVENTS,
    };
    const post = (logout_token, id = "corp") => at.hub.form(`/sign-out/back-channel/${id}`, { logout_token });
    const answers = await Promise.all([
      at.logOut({ sub }, { key: (await generateKeyPair("RS256")).privateKey }),
      at.logOut({ sub }, { header: { typ: "at+jwt" } }),
      post(new UnsecuredJWT(claims).encode()),
      post("a.b.c.d.e"),
      post(undefined),
      post(await at.idp.sign(claims), "unknown"),
      post("x".repeat(40_000)),
    ]);
    expect(answers.map(({ status }) => status)).toEqual(Array(7).fill(400));
    expect(await bystander.has()).toEqual(ALL);
  });

  test("a logout ignores other parameters, and one that fails is a 400 and can be sent again", async () => {
    const kim = await at.busy();
    const token = await at.idp.sign({ aud: "hub", jti: randomUUID(), events: EVENTS, sub: kim.sub });
    const post = async (more) => {
      const body = new URLSearchParams(`logout_token=${token}&${more}`);
      return (await fetch(`${at.hub.url}/sign-out/back-channel/corp`, { method: "POST", body })).status;
    };
    expect(await post(`logout_token=${token}`)).toBe(400);
    await at.sql("alter table outside_users rename to hidden");
    expect(await post("").finally(() => at.sql("alter table hidden rename to outside_users"))).toBe(400);
    expect([await post("other=1&other=%00"), await kim.isSignedIn()]).toEqual([200, false]);
  });

  test("a sid alone names its session, and one with another's sub or of nobody ends nothing", async () => {
    let sid;
    state.intercept = (request, response, provider) => {
      const end = response.end.bind(response);
      response.end = (body) => {
        sid = decodeJwt(JSON.parse(body).id_token).sid;
        return end(body);
      };
      provider(request, response);
    };
    const kim = await at.busy();
    state.intercept = undefined;
    for (const claims of [{ sid, sub: bystander.sub }, { sid: "unknown" }, { sub: "unknown" }])
      expect((await at.logOut(claims)).status).toBe(200);
    expect([await kim.has(), await bystander.has()]).toEqual([ALL, ALL]);
    await at.logOut({ sid });
    expect(await kim.has()).toEqual({ ...NOTHING, grant: true });
  });

  test.each([
    [503, "temporarily_unavailable", "refused"],
    [401, "invalid_client", "refused"],
    [400, "unauthorized_client", "refused"],
    [500, "invalid_grant", "unconfirmed"],
  ])("%i %s ends nothing, and whoever was disabled meanwhile is then %s", async (status, error, then) => {
    const [kim, lee] = [await at.busy(), await at.busy()];
    state.intercept = answering(status, error);
    for (const one of [kim, kim, lee])
      expect(await at.check(one)).toMatchObject({
        status: "unconfirmed",
        problem: expect.stringContaining(`${status}`),
      });
    expect([await kim.has(), await at.entries(kim)]).toMatchObject([ALL, [{ type: "user.unconfirmed" }]]);
    state.intercept = undefined;
    at.idp.people.delete(lee.sub);
    expect([(await at.check(kim)).status, (await at.check(lee)).status]).toEqual(["confirmed", then]);
    expect(await lee.isSignedIn()).toBe(false);
  });

  test("a provider that refuses offline access, or a user who declines it, still signs in", async () => {
    state.decline = (asked) => asked.get("scope").includes("offline_access") && "invalid_scope";
    const kim = await at.idp.signIn(at.hub, at.idp.person());
    expect([await kim.isSignedIn(), (await at.view(kim)).refreshToken]).toEqual([true, "none"]);
    state.decline = (asked) => asked.has("prompt") && "access_denied";
    const sub = at.idp.person();
    for (const prompts of [[null, "consent"], [null]]) {
      state.asked.length = 0;
      expect(await (await at.idp.signIn(at.hub, sub)).isSignedIn()).toBe(true);
      expect(state.asked.map((asked) => asked.get("prompt"))).toEqual(prompts);
    }
    state.decline = () => "access_denied";
    expect(await (await at.idp.signIn(at.hub, sub)).isSignedIn()).toBe(false);
  });

  test("an old token that is refused just after a sign-in does not sign its user out", async () => {
    const kim = await at.busy();
    let requests = 0;
    state.intercept = (request, response, provider) =>
      (requests++ === 0 ? provider : answering(400, "invalid_grant"))(request, response);
    const again = await at.idp.signIn(at.hub, kim.sub);
    await eventually(async () => (await at.view(kim)).refreshToken).toBe("none");
    expect([await again.isSignedIn(), await kim.has()]).toEqual([true, ALL]);
  });

  test("only an admin asks for a check, and only of a provider's user", async () => {
    const [user, path] = [await at.hub.login("user"), `users/${bystander.id}`];
    expect((await at.hub.api(bystander.login, "POST", `${path}/check`)).status).toBe(403);
    expect((await at.hub.api(user, "GET", `${path}/confirmation`)).status).toBeOneOf([403, 404]);
    expect((await at.check({ id: "user" })).rule).toBe("not_from_provider");
    expect((await at.check({ id: "nobody" })).rule).toBe("not_found");
  });

  test("a removed user's refresh token is dropped", async () => {
    const kim = await at.busy();
    await at.admin("DELETE", `users/${kim.id}`);
    expect(await at.sql("select encrypted from confirmations where user_id = ?", [kim.id])).toEqual([
      { encrypted: null },
    ]);
  });

  test("a wrong client secret, or a new client, is no refusal", async () => {
    await at.hub.restart(at.settings({ clientSecret: "wrong" }));
    await eventually(async () => (await at.check(bystander)).problem).toContain("check clientId and clientSecret");
    await at.hub.restart(at.settings({ clientId: "another" }));
    await eventually(async () => (await at.check(bystander)).refreshToken).toBe("none");
    expect(daysLeft(await at.view(bystander))).toBe(7);
    expect(await bystander.has()).toEqual(ALL);
  });
});

test("a refresh token that ends with its session is no reason to end other work, whichever claim names the user", async () => {
  const at = await scene({ provider: { subjectClaim: "oid" }, options: { issueRefreshToken: () => true } });
  const laptop = await at.busy();
  const phone = await at.busy(laptop.sub);
  expect(await at.check(phone)).toMatchObject({ status: "confirmed", refreshToken: "session" });
  await phone.logOut();
  expect(await at.check(phone)).toMatchObject({ status: "unconfirmed", refreshToken: "none" });
  expect(daysLeft(await at.view(phone))).toBe(1);
  expect([await phone.isSignedIn(), await laptop.has()]).toEqual([false, ALL]);
});

test("where the provider gives no token, a sign-in lasts a day, and the consent page says so", async () => {
  let gives = true;
  const at = await scene({ options: { issueRefreshToken: () => gives } });
  const page = async (browser) => (await browser.open((await codeRequest(await clientOf(at.hub, "intern"))).url)).text;
  const restored = await at.busy();
  gives = false;
  const kim = await at.busy();
  expect(await page(kim)).toMatch(
    /30 days.*again through corp within 23 hours 59 minutes, and then at least every day/,
  );
  expect((await at.check(kim)).notAsked).toContain("no refresh token");

  // As a restore does.
  const store = await openStore(at.hub.database);
  await store.write((batch) => forgetRefreshTokens(batch)).finally(() => store.close());
  expect([daysLeft(await at.view(kim)), daysLeft(await at.view(restored))]).toEqual([1, 7]);
  await at.idp.signIn(at.hub, restored.sub);
  expect(daysLeft(await at.view(restored))).toBe(1);

  later(DAY - MINUTE);
  await at.idp.signIn(at.hub, restored.sub);
  later(2 * MINUTE);
  await eventually(kim.has).toEqual(NOTHING);
  expect([(await at.check(restored)).status, await at.statusOf(restored.task)]).toEqual(["confirmed", "active"]);
  expect((await at.view(kim)).status).toBe("lapsed");
});

test("a provider that answers as Google does gives a token for access_type, and a second one only with consent", async () => {
  const consented = new Set();
  function issueRefreshToken(_context, _client, { accountId }) {
    const asked = at.idp.state.asked.at(-1);
    if (asked.get("access_type") !== "offline") return false;
    return asked.get("prompt") === "consent" || (!consented.has(accountId) && Boolean(consented.add(accountId)));
  }
  const at = await scene({
    options: { scopes: ["openid"], issueRefreshToken, expiresWithSession: () => false, rotateRefreshToken: false },
  });
  const [fresh, returning] = [at.idp.person(), at.idp.person()];
  consented.add(returning);
  for (const [sub, prompts] of [
    [fresh, [null]],
    [returning, [null, "consent"]],
  ]) {
    at.idp.state.asked.length = 0;
    const user = await at.idp.signIn(at.hub, sub);
    expect(at.idp.state.asked.map((asked) => [asked.get("scope"), asked.get("prompt")])).toEqual(
      prompts.map((prompt) => ["openid profile email", prompt]),
    );
    expect(await at.check(user)).toMatchObject({ status: "confirmed", notAsked: null });
  }
});

test("at a provider whose tokens are known to outlast sessions, a refusal ends everything, though no reply names the scope", async () => {
  const options = { discovery: { cloud_instance_name: "loopback" }, issueRefreshToken: () => true };
  const at = await scene({ options });
  const kim = await at.busy();
  const { url } = await codeRequest(await clientOf(at.hub, "intern"));
  expect((await kim.open(url)).text).toContain("30 days, unless you revoke it sooner</dd>");
  at.idp.people.delete(kim.sub);
  expect([(await at.check(kim)).status, await kim.has()]).toEqual(["refused", NOTHING]);
});

test("a logout token is refused if its algorithm is not one for ID tokens", async () => {
  const at = await scene({ options: { enabledJWA: { idTokenSigningAlgValues: ["RS256"] } } });
  const { status, body } = await at.logOut({ sub: "someone" }, { header: { alg: "PS256" }, key: { ...jwk } });
  expect([status, body.error_description]).toEqual([400, expect.stringContaining("its alg")]);
});

test("users are checked at the interval while they have anything, and none stays unconfirmed for ever", async () => {
  const at = await scene({ provider: { recheck: { interval: "1s" } } });
  const [disabled, down, upgraded] = [await at.busy(), await at.busy(), await at.busy()];
  at.idp.people.delete(disabled.sub);
  await eventually(disabled.has).toEqual(NOTHING);

  // One has only work, one only an account, and one nothing.
  const exchanging = async () => {
    const { access_token: token } = await at.exchange(randomUUID());
    return { token, id: decodeJwt(token).sub };
  };
  const [worker, idle] = [await exchanging(), await exchanging()];
  const task = await at.work(worker.token);
  const holder = await at.idp.signIn(at.hub, at.idp.person());
  const { csrf } = JSON.parse((await holder.open(`${at.hub.url}/api/v1/session`)).text);
  const headers = { "legate-csrf": csrf, origin: at.hub.url, "content-type": "application/json" };
  const body = JSON.stringify({ token: "a-token-of-their-own" });
  expect((await holder.open(`${at.hub.url}/api/v1/accounts/git`, { method: "PUT", headers, body })).status).toBe(200);

  at.idp.state.intercept = (_, response) => response.writeHead(503).end();
  await at.hub.close();
  await at.sql("delete from confirmations where user_id = ?", [upgraded.id]);
  later(DAY - 10 * MINUTE);
  await at.hub.restart();
  await eventually(async () => (await at.view(holder)).problem).toContain("503");
  const statuses = () =>
    Promise.all([down, worker, holder, upgraded, idle].map(async (one) => (await at.view(one)).status));
  expect([await statuses(), await at.statusOf(task)]).toEqual([Array(5).fill("unconfirmed"), "active"]);

  later(11 * MINUTE);
  await eventually(statuses).toEqual(["unconfirmed", "lapsed", "unconfirmed", "unconfirmed", "unconfirmed"]);
  expect((await at.exchange(randomUUID(), { iat: now() - 86_460 })).rule).toBe("not_confirmed");
  // An exchange neither shortens nor renews the time of someone from before the upgrade.
  const { deadline } = await at.view(upgraded);
  expect(await at.exchange(upgraded.sub, { groups: ["dev", "writers"] })).toHaveProperty("access_token");
  expect((await at.view(upgraded)).deadline).toBe(deadline);

  later(6 * DAY);
  await eventually(statuses).toEqual(["lapsed", "lapsed", "lapsed", "unconfirmed", "unconfirmed"]);
  expect([await at.statusOf(task), await at.statusOf(upgraded.task)]).toEqual(["revoked", "active"]);
  expect((await at.exchange(randomUUID(), { iat: now() - 8 * 86_400 })).rule).toBe("not_confirmed");
  later(DAY);
  await eventually(upgraded.has).toEqual(NOTHING);

  at.idp.state.intercept = undefined;
  const accounts = await (await at.idp.signIn(at.hub, holder.sub)).open(`${at.hub.url}/api/v1/accounts`);
  expect(JSON.parse(accounts.text).items).toMatchObject([{ resource: "git", connectedAt: expect.any(String) }]);
});

test("legate users shows and checks a user, whose suspension outlasts enable and a reload", async () => {
  const at = await scene();
  const users = async (...args) => (await legate(["users", ...args], { env: signedIn(at.hub.as("lead")) })).stdout;
  const kim = await at.busy();
  expect(await users("confirmation", kim.id)).toMatch(/STATUS.*\n\S+ +confirmed/);
  at.idp.people.delete(kim.sub);
  expect(await users("check", kim.id)).toMatch(/STATUS.*\n\S+ +refused/);
  for (const disabled of [true, false]) {
    const { body } = await at.hub.api(await at.hub.login("lead"), "PATCH", `users/${kim.id}`, { disabled });
    expect(body).toMatchObject({ disabled });
    const { stderr } = await legate(["users", "check", kim.id], { env: signedIn(at.hub.as("lead")) });
    expect(stderr).toContain(
      `No check was made: ${kim.id} is ${disabled ? "disabled" : "already suspended as refused"}`,
    );
  }
  expect(await at.admin("POST", "policies/reload")).toMatchObject({ policiesChanged: false });
  expect(await at.admin("GET", `users/${kim.id}`)).toMatchObject({ scope: [], groups: [] });
  expect([(await at.view(kim)).status, await kim.has()]).toEqual(["refused", NOTHING]);
  expect(await users("add", "analyst", "--name", "Data Analyst", "--email", "analyst@example.com")).toMatch(
    /Name +Data Analyst\nEmail +analyst@example.com/,
  );
});

test("the bound must leave room for a check to fail", () => {
  const provider = { id: "corp", issuer: "https://sso.example", clientId: "hub", recheck: { maxUnconfirmed: "20m" } };
  const { faults } = checkConfig({ url: "http://127.0.0.1:7420", identityProviders: [provider] });
  expect(faults[0].message).toContain("twice the interval");
});

test.each([
  [["login", "select_account"], "select_account"],
  [["login", "consent"], "login"],
  [undefined, "login"],
])("to switch accounts, a provider that lists the prompts %j is sent %s", async (listed, prompt) => {
  const { hub } = await scene({ options: { discovery: { prompt_values_supported: listed } } });
  async function promptFor(query) {
    const { headers } = await fetch(`${hub.url}/sign-in/with/corp${query}`, { redirect: "manual" });
    return new URL(headers.get("location")).searchParams.get("prompt");
  }
  expect(await promptFor("?switch=1")).toBe(prompt);
  expect([null, "consent"]).toContain(await promptFor(""));
});
