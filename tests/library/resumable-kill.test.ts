import { fork } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { defineAgent } from "legate/agent";
import { beforeAll, expect, test, vi } from "vitest";
import { rpc, serve } from "../support/agents.ts";
import { ENGINE, keyFor, newDatabase } from "../support/databases.ts";
import { closeAfter, secretOf } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

/** Many tasks of one skill are each held at another point, and then a real process gets `kill -9`. */

const PATIENCE = { timeout: 90_000, interval: 100 };
const jobs = new Map();
const processes = {};
const tokens = {};
let hub;
let settings;
let ports;
let points;
/** While this is pending, each task stops at its own point. */
let released = Promise.resolve();

async function pass(id, point, key?) {
  const job = await vi.waitUntil(() => jobs.get(id), PATIENCE);
  job.passed.push(point);
  if (key) job.keys.add(key);
  if (job.hold !== point) return;
  job.isHeld = true;
  await released;
}

async function start(name, what) {
  const child = fork(new URL("../support/resumable-process.js", import.meta.url), { execArgv: [] });
  const gone = once(child, "exit");
  processes[name] = closeAfter({ close: () => child.kill("SIGKILL") && gone });
  await new Promise<void>((ready) => {
    child.on("message", async ({ id, delegation, point, key }) => {
      if (id === undefined) return ready();
      await pass(delegation, point, key);
      child.send({ pass: id }, () => {});
    });
    child.send(what);
  });
}

const as = (id) => ({ hub, id, secret: secretOf(id) });
const startPayer = (n) => start(n, { agent: { ...as("payer"), port: ports[n], leaseSeconds: 3 } });

async function api(who, method, path, body?) {
  const headers = { authorization: `Bearer ${tokens[who]}`, ...(body && { "content-type": "application/json" }) };
  return (await fetch(`${hub}/api/v1/${path}`, { method, headers, body: JSON.stringify(body) })).json();
}

beforeAll(async () => {
  ports = [await freePort(), await freePort()];
  hub = `http://127.0.0.1:${await freePort()}`;
  let turn = 0;
  // Each request goes to the next replica that is up.
  const balancer = await serve((incoming, response) => {
    const up = ports.filter((_, n) => processes[n]);
    const { method, url: path, headers } = incoming;
    if (up.length === 0) return response.destroy();
    const onward = request({ host: "127.0.0.1", port: up[turn++ % up.length], method, path, headers, agent: false });
    onward.on("error", () => response.destroy());
    onward.on("response", (reply) => {
      reply.on("error", () => response.destroy()).pipe(response.writeHead(reply.statusCode, reply.headers));
    });
    response.on("close", () => onward.destroy());
    incoming.pipe(onward);
  });
  const database = await newDatabase(ENGINE);
  const agent = (id, more) => ({ id, secret: secretOf(id), scope: ["pay"], ...more });
  settings = {
    ...keyFor(database),
    url: hub,
    database,
    log: "silent",
    users: [
      { id: "user", apiKey: secretOf("user"), scope: ["pay"] },
      { id: "lead", apiKey: secretOf("lead"), groups: ["admin", "finance"] },
    ],
    agents: [
      agent("payer", { url: balancer, delegatesTo: ["checker"] }),
      agent("checker", { url: `http://127.0.0.1:${await freePort()}`, deduplicate: false }),
    ],
  };
  await start("hub", { hub: settings });
  await startPayer(0);
  async function check({ order }, task) {
    const { delegation } = await vi.waitUntil(() => [...jobs.values()].find((job) => job.order === order), PATIENCE);
    await pass(delegation, "checking");
    return `checked with ${await task.ask("Which ledger?")}`;
  }
  const skills = { check: { description: "Checks", scope: "pay", run: check } };
  closeAfter(await defineAgent({ name: "checker", skills }).listen(as("checker")));
  for (const id of ["user", "lead"]) {
    const body = new URLSearchParams({ grant_type: "client_credentials", client_id: id, client_secret: secretOf(id) });
    tokens[id] = (await (await fetch(`${hub}/token`, { method: "POST", body })).json()).access_token;
  }
  for (const id of ["payer", "checker"])
    await vi.waitUntil(async () => (await api("lead", "GET", `agents/${id}`)).card, PATIENCE);
  const [first] = await runAll([undefined]);
  points = [...new Set(first.passed)];
}, 120_000);

/** The people: they answer each question and approve each payment once, unless that is where its task is held. */
async function attend(stop: AbortSignal) {
  const seen = new Set();
  const act = (item, point, ...call: [string, string, string, object]) => {
    if (seen.has(item.id) || !jobs.has(item.delegation)) return;
    seen.add(item.id);
    void pass(item.delegation, point).then(() => api(...call));
  };
  while (!stop.aborted) {
    const lists = [
      api("user", "GET", "questions?status=open&limit=200"),
      api("lead", "GET", "approvals?status=pending&limit=200"),
    ];
    const [questions, approvals] = await Promise.all(lists).catch(() => []);
    for (const one of questions?.items ?? [])
      act(one, one.text, "user", "POST", `questions/${one.id}/answer`, {
        answer: one.text === "How much?" ? "5" : "A",
      });
    for (const one of approvals?.items ?? [])
      act(
        { ...one, delegation: one.delegation.id ?? one.delegation },
        "pending",
        "lead",
        "POST",
        `approvals/${one.id}/decision`,
        { decision: "approve" },
      );
    await sleep(100);
  }
}

/** Runs a task for each point, does `fault` once all are held, and gives them when they have ended. */
async function runAll(holds, fault?) {
  let release = () => {};
  released = new Promise((resolve) => {
    release = resolve;
  });
  const stop = new AbortController();
  const attending = attend(stop.signal);
  const started = [];
  try {
    for (const hold of holds) {
      const order = `order-${jobs.size}`;
      const opened = await api("user", "POST", "tasks", { agent: "payer", text: "Refund", data: { order } });
      const job = { ...opened, order, hold, passed: [], keys: new Set() };
      jobs.set(opened.delegation, job);
      started.push(job);
    }
    await vi.waitFor(() => expect(started.filter((job) => job.hold && !job.isHeld)).toEqual([]), PATIENCE);
    await fault?.();
    release();
    for (const job of started) {
      await vi.waitFor(async () => {
        job.result = (await rpc(`${hub}/agents/payer/`, tokens.user, "GetTask", { id: job.task })).body.result;
        expect(job.result.status.state, JSON.stringify(job)).toMatch(/COMPLETED|FAILED|UNSPECIFIED|CANCELED|REJECTED/);
      }, PATIENCE);
      job.entries = (await api("lead", "GET", `rooms/${job.room}/entries?limit=500`)).items;
    }
  } finally {
    stop.abort();
    await attending;
  }
  return started;
}

function expectOnce({ hold, passed, keys, result, entries, delegation }, { unknown = false, resumed = 0 } = {}) {
  const own = (type) => entries.filter((entry) => entry.type === type && entry.delegation === delegation);
  const times = (point) => passed.filter((one) => one === point).length;
  const said = result.status.message?.parts[0].text;
  expect
    .soft({
      hold,
      said,
      state: result.status.state,
      outcome: own("task.ended")[0]?.data.outcome,
      questions: own("question.asked").map(({ content }) => content.text),
      once: [own("approval.requested").length, own("note.posted").length, times("checking"), keys.size],
      payments: times("paying"),
      resumed: own("task.resumed").length,
      artifacts: unknown || result.artifacts?.map(({ parts }) => parts.map(({ text, data }) => text ?? data)),
    })
    .toEqual({
      hold,
      said: unknown ? expect.stringMatching(/^outcome unknown: .*step "pay"/) : undefined,
      state: unknown ? "TASK_STATE_FAILED" : "TASK_STATE_COMPLETED",
      outcome: unknown ? "unknown" : undefined,
      questions: ["How much?", "Which ledger?"],
      once: [1, 1, 1, 1],
      payments: unknown && hold === "after step pay started" ? 0 : 1,
      resumed,
      artifacts: unknown || [["asked ", "approved"], [{ amount: "5", checked: "checked with A" }]],
    });
}

const IN_PAYMENT = ["after step pay started", "paying", "paid", "before step pay finished"];

test("kill -9 of the agent at every point: nothing is asked or paid twice", { timeout: 240_000 }, async () => {
  expect(points).toEqual(expect.arrayContaining([...IN_PAYMENT, "before ask question finished", "pending"]));
  const ended = await runAll(points, async () => {
    await processes[0].close();
    await startPayer(0);
  });
  for (const job of ended)
    expectOnce(job, { unknown: IN_PAYMENT.includes(job.hold), resumed: job.hold === "before attempts" ? 0 : 1 });
});

test("kill -9 of the hub at every point, with two replicas: each task stays where it is, and pays once", {
  timeout: 240_000,
}, async () => {
  await startPayer(1);
  // A claim that the agent has yet to hear the answer to is not renewed, so it may pass to the other replica.
  const unrenewed = ({ hold }) => hold.endsWith("attempts");
  const ended = await runAll(points, async () => {
    await processes.hub.close();
    // Longer than a lease.
    await sleep(3_000);
    await start("hub", { hub: settings });
  });
  for (const job of ended) expectOnce(job, { resumed: unrenewed(job) ? expect.any(Number) : 0 });
});
