import { beforeAll, describe, expect, test } from "vitest";
import { tree } from "../hub/flow.ts";
import { testAgents } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

onEachDatabase("what the console asks", (engine) => {
  let hub;
  beforeAll(async () => {
    const folder = policyFolder();
    hub = governed(await testHub({ engine, policies: folder }), folder);
  });

  /** The ids on each page. */
  async function pages(id, path) {
    const found = [];
    for (let cursor = ""; cursor !== undefined; ) {
      const { body } = await hub.apiAs(id, "GET", path + cursor);
      found.push(body.items.map((item) => item.id));
      cursor = body.next === null ? undefined : `&cursor=${body.next}`;
    }
    return found;
  }
  const post = async ({ access_token, delegation_id }, path, body) =>
    (await hub.api(access_token, "POST", `delegations/${delegation_id}/${path}`, body)).body;
  async function work() {
    const { root, child, orchestrator, specialist } = await tree(hub);
    const { room } = (await hub.apiAs("user", "GET", `delegations/${root.delegation_id}`)).body;
    return { room, root: { ...root, ...orchestrator }, child: { ...child, ...specialist } };
  }

  test("approvals that wait on the caller fill their pages, however many others lie between", async () => {
    const ask = async ({ child }, group, quorum = 1) =>
      (await post(child, "approvals", { action: "a", group, quorum })).id;
    const mine = await work();
    const oldest = await ask(mine, "security");
    for (let hops = 0; hops < 13; hops++) {
      const others = await work();
      await Promise.all(Array.from({ length: 16 }, () => ask(others, "finance")));
    }
    const [second, voted, settled] = [
      await ask(mine, "security"),
      await ask(mine, "security", 2),
      await ask(mine, "security"),
    ];
    const newest = await ask(mine, "security");
    for (const id of [voted, settled]) await hub.decide(id, "lead");
    expect(await pages("lead", "approvals?mayDecide=true&limit=2")).toEqual([[newest, second], [oldest]]);
    expect(await pages("lead", `approvals?mayDecide=false&room=${mine.room}`)).toEqual([[settled, voted]]);
    expect(await pages("user", "approvals?mayDecide=true")).toEqual([[]]);
    expect((await hub.apiAs("lead", "GET", "approvals?mayDecide=maybe")).status).toBe(400);
  });

  test("questions that the caller may answer leave out another's and the answered", async () => {
    const ids = [];
    for (const to of [undefined, "other", "user", undefined]) {
      const { room, child } = await work();
      await hub.apiAs("user", "POST", `rooms/${room}/participants`, { id: "other" });
      ids.push((await post(child, "questions", { text: "Which?", to })).id);
    }
    await hub.apiAs("user", "POST", `questions/${ids[3]}/answer`, { answer: "That" });
    expect(await pages("user", "questions?mayAnswer=true&limit=1")).toEqual([[ids[2]], [ids[0]]]);
    expect(await pages("user", "questions?mayAnswer=false")).toEqual([[ids[3], ids[1]]]);
    expect(await pages("other", "questions?mayAnswer=true")).toEqual([[ids[1]]]);
    expect(await pages("lead", "questions?mayAnswer=true")).toEqual([[]]);
  });

  test("rooms are listed by state", async () => {
    const { room, root, child } = await work();
    async function states() {
      const found = [];
      for (const state of ["waiting", "active", "idle"])
        if ((await pages("user", `rooms?state=${state}`)).flat().includes(room)) found.push(state);
      return found;
    }
    expect(await states()).toEqual(["active"]);
    await post(child, "questions", { text: "Which?" });
    expect(await states()).toEqual(["waiting"]);
    await post(root, "close", {});
    expect(await states()).toEqual(["idle"]);
    expect((await hub.apiAs("user", "GET", "rooms?state=busy")).status).toBe(400);
  });

  test("an agent's work is what was handed to it, as far as the caller may see", async () => {
    const [mine, theirs] = [await hub.walk(["user", "specialist", "intern"]), await hub.walk(["other", "intern"])];
    expect(await pages("user", "delegations?agent=intern")).toEqual([[mine.delegation_id]]);
    expect(await pages("lead", "delegations?agent=intern")).toEqual([[theirs.delegation_id, mine.delegation_id]]);
  });

  test("a delegation says who may end it, until it has ended", async () => {
    const { room, root, child } = await work();
    await hub.apiAs("user", "POST", `rooms/${room}/participants`, { id: "other" });
    async function may(token, { delegation_id }) {
      const { mayRevoke, mayClose } = (await hub.api(token, "GET", `delegations/${delegation_id}`)).body;
      return [mayRevoke, mayClose];
    }
    const [user, other, lead] = await Promise.all(["user", "other", "lead"].map(hub.login));
    expect(await may(user, root)).toEqual([true, true]);
    expect(await may(user, child)).toEqual([true, false]);
    expect(await may(lead, child)).toEqual([true, false]);
    expect(await may(other, child)).toEqual([false, false]);
    expect(await may(child.access_token, child)).toEqual([false, true]);
    // The specialist is a party to this one too, but its token is for another.
    const sibling = (await hub.delegate(root.access_token, "specialist")).body;
    expect(await may(child.access_token, sibling)).toEqual([false, false]);
    await post(root, "close", {});
    expect(await may(user, root)).toEqual([false, false]);
  });

  test("the dependents are exactly what a revocation then ends", async () => {
    const { root, child } = await work();
    await hub.delegate(root.access_token, "specialist");
    const closed = (await hub.delegate(child.access_token, "intern")).body.delegation_id;
    await hub.api(child.access_token, "POST", `delegations/${closed}/close`);
    const below = (await hub.delegate(child.access_token, "intern")).body.delegation_id;
    const asked = await post(child, "step-up", { scope: ["security-scan:more"], reason: "Related" });
    const { granted } = (await hub.decide(asked.id, "user")).body;
    const held = (await hub.exchange(child.access_token, { client: "specialist", delegation_id: granted })).body;
    const belowGrant = (await hub.delegate(held.access_token, "intern")).body.delegation_id;

    const path = `delegations/${child.delegation_id}`;
    const [shown] = await pages("user", `${path}/dependents`);
    expect(shown).toEqual([child.delegation_id, below, granted, belowGrant]);
    expect((await hub.apiAs("other", "GET", `${path}/dependents`)).status).toBe(404);
    expect((await hub.apiAs("user", "POST", `${path}/revoke`)).body.ended.sort()).toEqual(shown.sort());
    expect(await pages("user", `${path}/dependents`)).toEqual([[]]);
  });
});

describe("POST tasks", async () => {
  const folder = policyFolder(onAgent("intern", '@id("gated") @approval("security")'));
  const world = await testAgents({ policies: folder });
  const hub = governed(world.hub, folder);
  const start = (fields, by = "user") =>
    hub.apiAs(by, "POST", "tasks", { agent: "specialist", text: "Scan it", ...fields });
  const delegation = async ({ body }) => (await hub.apiAs("user", "GET", `delegations/${body.delegation}`)).body;

  test("answers while the skill runs, with the text as the intent and the data as its input", async () => {
    let finish;
    const finished = new Promise((resolve) => {
      finish = resolve;
    });
    const { target, scope, runs } = world.job({ specialist: () => finished });
    const started = await start({ data: { target }, skill: "security-scan", scope: [scope] });
    expect(started.status).toBe(201);
    const { task, room } = started.body;
    const expected = { task, room, intent: "Scan it", skill: "security-scan", scope: [scope], door: "gateway" };
    expect(await delegation(started)).toMatchObject({ ...expected, status: "active" });
    finish({ done: true });
    await expect.poll(async () => (await delegation(started)).outcome).toBe("completed");
    expect(runs).toHaveLength(1);
  });

  test("waits at a gate, in the room that is named", async () => {
    const room = (await hub.apiAs("user", "POST", "rooms", {})).body.id;
    expect(await delegation(await start({ agent: "intern", room }))).toMatchObject({ room, status: "pending" });
  });

  test("a refusal has its rule, and is on record once", async () => {
    const room = (await hub.apiAs("other", "POST", "rooms", {})).body.id;
    for (const [fields, status, rule] of [
      [{ scope: ["payments:*"] }, 403, "scope_too_wide"],
      [{ room }, 403, "unknown_room"],
      [{ agent: "nobody" }, 404, "unknown_delegate"],
      [{ agent: "other" }, 404, "unknown_delegate"],
    ]) {
      const refusals = async () => (await hub.entries()).filter(({ type }) => type.endsWith(".refused"));
      const before = (await refusals()).length;
      expect((await start(fields)).body).toMatchObject({ status, rule });
      expect((await refusals()).slice(before)).toMatchObject([{ actor: "user", data: { rule } }]);
    }
  });

  test.each([{ text: "" }, { scope: [] }, { scope: ["a b"] }, { data: [1] }, { more: 1 }])(
    "refuses %j",
    async (fields) => {
      expect((await start(fields)).body).toMatchObject({ status: 400, rule: "invalid_request" });
    },
  );

  test("an agent with no card is given nothing", async () => {
    const other = await testHub();
    const user = await other.login("user");
    const { body } = await other.api(user, "POST", "tasks", { agent: "orchestrator", text: "Go" });
    expect(body.rule).toBe("unavailable");
    expect((await other.api(user, "GET", "delegations")).body.items).toEqual([]);
  });
});
