import { beforeAll, expect, test } from "vitest";
import { amountsIn } from "../../src/authority/budget.ts";
import { count, refund, sweepCounters } from "../../src/hub/domain/budgets/counters.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { later } from "../hub/flow.ts";
import { newDatabase, onEachDatabase } from "../support/databases.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { onAgent } from "../support/policies.ts";
import { shop } from "./scene.ts";

const allowed = (replies) => replies.filter(({ status }) => status === 200).length;
const times = (count, call) => Promise.all(Array.from({ length: count }, (_, nth) => call(nth)));

onEachDatabase("budgets", (engine) => {
  let hub: Awaited<ReturnType<typeof shop>>;
  beforeAll(async () => {
    hub = await shop({
      engine,
      budgets: {
        other: [
          { unit: "usd", limit: 100, per: "request" },
          { unit: "usd", limit: "150", per: "366d" },
        ],
        payer: [{ unit: "calls", limit: 3, per: "request" }],
      },
    });
  });

  test("children share what their parent has, and parallel calls spend it exactly", async () => {
    const root = await hub.start({ usd: 1 });
    const children = await times(4, () => root.hand("specialist"));
    const before = hub.billing.requests.length;
    const replies = await times(24, (nth) => children[nth % 4].call("refund", { amount: 0.1 }));
    expect([allowed(replies), hub.billing.requests.length - before]).toEqual([10, 10]);
    expect(replies.find(({ status }) => status !== 200)).toMatchObject({
      status: 403,
      rule: "budget_exceeded",
      unit: "usd",
      limit: 1,
      left: 0,
      detail: "this call needs 0.1 usd, but the request's budget has 0 usd left of its limit of 1",
    });
    expect(await root.view()).toMatchObject({ budget: { usd: { limit: 1, spent: 1 } }, budgetLeft: { usd: 0 } });
    const shares = await Promise.all(children.map(async (child) => (await child.view()).budget.usd.spent * 10));
    expect(Math.round(shares.reduce((a, b) => a + b))).toBe(10);
    expect((await root.call("read")).status).toBe(200);
  });

  test("a child may be given less than is left, and never more", async () => {
    const root = await hub.start({ usd: 50 });
    await root.call("refund", { amount: "20.00" });
    expect(await root.hand("specialist", { usd: 30.01 })).toMatchObject({ rule: "budget_exceeded", left: 30 });
    const child = await root.hand("specialist", { usd: 5, calls: 2 });
    expect((await child.call("refund", { amount: 6 })).detail).toContain("this task's budget has 5 usd left");
    expect(allowed(await times(3, () => child.call("refund", { amount: 1 })))).toBe(2);
    expect((await root.view()).budget).toEqual({ usd: { limit: 50, spent: 22 } });
    expect((await child.view()).budget).toEqual({ usd: { limit: 5, spent: 2 }, calls: { limit: 2, spent: 2 } });
  });

  test("handoffs count at every depth below the budget", async () => {
    const root = await hub.start({ handoffs: 2 });
    const child = await root.hand("specialist");
    expect(await child.hand("payer")).toHaveProperty("id");
    expect(await root.hand("specialist")).toMatchObject({ rule: "budget_exceeded", unit: "handoffs", limit: 2 });
  });

  test("a user's budgets hold for each request, and a new root does not reset the period", async () => {
    expect(await hub.start({ usd: 101 }, "orchestrator", "other")).toMatchObject({ rule: "budget_exceeded" });
    const [first, second] = await times(2, () => hub.start(undefined, "orchestrator", "other"));
    expect(allowed(await times(3, () => first.call("refund", { amount: 50 })))).toBe(2);
    expect((await first.view()).budget).toEqual({ usd: { limit: 100, spent: 100 } });
    expect((await second.view()).budgetLeft).toEqual({ usd: 50 });
    expect((await second.call("refund", { amount: 51 })).detail).toMatch(/other's budget per 366d has 50 .* afresh at/);
  });

  test("an agent's budget for a request is not reset by handing it work again", async () => {
    const root = await hub.start();
    const payers = await times(2, () => root.hand("payer"));
    expect(allowed(await times(6, (nth) => payers[nth % 2].call("read")))).toBe(3);
    expect((await (await (await hub.start()).hand("payer")).call("read")).status).toBe(200);
  });

  test("a call that was not sent is refunded, and one that may have run is not", async () => {
    const root = await hub.start({ usd: 10, calls: 5 });
    expect((await root.call("down/refund", { amount: 4 })).rule).toBe("resource_unavailable");
    hub.billing.answer = (_, response) => response.destroy();
    expect((await root.call("refund", { amount: 3 })).rule).toBe("outcome_unknown");
    hub.billing.reset();
    expect((await root.view()).budget).toEqual({ usd: { limit: 10, spent: 3 }, calls: { limit: 5, spent: 1 } });
    const moved = (await hub.calls(root.room)).map(({ data }) => data.charge ?? data.refund);
    expect(moved).toEqual([{ usd: "4" }, { usd: "4" }, { usd: "3" }, undefined]);
  });

  test("amounts keep every digit, and may be nested or fixed", async () => {
    const root = await hub.start({ usd: "9007199254740993.5", credits: 0.3 });
    expect((await root.call("order", '{"total":{"value":9007199254740993}}')).status).toBe(200);
    expect(await root.call("refund", { amount: 0.51 })).toMatchObject({ left: 0.5 });
    expect(allowed(await times(3, () => root.call("order", { total: { value: 0 } })))).toBe(2);
    const shown = await fetch(`${hub.url}/api/v1/delegations/${root.id}`, {
      headers: { authorization: `Bearer ${root.token}` },
    });
    expect(await shown.text()).toContain('"usd":{"limit":9007199254740993.5,"spent":9007199254740993}');
  });

  test.each([
    [{ amount: -1 }, "amount must not be negative"],
    [{}, "amount is required"],
    [{ amount: null }, "amount is required"],
    [{ amount: "1,000" }, "amount must be a number"],
    [{ amount: "010" }, "amount must be a number"],
    [{ amount: [1, 900] }, "amount must be a number"],
    [{ amount: 1e-40 }, "at most 30 digits"],
    [{ amount: 1, AMOUNT: 900 }, "AMOUNT"],
  ])("the arguments %j are refused, with or without a budget", async (input, cause) => {
    const reply = await (await hub.start()).call("refund", input);
    expect(reply).toMatchObject({ status: 400, rule: "invalid_input", detail: expect.stringContaining(cause) });
  });

  test.each([[{ USD: 5 }], [{ usd: -5 }], [{ usd: "$5" }], [[5]], [5]])("the budget %j is refused", async (budget) => {
    const description = expect.stringMatching(/^budget /);
    expect(await hub.start(budget)).toMatchObject({ error: "invalid_request", error_description: description });
  });
});

onEachDatabase("a refund goes to the limits that counted its charge, and to no other", (engine) => {
  let hub: Awaited<ReturnType<typeof shop>>;
  beforeAll(async () => {
    hub = await shop({ engine, policy: onAgent("payer", '@id("pay") @approval("finance")') });
  });

  async function newUser(id) {
    await hub.apiAs("lead", "POST", "users", { id, scope: ["*"], apiKey: secretOf(id) });
    return {
      async limit(...limits) {
        const budgets = limits.map((limit) => ({ unit: "handoffs", limit, per: "366d" }));
        expect((await hub.apiAs("lead", "PATCH", `users/${id}`, { budgets })).status).toBe(200);
      },
      hand: async () => (await hub.start(undefined, "specialist", id)).rule ?? "allowed",
      /** Is charged for a handoff that waits, and gives the function that denies it. */
      async wait() {
        const { approval_id } = await hub.start(undefined, "payer", id);
        return async () => expect((await hub.decide(approval_id, "lead", "deny")).status).toBe(200);
      },
    };
  }

  test.each([0, 5])("not to one that was added later, with the charging node's clock %i s ahead", async (ahead) => {
    const user = await newUser(`late${ahead}`);
    let deny;
    await later(ahead, async () => (deny = await user.wait()));
    await user.limit(1);
    expect(await user.hand()).toBe("allowed");
    await deny();
    expect(await user.hand()).toBe("budget_exceeded");
  });

  test("not to one that was lifted at the time, and has been put back", async () => {
    const user = await newUser("lifted");
    await user.limit(1);
    expect(await user.hand()).toBe("allowed");
    await user.limit();
    const deny = await user.wait();
    await user.limit(1);
    await deny();
    expect(await user.hand()).toBe("budget_exceeded");
  });

  test("not to a period that ended over a day ago, whose counter is swept away", async () => {
    const store = closeAfter(await openStore(await newDatabase(engine)));
    const [none, usd] = [new Map(), amountsIn({ usd: "5" })];
    const ended = (hours) => {
      const endsAt = Date.now() - hours * 3_600_000;
      return { id: `${hours} h ago`, kind: "period", endsAt, limits: usd, spent: none, reported: none };
    };
    const countedIn = await store.write(async (batch) => count(batch, [ended(25), ended(23)], usd, "charged"));
    await sweepCounters(store);
    await store.write((batch) => refund(batch, countedIn, usd));
    const left = await store.all(query.selectFrom("budget_counters").select(["id", "spent"]));
    expect(left).toEqual([{ id: "23 h ago", spent: '{"usd":"0"}' }]);
  });

  test("to one that is lifted when the refund is made", async () => {
    const user = await newUser("back");
    await user.limit(1);
    const deny = await user.wait();
    await user.limit();
    await deny();
    await user.limit(1);
    expect([await user.hand(), await user.hand()]).toEqual(["allowed", "budget_exceeded"]);
  });
});
