import fs, { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { returnToConnect } from "../../src/hub/domain/accounts/connect.ts";
import { refreshAccount } from "../../src/hub/domain/accounts/refresh.ts";
import { findAccount } from "../../src/hub/domain/accounts/stored.ts";
import { findPrincipal } from "../../src/hub/domain/directory/principals.ts";
import { backUp, restore } from "../../src/hub/maintenance/backup/index.ts";
import { configOf } from "../../src/hub/platform/config/schema.ts";
import { connect } from "../../src/hub/platform/store/connection.ts";
import { run as runSql } from "../data/parts.ts";
import { contextOf, sessionOf } from "../hub/midway.ts";
import { PASSWORD, visitor } from "../identity/sign-in-parties.ts";
import { legate, signedIn } from "../support/cli.ts";
import { keyFor, newDatabase, onEachDatabase, tempFolder } from "../support/databases.ts";
import { freePort } from "../support/ports.ts";
import { accountProvider, browserOf, CLIENT, read, served, USERS } from "./account-parties.ts";
import { mockApi, toolHub } from "./support.ts";

const TOKEN = "pasted-0123456789abcdef";
const PASTED = { perUser: { token: {} } };

onEachDatabase("users' own accounts", (engine) => {
  let [hub, provider, api, user, other, admin, browser] = [];
  let count = 0;

  beforeAll(async () => {
    const port = await freePort();
    provider = await accountProvider(`http://127.0.0.1:${port}`, ["git", "explicit", "moving", "closed", "moved"]);
    api = await mockApi();
    const { oauth, issuer } = provider;
    const explicit = { ...oauth, authorizationUrl: `${issuer}/auth`, tokenUrl: `${issuer}/token` };
    const resources = [
      served("git", provider.api.url, { perUser: { oauth } }),
      served("explicit", provider.api.url, { perUser: { oauth: { ...explicit, method: "client_secret_basic" } } }),
      served("machine", provider.api.url, { oauth: { ...CLIENT, issuer } }),
    ];
    hub = await toolHub(resources, { engine, port, users: USERS, calls: { hold: "20s" } });
    [user, other, admin] = await Promise.all(["user", "other", "lead"].map(hub.login));
    browser = await browserOf(hub, "user");
  });

  async function added(auth = PASTED, id = `api${++count}`, url = api.url) {
    expect((await hub.api(admin, "POST", "resources", served(id, url, auth))).status).toBe(201);
    return id;
  }
  const paste = (id, token = TOKEN, by = user) => hub.api(by, "PUT", `accounts/${id}`, { token });
  const inbox = async (token) => (await hub.api(token, "GET", "approvals?status=pending")).body.items;
  const asked = (length = 1) =>
    vi.waitUntil(async () => inbox(user).then((all) => all.length === length && all), 9_000);
  const decide = (token, { id }, decision) => hub.api(token, "POST", `approvals/${id}/decision`, { decision });
  const isConnected = async (id, token = user) =>
    (await hub.api(token, "GET", "accounts")).body.items.some((one) => one.resource === id && one.connectedAt);
  const sql = (text, parameters = []) => runSql(hub.database, text, ...parameters);

  test("a missing account is asked of the root user alone, and all of their held calls go on once they connect", async () => {
    const [id, otherId] = [await added(), await added()];
    const tasks = [await hub.task(`${id}:*`), await hub.task(`${id}:* ${otherId}:*`)];
    const held = [read(hub, tasks[0], id), read(hub, tasks[0], id, 2), read(hub, tasks[1], id)];
    const [approval] = await asked(2);
    expect(approval).toMatchObject({ kind: "account", target: id, user: "user", mayDecide: true });
    for (const token of [other, admin, tasks[1].token]) expect(await inbox(token)).toEqual([]);

    expect((await decide(user, approval, "approve")).body.rule).toBe("account_not_connected");
    for (const decision of ["approve", "deny"])
      expect((await decide(admin, approval, decision)).body.rule).toBe("not_an_approver");
    await paste(id, "someone-elses-token", other);
    await paste(otherId);
    expect(await inbox(user)).toHaveLength(2);

    await paste(id);
    for (const answer of await Promise.all(held)) expect(answer.headers.authorization).toBe("Bearer [credential]");
    expect(api.requests.slice(-3).map(({ headers }) => headers.authorization)).toEqual(
      Array(3).fill(`Bearer ${TOKEN}`),
    );
    expect(await inbox(user)).toEqual([]);
    await read(hub, await hub.task(`${id}:*`, "other"), id);
    expect(api.requests.at(-1).headers.authorization).toBe("Bearer someone-elses-token");
  });

  test("declining refuses every held call, and the task cannot ask again", async () => {
    const id = await added();
    const task = await hub.task(`${id}:*`);
    const held = [1, 2, 3].map((n) => read(hub, task, id, n));
    expect((await decide(user, (await asked())[0], "deny")).body.status).toBe("denied");
    for (const answer of [...(await Promise.all(held)), await read(hub, task, id)])
      expect(answer).toMatchObject({
        status: 403,
        rule: "account_not_connected",
        detail: expect.stringMatching(/declined/),
      });
    expect(await inbox(user)).toEqual([]);
    await paste(id);
    expect((await read(hub, task, id)).status).toBe(200);
  });

  test("only a person with full authority connects or disconnects", async () => {
    const id = await added();
    await paste(id);
    const narrowed = async (scope) =>
      (await hub.form("/token", { grant_type: "client_credentials", scope }, { client: "user" })).body.access_token;
    const tokens = [
      (await hub.task("*")).token,
      await hub.login("specialist"),
      await narrowed(`${id}:* legate:admin legate:approve`),
      await narrowed("* legate:approve"),
    ];
    for (const token of tokens) {
      expect((await paste(id, "replaced-by-another", token)).status).toBe(403);
      expect((await hub.api(token, "DELETE", `accounts/${id}`)).status).toBe(403);
      expect((await hub.api(token, "POST", "accounts/git/connect")).body.rule).toMatch(/forbidden|insufficient_scope/);
    }
    expect((await hub.api(tokens[0], "GET", "accounts")).status).toBe(403);
    expect((await hub.api(admin, "DELETE", `accounts/${id}`)).status).toBe(404);
    expect((await hub.api(user, "DELETE", `accounts/${id}`)).body).toEqual({ upstream: "unsupported" });
    expect(await isConnected(id)).toBe(false);
  });

  test("a wrong way to connect is refused with its cause", async () => {
    const id = await added();
    expect((await paste("git")).body.rule).toBe("oauth_required");
    expect((await browser.begin(id)).rule).toBe("token_required");
    expect((await hub.api(user, "POST", "accounts/git/connect")).body.rule).toBe("session_required");
    for (const none of ["machine", "nobody", "user"]) expect((await paste(none)).status).toBe(404);
    for (const token of ["short", `Bearer ${TOKEN}`, `${TOKEN}\r\nx:y`, "é".repeat(9), "x".repeat(8193)]) {
      const { status, body } = await paste(id, token);
      expect([status, body.detail.includes(token)]).toEqual([400, false]);
    }
  });

  const basic = (pair) => `Basic ${Buffer.from(pair).toString("base64")}`;
  test.each([
    [{ perUser: { token: { scheme: "token" } } }, "authorization", `token ${TOKEN}`],
    [{ perUser: { token: { scheme: "" } } }, "authorization", TOKEN],
    [{ perUser: { token: { scheme: "Basic" } } }, "authorization", basic(TOKEN)],
    [{ perUser: { token: { header: "Private-Token" } } }, "private-token", TOKEN],
    [{ apiKey: TOKEN }, "x-api-key", TOKEN],
    [{ apiKey: { value: TOKEN, name: "sid", in: "cookie" } }, "cookie", `sid=${TOKEN}`],
    [{ apiKey: { value: TOKEN, name: "key", in: "query" } }, "url", `/things/1?key=${TOKEN}`],
    [{ basic: { username: "hub", password: TOKEN } }, "authorization", basic(`hub:${TOKEN}`)],
  ])("%j is presented, and masked when it is echoed", async (auth, place, value) => {
    const id = await added(auth);
    if (auth.perUser) await paste(id, ` ${TOKEN}\n`);
    const task = await hub.task(`${id}:*`);
    const answer = await read(hub, task, id);
    const { headers, url } = api.requests.at(-1);
    expect({ ...headers, url }[place]).toBe(value);
    expect(JSON.stringify(headers)).not.toContain(task.token);
    expect({ ...answer.headers, url: answer.url }[place]).toContain("[credential]");
    expect(JSON.stringify(answer)).not.toContain(TOKEN);
  });

  test("client credentials get a new token when the resource stops taking the old", async () => {
    const task = await hub.task("machine:*");
    expect(await read(hub, task, "machine")).toEqual({ status: 200, echo: "Bearer [credential]" });
    const before = provider.issued.length;
    await (await provider.oidc.ClientCredentials.find(provider.issued.at(-1).access_token)).destroy();
    const answers = await Promise.all([1, 2, 3, 4, 5, 6].map((n) => read(hub, task, "machine", n)));
    expect(answers.map(({ status }) => status)).toEqual(Array(6).fill(200));
    expect(provider.issued.length).toBe(before + 1);
  });

  test("a pasted token that the resource refuses is asked for again", async () => {
    const id = await added();
    await paste(id, "expired-token");
    api.answer = ({ headers }, response) =>
      response.writeHead(headers.authorization.includes(TOKEN) ? 200 : 401).end("{}");
    const held = read(hub, await hub.task(`${id}:*`), id);
    await asked();
    await paste(id);
    expect((await held).status).toBe(200);
    api.reset();
  });

  test.each(["git", "explicit"])("a held call to %s runs as the user once they connect by OAuth", async (id) => {
    const held = read(hub, await hub.task(`${id}:*`), id);
    await asked();
    await browser.connect(provider, id);
    expect(await held).toEqual({ status: 200, as: "user-there", echo: "Bearer [credential]" });
  });

  test("disconnecting revokes the grant at the provider", async () => {
    await browser.connect(provider, "git");
    const { access_token, refresh_token } = provider.issued.at(-1);
    expect((await hub.api(user, "DELETE", "accounts/git")).body).toEqual({ upstream: "revoked" });
    expect(await provider.oidc.AccessToken.find(access_token)).toBeUndefined();
    expect(await provider.oidc.RefreshToken.find(refresh_token)).toBeUndefined();
  });

  test("a callback counts once, in the session that began it, from the right issuer", async () => {
    await hub.api(user, "DELETE", "accounts/git");
    const callback = async () => provider.approve(await browser.begin("git"), "other-there");
    const before = provider.issued.length;
    for (const stranger of [await browserOf(hub, "other"), await browserOf(hub, "user"), visitor(hub)]) {
      const url = await callback();
      const { text, headers } = await stranger.open(url);
      expect([text.includes("wrong_state"), headers.getSetCookie()]).toEqual([true, []]);
      expect((await browser.open(url)).text).toContain("wrong_state");
    }
    const changes = [
      [(url) => url.replace(/iss=[^&]+/, "iss=http://127.0.0.1:1"), /iss/],
      [(url) => url.replace(/&iss=[^&]+/, ""), /iss/],
      [(url) => url.replace("/git?", "/explicit?"), /wrong_state/],
      [(url) => url.replace(/code=[^&]+/, "error=access_denied&error_description=planted"), /access_denied/],
    ];
    for (const [change, cause] of changes) {
      const { text } = await browser.open(change(await callback()));
      expect(text).toMatch(cause);
      expect(text).not.toContain("planted");
    }
    const late = await callback();
    await sql("update account_visits set expires_at = 1");
    expect((await browser.open(late)).text).toContain("wrong_state");
    expect([provider.issued.length, await isConnected("git"), await isConnected("git", other)]).toEqual([
      before,
      false,
      false,
    ]);
  });

  test("a callback that comes twice and fails gives the real cause each time, to its own session alone", async () => {
    const url = await provider.approve(await browser.begin("git"), "user-there");
    let redeemed = 0;
    provider.beforeToken = (response) => {
      redeemed++;
      return response.writeHead(400, { "content-type": "application/json" }).end('{"error":"invalid_client"}');
    };
    onTestFinished(() => void Object.assign(provider, { beforeToken: undefined }));
    const pages = [...(await Promise.all([browser.open(url), browser.open(url)])), await browser.open(url)];
    for (const { status, text } of pages) {
      expect([status, text]).toEqual([pages[0].status, expect.stringContaining("invalid_client")]);
      expect(text).not.toContain("wrong_state");
    }
    expect(redeemed).toBe(1);
    expect((await visitor(hub).open(url)).text).toContain("wrong_state");
  });

  const accountsAt = (id) => sql("select user_id from accounts where resource_id = ?", [id]);
  const patch = (path, changes) => hub.api(admin, "PATCH", path, changes);
  function expectRefusal({ status, text }, rule, words) {
    expect([status, text, text]).toEqual([
      409,
      expect.stringContaining(`<code>${rule}</code>`),
      expect.stringContaining(words),
    ]);
  }

  /** Holds the provider's next token request until `work` is done. Gives what that came to, and counts the requests. */
  function duringTokenRequest(work) {
    const seen = { requests: 0, outcome: undefined };
    provider.beforeToken = async () => {
      if (++seen.requests === 1) seen.outcome = await work().catch((error) => error);
    };
    onTestFinished(() => void Object.assign(provider, { beforeToken: undefined }));
    return seen;
  }

  /** A provider of which there is only the metadata, which names the issuer that `issuerOf` gives. */
  async function metadataOnly(issuerOf) {
    const mock = await mockApi();
    const endpoints = { authorization_endpoint: `${mock.url}/auth`, token_endpoint: `${mock.url}/token` };
    const id = await added({ perUser: { oauth: { ...CLIENT, issuer: mock.url } } });
    mock.answer = async (_, response) => {
      const issuer = await issuerOf(mock.url, id);
      response.setHeader("content-type", "application/json").end(JSON.stringify({ issuer, ...endpoints }));
    };
    return { mock, id };
  }

  test.each([
    ["closed", () => ({ disabled: true }), "disabled", "closed is disabled"],
    ["moved", () => ({ url: api.url }), "resource_changed", "has just changed moved; connect again"],
  ])("no account is kept at a resource that is %s while the code is redeemed", async (id, changes, rule, words) => {
    await added({ perUser: { oauth: provider.oauth } }, id, provider.api.url);
    const callback = await provider.approve(await browser.begin(id), "user-there");
    duringTokenRequest(() => patch(`resources/${id}`, changes()));
    expectRefusal(await browser.open(callback), rule, words);
    expect(await accountsAt(id)).toEqual([]);
  });

  test("no account is kept for a user who is disabled while the code is redeemed", async () => {
    await hub.api(admin, "POST", "users", { id: "kim", scope: ["*"], password: PASSWORD });
    const kim = await browserOf(hub, "kim");
    const callback = await provider.approve(await kim.begin("git"), "kim-there");
    duringTokenRequest(() => patch("users/kim", { disabled: true }));
    expectRefusal(await kim.open(callback), "disabled", "kim is disabled");
    expect(await accountsAt("git")).not.toContainEqual({ user_id: "kim" });
  });

  test("no code is redeemed for a resource that was changed while the visit was begun", async () => {
    const { mock, id } = await metadataOnly(async (own, id) => {
      await patch(`resources/${id}`, { url: provider.api.url });
      return own;
    });
    const state = new URL(await browser.begin(id)).searchParams.get("state");
    const page = await browser.open(`${hub.url}/accounts/callback/${id}?code=c&state=${state}`);
    expectRefusal(page, "resource_changed", `has just changed ${id}; connect again`);
    expect([mock.requests.map(({ url }) => url), await accountsAt(id)]).toEqual([
      ["/.well-known/openid-configuration"],
      [],
    ]);
  });

  test("nobody is sent to a provider whose metadata names another issuer", async () => {
    const { mock, id } = await metadataOnly((own) => `${own}/another`);
    expect(await browser.begin(id)).toMatchObject({
      status: 502,
      rule: "provider_unavailable",
      detail: `the metadata of ${mock.url} names another issuer`,
    });
    expect(await sql("select user_id from account_visits where resource_id = ?", [id])).toEqual([]);
  });

  test("a repeated callback that has waited in vain for the first says so, and redeems nothing", async () => {
    const [url, context] = [await provider.approve(await browser.begin("git"), "user-there"), await contextOf(hub)];
    const repeat = { id: "git", session: sessionOf(browser), responseQuery: new URL(url).search.slice(1) };
    const seen = duringTokenRequest(() => returnToConnect(context, repeat));
    expect((await browser.open(url)).url).toBe(`${hub.url}/accounts`);
    expect(seen).toMatchObject({
      requests: 1,
      outcome: { rule: "request_in_progress", message: "the hub is still connecting the account; reload this page" },
    });
  });

  test("a node that has waited in vain for another's refresh gives up, and does not use the refresh token", async () => {
    await browser.connect(provider, "git");
    await provider.spoil();
    const second = { ...(await contextOf(hub)), node: "second", lease: { mayTakeOver: false } };
    const resource = await findPrincipal(second.store, "git");
    const account = await findAccount(second.store, "user", resource);
    const seen = duringTokenRequest(() => refreshAccount(second, resource, account));
    expect((await read(hub, await hub.task("git:*"), "git")).as).toBe("user-there");
    expect(seen).toMatchObject({
      requests: 1,
      outcome: { rule: "provider_unavailable", message: "the account at git is still being refreshed", retryAfter: 5 },
    });
  });

  test("an outage keeps the account, and a dead grant asks for it again", async () => {
    await browser.connect(provider, "git");
    const task = await hub.task("git:*");
    await provider.spoil();
    const json = (status, body) => (response) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
    const garbled = (response) => response.setHeader("content-type", "application/json").end("leaked=token");
    for (const fail of [
      json(503, {}),
      (response) => response.destroy(),
      garbled,
      json(401, { error: "invalid_client" }),
      json(400, { error: "unauthorized_client", error_description: "invalid client secret" }),
    ]) {
      provider.beforeToken = fail;
      const answer = await read(hub, task, "git");
      expect(answer.detail).not.toContain("leaked");
      expect(answer).toMatchObject({
        status: 502,
        rule: expect.stringMatching(/^provider_/),
        detail: expect.stringMatching(/did not run/),
      });
    }
    provider.beforeToken = undefined;
    expect((await read(hub, task, "git")).as).toBe("user-there");

    const deaths = [
      async () => (await provider.oidc.RefreshToken.find(provider.issued.at(-1).refresh_token)).destroy(),
      () => Object.assign(provider, { beforeToken: json(200, { error: "bad_refresh_token" }) }),
      () => Object.assign(provider, { beforeToken: json(200, { ok: false, error: "invalid_refresh_token" }) }),
      ...["unable to parse refresh token", "token was already used"].map((error_description) => () => {
        provider.beforeToken = json(400, { error: "unauthorized_client", error_description });
      }),
    ];
    for (const die of deaths) {
      await provider.spoil();
      await die();
      const held = read(hub, task, "git");
      await asked();
      expect(await isConnected("git")).toBe(false);
      provider.beforeToken = undefined;
      await browser.connect(provider, "git");
      expect((await held).as).toBe("user-there");
    }
  });

  test("tokens that arrive after a disconnect are not kept", async () => {
    await browser.connect(provider, "git");
    await provider.spoil();
    provider.beforeToken = async () => void (await sql("delete from accounts where resource_id = 'git'"));
    const held = read(hub, await hub.task("git:*"), "git");
    await decide(user, (await asked())[0], "deny");
    provider.beforeToken = undefined;
    expect([(await held).rule, await isConnected("git")]).toEqual(["account_not_connected", false]);
    expect(await provider.oidc.RefreshToken.find(provider.issued.at(-1).refresh_token)).toBeUndefined();
  });

  test("accounts end when the resource is pointed at another origin or provider, and only then", async () => {
    const { oauth, api: at } = provider;
    const id = await added({ perUser: { oauth } }, "moving", at.url);
    const change = async (patch) => expect((await hub.api(admin, "PATCH", `resources/${id}`, patch)).status).toBe(200);
    const elsewhere = { authorizationUrl: `${oauth.issuer}/auth`, tokenUrl: `${api.url}/token` };
    await browser.connect(provider, id);
    await change({ url: `${at.url}/v2`, auth: { perUser: { oauth: { ...oauth, clientSecret: "rotated" } } } });
    expect(await isConnected(id)).toBe(true);
    const providers = [{ issuer: api.url }, elsewhere, { revocationUrl: api.url }, { clientId: "another" }];
    for (const patch of [
      { url: api.url },
      ...providers.map((one) => ({ auth: { perUser: { oauth: { ...oauth, ...one } } } })),
    ]) {
      await change({ url: at.url, auth: { perUser: { oauth } } });
      await browser.connect(provider, id);
      const underWay = await provider.approve(await browser.begin(id), "user-there");
      await change(patch);
      expect((await browser.open(underWay)).status).toBe(400);
      expect(await sql("select user_id from accounts where resource_id = ?", [id])).toEqual([]);
    }
  });

  test("accounts go with their user or their resource", async () => {
    const [id, kept] = [await added(), await added()];
    await hub.api(admin, "POST", "users", { id: "leaver", apiKey: "leaver-secret-0123456789" });
    for (const token of [user, await hub.login("leaver")]) for (const one of [id, kept]) await paste(one, TOKEN, token);
    const rows = () => sql("select user_id, resource_id from accounts where resource_id in (?, ?)", [id, kept]);
    expect(await rows()).toHaveLength(4);
    for (const path of ["users/leaver", `resources/${id}`]) await hub.api(admin, "DELETE", path);
    expect(await rows()).toEqual([{ user_id: "user", resource_id: kept }]);
  });

  test("tokens that are copied to another user's row are not presented", async () => {
    const id = await added();
    for (const token of [user, other]) await paste(id, TOKEN, token);
    const users = "select encrypted from accounts where resource_id = ? and user_id = 'user'";
    await sql(`update accounts set encrypted = (${users}) where resource_id = ?`, [id, id]);
    expect((await read(hub, await hub.task(`${id}:*`, "other"), id)).rule).toBe("account_damaged");
    await paste(id, TOKEN, other);
    expect((await read(hub, await hub.task(`${id}:*`, "other"), id)).status).toBe(200);
  });

  test("no token is in the journal or, in the clear, in the database", async () => {
    await browser.connect(provider, "git");
    const [id, pasted] = [await added(), "known-to-no-other-test"];
    await paste(id, pasted);
    for (const one of ["git", id]) await read(hub, await hub.task(`${one}:*`), one);
    const entries = await hub.entries();
    const connected = { type: "account.connected", actor: "user", target: "git" };
    expect(entries).toContainEqual(expect.objectContaining(connected));
    const stored = JSON.stringify([entries, await sql("select * from accounts")]);
    for (const token of [pasted, ...provider.issued.flatMap((one) => [one.access_token, one.refresh_token ?? pasted])])
      expect(stored).not.toContain(token);
  });

  test("a restored hub has no accounts", async () => {
    await paste(await added());
    const key =
      engine === "sqlite" ? { encryptionKey: readFileSync(`${hub.database}.key`, "utf8") } : keyFor(hub.database);
    const [file, database] = [join(tempFolder(), "backup"), await newDatabase(engine)];
    await backUp(configOf({ url: hub.url, database: hub.database, ...key }), file);
    await restore(configOf({ url: hub.url, database, ...key }), file, true);
    const restored = await connect(database);
    expect(await restored.execute("select * from accounts", []).finally(() => restored.close())).toEqual([]);
    expect(await sql("select user_id from accounts")).not.toEqual([]);
  });

  test("the command line shows the request, connects and disconnects", async () => {
    const id = await added();
    const run = async (args, input?) => (await legate(args, { env: signedIn(hub.as("user")), input })).stdout;
    const held = read(hub, await hub.task(`${id}:*`), id);
    const [approval] = await asked();
    expect(await run(["approvals", "show", approval.id])).toContain(`legate accounts connect ${id}`);
    expect(await run(["accounts", "connect", id], `${TOKEN}\n`)).toContain("Connected");
    expect((await held).status).toBe(200);
    expect(await run(["accounts", "disconnect", id])).toContain("revoke it");
    expect(await run(["accounts"])).toMatch(new RegExp(`${id} +token +${api.url} +no`));
    expect(await run(["accounts", "connect", "git"])).toBe(`${hub.url}/accounts\n`);
  });
});

test("no token or code is in the log, even when the provider and the resource echo them", async () => {
  const lines = [];
  const { write } = fs;
  const spy = vi.spyOn(fs, "write").mockImplementation((fd, text, ...rest) => {
    if (fd !== 2) return write(fd, text, ...rest);
    lines.push(String(text));
    process.nextTick(rest.at(-1), null, Buffer.byteLength(text));
  });
  onTestFinished(() => spy.mockRestore());
  const port = await freePort();
  const [provider, api] = [await accountProvider(`http://127.0.0.1:${port}`, ["git"]), await mockApi()];
  const resources = [
    served("git", provider.api.url, { perUser: { oauth: provider.oauth } }),
    served("tickets", api.url, PASTED),
  ];
  const hub = await toolHub(resources, { port, users: USERS, log: "debug", calls: { hold: "100ms" } });
  const [browser, user, task] = [await browserOf(hub, "user"), await hub.login("user"), await hub.task("*")];

  const callback = await provider.approve(await browser.begin("git"), "user-there");
  for (const _ of ["counts", "is a repeat"]) await browser.open(callback);
  await provider.spoil();
  expect((await read(hub, task, "git")).as).toBe("user-there");
  await provider.spoil();
  const echo = provider.issued.at(-1).refresh_token;
  for (const body of [echo, JSON.stringify({ error: echo, error_description: echo })]) {
    provider.beforeToken = (response) => response.writeHead(400, { "content-type": "application/json" }).end(body);
    expect((await read(hub, task, "git")).status).toBe(502);
  }
  await hub.api(user, "DELETE", "accounts/git");

  for (const token of [`Bearer ${TOKEN}`, TOKEN]) await hub.api(user, "PUT", "accounts/tickets", { token });
  for (const status of [200, 500, 401]) {
    api.answer = ({ headers }, response) => response.writeHead(status).end(JSON.stringify(headers));
    await read(hub, task, "tickets");
  }
  await hub.close();

  const log = lines.join("");
  for (const logged of ["account.connected", "a refresh failed", "account.disconnected"]) expect(log).toContain(logged);
  const issued = provider.issued.flatMap((one) => [one.access_token, one.refresh_token]);
  for (const secret of [TOKEN, CLIENT.clientSecret, new URL(callback).searchParams.get("code"), ...issued])
    expect(log).not.toContain(secret);
}, 30_000);

describe("the settings of perUser", () => {
  const oauth = { ...CLIENT, issuer: "https://id.example" };
  test.each([
    [{}, "either token or oauth"],
    [{ token: {}, oauth }, "either token or oauth"],
    [{ token: { header: "X-Key", scheme: "token" } }, "only for the header Authorization"],
    [{ oauth: { ...oauth, issuer: "http://id.example" } }, "must start with https://"],
    [{ oauth: { ...oauth, tokenUrl: "https://id.example/token" } }, "both authorizationUrl and tokenUrl"],
    [{ oauth: { ...oauth, parameters: { redirect_uri: "https://a.example" } } }, "cannot set redirect_uri"],
  ])("%j is refused", (perUser, cause) => {
    const resources = [served("git", "https://git.example", { perUser })];
    expect(() => configOf({ url: "http://127.0.0.1:7420", database: "legate.db", resources })).toThrow(cause);
  });
});
