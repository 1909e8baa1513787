import { fork } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, describe, expect, inject, test, vi } from "vitest";
import { arrive } from "../../src/hub/domain/directory/presence.ts";
import { LEASE_MS, Lease } from "../../src/hub/platform/cluster/lease.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { wordsOf } from "../gateway/caller.ts";
import { serve } from "../support/agents.ts";
import { newDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { cluster, readiness } from "./cluster.ts";

const raw = (sql) => ({ compile: () => ({ sql, parameters: [], query: { kind: "SelectQueryNode" } }) });
afterEach(() => void vi.useRealTimers());

describe.skipIf(!inject("postgres")).concurrent("stalls [postgres]", () => {
  test("a node that was paused before it sent a message does not send it when it wakes", async ({ expect }) => {
    let sleeper;
    // The hub fetches this token between storing `sending` and calling the agent.
    const tokenUrl = await serve((_, response) => {
      sleeper.child.kill("SIGSTOP");
      response.setHeader("content-type", "application/json");
      response.end(JSON.stringify({ access_token: "x", token_type: "Bearer", expires_in: 3_600 }));
    });
    const mock = await mockAgent();
    const auth = { oauth: { tokenUrl, clientId: "hub", clientSecret: "secret" } };
    const nodes = await cluster({ agents: [{ id: "agent", url: mock.url, scope: ["security-scan:*"], auth }] });
    const awake = await nodes.node();
    sleeper = await nodes.process(await awake.login("user"));
    const job = mock.job(completes);
    const sent = sleeper.to("agent").send(job.message());
    const stored = async () => (await awake.to("agent").rpc("ListTasks", {})).result.tasks[0];
    await expect.poll(async () => (await stored())?.status.state, { timeout: 40_000 }).toBe(state("failed"));
    expect(wordsOf(await stored())).toContain("outcome unknown");

    sleeper.child.kill("SIGCONT");
    expect((await sent).error.message).toContain("outcome unknown");
    await expect.poll(async () => (await readiness(sleeper)).code).toBe(200);
    expect(job.calls).toEqual([]);
    await sleeper.close();
  });

  test("a node that was paused during a tool call puts the answer on record before it gives it", async ({ expect }) => {
    let sleeper;
    const url = await serve((_, response) => {
      sleeper.child.kill("SIGSTOP");
      response.end("paid");
    });
    const scope = ["security-scan:*"];
    const operations = { pay: { route: "POST /pay", scope: "security-scan:pay" } };
    const nodes = await cluster({
      agents: [{ id: "agent", scope }],
      resources: [{ id: "bank", protocol: "http", url, scope, operations }],
    });
    const awake = await nodes.node();
    const { access_token, room } = (await awake.delegate(await awake.login("user"), "agent")).body;
    const held = (await awake.exchange(access_token, { client: "agent" })).body.access_token;
    sleeper = await nodes.process(held);
    const headers = { authorization: `Bearer ${held}` };
    const paying = fetch(`${sleeper.url}/resources/bank/pay`, { method: "POST", headers });
    const outcomes = async () =>
      (await awake.entries(room)).filter(({ data }) => data.outcome).map(({ type, data }) => `${type} ${data.outcome}`);
    await expect.poll(outcomes, { timeout: 40_000 }).toEqual(["call.ended unknown"]);

    sleeper.child.kill("SIGCONT");
    expect(await (await paying).text()).toBe("paid");
    expect(await outcomes()).toEqual(["call.ended unknown", "call.resolved succeeded"]);
    await sleeper.close();
  });

  test("a node that freezes while it reads a large result in a write holds up the others only briefly", async ({
    expect,
  }) => {
    const [database, script] = [await newDatabase("postgres"), join(tempFolder(), "freezes.mjs")];
    const store = closeAfter(await openStore(database));
    writeFileSync(
      script,
      `import { openStore } from ${JSON.stringify(new URL("../../dist/src/hub/platform/store/index.js", import.meta.url).href)};
      const sql = "select repeat('x', 1000000) from generate_series(1, 64)";
      await (await openStore(process.argv[2])).write((batch) => {
        const read = batch.all({ compile: () => ({ sql, parameters: [], query: { kind: "SelectQueryNode" } }) });
        process.send("reading", () => process.kill(process.pid, "SIGSTOP"));
        return read;
      });`,
    );
    const frozen = fork(script, [database], { execArgv: [] });
    closeAfter({ close: () => frozen.kill("SIGKILL") });
    await once(frozen, "message");
    const blocked = raw(
      "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'ClientWrite'",
    );
    await expect.poll(() => store.all(blocked)).toHaveLength(1);
    expect(await store.write(async () => "written")).toBe("written");
  });

  test("a node that holds no socket still records the replicas of a node that has died", async ({ expect }) => {
    const hub = await testHub({ engine: "postgres", agents: [{ id: "dials", connect: true }] });
    const store = closeAfter(await openStore(hub.database, { listening: true }));
    // By then the hub has found that nobody is connected.
    await sleep(500);
    await store.write((batch) => arrive(batch, { agent_id: "dials", replica: "one", node: "dead" }));
    const left = async () => (await hub.entries()).filter(({ type }) => type === "agent.disconnected");
    await expect.poll(left, { timeout: 20_000 }).toMatchObject([{ data: { replica: "one", node: "dead" } }]);
  });

  test("a write does not wait behind reads", async ({ expect }) => {
    const store = closeAfter(await openStore(await newDatabase("postgres")));
    // Twice the pool, so that reads queue, but none for as long as a connection may take.
    const reads = Array.from({ length: 18 }, () => store.all(raw("select pg_sleep(2)")));
    expect(await Promise.race([store.write(async () => "write"), Promise.any(reads).then(() => "read")])).toBe("write");
    await Promise.all(reads);
  });
});

test("a lease is renewed ahead of the writes that wait", async () => {
  let batches = 0;
  const store = closeAfter(await openStore(await newDatabase(), { onCommit: () => batches++ }));
  const writes = Array.from({ length: 2_000 }, () => store.write(async () => {}));
  await new Lease(store, "another", false).renew();
  expect(batches).toBe(1);
  await Promise.all(writes);
});

test("a node takes nothing over just after its start, or while or just after its own renewals are held up", async () => {
  const lease = new Lease(closeAfter(await openStore(await newDatabase())), "node", false);
  vi.useFakeTimers({ toFake: ["Date", "performance"] });
  async function after(ms) {
    vi.advanceTimersByTime(ms);
    const before = lease.mayTakeOver;
    await lease.renew();
    return [before, lease.mayTakeOver];
  }
  expect(await after(0)).toEqual([false, false]);
  expect(await after(LEASE_MS / 4)).toEqual([false, false]);
  expect(await after(LEASE_MS / 4)).toEqual([true, true]);
  const { term } = lease;
  expect([await after(LEASE_MS - 1_000), lease.isHeldSince(term)]).toEqual([[false, false], true]);
  expect([await after(LEASE_MS), lease.isHeldSince(term)]).toEqual([[false, false], false]);
});
