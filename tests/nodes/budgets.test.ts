import { expect, inject, test } from "vitest";
import { mockApi } from "../tools/support.ts";
import { cluster } from "./cluster.ts";

const CALLS = 1_000;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

test.skipIf(!inject("postgres"))(
  "1,000 parallel calls from a tree of agents at two nodes spend exactly the budget [postgres]",
  { timeout: 120_000 },
  async () => {
    const api = await mockApi();
    const operations = { refund: { route: "POST /refund", charge: { usd: "{amount}" } } };
    const { node } = await cluster({
      users: [
        { id: "user", scope: ["*"] },
        { id: "lead", groups: ["admin"] },
      ],
      agents: ["planner", "buyer", "payer"].map((id) => ({ id, scope: ["*"], delegatesTo: ["*"] })),
      resources: [{ id: "billing", protocol: "http", url: api.url, scope: ["*"], operations }],
      limits: { rate: 1e6, burst: 1e6, concurrency: 1e6, overload: { writeAge: "1h", loopDelay: "1h" } },
    });
    const [hub, second] = [await node(), await node()];
    const addresses = [hub.url, second.url];
    expect(new Set(addresses).size).toBe(2);

    const tree = [];
    async function hand(parent, to, usd?) {
      const budget = usd && JSON.stringify({ usd });
      const { body } = await hub.delegate(parent?.token ?? (await hub.login("user")), to, { budget });
      const token = (await hub.exchange(body.access_token, { client: to })).body.access_token;
      tree.push({ id: body.delegation_id, line: [...(parent?.line ?? []), body.delegation_id], token, usd });
      return tree.at(-1);
    }
    const root = await hand(undefined, "planner", 43.7);
    for (const usd of [undefined, 20, 1.3]) {
      const buyer = await hand(root, "buyer", usd);
      await Promise.all([hand(buyer, "payer"), hand(buyer, "payer", 1.1)]);
    }

    const replies = await Promise.all(
      Array.from({ length: CALLS }, async (_, nth) => {
        const [{ token, line }, at] = [tree[(nth >> 1) % tree.length], nth % 2];
        const response = await fetch(`${addresses[at]}/resources/billing/refund`, {
          method: "POST",
          headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
          body: JSON.stringify({ nth, line, amount: 0.1 }),
        });
        return { nth, at, status: response.status, rule: (await response.json()).rule };
      }),
    );

    const received = api.requests.map(({ body }) => JSON.parse(body));
    const allowed = replies.filter(({ status }) => status === 200);
    expect(received).toHaveLength(437);
    expect(new Set(received.map(({ nth }) => nth))).toEqual(new Set(allowed.map(({ nth }) => nth)));
    expect(replies.filter(({ rule }) => rule === "budget_exceeded")).toHaveLength(CALLS - 437);
    expect(new Set(allowed.map(({ at }) => at)).size).toBe(2);
    for (const { id, usd = 43.7 } of tree) {
      const ran = sum(received.filter(({ line }) => line.includes(id)).map(({ amount }) => amount * 10)) / 10;
      const { budget, budgetLeft } = (await hub.apiAs("lead", "GET", `delegations/${id}`)).body;
      expect([budget.usd.spent, budgetLeft.usd]).toEqual([ran, 0]);
      expect(ran).toBeLessThanOrEqual(usd);
    }
  },
);
