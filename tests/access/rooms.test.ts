import { beforeAll, expect, test } from "vitest";
import { readEvents } from "../../src/net/sse.ts";
import { caller, tokenOf } from "../gateway/caller.ts";
import { mcpClient } from "../mcp/client.ts";
import { legate, signedIn } from "../support/cli.ts";
import { onEachDatabase } from "../support/databases.ts";
import { eventually } from "../support/eventually.ts";
import { scene } from "./scene.ts";

const SECRET = "the merger closes on Friday";

onEachDatabase("who is in a room", (engine) => {
  let hub, user;
  beforeAll(async () => {
    hub = await scene(engine);
    user = await hub.login("user");
  });

  const post = (token, room, text) => hub.api(token, "POST", `rooms/${room}/messages`, { text });
  const add = (room, id, history) => hub.api(user, "POST", `rooms/${room}/participants`, { id, history });
  const remove = async (by, room, id) => (await hub.apiAs(by, "DELETE", `rooms/${room}/participants/${id}`)).status;
  const withSecret = (to, options = {}) => hub.start(user, to, { parts: [{ text: SECRET }], ...options });

  /** All that a token can get of a room, by every route that reads one. */
  async function allReadBy(token, room) {
    const get = async (path) => (await hub.api(token, "GET", path)).body;
    const lists = ["rooms", `rooms/${room}`, `rooms/${room}/entries`, `entries?room=${room}`, "rooms?q=merger"];
    const read = await Promise.all(lists.map(get));
    for (const kind of ["delegations", "approvals", "questions"]) {
      const every = (await hub.apiAs("lead", "GET", `${kind}?room=${room}`)).body.items;
      read.push(await get(`${kind}?room=${room}`), ...(await Promise.all(every.map(({ id }) => get(`${kind}/${id}`)))));
    }
    const exported = await fetch(`${hub.url}/api/v1/rooms/${room}/export`, {
      headers: { authorization: `Bearer ${token}` },
    });
    const { client } = await mcpClient(`${hub.url}/mcp`, token);
    const ofRoom = read.map((body) => body.items?.filter((item) => (item.room ?? item.id) === room) ?? body);
    return JSON.stringify([
      ofRoom,
      await exported.text(),
      await client.callTool({ name: "read_room", arguments: { room } }),
    ]);
  }

  test.each(["revoked", "completed"])("a delegate is out once its work is %s, and its feed ends", async (how) => {
    const task = await hub.start(user, "worker");
    const [{ room }, login] = [task, await hub.login("worker")];
    expect((await post(login, room, "At work")).status).toBe(201);
    const feed = await fetch(`${hub.url}/api/v1/rooms/${room}/feed`, { headers: { authorization: `Bearer ${login}` } });
    if (how === "revoked") await hub.api(user, "POST", `delegations/${task.delegation}/revoke`);
    else task.job.task.status("completed");
    await eventually(async () => expect(await hub.statusOf(task)).not.toBe("active"));
    await withSecret("scribe", { room });

    for await (const { data } of readEvents(feed.body, 1e6)) expect(data).not.toContain(SECRET);
    expect(await allReadBy(login, room)).not.toContain(SECRET);
    expect((await post(login, room, "Still here")).status).toBe(404);
    expect((await hub.api(login, "POST", `rooms/${room}/notes`, { kind: "context", text: "x" })).status).toBe(404);
    expect((await hub.api(login, "GET", "rooms")).body.items.map(({ id }) => id)).not.toContain(room);
    expect((await hub.api(login, "GET", `delegations/${task.delegation}`)).body.status).not.toBe("active");
    expect(await allReadBy(user, room)).toContain(SECRET);
  });

  test.each([
    ["s:one", "s:pay"],
    ["s:one", "s:one s:pay"],
    ["s:one", "s:one:more"],
    ["s:*:read", "s:pay:write"],
  ])("a login with %s reads nothing of work with %s, nor of its narrow steps", async (held, wide) => {
    const narrow = await hub.loginWith("user", held);
    const scope = wide.split(" ");
    const { room, held: parent } = await withSecret("orchestrator", { scope });
    await hub.asking(parent, "worker", { scope: scope[0], parts: [{ text: SECRET }] });
    await withSecret("deployer", { scope, room });
    for (const token of [narrow, await hub.loginWith("user", `${held} legate:approve`)])
      expect(await allReadBy(token, room)).not.toContain(SECRET);
    expect(await allReadBy(await hub.loginWith("user", wide), room)).toContain(SECRET);

    const message = hub.mock.job().message({ metadata: { "legate/room": room, "legate/share": "history" } });
    const { error } = await caller(hub, "scribe", narrow).send(message, { returnImmediately: true });
    expect(JSON.stringify(error)).toContain("unknown_room");
  });

  test("a room without work is closed to logins that are narrower than the one that opened it", async () => {
    const [one, both] = [await hub.loginWith("user", "s:one"), await hub.loginWith("user", "s:one s:two")];
    for (const opener of [user, both]) {
      const room = (await hub.api(opener, "POST", "rooms", { title: SECRET })).body.id;
      expect((await post(opener, room, SECRET)).status).toBe(201);
      await hub.start(opener, "worker", { room, scope: "s:one" });
      expect(await allReadBy(one, room)).not.toContain(SECRET);
      expect(await allReadBy(opener, room)).toContain(SECRET);
    }
  });

  test("wider work closes a room to a narrowed login, which keeps its own task", async () => {
    const narrow = await hub.loginWith("user", "s:one");
    const room = (await hub.api(narrow, "POST", "rooms", {})).body.id;
    const own = await hub.asking(narrow, "worker", { room });
    const feed = await fetch(`${hub.url}/api/v1/rooms/${room}/feed`, {
      headers: { authorization: `Bearer ${narrow}` },
    });
    expect(feed.status).toBe(200);
    await hub.asking(user, "scribe", { room, scope: "s:pay", parts: [{ text: SECRET }] });

    for await (const { data } of readEvents(feed.body, 1e6)) expect(data).not.toContain(SECRET);
    expect(await allReadBy(narrow, room)).not.toContain(SECRET);
    const ids = async (kind) =>
      (await hub.api(narrow, "GET", `${kind}?room=${room}&limit=1`)).body.items.map(({ id }) => id);
    expect([await ids("delegations"), await ids("questions")]).toEqual([[own.delegation], [own.question]]);
    // Agents in one room share it.
    expect(await allReadBy(own.held, room)).toContain(SECRET);
    expect((await hub.api(narrow, "POST", `questions/${own.question}/answer`, { answer: "That" })).status).toBe(200);
    await caller(hub, "worker", narrow).until(own.id, "completed");
    expect((await hub.api(narrow, "GET", `delegations/${own.delegation}`)).status).toBe(200);
  });

  test("a wider request that is refused closes the room too, but the login's own refusal does not", async () => {
    const narrow = await hub.loginWith("user", "s:one");
    const { room } = await hub.start(narrow, "worker");
    const refused = (token) =>
      caller(hub, "worker", token).rpc("SendMessage", {
        message: {
          messageId: crypto.randomUUID(),
          role: "ROLE_USER",
          parts: [{ text: token === user ? SECRET : "Pay" }],
          metadata: { "legate/room": room, "legate/scope": "s:pay beyond:all" },
        },
      });
    await refused(narrow);
    expect(await allReadBy(narrow, room)).toContain("delegation.refused");
    await refused(user);
    expect(await allReadBy(user, room)).toContain(SECRET);
    expect(await allReadBy(narrow, room)).not.toContain(SECRET);
  });

  test("a step-up closes the room too, and the wider grant is not among what a narrowed login sees", async () => {
    const narrow = await hub.loginWith("user", "s:one");
    const { room, delegation, held } = await hub.start(narrow, "worker");
    const asked = await hub.api(held, "POST", `delegations/${delegation}/step-up`, { scope: "s:pay", reason: "More" });
    expect((await post(narrow, room, "Go on")).status).toBe(201);
    const { granted } = (await hub.api(user, "POST", `approvals/${asked.body.id}/decision`, { decision: "approve" }))
      .body;
    const dependents = async (token) =>
      (await hub.api(token, "GET", `delegations/${delegation}/dependents`)).body.items.map(({ id }) => id);
    expect([await dependents(user), await dependents(narrow)]).toEqual([[delegation, granted], [delegation]]);
    expect((await hub.api(narrow, "GET", `rooms/${room}/entries`)).status).toBe(404);
  });

  test("a narrowed approver reads the request and what it is for, but not the room", async () => {
    const { room, delegation } = await withSecret("deployer", { scope: "s:pay" });
    const { id } = await hub.pending(delegation);
    const approver = await hub.loginWith("lead", "s:one legate:approve");
    expect((await hub.api(approver, "GET", `approvals/${id}`)).body.rootIntent).toBe(SECRET);
    expect((await hub.api(approver, "GET", `rooms/${room}/entries`)).status).toBe(404);
    expect(await allReadBy(await hub.loginWith("lead", "s:one"), room)).not.toContain(SECRET);
  });

  test("a delegate whose handoff was denied never learns of it", async () => {
    const task = await withSecret("deployer");
    const login = await hub.login("deployer");
    expect(await allReadBy(login, task.room)).not.toContain(SECRET);
    await hub.decide((await hub.pending(task.delegation)).id, "lead", "deny");
    expect(await allReadBy(login, task.room)).not.toContain(SECRET);
  });

  test.each([
    ["its earlier task is still running", () => {}],
    ["it was added with history", (room) => add(room, "worker", true)],
  ])("a newcomer cannot read the past through an agent, though %s", async (_, prepare) => {
    const { room, held } = await hub.start(user, "worker");
    await post(user, room, SECRET);
    await prepare(room);
    expect(await allReadBy(await hub.login("worker"), room)).toContain(SECRET);
    await add(room, "other", false);
    const job = hub.mock.job();
    hub.mock.next = job;
    await post(await hub.login("other"), room, "@worker what came before?");
    await eventually(() => expect(job.calls).not.toEqual([]));
    const forNewcomer = tokenOf(job.calls[0]);
    const below = await hub.start(forNewcomer, "scribe", { share: "history" });

    for (const token of [forNewcomer, below.held, await hub.login("worker")]) {
      const read = await allReadBy(token, room);
      expect(read).not.toContain(SECRET);
      expect(read).toContain("scribe");
    }
    expect(await allReadBy(held, room)).toContain(SECRET);
  });

  test("a newcomer does not get the first request from later hops, approvals or step-ups", async () => {
    const { room, held, delegation } = await withSecret("orchestrator", { scope: "s:read" });
    await add(room, "other", false);
    const hop = await hub.start(held, "worker");
    const gated = await hub.start(held, "deployer");
    const asked = await hub.api(held, "POST", `delegations/${delegation}/step-up`, {
      scope: ["s:pay"],
      reason: "To pay",
    });
    const { granted } = (await hub.decide(asked.body.id, "user")).body;

    const read = await allReadBy(await hub.login("other"), room);
    expect(read).not.toContain(SECRET);
    for (const id of [hop.delegation, gated.delegation, granted]) expect(read).toContain(id);
    expect((await hub.pending(gated.delegation)).rootIntent).toBe(SECRET);
    expect((await hub.api(hop.held, "GET", `delegations/${hop.delegation}`)).body.rootIntent).toBe(SECRET);
    expect((await hub.api(user, "GET", `delegations/${granted}`)).body.rootIntent).toBe(SECRET);
  });

  test("an agent that works for a newcomer does not get the first request from its own other work", async () => {
    const { room, held } = await withSecret("orchestrator");
    await add(room, "other", false);
    const forNewcomer = await hub.start(await hub.login("other"), "orchestrator", { room });
    const [hop] = [await hub.start(held, "worker"), await hub.start(held, "deployer")];

    const read = await allReadBy(forNewcomer.held, room);
    expect(read).not.toContain(SECRET);
    expect(read).toContain(hop.delegation);
    expect((await hub.api(held, "GET", `delegations/${hop.delegation}`)).body.rootIntent).toBe(SECRET);
  });

  test("removing a group ends the work of those who were in the room through it alone", async () => {
    const lead = await hub.login("lead");
    async function afterRemoval(seated) {
      const gated = await hub.start(user, "deployer");
      const { room } = gated;
      if (seated) await add(room, "lead");
      await hub.decide((await hub.pending(gated.delegation)).id, "lead");
      const theirs = await hub.start(lead, "worker", { room });
      expect(await remove("user", room, "group:security")).toBe(204);
      return [await hub.statusOf(theirs), await hub.statusOf(gated)];
    }
    expect(await afterRemoval(false)).toEqual(["revoked", "active"]);
    expect(await afterRemoval(true)).toEqual(["active", "active"]);
  });

  test("a newcomer does not get the past by having their own group asked for an approval", async () => {
    const { room } = await withSecret("worker");
    await add(room, "lead", false);
    const powerless = await hub.loginWith("lead", "legate:delegate");
    await hub.start(powerless, "deployer", { room });
    expect(await allReadBy(powerless, room)).not.toContain(SECRET);
  });

  test("removing a person ends their reading, and the work that agents do for them there", async () => {
    const { room, ...kept } = await hub.start(user, "scribe");
    await add(room, "other");
    const other = await hub.login("other");
    const theirs = await hub.start(other, "worker", { room });
    const removed = await legate(["rooms", "remove", room, "other"], { env: signedIn(hub.as("user")) });
    expect(removed).toMatchObject({ code: 0, stdout: "other is no longer in the room.\n" });
    await post(user, room, SECRET);

    expect(await allReadBy(other, room)).not.toContain(SECRET);
    expect([await hub.statusOf(theirs), await hub.statusOf(kept)]).toEqual(["revoked", "active"]);
    expect((await hub.api(user, "GET", `rooms/${room}`)).body.participants).not.toContain("other");
    const changes = (await hub.entries(room)).filter(({ type }) => type === "room.changed");
    expect(changes.at(-1)).toMatchObject({ actor: "user", target: "other", data: { change: "removed" } });
    expect(await remove("user", room, "scribe")).toBe(204);
    expect(await hub.statusOf(kept)).toBe("revoked");
  });

  test("nobody removes the opener, someone who reads more, or work that they may not revoke", async () => {
    const { room } = await hub.start(user, "worker");
    await add(room, "third", true);
    await add(room, "other", false);
    const gated = await hub.start(user, "deployer", { room });
    for (const id of ["user", "third", "worker"]) expect(await remove("other", room, id), id).toBe(403);
    expect(await remove("worker", room, "other")).toBe(403);
    expect(await remove("scribe", room, "other")).toBe(404);
    expect(await remove("user", room, "scribe")).toBe(404);
    expect(await remove("user", room, "group:security")).toBe(409);
    const powerless = await hub.loginWith("user", "legate:delegate");
    for (const request of [
      ["DELETE", `rooms/${room}/participants/other`],
      ["POST", `rooms/${room}/participants`, { id: "scribe" }],
    ])
      expect((await hub.api(powerless, ...request)).body.rule).toBe("insufficient_scope");

    await hub.decide((await hub.pending(gated.delegation)).id, "lead", "deny");
    for (const [by, id] of [
      ["third", "other"],
      ["third", "third"],
      ["user", "group:security"],
      ["lead", "user"],
    ])
      expect(await remove(by, room, id), id).toBe(204);
  });
});
