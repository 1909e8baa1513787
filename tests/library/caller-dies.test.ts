import { expect, test } from "vitest";
import { run } from "../data/parts.ts";
import { testAgents } from "../support/agents.ts";
import { signedIn, startLegate } from "../support/cli.ts";
import { mockAgent } from "../support/mock-agent.ts";
import { governed, onAgent, policyFolder } from "../support/policies.ts";

const gates = ["orchestrator", "stock"].map((id) => onAgent(id, `@id("${id}") @approval("security")`));
const policies = policyFolder(gates.join(""));
const { job, statusOf, ...world } = await testAgents({ policies });
const hub = governed(world.hub, policies);
const stock = await mockAgent();
stock.next = stock.job((task) => task.status("completed"));
await hub.apiAs("lead", "POST", "agents", { id: "stock", url: stock.url, scope: ["security-scan:*"] });

/** Starts `legate send`, which calls a library agent directly and any other through the gateway, and ends it at the gate. */
async function endedBy(signal, agent = "orchestrator") {
  const { target, runs } = job();
  const what = agent === "stock" ? [target] : ["--data", JSON.stringify({ target })];
  const sent = startLegate(["send", agent, ...what], { env: signedIn(hub.as("user")) });
  await expect.poll(() => sent.output.stderr, { timeout: 20_000 }).toContain("auth-required");
  const approval = await hub.pending(target);
  sent.child.kill(signal);
  await sent.done;
  return { ...approval, runs };
}

const leaseOf = async (id) =>
  (await run(hub.database, "select lease_until from delegations where id = ?", id))[0].lease_until;

/** As if the caller had been silent for the whole of its lease. */
async function lapse({ delegation }) {
  expect(Number(await leaseOf(delegation))).toBeLessThan(Date.now() + 16_000);
  await run(
    hub.database,
    "update delegations set lease_until = 1 where id = ? and lease_until is not null",
    delegation,
  );
  await expect.poll(() => statusOf(delegation), { timeout: 20_000 }).toBe("closed");
}

test.each([
  ["SIGHUP", "orchestrator"],
  ["SIGINT", "orchestrator"],
  ["SIGTERM", "orchestrator"],
  ["SIGINT", "stock"],
  ["SIGTERM", "stock"],
])("%s ends the work that waits for %s, and the room says so", async (signal, agent) => {
  const { id, room } = await endedBy(signal, agent);
  expect((await hub.approval(id)).status).toBe("withdrawn");
  expect((await hub.entries(room)).map(({ type }) => type)).toContain("delegation.ended");
});

test.each(["SIGHUP", "SIGKILL"])("after %s, work at the gateway runs once it is approved", async (signal) => {
  const { id, delegation } = await endedBy(signal, "stock");
  await hub.decide(id, "lead");
  await expect
    .poll(async () => (await hub.apiAs("lead", "GET", `delegations/${delegation}`)).body.outcome)
    .toBe("completed");
});

test("after SIGKILL, a direct handoff ends, and an approver is told why", async () => {
  const waiting = await endedBy("SIGKILL");
  await lapse(waiting);
  expect((await hub.decide(waiting.id, "lead")).body.detail).toMatch(/withdrawn: .* stopped waiting, so nothing ran/);
  expect((await hub.apiAs("user", "GET", `rooms/${waiting.room}`)).body.state).toBe("idle");
}, 60_000);

test("an approval that comes just after its caller has died is withdrawn", async () => {
  const waiting = await endedBy("SIGKILL");
  expect((await hub.decide(waiting.id, "lead")).body.status).toBe("approved");
  await lapse(waiting);
  expect(await hub.approval(waiting.id)).toMatchObject({
    status: "withdrawn",
    reason: expect.stringMatching(/approved by lead, but .* nothing ran/),
  });
  expect((await hub.apiAs("user", "GET", `rooms/${waiting.room}`)).body.state).toBe("idle");
  expect(waiting.runs).toEqual([]);
}, 60_000);

test("asking again renews the lease, collecting the token ends it, and a caller that names none has none", async () => {
  const login = await hub.login("user");
  const ask = async (wait_lease, intent = "leased") =>
    (await hub.delegate(login, "orchestrator", { intent, wait_lease })).body;
  const { delegation_id: id, approval_id } = await ask("60");
  const first = Number(await leaseOf(id));
  expect((await ask("3600")).delegation_id).toBe(id);
  expect(Number(await leaseOf(id))).toBeGreaterThan(first);
  await hub.decide(approval_id, "lead");
  expect(await ask("60")).toHaveProperty("access_token");
  expect(await leaseOf(id)).toBeNull();
  expect(await leaseOf((await ask(undefined, "unleased")).delegation_id)).toBeNull();
  for (const bad of ["0", "3601", "1.5"]) expect((await ask(bad)).error_description).toMatch(/^wait_lease must be/);
});

test("the delegate can neither renew nor shorten the lease of a caller who waits at a gate", async () => {
  const asked = { intent: "not the delegate's", wait_lease: "600" };
  const { delegation_id: id } = (await hub.delegate(await hub.login("user"), "orchestrator", asked)).body;
  const before = await leaseOf(id);
  expect(before).not.toBeNull();
  for (const lease of [30, 3_600]) {
    const { body } = await hub.apiAs("orchestrator", "POST", "leases", { delegations: [id], lease });
    expect([body.renewed, await leaseOf(id)]).toEqual([[], before]);
  }
});
