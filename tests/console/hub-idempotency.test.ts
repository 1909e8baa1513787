import { randomUUID } from "node:crypto";
import { request as forward } from "node:http";
import { beforeAll, expect, test } from "vitest";
import { run } from "../data/parts.ts";
import { serve } from "../support/agents.ts";
import { legate, signedIn } from "../support/cli.ts";
import { onEachDatabase } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { freePort } from "../support/ports.ts";

async function keyed(url, token, key, path, body?, method = "POST") {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json", "idempotency-key": key };
  const response = await fetch(`${url}/api/v1/${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  const replayed = response.headers.has("idempotent-replayed");
  return { status: response.status, replayed, body: text ? JSON.parse(text) : undefined };
}

onEachDatabase("an Idempotency-Key", (engine) => {
  let hub, nodes, tokens;
  const send = (id, ...request) => keyed(hub.url, tokens[id], ...request);
  const titled = async (title) => (await hub.api(tokens.user, "GET", `rooms?q=${title}`)).body.items;
  const newRoom = async () => (await hub.api(tokens.user, "POST", "rooms", {})).body.id;

  beforeAll(async () => {
    hub = await testHub({ engine });
    nodes = [hub.url];
    if (engine === "postgres") {
      const port = await freePort();
      await testHub({ engine, url: hub.url, database: hub.database, listen: `127.0.0.1:${port}` });
      nodes.push(`http://127.0.0.1:${port}`);
    }
    tokens = {};
    for (const id of ["user", "other", "lead"]) tokens[id] = await hub.login(id);
  });

  test("repeats that race, at every node, make one change and get one reply", async () => {
    const [key, title] = [randomUUID(), randomUUID()];
    const replies = await Promise.all(
      Array.from({ length: 8 }, (_, at) => keyed(nodes[at % nodes.length], tokens.user, key, "rooms", { title })),
    );
    const [room, ...more] = await titled(title);
    expect(more).toEqual([]);
    for (const reply of replies) expect(reply).toMatchObject({ status: 201, body: { id: room.id } });
    expect(replies.filter(({ replayed }) => !replayed)).toHaveLength(1);
  });

  test("is its caller's own, for one request, in quotes or bare", async () => {
    const key = randomUUID();
    const first = await send("user", key, "rooms", { title: "a", label: "b" });
    expect(await send("user", `"${key}"`, "rooms", { label: "b", title: "a" })).toEqual({ ...first, replayed: true });
    const reused = { status: 422, body: { rule: "idempotency_key_reused" } };
    expect(await send("user", key, "rooms", { title: "b" })).toMatchObject(reused);
    expect(await send("user", key, `rooms/${first.body.id}/messages`, { text: "a" })).toMatchObject(reused);
    expect(await send("other", key, "rooms", { title: "a", label: "b" })).toMatchObject({
      body: { createdBy: "other" },
    });
    for (const bad of ["", "short", "x".repeat(256), `"${key}`, `${key}, ${key}`])
      expect((await send("user", bad, "rooms", {})).body.detail).toMatch(/^Idempotency-Key must be/);
  });

  test("a refusal that changed nothing is decided anew, and a reply with no body is repeated", async () => {
    const [room, key, removal] = [await newRoom(), randomUUID(), randomUUID()];
    const post = () => send("other", key, `rooms/${room}/messages`, { text: "hello" });
    expect((await post()).status).toBe(404);
    await hub.api(tokens.user, "POST", `rooms/${room}/participants`, { id: "other" });
    expect((await post()).status).toBe(201);
    for (const replayed of [false, true])
      expect(await send("user", removal, `rooms/${room}/participants/other`, undefined, "DELETE")).toEqual({
        status: 204,
        replayed,
      });
    // They have left the room, so its reply is theirs no longer.
    expect((await post()).status).toBe(404);
  });

  test("a secret is repeated after a restart, is not stored in the clear, and is kept from a narrower token", async () => {
    const key = randomUUID();
    const issue = (token) => keyed(hub.url, token, key, "api-keys", { principal: "other" });
    const first = await issue(tokens.lead);
    await hub.restart();
    expect(await issue(await hub.login("lead"))).toEqual({ ...first, status: 201, replayed: true });
    const rows = await run(hub.database, "select * from idempotency_keys");
    const stored = JSON.stringify(rows) + rows.map(({ reply }) => Buffer.from(reply ?? "", "base64url")).join();
    for (const secret of [first.body.key, key]) expect(stored).not.toContain(secret);
    const narrowed = await hub.form(
      "/token",
      { grant_type: "client_credentials", scope: "legate:approve" },
      { client: "lead" },
    );
    expect(await issue(narrowed.body.access_token)).toMatchObject({ status: 403, body: { rule: "forbidden" } });
  });

  test("an erasure takes the replies about its room, and the request still does not run again", async () => {
    const [key, otherKey] = [randomUUID(), randomUUID()];
    const { body } = await send("user", key, "rooms", { title: "private words" });
    await send("user", otherKey, "rooms", { title: "kept words" });
    expect((await hub.api(tokens.lead, "POST", "audit/erasures", { room: body.id, reason: "asked" })).status).toBe(200);
    expect(await send("user", key, "rooms", { title: "private words" })).toMatchObject({
      status: 409,
      body: { rule: "already_answered" },
    });
    expect(await titled("private")).toEqual([]);
    expect((await send("user", otherKey, "rooms", { title: "kept words" })).replayed).toBe(true);
  });

  test("a reply that is too large to keep is not repeated, and the request does not run again", async () => {
    const [key, { url }] = [randomUUID(), await mockAgent({ card: { description: "x".repeat(70_000) } })];
    const preview = () => send("lead", key, "cards/preview", { url });
    const first = await preview();
    expect(first.status).toBe(200);
    expect(JSON.stringify(first.body).length).toBeGreaterThan(64 * 1024);
    expect(await preview()).toMatchObject({ status: 409, replayed: false, body: { rule: "already_answered" } });
  });

  test("a caller at the limit can add no key, but can still end things; expired keys are forgotten", async () => {
    const [key, room] = [randomUUID(), await newRoom()];
    await hub.api(tokens.user, "POST", `rooms/${room}/participants`, { id: "other" });
    for (const one of [randomUUID(), key]) await send("user", one, "rooms", {});
    const theirs = "from idempotency_keys where owner = 'user'";
    await run(
      hub.database,
      `update idempotency_keys set nth = nth + 100000 where owner = 'user' and nth = (select max(nth) ${theirs})`,
    );
    expect(await send("user", randomUUID(), "rooms", {})).toMatchObject({
      status: 429,
      body: { rule: "too_many_idempotency_keys" },
    });
    expect((await send("user", randomUUID(), `rooms/${room}/participants/other`, undefined, "DELETE")).status).toBe(
      204,
    );
    await run(hub.database, "update idempotency_keys set expires_at = 1");
    await hub.restart();
    await expect.poll(() => run(hub.database, `select 1 ${theirs}`)).toEqual([]);
    expect(await send("user", key, "rooms", {})).toMatchObject({ status: 201, replayed: false });
  });

  // A trigger stands in for the crash.
  if (engine === "sqlite")
    test("the key commits with the change, so a hub that dies before its reply never runs it twice", async () => {
      const [key, title] = [randomUUID(), randomUUID()];
      const failing = (step) =>
        run(
          hub.database,
          `create trigger failing before ${step} on idempotency_keys begin select raise(abort, 'no'); end`,
        );
      await failing("insert");
      expect((await send("user", key, "rooms", { title })).status).toBeGreaterThanOrEqual(500);
      expect(await titled(title)).toEqual([]);
      await run(hub.database, "drop trigger failing");
      // This leaves on disk just what a crash after the first transaction does.
      await failing("update");
      await send("user", key, "rooms", { title });
      await run(hub.database, "drop trigger failing");
      await hub.restart();
      expect(await send("user", key, "rooms", { title })).toMatchObject({
        status: 409,
        body: { rule: "request_interrupted" },
      });
      expect(await titled(title)).toHaveLength(1);
    });
});

test("a repeat of a request that is still running is refused, and gets the reply once there is one", async () => {
  const held = [];
  const hub = await testHub({ approvals: { webhook: await serve((_, response) => void held.push(response)) } });
  const [token, key] = [await hub.login("lead"), randomUUID()];
  const send = () => keyed(hub.url, token, key, "notifications/test", { destination: "default" });
  const first = send();
  await expect.poll(() => held).toHaveLength(1);
  expect(await send()).toMatchObject({ status: 409, body: { rule: "request_in_progress" } });
  held[0].end();
  const answer = await first;
  expect(await send()).toEqual({ ...answer, status: 200, replayed: true });
  expect(held).toHaveLength(1);
});

test("a command whose reply is lost asks again, and posts once", async () => {
  const [port, listen] = [await freePort(), { host: "127.0.0.1", port: await freePort() }];
  let posts = 0;
  await serve((request, response) => {
    const { method, url: path, headers } = request;
    const drops = path.endsWith("/messages") && ++posts === 1;
    const sent = forward({ ...listen, method, path, headers }, (reply) => {
      if (drops) reply.resume().on("end", () => response.destroy());
      else reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    });
    request.pipe(sent);
  }, port);
  const hub = await testHub({ port, listen: `127.0.0.1:${listen.port}` });
  const room = (await hub.api(await hub.login("user"), "POST", "rooms", {})).body.id;
  expect(await legate(["rooms", "post", room, "hello"], { env: signedIn(hub.as("user")) })).toMatchObject({ code: 0 });
  expect(posts).toBe(2);
  expect((await hub.entries(room)).filter(({ type }) => type === "message.posted")).toHaveLength(1);
});
