// A hub, or an agent with a resumable skill, for a test to kill. The agent asks the test before it passes each point.
import { HubLink } from "../../dist/src/sdk/hub-link.js";

const waiting = new Map();
let asked = 0;
const at = (delegation, point, key) =>
  new Promise((resolve) => {
    waiting.set(++asked, resolve);
    process.send({ id: asked, delegation, point, key });
  });

async function startAgent(options) {
  const { defineAgent } = await import("legate/agent");
  const { api } = HubLink.prototype;
  HubLink.prototype.api = async function (method, path, body, signal) {
    const [, delegation, route] = /^delegations\/(.+)\/(attempts|steps|approvals)$/.exec(path) ?? [];
    if (!route) return api.call(this, method, path, body, signal);
    const write = route === "steps" ? `${body.kind} ${body.name} ${body.outcome ? "finished" : "started"}` : route;
    await at(delegation, `before ${write}`);
    const reply = await api.call(this, method, path, body, signal);
    await at(delegation, `after ${write}`);
    return reply;
  };
  async function run({ order }, task) {
    const amount = await task.ask("How much?");
    const id = task.artifact("asked ", { name: "log", more: true });
    const checked = await task.delegate("check", { order }, { to: "checker" });
    await task.note("decided", "to pay");
    await task.approval("payment", { group: "finance", content: { amount } });
    task.artifact("approved", { appendTo: id });
    await task.step("reserve", ({ key }) => at(task.id, "reserving", key), { repeatable: true });
    await task.step("pay", async () => {
      await at(task.id, "paying");
      await at(task.id, "paid");
    });
    await at(task.id, "returning");
    return { amount, checked };
  }
  const refund = { description: "Refunds", scope: "pay", resumable: true, run };
  await defineAgent({ name: "payer", skills: { refund } }).listen(options);
}

process.on("disconnect", () => process.exit());
process.on("message", async ({ hub, agent, pass }) => {
  if (pass) return waiting.get(pass)();
  await (hub ? (await import("legate/hub")).startHub(hub) : startAgent(agent));
  process.send({ ready: true });
});
