import { expect, onTestFinished, test, vi } from "vitest";
import { allSteps, runJobs } from "../../src/hub/platform/cluster/scheduler.ts";
import { outboxJob } from "../../src/hub/platform/outbox/deliver.ts";
import { dequeue, enqueue } from "../../src/hub/platform/outbox/queue.ts";
import { openStore, query } from "../../src/hub/platform/store/index.ts";
import { newDatabase, onEachDatabase } from "../support/databases.ts";
import { closeAfter } from "../support/hub.ts";

function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

onEachDatabase("the outbox", (engine) => {
  /** Each destination is owed the numbers from 1 to its `last`. Nodes take their turns when the test says. */
  async function setUp(options = {}) {
    const store = closeAfter(await openStore(await newDatabase(engine)));
    const [last, taken] = [{}, {}];
    const box = {
      store,
      tries: [],
      failures: [],
      counts: [],
      answer: async (_subject, _n, _node) => undefined,
      looked: async () => {},
      rows: () => store.all(query.selectFrom("outbox").selectAll()),
      add: (subject, owner = "owner") =>
        store.write((batch) => {
          last[subject] = (last[subject] ?? 0) + 1;
          return enqueue(batch, { sender: "test", subject, recipient: "" }, owner);
        }),
      async node(node, lease = { mayTakeOver: true }) {
        const row = { id: node, lease_until: Date.now() + 600_000 };
        await store.write((batch) => batch.all(query.insertInto("nodes").values(row)));
        async function next({ subject }) {
          const n = (taken[subject] ?? 0) + 1;
          if (n > last[subject]) return box.looked();
          return {
            send(failures) {
              box.counts.push(failures);
              box.tries.push(`${subject}${n}`);
              return box.answer(subject, n, node);
            },
            sent: async () => (taken[subject] = n),
            failed: async (_, failure) => box.failures.push(failure),
          };
        }
        const sender = { name: "test", backoff: { firstMs: 1, maxMs: 1 }, perOwner: 2, next, ...options };
        const closing = new AbortController();
        const log = { warn: ({ err }) => expect.soft(err).toBeUndefined() };
        const job = outboxJob({ store, node, lease, log, closing: closing.signal }, [sender]);
        return { ...job, closing, turn: () => job.run().then(job.stop) };
      },
      untilEmpty: (...nodes) =>
        expect.poll(() => Promise.all(nodes.map((node) => node.turn())).then(box.rows)).toEqual([]),
    };
    return box;
  }

  test("nodes that compete send each message once, in order, and repeat only the one that failed", async () => {
    const box = await setUp();
    let refusals = 2;
    box.answer = async (subject, n) => {
      if (`${subject}${n}` === "b2" && refusals-- > 0) throw new Error("refused");
    };
    for (const subject of "abcabcabc") await box.add(subject);
    await box.untilEmpty(await box.node("one"), await box.node("two"));
    const to = (subject) => box.tries.filter((one) => one.startsWith(subject)).join(" ");
    expect([..."abc"].map(to)).toEqual(["a1 a2 a3", "b1 b2 b2 b2 b3", "c1 c2 c3"]);
    expect(box.failures).toEqual([true, false].map((first) => ({ cause: "refused", first, abandoned: false })));
  });

  test("a success ends the run of failures that the next message is told of", async () => {
    const box = await setUp();
    box.answer = async () => (box.tries.length === 1 ? "down" : undefined);
    for (const subject of "aa") await box.add(subject);
    await box.untilEmpty(await box.node("one"));
    expect(box.counts).toEqual([0, 1, 0]);
  });

  test("a message that is enqueued just after the sender found none is still sent", async () => {
    const box = await setUp();
    box.looked = async () => void (box.tries.length === 1 && (await box.add("a")));
    await box.add("a");
    await box.untilEmpty(await box.node("one"));
    expect(box.tries).toEqual(["a1", "a2"]);
  });

  test("a claim is taken over only once its lease has run out, and the old node's result then counts for nothing", async () => {
    const [box, paused, lease] = [await setUp(), gate(), { mayTakeOver: true }];
    const [one, two] = [await box.node("one"), await box.node("two", lease)];
    box.answer = async (_subject, _n, node) => (node === "one" ? paused.opened : undefined);
    await box.add("a");
    await one.run();
    await expect.poll(() => box.tries).toEqual(["a1"]);
    await two.turn();
    await box.store.write((batch) => batch.all(query.deleteFrom("nodes").where("id", "=", "one")));
    lease.mayTakeOver = false;
    await two.turn();
    expect(box.tries).toEqual(["a1"]);
    lease.mayTakeOver = true;
    await box.untilEmpty(two);
    await box.add("a");
    paused.open("too late");
    await one.stop();
    expect([box.tries, box.failures]).toEqual([["a1", "a1"], []]);
    expect(await box.rows()).toMatchObject([{ node: null, failures: 0 }]);
  });

  test("one owner's silent receivers hold up no other owner", async () => {
    const [box, silence] = [await setUp(), gate()];
    box.answer = async (subject) => (subject === "z" ? undefined : silence.opened);
    for (const subject of "abcde") await box.add(subject);
    await box.add("z", "another");
    const node = await box.node("one");
    await node.run();
    await expect.poll(box.rows).toHaveLength(5);
    await node.run();
    expect(box.tries).toHaveLength(3);
    silence.open();
    await box.untilEmpty(node);
    expect(box.tries.sort()).toEqual(["a1", "b1", "c1", "d1", "e1", "z1"]);
  });

  test("a retry waits for its pause, even when more is enqueued, and is dropped when it is dequeued", async () => {
    const box = await setUp({ backoff: { firstMs: 600_000, maxMs: 600_000 } });
    const [node, began] = [await box.node("one"), Date.now()];
    box.answer = async () => "down";
    for (const _ of [1, 2]) await box.add("a").then(node.turn);
    expect(box.tries).toEqual(["a1"]);
    expect((await box.rows())[0].due_at).toBeGreaterThanOrEqual(began + 300_000);
    await box.store.write((batch) => dequeue(batch, "test", ["a"]));
    expect(await box.rows()).toEqual([]);
  });

  test("a destination that has failed for too long is given up on, until its next message", async () => {
    const box = await setUp({ giveUpMs: 60_000 });
    const node = await box.node("one");
    box.answer = async () => "down";
    await box.add("a").then(node.turn);
    const later = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
    onTestFinished(() => later.mockRestore());
    // The retry falls due by the database's clock, which the mock does not move.
    await expect.poll(() => node.turn().then(() => box.failures)).toHaveLength(2);
    await node.turn();
    expect(box.failures).toMatchObject([{ abandoned: false }, { abandoned: true }]);
    expect(await box.rows()).toMatchObject([{ due_at: null }]);
    box.answer = async () => undefined;
    await box.add("a").then(node.turn);
    expect([box.tries, await box.rows()]).toEqual([["a1", "a1", "a1", "a2"], []]);
  });

  test("an attempt that a shutdown cuts short is no failure, and its claim is given back", async () => {
    const box = await setUp();
    const node = await box.node("one");
    box.answer = async () => {
      node.closing.abort();
      return "aborted";
    };
    await box.add("a").then(node.turn);
    expect([box.tries, await box.rows()]).toMatchObject([["a1"], [{ node: null, failures: 0 }]]);
  });
});

test("a job gets a turn on either topic and after a failure, and is stopped after its last", async () => {
  const [store, closing] = [closeAfter(await openStore(await newDatabase())), new AbortController()];
  const [metrics, steps] = [{ jobFailures: { inc: vi.fn() } }, []];
  const slowStep = () => new Promise(setImmediate).then(() => steps.push("step"));
  const run = () => allSteps(Promise.reject(new Error("broken")), slowStep());
  const job = {
    topic: "offers of globex",
    alsoOn: "other",
    everyMs: 600_000,
    run,
    stop: async () => steps.push("stop"),
  };
  const running = runJobs({ store, closing: closing.signal, log: { error() {} }, metrics }, [job]);
  await new Promise(setImmediate);
  for (const topic of [job.topic, job.alsoOn]) {
    await new Promise((resolve) => setTimeout(resolve, 20));
    const before = steps.length;
    store.announce(topic);
    await expect.poll(() => steps.length).toBeGreaterThan(before);
  }
  // Before the shutdown, since a turn that fails during it is not counted.
  expect(metrics.jobFailures.inc.mock.calls).toEqual(steps.map(() => [{ name: "offers" }]));
  store.announce(job.topic);
  closing.abort();
  await running;
  expect(steps.at(-1)).toBe("stop");
});
