import pg from "pg";
import { beforeAll, expect, inject, test } from "vitest";
import { onEachDatabase } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { statusOf, tree } from "./flow.ts";

onEachDatabase("the API", (engine) => {
  let hub;
  let admin;
  beforeAll(async () => {
    hub = await testHub({ engine });
    admin = await hub.login("lead");
  });
  const signIn = (client_id, client_secret) =>
    hub.form("/token", { grant_type: "client_credentials", client_id, client_secret });

  test("an outsider cannot tell that a room or a delegation exists", async () => {
    const [{ root }, other] = [await tree(hub), await hub.login("other")];
    const paths = (room, id) => [
      `rooms/${room}`,
      `rooms/${room}/entries`,
      `delegations/${id}`,
      `delegations?tree=${id}`,
      `delegations?room=${room}`,
      "rooms",
      "delegations",
    ];
    const answers = (...ids) =>
      Promise.all(paths(...ids).map(async (path) => (await hub.api(other, "GET", path)).body));
    const real = await answers(root.room, root.delegation_id);
    expect(real).toEqual(await answers("none", "none"));
    expect(real.map((body) => body.status ?? body.items)).toEqual([404, 404, 404, 404, [], [], []]);
  });

  test("a held token sees one room, from the moment its agent joined", async () => {
    const [first, { root, child, specialist }] = [await tree(hub), await tree(hub)];
    const get = async (path) => (await hub.api(specialist.access_token, "GET", path)).body;
    expect((await get("rooms")).items).toMatchObject([{ id: root.room, title: "" }]);
    expect((await hub.api(admin, "GET", `rooms/${root.room}`)).body.title).toBe("Review PR #123");
    expect((await get("delegations")).items).toMatchObject([{ id: child.delegation_id }]);
    expect((await get(`rooms/${root.room}/entries`)).items[0]).toMatchObject({
      type: "delegation.opened",
      target: "specialist",
    });
    expect((await get(`rooms/${first.root.room}`)).status).toBe(404);
    expect((await get(`delegations/${root.delegation_id}`)).status).toBe(404);
  });

  test.each(["rooms", "delegations", "agents", "entries"])("pages of %s add up to the list", async (list) => {
    for (const _ of [1, 2, 3]) await tree(hub);
    const [whole, paged] = [(await hub.api(admin, "GET", `${list}?limit=500`)).body.items, []];
    for (let cursor = ""; cursor !== null; ) {
      const { body } = await hub.api(admin, "GET", `${list}?limit=2${cursor && `&cursor=${cursor}`}`);
      paged.push(...body.items);
      cursor = body.next;
    }
    expect(whole.length).toBeGreaterThan(2);
    expect(paged).toEqual(whole);
  });

  test("an admin adds, narrows, disables and removes an agent", async () => {
    const { status, body } = await hub.api(admin, "POST", "agents", { id: "temp", scope: ["notes:*"] });
    expect([status, (await signIn("temp", body.secret)).status]).toEqual([201, 200]);
    const [user, patch] = [await hub.login("user"), (changes) => hub.api(admin, "PATCH", "agents/temp", changes)];
    const [wide, narrow] = [
      (await hub.delegate(user, "temp")).body,
      (await hub.delegate(user, "temp", { scope: "notes:a" })).body,
    ];
    await patch({ scope: ["notes:a"] });
    expect([await statusOf(hub, wide), await statusOf(hub, narrow)]).toEqual(["revoked", "active"]);
    for (const changes of [{ secret: null }, { id: "else" }, { ownScope: ["x"] }])
      expect((await patch(changes)).status).toBe(400);
    const login = (await signIn("temp", body.secret)).body.access_token;
    await patch({ disabled: true });
    expect([await statusOf(hub, narrow), (await hub.api(login, "GET", "me")).status]).toEqual(["revoked", 401]);
    await patch({ disabled: null, secret: "a-new-one-0123456789" });
    expect([(await signIn("temp", body.secret)).status, (await signIn("temp", "a-new-one-0123456789")).status]).toEqual(
      [401, 200],
    );
    expect((await hub.api(admin, "DELETE", "agents/temp")).status).toBe(204);
    expect((await signIn("temp", "a-new-one-0123456789")).status).toBe(401);
    expect((await hub.api(admin, "POST", "users", { id: "temp" })).body.rule).toBe("id_taken");
    expect(JSON.stringify(await hub.entries())).not.toMatch(new RegExp(`${body.secret}|a-new-one`));
  });

  // biome-ignore format: a table
  test.each([
    [undefined, "GET", "rooms", undefined, 401, "no_token"],
    ["user", "GET", "entries", undefined, 403, "forbidden"],
    ["user", "GET", "users", undefined, 403, "forbidden"],
    ["user", "GET", "users/other", undefined, 403, "forbidden"],
    ["user", "POST", "agents", { id: "mine" }, 403, "forbidden"],
    ["user", "PATCH", "users/user", { groups: ["admin"] }, 403, "forbidden"],
    ["user", "DELETE", "agents/intern", undefined, 403, "forbidden"],
    ["lead", "DELETE", "agents/intern", undefined, 409, "in_config"],
    ["lead", "POST", "agents", { id: "intern" }, 409, "id_taken"],
    ["lead", "POST", "agents", { id: "a b" }, 400, "invalid_request"],
    ["lead", "POST", "agents", { id: "x".repeat(1024 * 1024) }, 413, "invalid_request"],
    ["lead", "GET", "rooms?limit=501", undefined, 400, "invalid_request"],
    ["lead", "GET", "entries?cursor=1e30", undefined, 400, "invalid_request"],
    ["lead", "GET", "rooms/a%00b", undefined, 400, "invalid_request"],
    ["lead", "GET", "rooms/%zz", undefined, 400, "invalid_request"],
    ["lead", "GET", "nothing", undefined, 404, "not_found"],
  ])("%s: %s %s is refused as RFC 9457 has it (%#)", async (id, method, path, body, status, rule) => {
    const reply = await hub.api(id && (await hub.login(id)), method, path, body);
    expect(reply.body).toEqual({ type: "about:blank", title: expect.any(String), detail: expect.any(String), status, rule });
    expect([reply.status, reply.headers.get("content-type")]).toEqual([status, expect.stringContaining("application/problem+json")]);
  });

  test("a handoff token is no identity", async () => {
    const { body, headers } = await hub.api((await tree(hub)).child.access_token, "GET", "me");
    expect(body.rule).toBe("handoff_needs_delegate");
    expect(headers.get("www-authenticate")).toContain('error="invalid_token"');
  });

  test("a restart with the same config keeps keys, delegations and added principals, and writes nothing", async () => {
    const { specialist } = await tree(hub);
    const { apiKey } = (await hub.api(admin, "POST", "users", { id: "added" })).body;
    const before = await hub.entries();
    await hub.restart();
    expect(await hub.entries()).toEqual(before);
    expect([
      (await hub.api(specialist.access_token, "GET", "me")).status,
      (await signIn("added", apiKey)).status,
    ]).toEqual([200, 200]);
  });

  const changed = (list, id, changes) => ({
    [list]: CAST[list].map((one) => (one.id === id ? { ...one, ...changes } : one)),
  });
  test.each([
    ["a removed user", { users: CAST.users.slice(1) }, "revoked"],
    ["a narrowed user", changed("users", "user", { scope: ["security-scan:*"] }), "revoked"],
    ["a narrowed agent", changed("agents", "specialist", { scope: ["security-scan:pr-1"] }), "active"],
    ["a disabled agent", changed("agents", "specialist", { disabled: true }), "active"],
    ["a withdrawn delegatesTo", changed("agents", "orchestrator", { delegatesTo: [] }), "active"],
  ])("%s in the config ends what no longer fits", async (_, changes, rootStatus) => {
    await hub.restart(CAST, { reload: true });
    const { root, child } = await tree(hub);
    await hub.restart(changes);
    expect([await statusOf(hub, root), await statusOf(hub, child)]).toEqual([rootStatus, "revoked"]);
  });

  test("the config cannot give an id another kind", async () => {
    await expect(hub.restart({ ...CAST, resources: [{ id: "added" }] })).rejects.toThrow("of kind user");
  });
});

test("the hub describes its API and its health, without a token", async () => {
  const hub = await testHub();
  const { body } = await hub.api(undefined, "GET", "openapi.json");
  expect(Object.keys(body.paths)).toEqual(
    expect.arrayContaining(["/api/v1/agents", "/api/v1/delegations/{id}/revoke", "/api/v1/rooms/{id}/entries"]),
  );
  for (const [, name] of JSON.stringify(body).matchAll(/"#\/components\/schemas\/(\w+)"/g))
    expect(body.components.schemas).toHaveProperty(name);
  for (const path of ["healthz", "readyz"]) expect((await fetch(`${hub.url}/${path}`)).status).toBe(200);
  expect(await (await fetch(`${hub.url}/metrics`)).text()).toContain(
    'legate_requests_total{door="probe",status="200"} 2',
  );
});

test.skipIf(!inject("postgres"))(
  "a hub that loses its database refuses with the cause, and recovers [postgres]",
  async () => {
    const hub = await testHub({ engine: "postgres" });
    const [login, name] = [await hub.login("user"), hub.database.split("/").at(-1)];
    const server = new pg.Client(inject("postgres"));
    await server.connect();
    await server.query(`alter database ${name} allow_connections false`);
    await server.query("select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = $1", [name]);
    expect(await hub.delegate(login, "intern")).toMatchObject({
      status: 503,
      body: { error: "temporarily_unavailable", error_description: expect.stringContaining("the database failed") },
    });
    expect((await hub.api(login, "GET", "rooms")).body.rule).toBe("store_unavailable");
    expect([(await fetch(`${hub.url}/readyz`)).status, (await fetch(`${hub.url}/healthz`)).status]).toEqual([503, 200]);
    await server.query(`alter database ${name} allow_connections true`);
    await server.end();
    // A request may still share a connection attempt, or a check of the directory, from before.
    await expect.poll(async () => (await hub.delegate(login, "intern")).status).toBe(200);
  },
);
