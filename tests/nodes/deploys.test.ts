import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, inject, test } from "vitest";
import { LEASE_MS } from "../../src/hub/platform/cluster/lease.ts";
import { tempFolder } from "../support/databases.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { cluster } from "./cluster.ts";

const silent = () => ({ SendStreamingMessage() {} });

async function setUp() {
  const mock = await mockAgent();
  const nodes = await cluster({ agents: [{ id: "agent", url: mock.url, scope: ["security-scan:*"] }] });
  const steady = await nodes.node();
  return { mock, nodes, steady, token: await steady.login("user") };
}

describe.skipIf(!inject("postgres")).concurrent("two nodes [postgres]", () => {
  test("one that gets SIGTERM keeps its tasks until their agents have answered", async ({ expect }) => {
    const { mock, nodes, steady, token } = await setUp();
    const leaving = await nodes.process(token);
    const jobs = Array.from({ length: 5 }, () => mock.job(completes, silent()));
    const sent = Promise.all(jobs.map((job) => leaving.to("agent").send(job.message())));
    await expect.poll(() => jobs.every((job) => job.calls.length === 1)).toBe(true);
    leaving.child.kill("SIGTERM");
    expect((await steady.to("agent").send(mock.job(completes).message())).error).toBeUndefined();
    await sleep(LEASE_MS + 1_000);
    for (const job of jobs) job.calls[0].proceed();
    expect((await sent).map(({ result }) => result?.task.status.state)).toEqual(jobs.map(() => state("completed")));
    expect((await leaving.done).code).toBe(0);
  });

  test.for(["SIGKILL", "SIGSTOP"])(
    "a mention that %s parts from its task is recorded as not delivered, and never runs",
    async (signal, { expect }) => {
      const { mock, nodes, steady, token } = await setUp();
      const failing = await nodes.process(token);
      const room = (await steady.api(token, "POST", "rooms", { title: "Mentions" })).body.id;
      const ofType = async (type) => (await steady.entries(room)).filter((entry) => entry.type === type);
      // The second mention waits for the agent to name the context of the first.
      mock.next = mock.job(completes, silent());
      await steady.api(token, "POST", `rooms/${room}/messages`, { text: "@agent first" });
      const posting = fetch(`${failing.url}/api/v1/rooms/${room}/messages`, {
        method: "POST",
        headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
        body: JSON.stringify({ text: "@agent second, and @nobody" }),
      }).then(
        (reply) => reply.json(),
        () => undefined,
      );
      await expect.poll(() => ofType("message.posted")).toHaveLength(2);
      failing.child.kill(signal);
      const rules = async () => (await ofType("mention.refused")).map(({ data }) => data.rule);
      expect(await rules()).toEqual(["unknown_delegate"]);
      await expect.poll(rules, { timeout: 30_000 }).toEqual(["unknown_delegate", "mention_interrupted"]);
      const [[, second], [, refused]] = [await ofType("message.posted"), await ofType("mention.refused")];
      expect(refused).toMatchObject({ actor: "user", data: { message: second.id, name: "agent" } });

      mock.next.calls[0].proceed();
      failing.child.kill("SIGCONT");
      expect((await posting)?.tasks[0].refused.rule).toBe(signal === "SIGSTOP" ? "mention_interrupted" : undefined);
      expect([(await ofType("delegation.opened")).length, (await rules()).length]).toEqual([1, 2]);
      expect(mock.next.callsOf("Send")).toHaveLength(1);
    },
  );

  test.for([10_000, -10_000])("a step of %i ms in the clock of one fails nothing at either", async (ms, { expect }) => {
    const { mock, nodes, steady, token } = await setUp();
    const script = join(tempFolder(), "step.cjs");
    writeFileSync(script, `const { now } = Date; process.on("SIGUSR2", () => { Date.now = () => now() + ${ms}; });`);
    const stepped = await nodes.process(token, { NODE_OPTIONS: `--require ${script}` });
    const both = [steady, stepped].map((node) => ({ node, job: mock.job(completes, silent()) }));
    const sent = Promise.all(both.map(({ node, job }) => node.to("agent").send(job.message())));
    await expect.poll(() => both.every(({ job }) => job.calls.length === 1)).toBe(true);
    stepped.child.kill("SIGUSR2");

    // A direct task, whose lease is renewed at each node in turn.
    const [{ delegation_id }, agent] = [(await steady.delegate(token, "agent")).body, await steady.login("agent")];
    await steady.api(agent, "POST", `delegations/${delegation_id}/reports`, { event: "started", task: "t", lease: 5 });
    for (let round = 0; round < 12; round++) {
      await fetch(`${both[round % 2].node.url}/api/v1/leases`, {
        method: "POST",
        headers: { authorization: `Bearer ${agent}`, "content-type": "application/json" },
        body: JSON.stringify({ delegations: [delegation_id], lease: 5 }),
      });
      await sleep(1_000);
    }
    expect((await steady.api(token, "GET", `delegations/${delegation_id}`)).body.status).toBe("active");

    for (const { job } of both) job.calls[0].proceed();
    expect((await sent).map(({ result }) => result?.task.status.state)).toEqual(both.map(() => state("completed")));
    await stepped.close();
  });
});
