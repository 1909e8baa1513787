import { afterEach, beforeAll, expect, test, vi } from "vitest";
import { caller } from "../gateway/caller.ts";
import { onEachDatabase } from "../support/databases.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { shop } from "./scene.ts";

const mock = await mockAgent();
afterEach(() => void vi.useRealTimers());

onEachDatabase("reported usage", (engine) => {
  let hub: Awaited<ReturnType<typeof shop>>;
  beforeAll(async () => {
    const agents = ["orchestrator", "specialist"].map((id) => ({
      id,
      url: mock.url,
      scope: ["*"],
      delegatesTo: ["*"],
    }));
    const period = [{ unit: "credits", limit: 100, per: "366d" }];
    hub = await shop({
      engine,
      agents: [...agents, { id: "payer", scope: ["*"], budgets: period }],
      budgets: { other: period },
    });
  });
  const report = (task, usage, id?, token = task.token) =>
    hub.api(token, "POST", `delegations/${task.id}/usage`, { id, usage });
  const reported = async ({ room }) => (await hub.entries(room)).filter(({ type }) => type === "usage.reported");

  test("it counts along the chain, and past a limit it stops all further work", async () => {
    const root = await hub.start({ tokens: 1000 });
    const child = await root.hand("specialist");
    expect((await report(child, { tokens: 1000, seconds: 0.5 })).body).toEqual({
      budget: { tokens: { limit: 1000, spent: 1000, reported: 1000 } },
      budgetLeft: { tokens: 0 },
      overdrawn: false,
    });
    expect((await root.call("read")).status).toBe(200);
    expect((await report(child, { tokens: 1 }, "r-2")).body.overdrawn).toBe(true);
    expect(await root.call("read")).toMatchObject({ rule: "budget_exceeded", unit: "tokens" });
    expect((await root.hand("specialist")).rule).toBe("budget_exceeded");
    expect(await reported(root)).toMatchObject([
      { source: "reported", actor: "specialist", delegation: child.id, data: { usage: { seconds: "0.5" } } },
      { data: { usage: { tokens: "1" }, report: "r-2" } },
    ]);
  });

  test("an id counts once for its delegation, also in parallel, and cannot be given to other amounts", async () => {
    const root = await hub.start({ tokens: 100 });
    const replies = await Promise.all([7, "7", "7.0", 7].map((tokens) => report(root, { tokens }, "one")));
    expect(replies.map(({ body }) => body.budgetLeft.tokens)).toEqual([93, 93, 93, 93]);
    expect((await report(root, { tokens: 8 }, "one")).body.rule).toBe("report_changed");
    expect((await report(await root.hand("specialist"), { tokens: 8 }, "one")).body.budgetLeft.tokens).toBe(85);
    expect(await reported(root)).toHaveLength(2);
  });

  test.each([
    [{ calls: 1 }, "the hub counts itself"],
    [{ tokens: 1, handoffs: 0 }, "the hub counts itself"],
    [{ tokens: -1 }, "must not be negative"],
    [{}, "must name a unit"],
    [undefined, "usage"],
  ])("%j is refused", async (usage, cause) => {
    const { status, body } = await report(await hub.start(), usage);
    expect([status, body.detail]).toEqual([400, expect.stringContaining(cause)]);
  });

  test("only the delegate reports, and only under the task that its token is for", async () => {
    const [root, elsewhere] = [await hub.start({ tokens: 5 }), await hub.start(undefined, "specialist")];
    const child = await root.hand("specialist");
    const others = [root.token, await hub.login("user"), await hub.login("lead"), elsewhere.token];
    const replies = await Promise.all(others.map((token) => report(child, { tokens: 1 }, undefined, token)));
    expect(replies.map(({ status }) => status)).toEqual([403, 403, 403, 404]);
    expect(await reported(root)).toEqual([]);
  });

  test("an agent that is already in the room cannot report under a handoff that was not approved", async () => {
    const root = await hub.start({ tokens: 5 }, "specialist");
    await hub.use(`@approval("finance") forbid (principal, action, resource == Agent::"specialist");`);
    await hub.start(undefined, "specialist", "user", { room: root.room, intent: "held back" });
    const { id, delegation } = await hub.pending("held back");
    const attempt = async () => report({ id: delegation }, { tokens: 1 }, undefined, await hub.login("specialist"));
    expect((await attempt()).body.detail).toContain("was not approved");
    await hub.decide(id, "lead", "deny");
    expect((await attempt()).body.detail).toContain("was not approved");
    await hub.use("");
  });

  test("after a revocation, a report counts against no period but the agent's own", async () => {
    const root = await hub.start({ credits: 50 }, "payer", "other");
    await report(root, { credits: 10 });
    await hub.apiAs("other", "POST", `delegations/${root.id}/revoke`);
    const late = await report(root, { credits: 1000 }, undefined, await hub.login("payer"));
    expect(late.body.budget.credits).toEqual({ limit: 50, spent: 1010, reported: 1010 });
    expect((await hub.start(undefined, "payer")).rule).toBe("budget_exceeded");
    const next = await hub.start(undefined, "orchestrator", "other");
    expect(next.rule).toBeUndefined();
    expect((await next.view()).budgetLeft).toEqual({ credits: 90 });
  });

  test("for five minutes after the end, the agent's own credentials report, and the task's token does not", async () => {
    const root = await hub.start({ tokens: 100 });
    const [job, gateway] = [mock.job((task) => task.status("working")), caller(hub, "specialist", root.token)];
    const { task } = (await gateway.send(job.message(), { returnImmediately: true })).result;
    await expect.poll(() => job.calls.length).toBeGreaterThan(0);
    const { authorization, "legate-reference": reference } = job.calls[0].headers;
    const child = { id: task.metadata["legate/delegation"], token: authorization.slice("Bearer ".length) };
    const own = await hub.login("specialist");
    const byReference = async (tokens) => {
      const headers = { authorization: `Bearer ${own}`, "legate-reference": reference };
      const response = await fetch(`${hub.url}/api/v1/delegations/${child.id}/usage`, {
        method: "POST",
        headers: { ...headers, "content-type": "application/json" },
        body: JSON.stringify({ usage: { tokens } }),
      });
      return (await response.json()).budgetLeft;
    };
    expect((await report(child, { tokens: 0 })).status).toBe(200);
    expect(await byReference(10)).toEqual({ tokens: 90 });
    await gateway.rpc("CancelTask", { id: task.id });
    expect((await report(child, { tokens: 1 })).status).toBe(401);
    expect(await byReference(20)).toEqual({ tokens: 70 });

    vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 301_000, shouldAdvanceTime: true });
    const late = await report(child, { tokens: 1 }, undefined, await hub.login("specialist"));
    expect(late.body).toMatchObject({ rule: "parent_ended", detail: expect.stringContaining("over 5 minutes") });
  });
});
