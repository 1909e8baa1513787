import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { decodeProtectedHeader, exportJWK, generateKeyPair, SignJWT } from "jose";
import pg from "pg";
import { beforeAll, describe, expect, inject, test } from "vitest";
import { callAtNode } from "../../src/hub/domain/tasks/node-rpc.ts";
import { openStore } from "../../src/hub/platform/store/index.ts";
import { connector } from "../connect/parties.ts";
import { caller, chunksIn, chunksOf } from "../gateway/caller.ts";
import { serve } from "../support/agents.ts";
import { newDatabase, tempFolder } from "../support/databases.ts";
import { closeAfter, testHub } from "../support/hub.ts";
import { completes, mockAgent, state } from "../support/mock-agent.ts";
import { onAgent } from "../support/policies.ts";
import { cluster, readiness } from "./cluster.ts";

const scope = ["security-scan:*"];
const AFTER_A_LEASE = { timeout: 40_000 };
const onPostgres = describe.skipIf(!inject("postgres"));
const send = async (who, job, configuration?) =>
  (await who.send(job.message(), { returnImmediately: true, ...configuration })).result.task;

async function sql(database, text) {
  const client = new pg.Client(database);
  await client.connect();
  return client.query(text).finally(() => client.end());
}

onPostgres("two nodes [postgres]", () => {
  let mock;
  let nodes;
  let a;
  let b;
  let signing;
  beforeAll(async () => {
    mock = await mockAgent({ capabilities: { extendedAgentCard: true } });
    signing = await generateKeyPair("ES256");
    const jwks = { keys: [await exportJWK(signing.publicKey)] };
    const agents = [
      { id: "agent", url: mock.url, scope, jwks },
      { id: "gated", url: mock.url, scope },
      { id: "dials", connect: true, scope },
      { id: "refuses", connect: true, scope },
    ];
    nodes = await cluster({ agents });
    a = await nodes.node();
    b = await nodes.node();
  });

  test("a task that is sent to one is streamed, answered and cancelled at the other", async () => {
    const job = mock.job();
    const { id } = await a.to("agent").start(job.message());
    const stream = await b.to("agent").stream("SubscribeToTask", { id });
    await stream.next();
    job.task.chunk("one");
    expect(chunksIn([await stream.next()])).toEqual(["one"]);
    job.task.status("input-required", "Which?");
    await stream.next();
    const [question] = (await b.apiAs("user", "GET", "questions?status=open")).body.items;
    await b.apiAs("user", "POST", `questions/${question.id}/answer`, { answer: "That" });
    await expect.poll(() => job.callsOf("Send").length).toBe(2);
    job.task.status("working");
    await a.to("agent").until(id, "working");
    expect((await a.to("agent").rpc("CancelTask", { id })).result.status.state).toBe(state("canceled"));
    expect([(await stream.rest()).at(-1).statusUpdate.status.state, job.callsOf("CancelTask").length]).toEqual([
      state("canceled"),
      1,
    ]);
  });

  test("a follow-up at the second takes the task from the first, which hangs up", async () => {
    const job = mock.job();
    const { id } = await a.to("agent").start(job.message());
    await b.to("agent").start(job.message({ taskId: id }));
    job.task.chunk("a");
    await expect.poll(() => job.task.streams.size).toBe(1);
    completes(job.task);
    expect(chunksOf(await a.to("agent").until(id, "completed"))).toEqual(["a"]);
  });

  test("a policy that is reloaded at one holds at the other at once, and an approval releases the task once", async () => {
    await a.use(onAgent("gated", '@id("gate") @approval("security")'));
    const job = mock.job(completes);
    const task = await send(b.to("gated"), job);
    expect(task.status.state).toBe(state("auth-required"));
    const approval = task.status.message.metadata["legate/approval"];
    const votes = await Promise.all([a, b].map((node) => node.decide(approval, "lead")));
    expect(votes.map(({ status }) => status).sort()).toEqual([200, 409]);
    await b.to("gated").until(task.id, "completed");
    expect(job.callsOf("Send")).toHaveLength(1);
  });

  test("the same message at both is one task, whose pushes arrive once and in order", async () => {
    const pushed = [];
    const url = await serve(async (request, response) => response.end(String(pushed.push(await json(request)))));
    const job = mock.job((task) => {
      for (const chunk of ["1", "2", "3"]) task.chunk(chunk);
      completes(task);
    });
    const message = job.message();
    const replies = await Promise.all(
      [a, b, a, b].map((node) => node.to("agent").send(message, { taskPushNotificationConfig: { url } })),
    );
    expect([new Set(replies.map(({ result }) => result.task.id)).size, job.callsOf("Send").length]).toEqual([1, 1]);
    await expect.poll(() => pushed.at(-1)?.statusUpdate?.status.state).toBe(state("completed"));
    expect(chunksIn(pushed)).toEqual(["1", "2", "3"]);
  });

  test("an assertion that is used at one is a replay at the other", async () => {
    const client_assertion = await new SignJWT({ iss: "agent", sub: "agent", aud: a.url, jti: "once" })
      .setProtectedHeader({ alg: "ES256" })
      .setExpirationTime("1m")
      .sign(signing.privateKey);
    const form = {
      grant_type: "client_credentials",
      client_assertion,
      client_assertion_type: "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    };
    expect(
      (await Promise.all([a, b].map((node) => node.form("/token", form)))).map(({ status }) => status).sort(),
    ).toEqual([200, 401]);
  });

  test("an agent that is connected to one is reached through the other, and followed when it moves", async () => {
    const dial = (node) => connector({ ...node.as("dials"), hub: node.url }, mock.url);
    const link = await dial(a);
    await expect.poll(async () => (await b.apiAs("lead", "GET", "agents/dials")).body.health.status).toBe("healthy");
    const [quick, long] = [mock.job(completes), mock.job()];
    expect((await b.to("dials").send(quick.message())).result.task.status.state).toBe(state("completed"));
    expect((await b.to("dials").rpc("GetExtendedAgentCard", {})).result.description).toBe("The extended card");
    mock.card.version = "2.0.0";
    expect((await b.apiAs("lead", "POST", "agents/dials/refresh")).body.card.version).toBe("2.0.0");

    const { id } = await b.to("dials").start(long.message());
    await link.close();
    const queued = mock.job(completes);
    const waiting = await send(a.to("dials"), queued);
    long.task.chunk("missed");
    await dial(b);
    await a.to("dials").until(waiting.id, "completed");
    const canceled = (await a.to("dials").rpc("CancelTask", { id })).result;
    expect([canceled.status.state, chunksOf(canceled)]).toEqual([state("canceled"), ["missed"]]);
    expect([quick, long, queued].map((job) => job.callsOf("Send").length)).toEqual([1, 1, 1]);
  });

  test("a call that is made through the other node brings back its refusal, or says that no answer came", async () => {
    const agent = await mockAgent({ capabilities: { extendedAgentCard: true } });
    agent.next = agent.job(undefined, { any: ({ response }) => response.writeHead(401).end() });
    await connector({ ...a.as("refuses"), hub: a.url }, agent.url);
    await expect.poll(async () => (await b.apiAs("lead", "GET", "agents/refuses")).body.card?.name).toBe("Mock");
    const { error } = await b.to("refuses").rpc("GetExtendedAgentCard", {});
    expect(error.message).toContain("refuses refused the hub's credentials");
    expect([JSON.stringify(error.data), agent.next.calls.length]).toEqual([
      expect.stringContaining("agent_credentials"),
      1,
    ]);

    // A node that is closing waits no longer.
    const store = closeAfter(await openStore(nodes.database));
    const third = { store, node: "third", replicas: { usable: () => [] }, closing: AbortSignal.abort() };
    await expect(callAtNode(third, { id: "refuses", connect: true }, { refresh: {} })).rejects.toMatchObject({
      reason: "UNAVAILABLE",
      message: "the node that refuses is connected to did not answer",
    });
  });

  test("a node that dies is taken over; one that was paused, and wakes, writes nothing", async () => {
    const token = await a.login("user");
    const [dies, sleeps] = await Promise.all([nodes.process(token), nodes.process(token)]);
    const jobs = [mock.job((task) => task.chunk("a")), mock.job((task) => task.chunk("a"))];
    const tasks = [await dies.to("agent").start(jobs[0].message()), await sleeps.to("agent").start(jobs[1].message())];
    const [stale] = jobs[1].task.streams;
    await dies.close();
    sleeps.child.kill("SIGSTOP");
    for (const job of jobs) job.task.chunk("b");
    await expect.poll(() => jobs.map((job) => job.callsOf("SubscribeToTask").length), AFTER_A_LEASE).toEqual([1, 1]);

    // Only the sleeper hears this, so it is stored only if the sleeper can still write.
    const ids = { taskId: jobs[1].task.snapshot.id, contextId: jobs[1].task.snapshot.contextId };
    stale.write({ statusUpdate: { ...ids, status: { state: state("failed") } } });
    const hungUp = once(stale.response, "close");
    sleeps.child.kill("SIGCONT");
    await hungUp;
    await expect.poll(async () => (await readiness(sleeps)).code).toBe(200);
    for (const [index, job] of jobs.entries()) {
      completes(job.task);
      expect(chunksOf(await sleeps.to("agent").until(tasks[index].id, "completed"))).toEqual(["a", "b"]);
      expect(job.callsOf("Send")).toHaveLength(1);
    }
    await sleeps.close();
  });

  test("a start on a port that is taken changes nothing for the others", async () => {
    await expect(nodes.node({ agents: [], listen: new URL(a.url).host })).rejects.toThrow("EADDRINUSE");
    expect((await a.apiAs("lead", "GET", "agents/agent")).status).toBe(200);
  });

  test("a node that is told to stop is first not ready, still serves, and leaves its tasks to another", async () => {
    const [leaving, job] = [await nodes.node({ shutdown: { delay: "3s", timeout: "0s" } }), mock.job()];
    const closed = leaving.close();
    expect(await readiness(leaving)).toMatchObject({ code: 503, cause: "the hub is shutting down" });
    const { id } = await leaving.to("agent").start(job.message());
    await closed;
    await expect.poll(() => job.callsOf("SubscribeToTask").length).toBe(1);
    completes(job.task);
    await b.to("agent").until(id, "completed");
  });

  test("a node whose database can only be read is not ready, and is again afterwards", async () => {
    const name = new URL(nodes.database).pathname.slice(1);
    const readOnly = async (on) => {
      await sql(inject("postgres"), `alter database ${name} set default_transaction_read_only = ${on}`);
      await sql(inject("postgres"), `select pg_terminate_backend(pid) from pg_stat_activity where datname = '${name}'`);
    };
    await readOnly("on");
    await expect.poll(() => readiness(a)).toMatchObject({ code: 503, cause: expect.stringContaining("read-only") });
    await readOnly("off");
    for (const node of [a, b]) await expect.poll(async () => (await readiness(node)).code).toBe(200);
  });

  test("a key that is revoked at one is replaced at both, and both seal one journal", async () => {
    const old = await a.login("lead");
    await a.api(old, "POST", `keys/${decodeProtectedHeader(old).kid}/revoke`);
    expect((await b.api(await a.login("lead"), "GET", "me")).status).toBe(200);
    expect((await b.api(old, "GET", "me")).status).toBe(401);
    const size = (await a.entries()).length;
    const checkpoint = async (node) => (await node.apiAs("lead", "GET", "audit/checkpoint")).body;
    await expect.poll(async () => (await checkpoint(a)).size).toBeGreaterThanOrEqual(size);
    await expect
      .poll(async () => new Set((await Promise.all([a, b].map(checkpoint))).map(({ root }) => root)).size)
      .toBe(1);
  });
});

onPostgres("change notices [postgres]", () => {
  test("reach the other node with no timer, however many, also after the connection was cut", async () => {
    const database = await newDatabase("postgres");
    const [one, two] = [
      closeAfter(await openStore(database, { listening: true })),
      closeAfter(await openStore(database, { listening: true })),
    ];
    const listeners =
      "from pg_stat_activity where datname = current_database() and query ~ '^listen|^select pg_notify'";
    const listening = () => expect.poll(async () => (await sql(database, `select pid ${listeners}`)).rowCount).toBe(2);
    const [stop, topics] = [new AbortController(), Array.from({ length: 2_000 }, (_, nth) => `topic:${nth}`)];
    await listening();
    const watch = two.watch(topics.at(-1), 3_600_000, [stop.signal]);
    await watch.next();
    const announce = () => one.write(async (batch) => topics.forEach(batch.notify));
    await announce();
    expect((await watch.next()).done).toBe(false);

    await sql(database, `select pg_terminate_backend(pid) ${listeners}`);
    // It cannot know what it missed, so it looks.
    expect((await watch.next()).done).toBe(false);
    await listening();
    await announce();
    expect((await watch.next()).done).toBe(false);
    stop.abort();
  });

  test("a server that would acknowledge early is overruled", async () => {
    const database = await newDatabase("postgres");
    await sql(database, `alter database ${new URL(database).pathname.slice(1)} set synchronous_commit = off`);
    const store = closeAfter(await openStore(database));
    const setting = {
      compile: () => ({
        sql: "select current_setting('synchronous_commit') as value",
        parameters: [],
        query: { kind: "SelectQueryNode" },
      }),
    };
    expect([await store.one(setting), await store.write((batch) => batch.one(setting))]).toEqual([
      { value: "off" },
      { value: "on" },
    ]);
  });
});

test("a second hub on a SQLite file is refused, by whatever path, and the first goes on", async () => {
  const first = await testHub({ engine: "sqlite" });
  const alias = join(tempFolder(), "alias.db");
  symlinkSync(first.database, alias);
  for (const database of [first.database, alias])
    await expect(testHub({ database })).rejects.toThrow("another hub is using it");
  expect((await caller(first, "nobody", await first.login("user")).post({})).status).toBe(404);
  await first.close();
  expect((await readiness(await testHub({ database: first.database }))).code).toBe(200);
});
