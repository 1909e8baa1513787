import { beforeAll, expect, test } from "vitest";
import { readEvents } from "../../src/net/sse.ts";
import { onEachDatabase } from "../support/databases.ts";
import { testHub } from "../support/hub.ts";
import { SCOPE, statusOf, tree } from "./flow.ts";

onEachDatabase("ending a delegation", (engine) => {
  let hub;
  beforeAll(async () => {
    hub = await testHub({ engine });
  });
  const post = (token, { delegation_id }, verb, body?) =>
    hub.api(token, "POST", `delegations/${delegation_id}/${verb}`, body);

  test.each([
    ["close", "closed"],
    ["revoke", "revoked"],
  ])("%s ends all below, once, and nothing beside or above", async (verb, status) => {
    const { login, root, orchestrator, child, specialist } = await tree(hub);
    const grandchild = (await hub.delegate(specialist.access_token, "intern")).body;
    const sibling = (await hub.delegate(orchestrator.access_token, "specialist")).body;
    const { body } = await post(orchestrator.access_token, child, verb, { reason: "enough" });
    expect(body).toMatchObject({ status, ended: [child.delegation_id, grandchild.delegation_id] });
    expect(await Promise.all([root, sibling, grandchild].map((one) => statusOf(hub, one)))).toEqual([
      "active",
      "active",
      status,
    ]);
    expect((await post(login, child, "revoke")).body).toMatchObject({ status, ended: [] });
    expect((await hub.entries(root.room)).filter(({ type }) => type === "delegation.ended")).toMatchObject([
      { actor: "orchestrator", content: { comment: "enough" } },
      { data: { ancestor: child.delegation_id } },
    ]);
    expect((await hub.api(specialist.access_token, "GET", "me")).body).toMatchObject({
      status: 401,
      rule: "parent_ended",
    });
  });

  test.each([
    ["revoke", { user: 200, orchestrator: 200, lead: 200, specialist: 403, other: 404, repos: 404 }],
    ["close", { user: 403, orchestrator: 200, lead: 403, specialist: 200, other: 404, repos: 404 }],
  ])("who may %s", async (verb, answers) => {
    for (const [id, status] of Object.entries(answers)) {
      const { child } = await tree(hub);
      expect([id, (await post(await hub.login(id), child, verb)).status]).toEqual([id, status]);
      expect((await statusOf(hub, child)) === "active").toBe(status !== 200);
    }
    expect((await hub.entries()).at(-1)).toMatchObject({ type: "request.refused", actor: "repos" });
  });

  test("a held token does not reach another tree of the same agent", async () => {
    const first = await tree(hub);
    const second = await tree(hub, { room: first.root.room });
    expect((await post(first.orchestrator.access_token, second.child, "revoke")).status).toBe(403);
    expect((await post(first.orchestrator.access_token, (await tree(hub)).child, "revoke")).status).toBe(404);
  });

  test("a revoke that races with children being born leaves none alive", async () => {
    const { login, root, specialist } = await tree(hub);
    let [born, revoking] = [0, undefined];
    const breed = async () => {
      for (;;) {
        const { status, body } = await hub.delegate(specialist.access_token, "intern");
        if (status !== 200) return body.rule;
        if (++born === 10) revoking = post(login, root, "revoke");
      }
    };
    expect(await Promise.all(Array.from({ length: 8 }, breed))).toEqual(Array(8).fill("parent_ended"));
    expect((await revoking).body.ended).toHaveLength(born + 2);
    expect((await hub.api(login, "GET", `delegations?tree=${root.delegation_id}&status=active`)).body.items).toEqual(
      [],
    );
  });

  async function follow(id) {
    const response = await fetch(`${hub.url}/api/v1/revocations`, {
      headers: { authorization: `Bearer ${await hub.login(id)}` },
    });
    const events = readEvents(response.body, 1_000_000);
    return { next: async () => JSON.parse((await events.next()).value.data), stop: () => events.return(undefined) };
  }

  test("the feed covers the backlog, announces an ending and beats", async () => {
    const [old, live] = [await tree(hub), await tree(hub)];
    const before = Date.now();
    await post(old.login, old.root, "close");
    const [resource, agent] = [await follow("repos"), await follow("specialist")];
    const ids = ({ ended }) => ended.map(({ id }) => id);
    const backlog = await resource.next();
    expect(ids(backlog).slice(-2)).toEqual([old.root.delegation_id, old.child.delegation_id]);
    expect(backlog.completeSince).toBeLessThan(before - 300_000);
    const agentBacklog = ids(await agent.next());
    expect(agentBacklog).toContain(old.child.delegation_id);
    expect(agentBacklog).not.toContain(old.root.delegation_id);

    await post(live.login, live.root, "revoke");
    let message = await agent.next();
    while (message.ended.length === 0) message = await agent.next();
    expect(message.ended).toEqual([{ id: live.child.delegation_id, status: "revoked", at: expect.any(Number) }]);
    expect(await agent.next()).toMatchObject({ ended: [], keys: [expect.any(String)] });
    await Promise.all([resource.stop(), agent.stop()]);
  });

  test("the feed is not for users or held tokens", async () => {
    const { login, specialist } = await tree(hub);
    for (const token of [login, specialist.access_token])
      expect((await hub.api(token, "GET", "revocations")).status).toBe(403);
  });

  test("a delegation opens one task, and the task's end closes it", async () => {
    const { root, orchestrator, child, specialist } = await tree(hub);
    const grandchild = (await hub.delegate(specialist.access_token, "intern")).body;
    const login = await hub.login("specialist");
    const report = async (event, task, more?) => (await post(login, child, "reports", { event, task, ...more })).body;
    expect((await post(orchestrator.access_token, child, "reports", { event: "started", task: "t1" })).status).toBe(
      403,
    );
    expect(await report("progress", "t1", { text: "early" })).toMatchObject({ status: 409, rule: "not_started" });
    for (const _ of [1, 2])
      expect(await report("started", "t1")).toMatchObject({ task: "t1", rootIntent: "Review PR #123" });
    expect(await report("started", "t2")).toMatchObject({ status: 409, rule: "replayed" });
    await report("progress", "t1", { text: "a\0b \ud800" });
    for (const _ of [1, 2]) expect((await report("ended", "t1", { state: "completed" })).status).toBe("closed");
    expect(await report("progress", "t1", { text: "late" })).toMatchObject({ status: 409, rule: "parent_ended" });
    expect(await statusOf(hub, grandchild)).toBe("closed");
    expect((await hub.entries(root.room)).filter(({ source }) => source === "reported")).toMatchObject([
      { type: "task.started", actor: "specialist" },
      { type: "task.progress", content: { text: "a\0b \ud800" } },
      { type: "task.ended", data: { state: "completed" } },
    ]);
  });

  test("only a resource reports accesses, and the chain is the hub's own", async () => {
    const { root, child, specialist } = await tree(hub);
    const access = {
      id: "a1",
      delegation: child.delegation_id,
      kind: "held",
      at: new Date().toISOString(),
      method: "GET",
      path: "/files",
      scope: [SCOPE],
      count: 1,
    };
    const repos = await hub.login("repos");
    const send = async (token, ...accesses) => (await hub.api(token, "POST", "accesses", { accesses })).status;
    expect(await send(specialist.access_token, access)).toBe(403);
    expect(await send(repos, { ...access, chain: ["lead"] })).toBe(400);
    expect(await send(repos, access, { ...access, id: "a2", refused: "scope" })).toBe(204);
    expect((await hub.entries(root.room)).slice(-2)).toMatchObject([
      {
        type: "resource.accessed",
        actor: "repos",
        chain: ["user", "orchestrator", "specialist"],
        content: { path: "/files" },
      },
      { type: "resource.refused", data: { reason: "scope" } },
    ]);
  });
});
