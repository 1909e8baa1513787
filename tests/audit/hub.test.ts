import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createLocalJWKSet, decodeJwt, jwtVerify } from "jose";
import pg from "pg";
import { beforeAll, expect, test } from "vitest";
import { csvRow } from "../../src/authority/audit/csv.ts";
import { digest } from "../../src/authority/claims.ts";
import { provesConsistency } from "../../src/authority/merkle.ts";
import { nodeHash } from "../../src/authority/merkle-sha256.ts";
import { exportLimiter } from "../../src/hub/platform/journal/export.ts";
import { run } from "../data/parts.ts";
import { hubOver } from "../gateway/caller.ts";
import { tree } from "../hub/flow.ts";
import { serve } from "../support/agents.ts";
import { legate, signedIn } from "../support/cli.ts";
import { keyFor, onEachDatabase, tempFolder } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { mockAgent, state } from "../support/mock-agent.ts";
import { download, jwksOf, saved, verify } from "./journal.ts";

/** Every byte of SQLite's files, or every row in PostgreSQL. */
async function everything(database) {
  if (!database.startsWith("postgres")) {
    const folder = dirname(database);
    return readdirSync(folder)
      .map((name) => readFileSync(join(folder, name), "latin1"))
      .join();
  }
  const client = new pg.Client(database);
  await client.connect();
  const rows = [];
  for (const { tablename } of (await client.query("select tablename from pg_tables where schemaname = 'public'")).rows)
    rows.push((await client.query(`select * from ${tablename}`)).rows);
  await client.end();
  return JSON.stringify(rows);
}

const roomOf = ({ root }) => decodeJwt(root.access_token).room;

test("exports are limited for each reader and in all, and one that is refused takes no place", () => {
  const admit = exportLimiter();
  const refusal = expect.objectContaining({
    rule: "too_many_exports",
    message: "exports are limited to 16 at once, and 2 for one caller",
    retryAfter: 10,
  });
  const [release] = [admit("keen"), admit("keen")];
  expect(() => admit("keen")).toThrow(refusal);
  for (let nth = 0; nth < 14; nth++) admit(`reader ${nth}`);
  expect(() => admit("late")).toThrow(refusal);
  release();
  expect(() => admit("keen")).not.toThrow();
  expect(() => admit("late")).toThrow(refusal);
});

onEachDatabase("audit", (engine) => {
  let [hub, jwks, admin, user] = [];
  beforeAll(async () => {
    hub = await testHub({ engine });
    [jwks, admin, user] = [await jwksOf(hub), await hub.login("lead"), await hub.login("user")];
  });
  const erase = (body, token = admin) => hub.api(token, "POST", "audit/erasures", body);
  const openRoom = async (body = {}) => (await hub.api(user, "POST", "rooms", body)).body.id;
  const say = async (room, text) => (await hub.api(user, "POST", `rooms/${room}/messages`, { text })).body.id;
  const asAdmin = (...args) => legate(["audit", ...args], { env: signedIn(hub.as("lead")) });

  test("the hub seals by itself, and proves that each checkpoint extends the last", async () => {
    const latest = async () => (await hub.api(user, "GET", "audit/checkpoint")).body;
    const older = await latest();
    const id = await say(await openRoom(), "hello");
    await expect.poll(async () => (await latest()).size).toBe(id);
    const { checkpoint } = await latest();
    const expected = { issuer: hub.url, typ: "legate-checkpoint+jwt" };
    const { payload } = await jwtVerify(checkpoint, createLocalJWKSet(jwks), expected);
    const between = (from, to) => hub.api(user, "GET", `audit/consistency?from=${from}&to=${to}`);
    expect(provesConsistency(nodeHash, older, payload, (await between(older.size, id)).body.proof)).toBe(true);
    expect([(await between(2, 1)).status, (await between(1, id + 1)).status]).toEqual([400, 400]);
    expect((await hub.api(checkpoint, "GET", "rooms")).status).toBe(401);
  });

  test("a participant exports a room from where they joined, and nothing else", async () => {
    const [room, elsewhere] = [await openRoom(), await openRoom()];
    await say(room, "before");
    const outside = await download(hub, "other", `rooms/${room}/export`);
    expect(outside).toMatchObject({ status: 404, text: (await download(hub, "other", "rooms/none/export")).text });
    await hub.api(user, "POST", `rooms/${room}/participants`, { id: "other", history: false });
    await say(elsewhere, "private");
    await say(room, "after");
    const { text } = await download(hub, "other", `rooms/${room}/export`);
    expect(await verify(text, jwks)).toMatchObject({ room, entries: 2 });
    for (const hidden of ["before", "private", elsewhere]) expect(text).not.toContain(hidden);
    for (const path of ["audit/export", "entries", "entries.csv"])
      expect((await download(hub, "user", path)).status).toBe(403);
    const exported = text
      .split("\n")
      .slice(1, 3)
      .map((line) => JSON.parse(line).id);
    const token = await hub.login("other");
    const ids = async (more) =>
      (await hub.api(token, "GET", `entries?room=${room}&${more}`)).body.items.map(({ id }) => id);
    expect(await ids("cursor=0")).toEqual(exported);
    expect(await ids(`order=newest&cursor=${Number.MAX_SAFE_INTEGER}`)).toEqual(exported.toReversed());
    expect(await ids(`order=newest&cursor=${exported[0]}`)).toEqual([]);
    for (const path of ["entries", "entries.csv"])
      expect((await download(hub, "other", `${path}?room=${elsewhere}`)).status).toBe(404);
  });

  test("entries are found by principal, room, type and time", async () => {
    const room = roomOf(await tree(hub));
    const all = await hub.entries(room);
    const found = async (filter) => (await hub.api(admin, "GET", `entries?room=${room}&${filter}`)).body.items;
    expect(await found("user=user")).toEqual(all);
    for (const none of [
      "user=USER",
      "user=use",
      "user=user&resource=repos",
      "until=2001-01-01",
      `until=${all[0].at}`,
      "since=2999-01-01",
    ])
      expect(await found(none), none).toEqual([]);
    expect(await found(`agent=specialist&type=delegation.opened&since=${all[0].at}`)).toMatchObject([
      { target: "specialist" },
    ]);
    expect((await hub.api(admin, "GET", "entries?since=yesterday")).body.detail).toContain("since: must be a date");
    const csv = await download(hub, "lead", `entries.csv?room=${room}&limit=1`);
    expect(csv.text.split("\r\n")).toHaveLength(3);
    expect(csv.headers.get("link")).toContain(`cursor=${all[0].id}>`);
    expect(JSON.parse((await asAdmin("query", "--room", room)).stdout)).toEqual(all);
    expect((await asAdmin("query", "--room", room, "--format", "csv")).stdout.startsWith(csv.text)).toBe(true);
  });

  test("a query that finds nothing says which id no entry names", async () => {
    const room = roomOf(await tree(hub));
    const cases = [
      [["--resource", "ordrs", "--user", "user"], "no entry names the resource ordrs"],
      [["--room", room, "--agent", "specalist"], "no entry in this room names the agent specalist"],
      [["--room", "no-such-room", "--user", "user"], "no entry is in the room no-such-room"],
      [["--room", room, "--user", "user", "--until", "2001-01-01"]],
    ];
    for (const [filters, warning] of cases)
      expect(await asAdmin("query", ...filters)).toMatchObject({
        code: 0,
        stdout: "[]\n",
        stderr: warning ? `warning: ${warning}; check its id\n` : "",
      });
  });

  test("the command names the proof that a room's export needs, and takes no other for a fork", async () => {
    const room = await openRoom();
    const kept = saved((await download(hub, "lead", "audit/export")).text);
    await say(room, "later");
    const exported = saved((await download(hub, "user", `rooms/${room}/export`)).text);
    const check = (...more) =>
      legate(["audit", "verify", exported, "--jwks", saved(jwks), "--checkpoint", kept, ...more]);
    const withProof = (proof) => check("--proof", saved(proof));
    const proofOf = async (sizes) => JSON.parse((await asAdmin("proof", ...sizes.split(" "))).stdout);
    const refused = (words) => ({ code: 1, stderr: expect.stringContaining(words) });

    const [, sizes] = /`legate audit proof ([^`]+)`/.exec((await check()).stderr);
    const proof = await proofOf(sizes);
    expect(await withProof(proof)).toMatchObject({ code: 0, stdout: expect.stringContaining("It extends") });
    expect(await withProof({ status: 401 })).toMatchObject(refused("holds no proof"));
    expect(await withProof(await proofOf("--from 1 --to 2"))).toMatchObject(refused(sizes));
    expect(await asAdmin("proof", "--from", "1", "--to", "99999999")).toMatchObject(refused("are sealed"));
    expect(await withProof({ ...proof, proof: [] })).toMatchObject(refused("forks"));
  });

  test("a page is bounded in bytes", async () => {
    const room = await openRoom();
    for (let count = 0; count < 34; count++)
      await hub.api(user, "POST", `rooms/${room}/notes`, { kind: "context", text: "x".repeat(65_000) });
    const first = (await hub.api(admin, "GET", `entries?room=${room}`)).body;
    const second = (await hub.api(admin, "GET", `entries?room=${room}&cursor=${first.next}`)).body;
    expect([first.items.length, second.items.length, second.next]).toEqual([33, 2, null]);
    const newest = (await hub.api(admin, "GET", `entries?room=${room}&order=newest`)).body;
    const rest = (await hub.api(admin, "GET", `entries?room=${room}&order=newest&cursor=${newest.next}`)).body;
    expect([newest.items.length, rest.next]).toEqual([32, null]);
    expect([...newest.items, ...rest.items].reverse()).toEqual([...first.items, ...second.items]);
  });

  test("erasing a room waits for its work to end, and leaves no words and no digest of them", async () => {
    const intent = "Review the file of Zebulon";
    const work = await tree(hub, { intent });
    const room = roomOf(work);
    await hub.api(user, "PATCH", `rooms/${room}`, { label: "Zebulon-1" });
    await Promise.all(Array.from({ length: 210 }, () => say(room, "Zebulon again")));
    const [opened] = await hub.entries(room);
    for (const body of [{ room }, { entries: [opened.id] }]) expect((await erase(body)).body.rule).toBe("work_is_live");
    await hub.api(user, "POST", `delegations/${work.root.delegation_id}/revoke`, { reason: "Zebulon left" });
    expect((await erase({ room }, user)).status).toBe(403);
    const before = (await download(hub, "user", `rooms/${room}/export`)).text;
    const traces = ["Zebulon", digest(intent), JSON.parse(before.split("\n")[1]).salt];
    const left = async () => {
      const stored = await everything(hub.database);
      return traces.filter((trace) => stored.includes(trace));
    };
    expect(await left()).toEqual(traces);

    const { body } = await erase({ room, reason: "asked" });
    expect(body).toEqual({ erased: 213, records: [expect.any(Number), expect.any(Number)] });
    expect(await left()).toEqual([]);
    const checkpoint = await verify(before, jwks);
    expect(await verify((await download(hub, "lead", "audit/export")).text, jwks, { checkpoint })).toMatchObject({
      erased: 213,
    });
    expect(await verify((await download(hub, "user", `rooms/${room}/export`)).text, jwks)).toMatchObject({
      erased: 213,
    });
    expect((await hub.entries(room)).at(-1)).toMatchObject({
      type: "content.erased",
      actor: "lead",
      content: { reason: "asked" },
    });
    expect((await erase({ room })).body).toEqual({ erased: 0, records: [] });
  });

  test("a refused handoff's words go with the room, and a late report brings none back", async () => {
    const { delegation_id, room } = (await hub.delegate(user, "specialist")).body;
    const agent = await hub.login("specialist");
    const report = (body) => hub.api(agent, "POST", `delegations/${delegation_id}/reports`, { task: "t", ...body });
    await report({ event: "started" });
    const refused = (token, intent) => hub.delegate(token, "specialist", { room, scope: "root", intent });
    await refused(user, "Quentin's salary");
    await refused(await hub.login("other"), "an outsider's words");
    const inRoom = (await hub.entries(room)).filter(({ type }) => type === "delegation.refused");
    expect(inRoom).toMatchObject([{ actor: "user", content: { intent: "Quentin's salary" } }]);

    await hub.api(user, "POST", `delegations/${delegation_id}/revoke`);
    await erase({ room });
    await report({ event: "ended", state: "canceled", text: "Quentin again" });
    expect((await hub.entries(room)).at(-1)).toMatchObject({ type: "task.ended", data: { state: "canceled" } });
    expect((await everything(hub.database)).includes("Quentin")).toBe(false);
  });

  test("single entries are erased, all or none, and one's erasure does not excuse another's", async () => {
    const room = await openRoom({ title: "kept" });
    const [gone, stays] = [await say(room, "one"), await say(room, "two")];
    for (const [body, status] of [
      [{ entries: [stays, 1e9] }, 404],
      [{ room: "none" }, 404],
      [{}, 400],
      [{ room, entries: [1] }, 400],
    ])
      expect((await erase(body)).status).toBe(status);
    const { erased, records } = JSON.parse((await asAdmin("erase", "--entry", String(gone), "--json")).stdout);
    expect(erased).toBe(1);
    expect((await hub.entries(room)).slice(1, 3)).toMatchObject([
      { content: null, erased: true },
      { content: { text: "two" } },
    ]);
    expect((await hub.api(user, "GET", `rooms/${room}`)).body.title).toBe("kept");
    const lines = (await download(hub, "user", `rooms/${room}/export`)).text.split("\n");
    lines[3] = JSON.stringify({ ...JSON.parse(lines[3]), salt: null, content: null, erasedBy: records[0] });
    await expect(verify(lines, jwks)).rejects.toThrow(`entry ${stays} was removed`);
  });

  test("an erased gateway task keeps only its state", async () => {
    const agent = await mockAgent();
    const gateway = await hubOver({ agent }, { engine, outbound: { allow: ["127.0.0.1"] } });
    const caller = gateway.to("agent");
    const job = agent.job((task) => {
      task.chunk("Zebulon ".repeat(3000));
      task.status("completed", "Zebulon is done");
    });
    const message = job.message();
    message.parts.push({ text: "about Zebulon" });
    const url = await serve((_, response) => response.end());
    const { task } = (await caller.send(message, { taskPushNotificationConfig: { url } })).result;
    const room = task.metadata["legate/room"];
    expect((await everything(gateway.database)).includes("Zebulon")).toBe(true);
    expect((await gateway.api(await gateway.login("lead"), "POST", "audit/erasures", { room })).status).toBe(200);
    expect((await everything(gateway.database)).includes("Zebulon")).toBe(false);
    const left = await caller.get(task.id);
    expect(left).toMatchObject({
      id: task.id,
      contextId: task.contextId,
      status: { state: state("completed") },
      metadata: { "legate/erased": true },
    });
    expect((await caller.rpc("ListTasks", {})).result.tasks).toMatchObject([{ id: task.id }]);
    expect((await caller.rpc("ListTaskPushNotificationConfigs", { taskId: task.id })).result.configs ?? []).toEqual([]);
  });

  test("the command exports beside a running hub or a stopped one, and verifies offline", async () => {
    const own = await testHub({ engine });
    const room = roomOf(await tree(own));
    const config = saved({
      url: own.url,
      database: own.database,
      ...keyFor(own.database),
      users: [{ id: "stranger" }],
    });
    const [keys, count] = [saved(await jwksOf(own)), (await own.entries()).length];
    const earlier = saved((await legate(["audit", "export", "--config", config])).stdout);
    expect(await own.entries()).toHaveLength(count);
    await tree(own);
    const last = (await own.entries()).length;
    await own.close();
    const { stdout } = await legate(["audit", "export", "--config", config]);
    const check = (text, ...more) => legate(["audit", "verify", saved(text), "--jwks", keys, ...more]);
    expect(await check(stdout, "--checkpoint", earlier)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(`Verified ${last} entries`),
    });
    expect(await check(stdout.replace("PR #123", "PR #124"))).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/line \d+: the content of entry \d+ was changed/),
    });
    const part = await legate(["audit", "export", "--config", config, "--room", room]);
    expect(await verify(part.stdout, JSON.parse(readFileSync(keys, "utf8")))).toMatchObject({ room });
    const { id } = JSON.parse(part.stdout.trimEnd().split("\n").at(-2));
    await run(own.database, "delete from entries where seq = ?", id);
    expect(await check((await legate(["audit", "export", "--config", config, "--room", room])).stdout)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`entry ${id} of this room is missing`),
    });
  });
});

test("the command makes no database where there is none", async () => {
  const database = join(tempFolder(), "typo.db");
  const result = await legate(["audit", "export", "--config", saved({ url: "http://127.0.0.1:7420", database })]);
  expect(result).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("there is no database") });
  expect(existsSync(database)).toBe(false);
});

test.each(["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "＝1", "a;=1", 'a",=1', "a\n=1"])(
  "%j is no formula in CSV",
  (text) => {
    const row = csvRow({ id: 1, actor: text, content: { text } }).slice(0, -2);
    const cells = [...row.matchAll(/"((?:[^"]|"")*)"/g)].map((match) => match[1]);
    expect(cells).toHaveLength(3);
    for (const cell of cells) expect(cell).not.toMatch(/^\s*[=+\-@＝]|[;\t\r\n]/);
  },
);
