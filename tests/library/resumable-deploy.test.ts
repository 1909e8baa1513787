import { once } from "node:events";
import { createServer, request } from "node:http";
import { defineAgent } from "legate/agent";
import { expect, test, vi } from "vitest";
import { closeAfter, testHub } from "../support/hub.ts";
import { freePort } from "../support/ports.ts";

const PATIENCE = { timeout: 20_000 };
/** Whether the skill is resumable: in the card, at the replica whose answer is lost, and at the one that gets the repeat. */
const CASES = [
  { id: "added", card: true, first: false, second: true, says: /outcome unknown: .*step "work"/ },
  { id: "dropped", card: true, first: true, second: false, says: /no resumable skill work/ },
  { id: "stale", card: true, first: false, second: false, says: /outcome unknown: .*step "work"/ },
  { id: "unannounced", card: false, first: true, second: false, says: /no resumable skill work/ },
];
const ports = {};
for (const { id } of CASES) ports[id] = await freePort();
const urlOf = (id) => `http://127.0.0.1:${ports[id]}`;
const hub = await testHub({
  users: [
    { id: "user", scope: ["work"] },
    { id: "lead", groups: ["admin"] },
  ],
  agents: CASES.map(({ id }) => ({ id, scope: ["work"], url: urlOf(id) })),
  resources: [],
});
const user = await hub.login("user");

test.each(CASES)("a first message that is sent again runs once: $id", async ({ id, card, first, second, says }) => {
  let payments = 0;
  let hasPaid = false;
  const replicas = [];
  let [sends, isCut] = [0, false];
  const balancer = createServer((incoming, outgoing) => {
    const { method, url: path, headers } = incoming;
    const isFirst = method === "POST" && sends++ === 0;
    const replica = replicas[method !== "POST" ? 0 : isCut ? 2 : 1];
    if (!replica) return void outgoing.writeHead(503).end();
    const onward = request({ host: "127.0.0.1", port: replica.port, method, path, headers }, async (answer) => {
      answer.on("error", () => outgoing.destroy());
      if (!isFirst) return void answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers));
      await vi.waitUntil(() => hasPaid, PATIENCE);
      await replica.agent.close();
      isCut = true;
      outgoing.destroy();
    });
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  await once(balancer.listen(ports[id], "127.0.0.1"), "listening");
  closeAfter({ close: () => balancer.close().closeAllConnections() });
  async function run(_, task) {
    await task.step("pay", () => ++payments);
    hasPaid = true;
    if (!isCut) await once(task.signal, "abort");
  }
  for (const resumable of [card, first, second]) {
    const port = await freePort();
    const work = { description: "Works", scope: "work", resumable, run };
    const listening = { ...hub.as(id), url: urlOf(id), port, leaseSeconds: 1 };
    replicas.push({ port, agent: closeAfter(await defineAgent({ name: id, skills: { work } }).listen(listening)) });
  }
  await vi.waitUntil(async () => (await hub.api(user, "GET", `agents/${id}`)).body.card, PATIENCE);

  const { room } = (await hub.api(user, "POST", "tasks", { agent: id, text: "Work", scope: ["work"] })).body;
  const ended = await vi.waitUntil(
    async () => (await hub.entries(room)).find(({ type }) => type === "task.ended"),
    PATIENCE,
  );
  expect(payments).toBe(1);
  expect(ended.content.text).toMatch(says);
});
