import { randomUUID } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { readEvents } from "../../src/net/sse.ts";
import { stopped, testAgents } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";

onEachDatabase("rooms", (engine) => {
  let world, hub;
  beforeAll(async () => {
    world = await testAgents({ engine });
    hub = world.hub;
  });
  const api = async (id, ...call) => hub.api(await hub.login(id), ...call);
  const items = async (id, path) => (await api(id, "GET", path)).body.items;
  const newRoom = async (fields = {}, id = "user") => (await api(id, "POST", "rooms", fields)).body.id;
  const say = (id, room, text, mentions?) => api(id, "POST", `rooms/${room}/messages`, { text, mentions });
  const add = (id, room, fields) => api(id, "POST", `rooms/${room}/participants`, fields);

  async function feed(id, room, query = "", headers = {}) {
    const authorization = `Bearer ${await hub.login(id)}`;
    const { body } = await fetch(`${hub.url}/api/v1/rooms/${room}/feed${query}`, {
      headers: { authorization, ...headers },
    });
    const events = readEvents(body.values(), 1e8);
    /** The entries up to the message with that text, or to the end of the stream. */
    return async (text?) => {
      const entries = [];
      for (let next = await events.next(); !next.done; next = await events.next()) {
        entries.push(JSON.parse(next.value.data));
        if (text && entries.at(-1).content?.text === text) break;
      }
      return entries;
    };
  }

  test("people label a room and add participants; agents do neither", async () => {
    const room = await newRoom({ title: "Outage", label: "INC-1" });
    await add("user", room, { id: "other" });
    await add("other", room, { id: "intern" });
    expect((await api("other", "PATCH", `rooms/${room}`, { label: "INC-2" })).body).toMatchObject({
      title: "Outage",
      label: "INC-2",
      state: "idle",
      participants: ["other", "user", "intern"],
    });
    expect(await items("user", "rooms?label=INC-2")).toMatchObject([{ id: room }]);
    expect((await api("intern", "PATCH", `rooms/${room}`, { label: "x" })).status).toBe(403);
    expect((await add("intern", room, { id: "specialist" })).status).toBe(403);
    for (const id of ["nobody", "repos"]) expect((await add("user", room, { id })).status).toBe(400);
    expect((await api("repos", "POST", "rooms", {})).status).toBe(403);
    expect((await say("user", room, "@a @b @c @d @e @f @g @h @i")).body.detail).toContain("at most 8");
  });

  describe.each(["direct", "gateway"])("%s", (via) => {
    test("what an agent shares is in the record, with its chain", async () => {
      const { target, runs } = world.job({
        async orchestrator(task) {
          await task.note("assumed", "main is the base", { base: "main" });
          return task.delegate("security-scan", { target }, { via });
        },
        async specialist(task) {
          await task.note("context", "the diff");
          return { tasks: await task.say("done, @intern") };
        },
      });
      expect(await world.client().delegate("review", { target }, { via })).toEqual({ tasks: [] });
      const chain = ["user", "orchestrator", "specialist"];
      const entries = await items("user", `rooms/${runs[0].task.room}/entries`);
      expect(entries.filter(({ type }) => type.endsWith(".posted"))).toMatchObject([
        { actor: "orchestrator", source: "reported", data: { kind: "assumed" }, content: { data: { base: "main" } } },
        { chain, data: { kind: "context" }, content: { text: "the diff" } },
        { chain, type: "message.posted", data: { mentions: [] } },
      ]);
    });

    test.each([
      [false, false, []],
      [false, true, ["by orchestrator"]],
      [true, false, []],
      [true, true, ["by user", "by orchestrator"]],
    ])("history shared by the user: %s, by the orchestrator: %s", async (first, second, seen) => {
      const room = await newRoom();
      await say("user", room, "by user");
      const { target } = world.job({
        async orchestrator(task) {
          await task.say("by orchestrator");
          return task.delegate("security-scan", { target }, { via, shareHistory: second });
        },
        specialist: async (task) =>
          (await task.readRoom()).filter(({ type }) => type === "message.posted").map(({ content }) => content.text),
      });
      expect(await world.client().delegate("review", { target }, { via, room, shareHistory: first })).toEqual(seen);
    });
  });

  test("no route shows a latecomer the past, nor lets them share it", async () => {
    const word = `secret${randomUUID()}`;
    const room = await newRoom({ title: word });
    const { target } = world.job({
      intern: (task) => Promise.all([task.approval(word, { group: "security" }), task.ask(word), stopped(task)]),
    });
    const earlier = await world.client().handoff("intern", { room, intent: word });
    await earlier.send({ input: { target } });
    const lists = ["delegations", "approvals", "questions"];
    const past = () => Promise.all(lists.map((list) => items("user", `${list}?room=${room}`)));
    await expect.poll(async () => (await past()).map((found) => found.length)).toEqual([1, 1, 1]);
    const ids = (await past()).map(([{ id }]) => id);

    await add("user", room, { id: "other", history: false });
    await add("other", room, { id: "orchestrator", history: true });
    await world.client("other").handoff("specialist", { room, shareHistory: true });
    await say("user", room, "now");
    for (const id of ["other", "orchestrator", "specialist"]) {
      const paths = ["rooms", `rooms/${room}`, `rooms/${room}/entries?cursor=0`, ...lists];
      const replies = await Promise.all(paths.map((path) => api(id, "GET", path)));
      expect(replies.map(({ status }) => status)).toEqual(paths.map(() => 200));
      const fed = await (await feed(id, room, "?cursor=0"))("now");
      expect(JSON.stringify([replies, fed])).not.toContain(word);
      expect(await items(id, `rooms?q=${word}`)).toEqual([]);
      for (const [index, list] of lists.entries())
        expect((await api(id, "GET", `${list}/${ids[index]}`)).status).toBe(404);
    }
    await earlier.cancel();
  });

  test("a mention gives an agent a task, and its answer appears in the room", async () => {
    const [room, { target }] = [await newRoom(), world.job()];
    const { tasks } = (await say("user", room, "@intern, look. cc @other @nobody me@specialist")).body;
    expect(tasks).toEqual([{ agent: "intern", task: expect.any(String) }]);
    await expect.poll(() => items("user", `questions?room=${room}`)).toHaveLength(1);
    const [{ id }] = await items("user", `questions?room=${room}`);
    await api("user", "POST", `questions/${id}/answer`, { answer: target });
    await expect
      .poll(() => items("user", `rooms/${room}/entries?type=task.ended`))
      .toMatchObject([{ chain: ["user", "intern"], content: { artifacts: [{ parts: [{ data: { target } }] }] } }]);
  });

  test("a refused mention says why", async () => {
    const { target } = world.job({ orchestrator: (task) => task.say("Help", { mentions: ["intern", "nobody"] }) });
    expect(await world.client().delegate("review", { target })).toEqual([
      { agent: "intern", refused: { rule: expect.any(String), reason: expect.stringContaining("delegate to intern") } },
      { agent: "nobody", refused: { rule: "unknown_delegate", reason: expect.stringContaining("nobody") } },
    ]);
  });

  test("the feed is live, and resumes with no gap or repeat, also across a restart", async () => {
    const [room, token] = [await newRoom(), await hub.login("user")];
    const burst = async (count, last) => {
      const post = (text) => hub.api(token, "POST", `rooms/${room}/messages`, { text });
      await Promise.all(Array.from({ length: count }, (_, index) => post(`${index}`)));
      await post(last);
    };
    const live = await feed("user", room);
    const [seen] = await Promise.all([live("one"), burst(20, "one")]);
    await burst(105, "two");
    seen.push(...(await (await feed("user", room, `?cursor=${seen.at(-1).id}`))("two")));
    await hub.restart();
    await burst(2, "three");
    const resumed = await feed("user", room, "?cursor=0", { "last-event-id": String(seen.at(-1).id) });
    seen.push(...(await Promise.all([resumed("four"), burst(5, "four")]))[0]);
    expect(seen).toEqual(await hub.entries(room));
  });

  test("a feed ends when its reader is no longer in the room", async () => {
    await api("lead", "POST", "users", { id: "temp", apiKey: hub.as("temp").secret, groups: ["admin"] });
    const room = await newRoom();
    const read = await feed("temp", room);
    await say("user", room, "before");
    await read("before");
    expect((await api("lead", "PATCH", "users/temp", { groups: [] })).status).toBe(200);
    await say("user", room, "after");
    expect(await read("after")).toEqual([]);
  });

  test("search takes its words literally, in any case, and pages", async () => {
    const label = randomUUID();
    const titles = ["100% done", "1000 done", "a_b!", "axb", "ÉTÉ Проверка 審査", "back\\slash"];
    for (const title of titles) await newRoom({ title, label });
    const found = async (q) =>
      (await items("user", `rooms?${new URLSearchParams({ q, label })}`)).map(({ title }) => titles.indexOf(title));
    const wanted = { "0%": [0], "%": [0], a_b: [2], "!": [2], "DONE 10": [1, 0], "\\": [5], "' or 1=1": [] };
    for (const [q, indexes] of Object.entries(wanted)) expect(await found(q), q).toEqual(indexes);
    for (const q of ["été", "ÉTÉ", "пРОВЕРКА", "審"]) expect(await found(q), q).toEqual([4]);
    expect(await found(`${"a ".repeat(126)}xb`)).toEqual([3]);
    expect(await found(String.fromCodePoint(...Array.from({ length: 256 }, (_, at) => 0x400 + at)))).toEqual([]);

    const paged = [];
    for (let cursor = ""; cursor !== null; ) {
      const { body } = await api("user", "GET", `rooms?q=${label}&limit=4${cursor && `&cursor=${cursor}`}`);
      paged.push(body.items.map(({ title }) => title));
      cursor = body.next;
    }
    expect(paged).toEqual([titles.slice(2).reverse(), titles.slice(0, 2).reverse()]);
  });

  test("an outsider cannot tell a room from none", async () => {
    const { target } = world.job({ intern: (task) => task.ask("?") });
    const handoff = await world.client().handoff("intern");
    await handoff.send({ input: { target } });
    const [question] = await items("user", `questions?room=${handoff.room}`);
    const elsewhere = await hub.delegate(await hub.login("other"), "intern");
    const held = (await hub.exchange(elsewhere.body.access_token, { client: "intern" })).body.access_token;
    const calls = (room, asked, delegation) => [
      ...["", "/entries", "/feed", "/people"].map((path) => ["GET", `rooms/${room}${path}`]),
      ["PATCH", `rooms/${room}`, { label: "x" }],
      ["POST", `rooms/${room}/participants`, { id: "other" }],
      ["POST", `rooms/${room}/messages`, { text: "hi", mentions: ["specialist"] }],
      ["POST", `rooms/${room}/notes`, { kind: "decided", text: "x" }],
      ["GET", `questions/${asked}?wait=1`],
      ...["pass", "withdraw"].map((verb) => ["POST", `questions/${asked}/${verb}`]),
      ...["answer", "received"].map((verb) => ["POST", `questions/${asked}/${verb}`, { answer: "x" }]),
      ["POST", `delegations/${delegation}/questions`, { text: "?" }],
      ...["delegations", "approvals", "questions"].map((list) => ["GET", `${list}?room=${room}`]),
    ];
    for (const token of [await hub.login("other"), held]) {
      const replies = async (...ids) =>
        (await Promise.all(calls(...ids).map((call) => hub.api(token, ...call)))).map(({ body }) => body);
      const real = await replies(handoff.room, question.id, handoff.id);
      expect(real).toEqual(await replies(randomUUID(), randomUUID(), randomUUID()));
      expect(new Set(real.map((body) => body.status ?? body.items.length))).toEqual(new Set([404, 0]));
    }
    for (const via of ["direct", "gateway"]) {
      const refusal = (room) => world.client("other").delegate("assist", { target }, { via, room }).catch(String);
      expect(await refusal(handoff.room)).toBe(await refusal(randomUUID()));
    }
  });
});
