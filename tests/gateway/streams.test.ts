import { beforeAll, expect, test } from "vitest";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { onEachDatabase } from "../support/databases.ts";
import { mockAgent, state } from "../support/mock-agent.ts";
import { chunksIn, chunksOf, hubOver, wordsOf } from "./caller.ts";

onEachDatabase("streams", (engine) => {
  let [hub, agent, polled, flaky, user] = [];
  beforeAll(async () => {
    [agent, flaky, polled] = [
      await mockAgent(),
      await mockAgent(),
      await mockAgent({ capabilities: { streaming: false } }),
    ];
    hub = await hubOver({ agent, polled, flaky }, { engine, gateway: { patience: "1s", keepAlive: "50ms" } });
    user = hub.to("agent");
  });

  test("each event reaches the caller before the agent sends the next", async () => {
    const job = agent.job((task) => task.chunk("one"));
    const stream = await user.stream("SendStreamingMessage", { message: job.message() });
    const { task } = await stream.next();
    expect((await stream.next()).statusUpdate.status.state).toBe(state("working"));
    expect(chunksIn([await stream.next()])).toEqual(["one"]);
    job.task.chunk("two");
    job.task.status("completed");
    const rest = await stream.rest();
    expect(rest).toMatchObject([
      { artifactUpdate: { taskId: task.id, append: true } },
      { statusUpdate: { taskId: task.id } },
    ]);
    expect(JSON.stringify([task, rest])).not.toContain("remote-");
  });

  test("a caller who resumes gets what it missed, once and in order", async () => {
    const job = agent.job();
    const { id } = await user.start(job.message());
    const stream = await user.stream("SubscribeToTask", { id });
    await stream.next();
    for (const text of "12") job.task.chunk(text);
    const [, second] = [await stream.next(), await stream.next()];
    stream.hangUp();
    for (const text of "345") job.task.chunk(text);
    job.task.status("completed");
    await user.until(id, "completed");
    const rest = await (await user.stream("SubscribeToTask", { id }, { "last-event-id": `${second.id}` })).rest();
    expect(chunksIn(rest)).toEqual([..."345"]);
    expect(rest.map((event) => event.id - second.id)).toEqual([1, 2, 3, 4]);
  });

  test("keep-alives go out while the agent is silent", async () => {
    const { id } = await user.start(agent.job().message());
    let wire = "";
    for await (const bytes of (await user.post({ method: "SubscribeToTask", params: { id } })).body) {
      wire += Buffer.from(bytes);
      if (wire.endsWith(":\n\n:\n\n")) break;
    }
    expect(wire.match(/^data:/gm)).toHaveLength(1);
  });

  test("10,000 chunks fold exactly, and each is stored once", async () => {
    const store = await openStore(hub.database);
    const stored = {};
    for (const count of [1_000, 10_000]) {
      const chunks = Array.from({ length: count }, (_, index) => `${index}`.padStart(5));
      const job = agent.job((task) => {
        for (const text of chunks) task.chunk(text);
        task.status("completed");
      });
      const events = await (await user.stream("SendStreamingMessage", { message: job.message() })).rest();
      const { id } = events[0].task;
      expect(chunksIn(events)).toEqual(chunks);
      expect(chunksOf(await user.get(id))).toEqual(chunks);
      const rows = await store.all(query.selectFrom("task_events").select("events").where("task_id", "=", id));
      stored[count] = rows.reduce((sum, row) => sum + row.events.length, 0);
    }
    await store.close();
    expect(stored[10_000] / stored[1_000]).toBeLessThan(10.1);
  });

  test("a reader that takes nothing holds up neither the task nor other readers, and misses nothing", async () => {
    const job = agent.job();
    const { id } = await user.start(job.message());
    const [slow, quick] = [await user.stream("SubscribeToTask", { id }), await user.stream("SubscribeToTask", { id })];
    for (let index = 0; index < 48; index++) job.task.chunk(`${index}`.padEnd(256 * 1024));
    job.task.status("completed");
    const order = async (stream) => chunksIn(await stream.rest()).map(Number);
    expect(await order(quick)).toEqual([...Array(48).keys()]);
    expect(await order(slow)).toEqual([...Array(48).keys()]);
  });

  test("fifty subscribers see the same events, over one stream from the agent", async () => {
    const job = agent.job();
    const { id } = await user.start(job.message());
    const streams = await Promise.all(Array.from({ length: 50 }, () => user.stream("SubscribeToTask", { id })));
    streams.pop().hangUp();
    for (const text of "abc") job.task.chunk(text);
    job.task.status("completed");
    const seen = await Promise.all(streams.map((stream) => stream.rest()));
    expect(chunksIn(seen[0])).toEqual([..."abc"]);
    for (const events of seen) expect(events).toEqual(seen[0]);
    expect(job.calls).toHaveLength(1);
  });

  test("an agent that can only be polled is streamed", async () => {
    const job = polled.job((task) => task.chunk("a"));
    const stream = await hub.to("polled").stream("SendStreamingMessage", { message: job.message() });
    await expect.poll(() => job.callsOf("GetTask").length).toBeGreaterThan(1);
    for (const text of "bc") job.task.chunk(text);
    job.task.status("completed");
    const events = await stream.rest();
    expect(chunksIn(events)).toEqual([..."abc"]);
    expect(events.at(-1).statusUpdate.status.state).toBe(state("completed"));
  });

  test("an agent whose card promises streaming that is not there is polled", async () => {
    const unsupported = (call) => call.refuse(-32004, "no streaming");
    const job = agent.job(undefined, { SendStreamingMessage: unsupported, SubscribeToTask: unsupported });
    const { id } = await user.start(job.message());
    job.task.status("completed");
    await user.until(id, "completed");
    expect(job.callsOf("SendMessage")).toHaveLength(1);
  });

  test.each([
    ["resumed", {}],
    ["polled", { SubscribeToTask: (call) => call.refuse(-32004, "no") }],
  ])("a stream that breaks is %s, with the gap on record and no chunk doubled", async (_, on) => {
    const job = agent.job((task) => task.chunk("a"), on);
    const task = await user.start(job.message());
    const chunks = async () => chunksOf(await user.get(task.id));
    await expect.poll(chunks).toEqual(["a"]);
    job.task.breakStreams();
    job.task.chunk("b");
    await expect.poll(chunks).toEqual(["a", "b"]);
    job.task.chunk("c");
    job.task.status("completed");
    const events = await (await user.stream("SubscribeToTask", { id: task.id }, { "last-event-id": "0" })).rest();
    expect(chunksIn(events)).toEqual([..."abc"]);
    expect(await hub.entriesOf(task, "task.gap")).toHaveLength(2);
    expect(job.callsOf("Send")).toHaveLength(1);
  });

  test("a task that the agent forgot is unknown, and its delegation ends", async () => {
    const job = agent.job();
    const task = await user.start(job.message());
    job.on.any = (call) => call.refuse(-32001, "Task not found");
    job.task.breakStreams();
    expect(wordsOf(await user.until(task.id, "unspecified"))).toContain("no longer knows the task");
    expect(await hub.entriesOf(task, "delegation.ended")).toHaveLength(1);
  });

  test("a task whose agent stays away is unknown until the agent is back", async () => {
    const job = flaky.job();
    const { id } = await hub.to("flaky").start(job.message());
    await flaky.close();
    expect(wordsOf(await hub.to("flaky").until(id, "unspecified"))).toContain("cannot be learned");
    job.task.status("completed");
    await flaky.reopen();
    await hub.to("flaky").until(id, "completed");
  });
});

test.for(["completed", "auth-required"])("progress is journaled though %s follows it at once", async (next) => {
  const mock = await mockAgent();
  const [own, job] = [await hubOver({ mock }), mock.job()];
  const task = await own.to("mock").start(job.message());
  await own.to("mock").until(task.id, "working");
  job.task.status("working", "Reading");
  job.task.status("working", "Edited a.js");
  job.task.status(next, "Over to you");
  await own.to("mock").until(task.id, next.replace("-", "_"));
  const said = (await own.entriesOf(task, "task.progress")).filter(({ data }) => data.state === "working");
  expect(said.at(-1)).toMatchObject({ actor: "mock", content: { text: "Edited a.js" } });
});

test("a wait is journaled once however often the agent tells of it, and so is its end", async () => {
  const mock = await mockAgent();
  const [own, job] = [await hubOver({ mock }), mock.job()];
  const task = await own.to("mock").start(job.message());
  for (const [name, words] of [["auth-required", "Waiting"], ["auth-required", "Waiting"], ["working"]]) {
    const before = (await own.to("mock").get(task.id)).status.timestamp;
    job.task.status(name, words);
    await expect.poll(async () => (await own.to("mock").get(task.id)).status.timestamp).not.toBe(before);
  }
  expect((await own.entriesOf(task, "task.progress")).map(({ data }) => data.state)).toEqual([
    "auth-required",
    "working",
  ]);
});
