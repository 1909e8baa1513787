import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { expect, inject, onTestFinished, test, vi } from "vitest";
import { shop } from "../budgets/scene.ts";
import { hubOver } from "../gateway/caller.ts";
import { completes, mockAgent } from "../support/mock-agent.ts";
import { example, policyFolder } from "../support/policies.ts";

const COUNT = 64;
const COMMIT_MS = 150;

/** The transactions in which the hub stored COUNT requests that were made at once. */
async function transactionsOf(request, table = "delegations") {
  await request(-1);
  const [original, open, committed] = [pg.Client.prototype.query, new Map(), []];
  const spy = vi.spyOn(pg.Client.prototype, "query").mockImplementation(function (given, ...rest) {
    const text = given.text ?? given;
    if (text.startsWith("begin")) open.set(this, []);
    open.get(this)?.push({ text, values: given.values });
    // A background job may commit what it began before the spy was set.
    if (text === "commit" && open.has(this)) committed.push(open.get(this));
    const send = () => original.call(this, given, ...rest);
    // Requests gather into a batch while the one before commits, which in memory takes no time.
    return text === "commit" ? sleep(COMMIT_MS).then(send) : send();
  });
  onTestFinished(() => spy.mockRestore());
  await Promise.all(Array.from({ length: COUNT }, (_, at) => request(at)));
  spy.mockRestore();
  return committed.flatMap((statements) => {
    const stored = statements.find(({ text }) => text?.startsWith(`insert into "${table}"`));
    return stored ? { statements: statements.length, rows: JSON.parse(stored.values[0]).length } : [];
  });
}

test.skipIf(!inject("postgres"))(
  "the statements of a batch do not grow with its grants or tasks [postgres]",
  async () => {
    const mock = await mockAgent({ capabilities: { streaming: false } });
    const settings = { engine: "postgres", policies: policyFolder(example("plan-first")), limits: { fanOut: 1000 } };
    const hub = await hubOver({ middle: mock, last: mock }, settings);
    const root = await hub.delegate(await hub.login("user"), "middle");
    const held = (await hub.exchange(root.body.access_token, { client: "middle" })).body.access_token;

    const grants = await transactionsOf(async (at) =>
      expect((await hub.delegate(held, "last", { scope: `security-scan:${at + 1}` })).status).toBe(200),
    );
    const tasks = await transactionsOf(async (at) => {
      const { result } = await hub.to("last").send(mock.job(completes).message({ contextId: `context-${at}` }));
      expect(result.task.status.state).toBe("TASK_STATE_COMPLETED");
    });
    for (const batches of [grants, tasks]) {
      expect(Math.max(...batches.map(({ rows }) => rows))).toBeGreaterThan(8);
      // Background work, such as the lease's renewal, may share a batch.
      expect(Math.max(...batches.map(({ statements }) => statements))).toBeLessThan(40);
    }
  },
);

test.skipIf(!inject("postgres"))("nor do they grow with its budgets, charges or refunds [postgres]", async () => {
  const periods = [{ unit: "usd", limit: 1e6, per: "month" }];
  const limits = { rate: 1e6, burst: 1e6, concurrency: 1e6 };
  const hub = await shop({ engine: "postgres", budgets: { user: periods }, limits });
  const roots = await Promise.all(Array.from({ length: COUNT + 1 }, () => hub.start()));
  const children = [];
  const handoffs = await transactionsOf(async (at) => {
    children[at + 1] = await roots[at + 1].hand("specialist", { usd: 5 });
  });
  const refunds = await transactionsOf(
    async (at) => expect((await children[at + 1].call("down/refund", { amount: 1 })).rule).toBe("resource_unavailable"),
    "entries",
  );
  for (const batches of [handoffs, refunds]) {
    expect(Math.max(...batches.map(({ rows }) => rows))).toBeGreaterThan(8);
    expect(Math.max(...batches.map(({ statements }) => statements))).toBeLessThan(25);
  }
});
