import { expect, test } from "vitest";
import { caller } from "../gateway/caller.ts";
import { SPECIALIST, tokenIn, twoHubs } from "../mesh/hubs.ts";
import { mockAgent } from "../support/mock-agent.ts";

test("each hub counts against its own budgets alone", async () => {
  const mock = await mockAgent();
  const budgets = [
    { unit: "handoffs", limit: 1, per: "request" },
    { unit: "tokens", limit: 900, per: "1d" },
  ];
  const agent = { url: mock.url, scope: ["scan:*"], delegatesTo: ["*"] };
  const agents = [
    { id: "specialist", ...agent, budgets },
    { id: "helper", ...agent },
  ];
  const { acme, globex } = await twoHubs({ globex: { agents } });
  const root = await acme.walk(["user", "orchestrator"], { budget: JSON.stringify({ handoffs: 3, tokens: 10 }) });
  const left = async () => (await acme.apiAs("lead", "GET", `delegations/${root.delegation_id}`)).body.budgetLeft;

  const withBudget = await acme.delegate(root.held, SPECIALIST, { budget: JSON.stringify({ tokens: 1 }) });
  expect(withBudget.body.rule).toBe("budget_not_enforceable");

  const job = mock.job(() => {});
  await caller(acme, SPECIALIST, root.held).send(job.message(), { returnImmediately: true });
  await expect.poll(() => job.calls.length).toBeGreaterThan(0);
  const held = (await globex.exchange(tokenIn(job.calls[0]), { client: "specialist" })).body;
  const post = async (path, body) =>
    (await globex.api(held.access_token, "POST", `delegations/${held.delegation_id}/${path}`, body)).body;
  expect((await post("usage", { usage: { tokens: 500 } })).budgetLeft).toEqual({ handoffs: 1, tokens: 400 });
  expect((await globex.delegate(held.access_token, "helper")).status).toBe(200);
  expect((await globex.delegate(held.access_token, "helper")).body.rule).toBe("budget_exceeded");
  expect((await post("step-up", { budget: { tokens: 1 }, reason: "More" })).rule).toBe("may_not_delegate");
  expect(await left()).toEqual({ handoffs: 2, tokens: 10 });
});
