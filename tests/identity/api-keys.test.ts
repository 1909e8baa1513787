import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { callerWith } from "../../src/hub/domain/access/caller.ts";
import { issueLink } from "../../src/hub/domain/credentials/sessions.ts";
import { findPrincipal } from "../../src/hub/domain/directory/principals.ts";
import { query } from "../../src/hub/platform/store/index.ts";
import { hubOver, tokenOf } from "../gateway/caller.ts";
import { contextOf } from "../hub/midway.ts";
import { legate, signedIn } from "../support/cli.ts";
import { onEachDatabase } from "../support/databases.ts";
import { CAST, secretOf, testHub } from "../support/hub.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";

const scope = ["security-scan:*"];
const signIn = (hub, id, secret) =>
  hub.form("/token", { grant_type: "client_credentials", client_id: id, client_secret: secret });

onEachDatabase("API keys", (engine) => {
  const agent = mockAgent();
  let started;
  async function setUp() {
    const mock = await agent;
    started ??= hubOver({ agent: mock, caller: [mock, { ownScope: scope }] }, { engine });
    const hub = await started;
    const lead = await hub.login("lead");
    const admin = (...call) => hub.api(lead, ...call);
    async function send(key, headers = {}) {
      const job = mock.job(completes);
      const response = await fetch(`${hub.url}/agents/agent/message:send`, {
        method: "POST",
        headers: { "content-type": "application/json", "a2a-version": "1.0", "x-api-key": key, ...headers },
        body: JSON.stringify({ message: job.message() }),
      });
      await response.text();
      const [call] = job.calls;
      return { status: response.status, call, chain: call?.params.message.metadata["legate/chain"] };
    }
    const issue = async (principal, more = {}) => (await admin("POST", "api-keys", { principal, ...more })).body;
    return { hub, admin, send, issue };
  }

  test("a key names its holder at the gateway and the token endpoint, and nowhere else", async () => {
    const { hub, admin, send, issue } = await setUp();
    const { key, ...listed } = await issue("caller", { name: "ci" });
    const sent = await send(key);
    expect(sent).toMatchObject({ status: 200, chain: ["caller", "agent"] });
    expect(JSON.stringify(sent.call.headers)).not.toContain(key);
    expect((await send(secretOf("user"))).chain).toEqual(["user", "agent"]);
    expect((await send(key, { authorization: `Bearer ${await hub.login("other")}` })).chain).toEqual([
      "other",
      "agent",
    ]);
    for (const wrong of [`${key}x`, "", secretOf("caller"), tokenOf(sent.call)])
      expect((await send(wrong)).status).toBe(401);
    expect((await signIn(hub, "caller", key)).status).toBe(200);
    expect((await signIn(hub, "lead", key)).status).toBe(401);
    const me = (given) => fetch(`${hub.url}/api/v1/me`, { headers: { "x-api-key": given } });
    expect((await (await me(key)).json()).id).toBe("caller");
    expect((await me(`${key}x`)).status).toBe(401);
    expect((await admin("GET", "api-keys?principal=caller")).body.items).toEqual([listed]);
    expect(JSON.stringify(await hub.entries())).not.toContain(key);
    if (engine === "sqlite")
      for (const end of ["", "-wal"]) expect(readFileSync(hub.database + end).includes(key)).toBe(false);
    const card = await fetch(`${hub.url}/agents/agent/.well-known/agent-card.json?A2A-Version=1.0`);
    expect((await card.json()).securitySchemes.apiKey.apiKeySecurityScheme).toEqual({
      location: "header",
      name: "X-API-Key",
    });
  });

  test("the token endpoint refuses an X-API-Key that is unknown, or is not of the client that is named", async () => {
    const { hub, issue } = await setUp();
    const { key } = await issue("caller");
    async function ask(given, client_id) {
      const body = new URLSearchParams({ grant_type: "client_credentials", client_id });
      const response = await fetch(`${hub.url}/token`, { method: "POST", headers: { "x-api-key": given }, body });
      return [response.status, await response.json()];
    }
    const refusal = (rule, words) => [
      401,
      { error: "invalid_client", rule, error_description: expect.stringContaining(words) },
    ];
    expect(await ask(`${key}x`, "caller")).toEqual(
      refusal("invalid_api_key", "the API key is unknown, expired or revoked"),
    );
    expect(await ask(key, "lead")).toEqual(refusal("wrong_client", "client_id is not the holder of the API key"));
    expect((await ask(key, "caller"))[0]).toBe(200);
  });

  test("an admin who lists the keys of nobody is told so", async () => {
    const { admin } = await setUp();
    expect(await admin("GET", "api-keys?principal=nobody")).toMatchObject({
      status: 404,
      body: { rule: "not_found", detail: expect.stringContaining("there is no such principal") },
    });
  });

  test("no sign-in link slips in behind the revocation of its caller's key", async () => {
    const { hub, admin, issue } = await setUp();
    const { id, key } = await issue("user");
    const token = (await signIn(hub, "user", key)).body.access_token;
    await admin("DELETE", `api-keys/${id}`);
    const context = await contextOf(hub);
    const caller = callerWith(await findPrincipal(context.store, "user"), context.keys.checkToken(token).claims);
    await expect(issueLink(context, caller, "/")).rejects.toMatchObject({
      rule: "link_refused",
      message: expect.stringContaining("from before a change of its holder's credentials"),
    });
    expect(await context.store.all(query.selectFrom("sign_in_links").selectAll())).toEqual([]);
  });

  test("it expires, rotates with overlap and is revoked, and its login tokens end with it", async () => {
    const { hub, admin, send, issue } = await setUp();
    const [brief, first] = [await issue("user", { expiresIn: "1s" }), await issue("user", { expiresIn: "1d" })];
    const rotate = async ({ id }, body) => (await admin("POST", `api-keys/${id}/rotate`, body)).body;
    const second = await rotate(first, { overlap: "1h" });
    expect(Date.parse(second.expiresAt) - Date.parse(second.createdAt)).toBe(86_400_000);
    const listed = (await admin("GET", "api-keys?principal=user")).body.items.find(({ id }) => id === first.id);
    expect(Date.parse(listed.expiresAt) - Date.parse(second.createdAt)).toBe(3_600_000);
    const third = await rotate(second, { overlap: "0s" });
    const statuses = (...keys) => Promise.all(keys.map(async ({ key }) => (await send(key)).status));
    expect(await statuses(first, second, third)).toEqual([200, 401, 200]);

    const [own, got] = [await hub.login("user"), (await signIn(hub, "user", third.key)).body.access_token];
    expect((await hub.api(await hub.login("other"), "DELETE", `api-keys/${third.id}`)).status).toBe(404);
    expect((await hub.api(await hub.login("other"), "GET", "api-keys?principal=user")).status).toBe(404);
    expect((await hub.api(own, "POST", "api-keys", { principal: "user" })).status).toBe(403);
    expect((await hub.api(own, "POST", `api-keys/${third.id}/rotate`, {})).status).toBe(403);
    expect((await hub.api(got, "DELETE", `api-keys/${third.id}`)).status).toBe(204);
    expect(await statuses(third)).toEqual([401]);
    expect([(await hub.api(got, "GET", "me")).status, (await hub.api(own, "GET", "me")).status]).toEqual([401, 200]);
    await expect.poll(async () => (await signIn(hub, "user", brief.key)).status).toBe(401);
  });

  test("no key works for one who is bound, disabled or removed, and no two users share one", async () => {
    const { admin, send, issue } = await setUp();
    await admin("POST", "users", { id: "kim", scope });
    const { key } = await issue("kim");
    for (const [change, status] of [
      [{ binding: "dpop" }, 401],
      [{ binding: null }, 200],
      [{ disabled: true }, 401],
    ]) {
      await admin("PATCH", "users/kim", change);
      expect((await send(key)).status).toBe(status);
    }
    for (const apiKey of [key, secretOf("lead")])
      expect((await admin("POST", "users", { id: "twin", apiKey })).body.rule).toBe("key_taken");
    expect((await admin("POST", "api-keys", { principal: "repos" })).status).toBe(404);
    await admin("DELETE", "users/kim");
    expect((await admin("POST", "users", { id: "kim" })).body.rule).toBe("id_taken");
  });
});

test("a principal has at most 32 keys, and the command line manages them", async () => {
  const hub = await testHub();
  const run = async (...args) => (await legate(["api-keys", ...args], { env: signedIn(hub.as("lead")) })).stdout;
  expect((await signIn(hub, "intern", (await run("create", "intern", "--name", "ci")).trim())).status).toBe(200);
  const [{ id }] = JSON.parse(await run("list", "intern", "--json"));
  const next = JSON.parse(await run("rotate", id, "--json"));
  await run("revoke", next.id);
  expect((await signIn(hub, "intern", next.key)).status).toBe(401);
  const lead = await hub.login("lead");
  const made = await Promise.all(
    Array.from({ length: 32 }, () => hub.api(lead, "POST", "api-keys", { principal: "intern" })),
  );
  expect(made.filter(({ status }) => status === 409)).toHaveLength(1);
});

test("a login token ends for good when its holder's secret changes, or they are disabled or removed", async () => {
  const hub = await testHub();
  const works = async (token) => (await hub.api(token, "GET", "me")).status === 200;
  const [user, ...rest] = CAST.users;
  for (const users of [[{ ...user, apiKey: "another-secret-0123456789" }], [{ ...user, disabled: true }], []]) {
    const [token, bystander] = [await hub.login("user"), await hub.login("other")];
    await hub.restart({ users: [...users, ...rest] });
    expect(await works(token)).toBe(false);
    await hub.restart({ users: CAST.users }, { reload: true });
    expect([await works(token), await works(bystander), await works(await hub.login("user"))]).toEqual([
      false,
      true,
      true,
    ]);
    expect((await hub.delegate(token, "intern")).body.error).toBe("invalid_grant");
    expect((await hub.form("/introspect", { token }, { client: "lead" })).body.active).toBe(false);
  }
  await hub.api(await hub.login("lead"), "POST", "users", { id: "kim", apiKey: "kims-key-0123456789" });
  await expect(hub.restart({ users: [{ ...user, apiKey: "kims-key-0123456789" }] })).rejects.toThrow(
    "also the key of kim",
  );
});

test.each([
  ["users/u", ["revoked", "revoked", "revoked"]],
  ["agents/a", ["revoked", "revoked", "revoked"]],
  ["agents/b", ["active", "revoked", "revoked"]],
  ["agents/c", ["active", "active", "revoked"]],
])("disabling %s ends every delegation that it is in", async (path, expected) => {
  const hub = await testHub();
  const lead = await hub.login("lead");
  await hub.api(lead, "POST", "users", { id: "u", scope, apiKey: secretOf("u") });
  const links = [];
  let [token, client] = [await hub.login("u"), undefined];
  for (const id of ["a", "b", "c"]) {
    await hub.api(lead, "POST", "agents", { id, scope, delegatesTo: ["*"], secret: secretOf(id) });
    const { body } = await hub.delegate(token, id, { client });
    links.push(body.delegation_id);
    [token, client] = [body.access_token, id];
  }
  await hub.api(lead, "PATCH", path, { disabled: true });
  await hub.api(lead, "PATCH", path, { disabled: false });
  const read = async (id) => (await hub.api(lead, "GET", `delegations/${id}`)).body.status;
  expect(await Promise.all(links.map(read))).toEqual(expected);
});
