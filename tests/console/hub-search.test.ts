import { randomUUID } from "node:crypto";
import { copyFileSync } from "node:fs";
import fc from "fast-check";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { openRoom } from "../../src/hub/domain/rooms/rooms.ts";
import { searchRooms } from "../../src/hub/domain/rooms/search.ts";
import { excerptAt, fold } from "../../src/hub/domain/rooms/searchable.ts";
import { append } from "../../src/hub/platform/journal/append.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { legate, signedIn } from "../support/cli.ts";
import { newDatabase, onEachDatabase } from "../support/databases.ts";
import { CAST, testHub } from "../support/hub.ts";
import { mockAgent } from "../support/mock-agent.ts";

const unique = () => `w${randomUUID().replaceAll("-", "")}`;
const userNamed = (id) => ({
  principal: { id, kind: "user", groups: [], scope: ["*"] },
  authority: { principal: id, scope: ["*"] },
  claims: { kind: "login" },
});

async function opened(database) {
  const store = await openStore(database);
  onTestFinished(() => store.close());
  return store;
}

onEachDatabase("searching rooms", (engine) => {
  let hub, agent, user, other, lead;
  beforeAll(async () => {
    agent = await mockAgent({ card: { name: "Übersetzer" } });
    hub = await testHub({ engine, agents: [...CAST.agents, { id: "mock", url: agent.url, scope: ["notes:*"] }] });
    [user, other, lead] = await Promise.all(["user", "other", "lead"].map(hub.login));
  });
  const search = async (token, q, more = {}) => {
    const { status, body } = await hub.api(token, "GET", `rooms?${new URLSearchParams({ q, ...more })}`);
    expect(status).toBe(200);
    return body.items;
  };
  const newRoom = async (title = "") => (await hub.api(user, "POST", "rooms", { title })).body.id;
  const post = async (room, text) => (await hub.api(user, "POST", `rooms/${room}/messages`, { text })).body.id;

  test("finds a request, a message, a result and an agent, and says where", async () => {
    const [asked, said, result] = [unique(), unique(), unique()];
    agent.next = agent.job((task) => {
      task.chunk(`The answer is ${result.slice(0, 9)}`);
      task.chunk(result.slice(9));
      task.chunk({ data: { rows: [{ city: 'line\n"Köln"', id: 4711 }] } });
      task.status("completed", `${"filler ".repeat(9_000)}closing-remark`);
    });
    const text = `${"Please ".repeat(100)}${asked}`;
    const { room } = (await hub.api(user, "POST", "tasks", { agent: "mock", text })).body;
    await expect.poll(async () => (await hub.entries(room)).some(({ type }) => type === "task.ended")).toBe(true);
    const entry = await post(room, `Thanks for ${said}!`);

    const places = async (q) => (await search(user, q)).map(({ id, matches }) => [id, ...matches.map((one) => one.in)]);
    const wanted = { [asked]: "request", [result]: "result", '"KÖLN"': "result", "closing-remark": "result" };
    for (const [q, place] of Object.entries({ ...wanted, übersetzer: "agent", mock: "agent" }))
      expect(await places(q), q).toEqual([[room, place]]);
    expect(await places(`${result} ${asked}`)).toEqual([[room, "request", "result"]]);
    expect((await search(user, said.toUpperCase()))[0].matches).toEqual([
      { in: "message", entry, before: "Thanks for ", match: said, after: "!" },
    ]);
    for (const q of [`${asked} absent`, "artifactId", "ROLE_USER"]) expect(await places(q), q).toEqual([]);
    expect(await search(other, asked)).toEqual([]);

    if (engine !== "sqlite") return;
    const { stdout } = await legate(["rooms", "list", said], { env: signedIn(hub.as("user")) });
    expect(stdout).toMatch(new RegExp(`FOUND IN\\n${room} .* message: Thanks for ${said}!`));
  });

  test("in any script, case, width and composition", async () => {
    const room = await newRoom();
    await post(room, "Straße ΟΔΟΣ İstanbul cafe\u0301 ＡＢＣ ﾃﾞｰﾀ 東京都庁 مرحبا 𐐀𐐁 🎉");
    const written = { STRASSE: "Straße", οδος: "ΟΔΟΣ", istanbul: "İstanbul", CAFÉ: "cafe\u0301", ABC: "ＡＢＣ" };
    const more = { データ: "ﾃﾞｰﾀ", 京都: "京都", مرحبا: "مرحبا", 𐐨𐐩: "𐐀𐐁", "🎉": "🎉" };
    for (const [q, match] of Object.entries({ ...written, ...more }))
      expect(await search(user, q, { id: room }), q).toMatchObject([{ matches: [{ match }] }]);
  });

  test("never what came before someone joined, even with a cursor that points there, nor after they left", async () => {
    const [title, before, after] = [unique(), unique(), unique()];
    const room = await newRoom(title);
    const hidden = await post(room, before);
    const elsewhere = await post(await newRoom(), before);
    await hub.api(user, "POST", `rooms/${room}/participants`, { id: "other", history: false });
    await post(room, after);
    expect(await search(other, after)).toMatchObject([{ id: room, title: "" }]);
    for (const q of [title, before, `${before} ${after}`]) expect(await search(other, q)).toEqual([]);
    for (const cursor of [`${room}~0`, `${room}~0~${hidden}`, `${room}~0~${elsewhere + 99}~${elsewhere}`])
      expect(await search(other, before, { cursor })).toEqual([]);
    const later = await post(await newRoom(), before);
    expect(await search(other, before, { cursor: `${room}~0~${later}` })).toEqual([]);
    expect((await hub.api(other, "GET", "rooms?q=a&cursor=a~b")).status).toBe(400);
    await hub.api(user, "DELETE", `rooms/${room}/participants/other`);
    expect(await search(other, after)).toEqual([]);
  });

  test("reads no more of a cursor's entries than there are words, and each once", async () => {
    const [room, one, two] = [await newRoom(), unique(), unique()];
    const [first, second] = [await post(room, one), await post(room, two)];
    const resumed = (q, ...found) => search(user, q, { cursor: [room, second, ...found].join("~") });
    expect(await resumed(two, second)).toHaveLength(1);
    expect(await resumed(two, first, second)).toEqual([]);
    expect(await resumed(`${one} ${two}`, first, first, first, second)).toHaveLength(1);
  });

  test("never work that a narrowed login does not cover, nor what is erased", async () => {
    const [room, word] = [await newRoom(), unique()];
    const entry = await post(room, word);
    const narrow = await hub.form("/token", { grant_type: "client_credentials", scope: "notes:a" }, { client: "user" });
    expect(await search(narrow.body.access_token, word)).toEqual([]);
    expect([await search(user, word), await search(lead, word)]).toMatchObject([[{ id: room }], [{ id: room }]]);
    await hub.api(lead, "POST", "audit/erasures", { entries: [entry] });
    expect([await search(user, word), await search(lead, word)]).toEqual([[], []]);
  });

  test("a request stops within a large room or among many rooms, and the next goes on from there", async () => {
    const store = await opened(await newDatabase(engine));
    const large = await store.write(async (batch) => {
      const room = openRoom(batch, "ada", "");
      for (const text of ["first", ...Array(36).fill("x".repeat(500_000)), "last"])
        await append(batch, { type: "message.posted", room, content: { text } });
      for (let made = 0; engine === "sqlite" && made < 1_001; made++) openRoom(batch, "ada", "");
      return room;
    });
    const pages = [];
    for (let cursor; cursor !== null; cursor = pages.at(-1).next)
      pages.push(await searchRooms(store, userNamed("ada"), { q: "last first", cursor, limit: 10 }));
    expect(pages.map(({ items }) => items.length)).toEqual(engine === "sqlite" ? [0, 0, 1] : [0, 1]);
    expect(pages.at(-1).items).toMatchObject([{ id: large, matches: [{ match: "first" }, { match: "last" }] }]);
  });
});

test("finds what format 1 stored", async () => {
  const file = await newDatabase();
  copyFileSync(new URL("../fixtures/format-1/hub.sqlite", import.meta.url), file);
  const store = await opened(file);
  const rows = await store.all(
    query
      .selectFrom("entries")
      .innerJoin("rooms", "rooms.id", "room_id")
      .select(["room_id", "created_by", "content"])
      .where("type", "in", ["message.posted", "note.posted", "question.asked"])
      .where("content", "is not", null),
  );
  expect(rows.length).toBeGreaterThan(0);
  for (const { room_id, created_by, content } of rows) {
    const { items } = await searchRooms(store, userNamed(created_by), { q: JSON.parse(content).text, limit: 50 });
    expect(items.map(({ id }) => id)).toContain(room_id);
  }
});

test("an excerpt is a stretch of the text, and its match has the word", () => {
  const unit = fc.constantFrom("a", "B", " ", "ß", "İ", "e\u0301", "ﬃ", "Σ", "𐐀", "ﾃﾞ", "\u1112\u1161\u11ab", "㍿");
  const run = fc.string({ unit, maxLength: 150, size: "max" });
  fc.assert(
    fc.property(run, fc.string({ unit, minLength: 1, maxLength: 5 }), run, (start, sought, end) => {
      const [text, word] = [start + sought + end, fold(sought)];
      const { before, match, after } = excerptAt(text, fold(text).indexOf(word), word);
      expect(fold(match)).toContain(word);
      expect(text).toContain((before + match + after).replaceAll("…", ""));
      expect([before, match, after].every((piece) => piece.isWellFormed())).toBe(true);
    }),
  );
});
