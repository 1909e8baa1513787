import { beforeAll, expect, test } from "vitest";
import { testAgents } from "../support/agents.ts";
import { onEachDatabase } from "../support/databases.ts";
import { shop } from "./scene.ts";

onEachDatabase("asking for more", (engine) => {
  let hub: Awaited<ReturnType<typeof shop>>;
  beforeAll(async () => {
    const budgets = {
      other: [{ unit: "usd", limit: 100, per: "request" }],
      payer: [{ unit: "usd", limit: 30, per: "366d" }],
    };
    hub = await shop({ engine, budgets });
  });
  const ask = async (task, wanted, token = task.token) =>
    (await hub.api(token, "POST", `delegations/${task.id}/step-up`, { reason: "One more refund", ...wanted })).body;
  const raised = async ({ room }) => (await hub.entries(room)).filter(({ type }) => type === "budget.raised");

  test("the limits in the way rise just enough, once, and the same token then works", async () => {
    const root = await hub.start({ usd: 50, calls: 9 });
    const [child, sibling] = [await root.hand("specialist", { usd: 10 }), await root.hand("specialist", { usd: 40 })];
    await Promise.all([child.call("refund", { amount: 8 }), sibling.call("refund", { amount: 35 })]);
    const approval = await ask(child, { budget: { usd: 20.5, calls: 1, credits: 3 } });
    expect(approval).toMatchObject({ kind: "budget", target: "user", budget: { usd: 20.5 }, status: "pending" });
    expect((await child.call("refund", { amount: 20.5 })).rule).toBe("budget_exceeded");

    const votes = await Promise.all([hub.decide(approval.id, "user"), hub.decide(approval.id, "user")]);
    expect(votes.map(({ status }) => status).sort()).toEqual([200, 409]);
    expect((await raised(root)).map(({ data }) => data.raised)).toEqual([
      [
        { delegation: root.id, unit: "usd", from: "50", to: "63.5" },
        { delegation: child.id, unit: "usd", from: "10", to: "28.5" },
      ],
    ]);
    expect((await child.call("refund", { amount: 20.5 })).status).toBe(200);
    expect((await child.view()).budgetLeft).toEqual({ usd: 0, calls: 6 });
    expect((await sibling.view()).budget.usd.limit).toBe(40);
  });

  test("a raise lets overdrawn work go on, and a denial changes nothing", async () => {
    const root = await hub.start({ tokens: 10 });
    await hub.api(root.token, "POST", `delegations/${root.id}/usage`, { usage: { tokens: 25 } });
    await hub.decide((await ask(root, { budget: { tokens: 5 } })).id, "user", "deny");
    expect((await root.call("read")).rule).toBe("budget_exceeded");
    await hub.decide((await ask(root, { budget: { tokens: 5 } })).id, "user");
    expect((await root.call("read")).status).toBe(200);
    expect((await root.view()).budget.tokens.limit).toBe(30);
  });

  test("what the operator's budgets would stop is refused at once, and again at the decision", async () => {
    const root = await hub.start({ usd: 60 }, "orchestrator", "other");
    expect(await ask(root, { budget: { usd: 101 } })).toMatchObject({
      rule: "budget_exceeded",
      limit: 100,
      detail: expect.stringContaining("other's budget per request has 100 usd left"),
    });
    const { id } = await ask(root, { budget: { usd: 90 } });
    await root.call("refund", { amount: 20 });
    expect((await hub.decide(id, "other")).body).toMatchObject({ rule: "budget_exceeded", left: 80 });
    expect([(await hub.approval(id)).status, await raised(root)]).toEqual(["pending", []]);
  });

  test("only the delegate asks, and only the root user, with the power to approve, decides", async () => {
    const root = await hub.start({ usd: 1 }, "orchestrator", "user", { scope: "billing:*" });
    const child = await root.hand("specialist");
    expect((await ask(child, { budget: { usd: 5 } }, root.token)).status).toBe(403);
    const { id } = await ask(child, { budget: { usd: 5 } });
    const vote = async (token) =>
      (await hub.api(token, "POST", `approvals/${id}/decision`, { decision: "approve" })).body;
    const narrowed = async (scope) =>
      (await hub.form("/token", { grant_type: "client_credentials", scope }, { client: "user" })).body.access_token;
    expect((await vote(root.token)).rule).toBe("not_a_person");
    expect((await vote(await hub.login("lead"))).rule).toBe("not_an_approver");
    expect((await vote(await narrowed("billing:*"))).rule).toBe("insufficient_scope");
    expect((await vote(await narrowed("mail:* legate:approve"))).status).toBe(404);
    expect(await raised(root)).toEqual([]);
    expect((await vote(await narrowed("billing:* legate:approve"))).status).toBe("approved");
  });

  test.each([[{}], [{ budget: {} }], [{ budget: { usd: "0.0" } }], [{ budget: { usd: 1 }, scope: ["a"] }]])(
    "%j is no request",
    async (wanted) => expect(await ask(await hub.start(), wanted)).toMatchObject({ status: 400 }),
  );

  test("a scope step-up draws on the work that asked, and on the period of an agent in between", async () => {
    async function stepUp(task) {
      const { granted } = (await hub.decide((await ask(task, { scope: ["*"] })).id, "user")).body;
      const token = (await hub.exchange(task.token, { delegation_id: granted, client: "specialist" })).body
        .access_token;
      const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
      const url = `${hub.url}/resources/billing/refund`;
      const refund = async (amount) =>
        (await fetch(url, { method: "POST", headers, body: JSON.stringify({ amount }) })).json();
      return { id: granted, token, refund };
    }
    const root = await hub.start({ usd: 20 }, "payer", "user", { scope: "mail:*" });
    const more = await stepUp(await root.hand("specialist"));
    expect((await more.refund(21)).detail).toContain("the request's budget has 20 usd left");
    await more.refund(20);
    expect((await root.view()).budget.usd.spent).toBe(20);
    await hub.decide((await ask(more, { budget: { usd: 4 } })).id, "user");
    expect((await root.view()).budget.usd.limit).toBe(24);

    const next = await stepUp(await (await hub.start(undefined, "payer")).hand("specialist"));
    expect((await next.refund(11)).detail).toContain("payer's budget per 366d has 10 usd left");
  });
});

test("a library agent reports, asks for more, and reports again once it is cancelled", async () => {
  const { hub, job } = await testAgents();
  const seen = [];
  let late: Promise<{ budgetLeft: object }>;
  const { target, runs } = job({
    async specialist(task) {
      seen.push(await task.reportUsage({ tokens: 120 }));
      seen.push(await task.requestBudget({ tokens: 50 }, "The diff is long"), await task.budget());
      await new Promise((resolve) => task.signal.addEventListener("abort", resolve));
      late = task.reportUsage({ tokens: 5 });
    },
  });
  const user = await hub.login("user");
  const message = {
    messageId: "m",
    role: "ROLE_USER",
    parts: [{ data: { target } }],
    metadata: { "legate/skill": "security-scan", "legate/budget": { tokens: 100 } },
  };
  const headers = { authorization: `Bearer ${user}`, "content-type": "application/json", "a2a-version": "1.0" };
  const rpc = async (method, params) => {
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
    return (await fetch(`${hub.url}/agents/specialist`, { method: "POST", headers, body })).json();
  };
  const { task } = (await rpc("SendMessage", { message })).result;
  expect(task.status).toMatchObject({
    state: "TASK_STATE_AUTH_REQUIRED",
    message: { parts: [{ text: "waiting for user to allow 50 tokens more" }] },
  });
  const [{ id }] = (await hub.api(user, "GET", `approvals?mayDecide=true&room=${runs[0].task.room}`)).body.items;
  await hub.api(user, "POST", `approvals/${id}/decision`, { decision: "approve" });
  const after = { budget: { tokens: { limit: 170, spent: 120, reported: 120 } }, budgetLeft: { tokens: 50 } };
  await expect.poll(() => seen).toMatchObject([{ overdrawn: true }, after, after]);
  await rpc("CancelTask", { id: task.id });
  await expect.poll(() => late).toMatchObject({ budgetLeft: { tokens: 45 } });
});
